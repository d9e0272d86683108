//! Endpoint and transport settings: explicit arguments, then OpenTelemetry's standard variables.

use std::str::FromStr;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::Error;
use crate::exporter::parse_pairs;

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::HttpProtobuf => "http/protobuf",
            Self::HttpJson => "http/json",
        }
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::Grpc, Self::HttpProtobuf, Self::HttpJson]
            .into_iter()
            .find(|protocol| name.eq_ignore_ascii_case(protocol.name()))
            .ok_or_else(|| format!("{name:?} is none of grpc, http/protobuf and http/json"))
    }
}

/// A collector's endpoint and connection settings.
#[derive(Clone)]
pub struct Settings {
    pub(crate) url: Url,
    pub(crate) protocol: Protocol,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    pub(crate) gzip: bool,
    /// PEM-encoded, as are the client's certificate and key.
    pub(crate) ca_certificates: Option<Vec<u8>>,
    pub(crate) client_identity: Option<(Vec<u8>, Vec<u8>)>,
    warnings: Vec<String>,
}

/// The `OTEL_EXPORTER_OTLP_*` variables behind a lookup, which tests replace.
struct EnvReader<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    warnings: Vec<String>,
}

impl<'a> EnvReader<'a> {
    fn new(lookup: &'a dyn Fn(&str) -> Option<String>) -> Self {
        let warnings = Vec::new();
        Self { lookup, warnings }
    }

    /// The names and values of the non-empty variables with `suffix`, in order of precedence.
    fn find_all(&self, suffix: &str) -> Vec<(String, String)> {
        let find = |signal| {
            let name = format!("OTEL_EXPORTER_OTLP_{signal}{suffix}");
            let value = (self.lookup)(&name)?.trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        };
        ["TRACES_", ""].into_iter().filter_map(find).collect()
    }

    fn find(&self, suffix: &str) -> Option<(String, String)> {
        self.find_all(suffix).into_iter().next()
    }

    /// As the OpenTelemetry specification requires, an invalid value gets a warning and counts as unset.
    fn parse_or_warn<T>(
        &mut self,
        suffix: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        for (name, value) in self.find_all(suffix) {
            match parse(&value) {
                Ok(parsed) => return Some(parsed),
                Err(reason) => self.warnings.push(format!("ignoring {name}: {reason}")),
            }
        }
        None
    }

    fn read_file(&self, suffix: &str) -> Result<Option<Vec<u8>>, Error> {
        let read_file = |(name, path): (String, String)| {
            std::fs::read(&path).map_err(|error| Error::Setting {
                name,
                reason: format!("cannot read {path}: {error}"),
            })
        };
        self.find(suffix).map(read_file).transpose()
    }
}

impl Settings {
    /// Whatever is `None` comes from the environment, else from the protocol's defaults.
    ///
    /// An invalid variable is ignored and listed in [`Self::warnings`]. The exceptions are the
    /// endpoint and the certificates, whose defaults could send spans to an unintended peer.
    pub fn from_env(url: Option<&str>, protocol: Option<Protocol>) -> Result<Self, Error> {
        let lookup = |name: &str| std::env::var(name).ok();
        let mut settings = Self::new(url, protocol, EnvReader::new(&lookup))?;
        settings
            .warnings
            .extend(crate::check_resource_attributes().err());
        Ok(settings)
    }

    fn new(
        url: Option<&str>,
        protocol: Option<Protocol>,
        mut env: EnvReader,
    ) -> Result<Self, Error> {
        let protocol = protocol.or_else(|| env.parse_or_warn("PROTOCOL", str::parse));
        let (name, address) = url
            .map(|url| ("the collector's address".into(), url.trim().into()))
            .or_else(|| env.find("ENDPOINT"))
            .unwrap_or_else(|| {
                let is_grpc = protocol == Some(Protocol::Grpc);
                let port = if is_grpc { GRPC_PORT } else { HTTP_PORT };
                (String::new(), format!("http://localhost:{port}"))
            });
        let has_full_path = name.contains("TRACES_");
        let insecure = env.parse_or_warn("INSECURE", parse_boolean);
        let mut url = parse_url(&address, insecure == Some(true))
            .map_err(|reason| Error::Setting { name, reason })?;
        let protocol = protocol.unwrap_or(match url.port() {
            Some(GRPC_PORT) => Protocol::Grpc,
            _ => Protocol::HttpProtobuf,
        });
        if protocol != Protocol::Grpc && !has_full_path {
            let base = url.path().trim_end_matches('/').trim_suffix(TRACES_PATH);
            url.set_path(&format!("{base}{TRACES_PATH}"));
        }
        let identity = match (
            env.read_file("CLIENT_CERTIFICATE")?,
            env.read_file("CLIENT_KEY")?,
        ) {
            (Some(_), None) | (None, Some(_)) => {
                return Err(Error::Setting {
                    name: "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE".into(),
                    reason: "it and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together".into(),
                });
            }
            (certificate, key) => certificate.zip(key),
        };
        Ok(Self {
            url,
            protocol,
            headers: env
                .parse_or_warn("HEADERS", parse_headers)
                .unwrap_or_default(),
            timeout: env
                .parse_or_warn("TIMEOUT", parse_timeout)
                .unwrap_or(DEFAULT_TIMEOUT),
            gzip: env.parse_or_warn("COMPRESSION", parse_compression) == Some(true),
            ca_certificates: env.read_file("CERTIFICATE")?,
            client_identity: identity,
            warnings: env.warnings,
        })
    }

    /// One message for each environment variable that was ignored because its value is invalid.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// The endpoint URL for messages, without its query string, which may contain an API key.
    pub fn format_endpoint(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        format!("{origin}{}", self.url.path().trim_end_matches('/'))
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    })
}

/// If `text` has no scheme, a non-loopback address uses TLS unless `insecure` is set.
fn parse_url(text: &str, insecure: bool) -> Result<Url, String> {
    let parse = |text: &str| Url::parse(text).map_err(|error| format!("not a URL: {error}"));
    let url = if text.contains("://") {
        parse(text)?
    } else {
        match parse(&format!("http://{text}"))? {
            plain if insecure || is_loopback(&plain) => plain,
            _ => parse(&format!("https://{text}"))?,
        }
    };
    if !matches!(url.scheme(), "http" | "https") {
        return Err("it must start with http:// or https://, for gRPC too".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("credentials belong in OTEL_EXPORTER_OTLP_HEADERS, not in the URL".into());
    }
    Ok(url)
}

fn parse_headers(text: &str) -> Result<HeaderMap, String> {
    (1..)
        .zip(parse_pairs(text)?)
        .map(|(number, (name, value))| {
            HeaderName::from_str(&name)
                .ok()
                .zip(HeaderValue::from_str(&value).ok())
                .ok_or_else(|| format!("entry {number} is not a valid HTTP header"))
        })
        .collect()
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    match text.parse::<u32>() {
        // In OpenTelemetry, zero means no timeout.
        Ok(0) => Ok(Duration::from_millis(u32::MAX.into())),
        Ok(ms) => Ok(Duration::from_millis(ms.into())),
        Err(_) => Err(format!("{text:?} is not a number of milliseconds")),
    }
}

fn parse_boolean(text: &str) -> Result<bool, String> {
    let value = text.to_ascii_lowercase().parse();
    value.map_err(|_| format!("{text:?} is neither true nor false"))
}

fn parse_compression(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => Err(format!("{text:?} is neither gzip nor none")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_settings(url: Option<&str>, env: &[(&str, &str)]) -> Result<Settings, String> {
        let lookup = |name: &str| {
            let suffix = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
            let (_, value) = env.iter().find(|(key, _)| *key == suffix)?;
            Some(value.to_string())
        };
        Settings::new(url, None, EnvReader::new(&lookup)).map_err(|error| error.to_string())
    }

    fn resolve_endpoint(url: Option<&str>, env: &[(&str, &str)]) -> String {
        let settings = parse_settings(url, env).unwrap();
        format!("{} {}", settings.protocol.name(), settings.url)
    }

    #[test]
    fn normalizes_endpoint_spellings() {
        for input in [
            "localhost:4318",
            " http://localhost:4318/ ",
            "HTTP://localhost:4318/v1/traces",
            "http://localhost:4318/v1/traces/",
        ] {
            let expected = "http/protobuf http://localhost:4318/v1/traces";
            assert_eq!(resolve_endpoint(Some(input), &[]), expected);
        }
        assert_eq!(
            resolve_endpoint(Some("[::1]:4317"), &[]),
            "grpc http://[::1]:4317/"
        );
        let remote = Some("otel.example:4317");
        assert_eq!(
            resolve_endpoint(remote, &[]),
            "grpc https://otel.example:4317/"
        );
        assert_eq!(
            resolve_endpoint(remote, &[("INSECURE", "TRUE")]),
            "grpc http://otel.example:4317/"
        );
    }

    #[test]
    fn flag_overrides_traces_variable_which_overrides_general_variable() {
        let env = [
            ("ENDPOINT", "http://general/base"),
            ("TRACES_ENDPOINT", "http://traces/as-is"),
            ("PROTOCOL", "http/json"),
        ];
        assert_eq!(
            resolve_endpoint(Some("http://flag"), &env),
            "http/json http://flag/v1/traces"
        );
        assert_eq!(
            resolve_endpoint(None, &env),
            "http/json http://traces/as-is"
        );
        assert_eq!(
            resolve_endpoint(None, &env[..1]),
            "http/protobuf http://general/base/v1/traces"
        );
        assert_eq!(
            resolve_endpoint(None, &[("PROTOCOL", "grpc"), ("ENDPOINT", "")]),
            "grpc http://localhost:4317/"
        );
    }

    #[test]
    fn decodes_headers_and_omits_secrets_from_messages() {
        let env = [("HEADERS", "Authorization=Basic%20YQ==, team = a,")];
        let headers = parse_settings(None, &env).unwrap().headers;
        assert_eq!(headers["authorization"], "Basic YQ==");
        assert_eq!(headers["team"], "a");
        let header_warning = |headers| {
            parse_settings(None, &[("HEADERS", headers)])
                .unwrap()
                .warnings
                .concat()
        };
        for message in [
            header_warning("Bearer secret"),
            header_warning("key=secret%0D%0AHost: other"),
            parse_settings(Some("http://user:secret@localhost"), &[])
                .err()
                .unwrap(),
        ] {
            assert!(message.contains("OTLP_HEADERS") && !message.contains("secret"));
        }
        let with_query_key = parse_settings(Some("http://localhost?key=secret"), &[]).unwrap();
        assert_eq!(
            with_query_key.format_endpoint(),
            "http://localhost/v1/traces"
        );
    }

    #[test]
    fn an_invalid_value_gets_a_warning_and_the_default() {
        let names = ["PROTOCOL", "INSECURE", "TRACES_TIMEOUT", "COMPRESSION"];
        let parsed =
            parse_settings(Some("otel.example"), &names.map(|name| (name, "nonsense"))).unwrap();
        assert_eq!(parsed.protocol, Protocol::HttpProtobuf);
        assert_eq!(parsed.url.scheme(), "https");
        assert_eq!((parsed.timeout, parsed.gzip), (DEFAULT_TIMEOUT, false));
        assert_eq!(parsed.warnings.len(), names.len());
        for (warning, name) in parsed.warnings.iter().zip(names) {
            let expected = format!("ignoring OTEL_EXPORTER_OTLP_{name}: \"nonsense\"");
            assert!(warning.starts_with(&expected), "{warning}");
        }
    }

    #[test]
    fn an_invalid_traces_variable_falls_back_to_the_general_one() {
        let env = [("TRACES_TIMEOUT", "-1"), ("TIMEOUT", "250")];
        let timeout = parse_settings(None, &env).unwrap().timeout;
        assert_eq!(timeout, Duration::from_millis(250));
    }

    #[test]
    fn an_invalid_endpoint_or_certificate_is_an_error() {
        for name in ["ENDPOINT", "CERTIFICATE"] {
            let error = parse_settings(None, &[(name, "ftp://nonsense")])
                .err()
                .unwrap();
            assert!(error.contains(name), "{error}");
        }
    }
}
