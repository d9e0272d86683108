//! Access control for the server.
//!
//! Every URL path starts with a secret token. It is in the path because a cookie would also be sent
//! to every other port of this machine. The `Host` check blocks DNS rebinding, and the `Origin`
//! check blocks cross-origin scripts.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use subtle::ConstantTimeEq;

use crate::error::ApiError;

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// 128 random bits, in hexadecimal.
pub(crate) struct Secret(String);

impl Secret {
    fn new() -> std::io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    fn matches(&self, candidate: &str) -> bool {
        self.0.as_bytes().ct_eq(candidate.as_bytes()).into()
    }
}

pub(crate) struct AccessGuard {
    pub(crate) token: Secret,
    /// A single-use secret that redirects to the token. It replaces the token on the browser's
    /// command line, which every user of the machine can read.
    pub(crate) ticket: Secret,
    is_ticket_used: AtomicBool,
}

impl AccessGuard {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self {
            token: Secret::new()?,
            ticket: Secret::new()?,
            is_ticket_used: AtomicBool::new(false),
        })
    }

    /// Returns the rejection or redirect for `request`, or `None` if it may reach the routes.
    fn intercept_request(&self, request: &Request) -> Option<Response> {
        if let Err(error) = check_host_and_origin(request.headers()) {
            return Some(error.into_response());
        }
        let mut segments = request.uri().path().split('/').skip(1);
        let secret = segments.next().unwrap_or_default();
        let redirect_to_page =
            || Redirect::to(&format!("/{}/", self.token.as_str())).into_response();
        if self.token.matches(secret) {
            // The page's relative URLs need the trailing slash.
            segments.next().is_none().then(redirect_to_page)
        } else if self.ticket.matches(secret) && !self.is_ticket_used.swap(true, Ordering::Relaxed)
        {
            Some(redirect_to_page())
        } else {
            let message = "open the whole address that `thunkscope web` printed, with its token";
            Some(ApiError::Forbidden(message).into_response())
        }
    }
}

pub(crate) async fn authorize_request(
    State(guard): State<Arc<AccessGuard>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.intercept_request(&request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check_host_and_origin(headers: &HeaderMap) -> Result<(), ApiError> {
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .filter(|host| is_loopback(host))
        .ok_or(ApiError::Forbidden(
            "the Host must be localhost or a loopback address; from another machine, use an SSH tunnel",
        ))?;
    match headers.get(header::ORIGIN) {
        Some(origin) if origin != format!("http://{host}").as_str() => {
            Err(ApiError::Forbidden("cross-origin requests are rejected"))
        }
        _ => Ok(()),
    }
}

/// Accepts any port, since the local end of a tunnel may listen on a different one.
fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host();
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    !host.contains('@')
        && (name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback()))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::StatusCode;

    use super::*;

    /// `None` if the request is allowed.
    fn get_intercept_status(
        guard: &AccessGuard,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Option<StatusCode> {
        let request = headers
            .iter()
            .fold(Request::get(path), |request, &(name, value)| {
                request.header(name, value)
            });
        let response = guard.intercept_request(&request.body(Body::empty()).unwrap());
        response.map(|response| response.status())
    }

    const LOCAL_HOST: (&str, &str) = ("host", "127.0.0.1:7000");
    const FORBIDDEN: Option<StatusCode> = Some(StatusCode::FORBIDDEN);

    #[test]
    fn accepts_only_loopback_hosts() {
        for host in ["localhost", "LocalHost:9", "127.0.0.1:80", "[::1]:8080"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in [
            "",
            "foreign.test",
            "localhost.foreign.test",
            "127.0.0.1.foreign.test",
            "a@localhost",
        ] {
            assert!(!is_loopback(host), "{host}");
        }
    }

    #[test]
    fn a_request_needs_the_token_a_local_host_and_no_foreign_origin() {
        let guard = AccessGuard::new().unwrap();
        let page = format!("/{}/", guard.token.as_str());
        assert_eq!(get_intercept_status(&guard, &page, &[LOCAL_HOST]), None);
        assert_eq!(
            get_intercept_status(
                &guard,
                &page,
                &[LOCAL_HOST, ("origin", "http://127.0.0.1:7000")]
            ),
            None
        );
        assert_eq!(get_intercept_status(&guard, "/", &[LOCAL_HOST]), FORBIDDEN);
        assert_eq!(
            get_intercept_status(&guard, &page[..20], &[LOCAL_HOST]),
            FORBIDDEN
        );
        assert_eq!(get_intercept_status(&guard, &page, &[]), FORBIDDEN);
        assert_eq!(
            get_intercept_status(&guard, &page, &[("host", "foreign.test")]),
            FORBIDDEN
        );
        for origin in ["null", "http://foreign.test", "http://127.0.0.1:7001"] {
            assert_eq!(
                get_intercept_status(&guard, &page, &[LOCAL_HOST, ("origin", origin)]),
                FORBIDDEN
            );
        }
    }

    #[test]
    fn ticket_is_single_use() {
        let guard = AccessGuard::new().unwrap();
        let ticket = format!("/{}", guard.ticket.as_str());
        assert_eq!(
            get_intercept_status(&guard, &ticket, &[LOCAL_HOST]),
            Some(StatusCode::SEE_OTHER)
        );
        assert_eq!(
            get_intercept_status(&guard, &ticket, &[LOCAL_HOST]),
            FORBIDDEN
        );
    }
}
