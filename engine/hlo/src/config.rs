//! `backend_config`: a string, JSON, or an MLIR dictionary.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::limits::MAX_TUPLE_DEPTH;

/// Stored as text, since few are ever read. Each accessor parses it again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendConfig(pub(crate) Option<Arc<[u8]>>);

impl BackendConfig {
    /// Unquoted; empty if there is none. An old custom call may hold a binary descriptor here.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    /// JSON, or an MLIR dictionary as JSON with its types dropped; else null.
    pub fn to_json(&self) -> Value {
        let mlir = || parse_mlir_value(&mut std::str::from_utf8(self.bytes()).ok()?, 0);
        serde_json::from_slice(self.bytes())
            .ok()
            .or_else(mlir)
            .unwrap_or_default()
    }

    /// The configuration under the key `wrapper`, such as `gemm_backend_config`. Older dumps have
    /// no wrapper, and then this is the whole configuration.
    pub fn strip_wrapper(&self, wrapper: &str) -> Self {
        match self.get(&[wrapper]) {
            Some(inner) => Self(Some(inner.to_string().into_bytes().into())),
            None => self.clone(),
        }
    }

    /// The value at a path of keys, such as `["gemm_backend_config", "epilogue"]` or `["uplo"]`.
    pub fn get(&self, path: &[&str]) -> Option<Value> {
        path.iter().try_fold(self.to_json(), |mut value, key| {
            value.get_mut(key).map(Value::take)
        })
    }

    /// Also accepts a string, which is how protobuf's JSON encodes 64-bit integers.
    pub fn get_integer(&self, path: &[&str]) -> Option<i64> {
        parse_integer(&self.get(path)?)
    }

    pub fn get_integers(&self, path: &[&str]) -> Option<Vec<i64>> {
        self.get(path)?
            .as_array()?
            .iter()
            .map(parse_integer)
            .collect()
    }

    pub fn get_float(&self, path: &[&str]) -> Option<f64> {
        self.get(path)?.as_f64()
    }

    pub fn get_bool(&self, path: &[&str]) -> Option<bool> {
        self.get(path)?.as_bool()
    }

    pub fn get_string(&self, path: &[&str]) -> Option<String> {
        self.get(path)?.as_str().map(str::to_owned)
    }
}

fn parse_integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn eat_prefix(text: &mut &str, prefix: &str) -> bool {
    *text = text.trim_start();
    text.strip_prefix(prefix)
        .inspect(|rest| *text = rest)
        .is_some()
}

/// A quoted string, or the text up to the next delimiter outside brackets.
fn parse_mlir_token<'a>(text: &mut &'a str) -> Option<&'a str> {
    let is_quoted = eat_prefix(text, "\"");
    let mut depth = 0usize;
    let end = text.find(|c| match c {
        _ if is_quoted => c == '"',
        '<' | '(' => {
            depth += 1;
            false
        }
        '>' | ')' if depth > 0 => {
            depth -= 1;
            false
        }
        _ => depth == 0 && ",:=}]>".contains(c),
    })?;
    let token = &text[..end];
    *text = &text[end + usize::from(is_quoted)..];
    Some(if is_quoted { token } else { token.trim_end() })
}

fn parse_mlir_value(text: &mut &str, depth: usize) -> Option<Value> {
    if depth > MAX_TUPLE_DEPTH {
        return None;
    }
    if eat_prefix(text, "{") {
        let mut entries = Map::new();
        while !eat_prefix(text, "}") {
            let key = parse_mlir_token(text).filter(|key| !key.is_empty())?;
            let value = if eat_prefix(text, "=") {
                parse_mlir_value(text, depth + 1)?
            } else {
                true.into()
            };
            entries.insert(key.to_owned(), value);
            eat_prefix(text, ",");
        }
        return Some(entries.into());
    }
    let close = if eat_prefix(text, "array<") {
        parse_mlir_token(text)?;
        eat_prefix(text, ":");
        Some(">")
    } else {
        eat_prefix(text, "[").then_some("]")
    };
    if let Some(close) = close {
        let mut items = Vec::new();
        while !eat_prefix(text, close) {
            items.push(parse_mlir_value(text, depth + 1)?);
            eat_prefix(text, ",");
        }
        return Some(items.into());
    }
    let is_quoted = text.starts_with('"');
    let token = parse_mlir_token(text).filter(|token| is_quoted || !token.is_empty())?;
    if eat_prefix(text, ":") {
        parse_mlir_token(text)?;
    }
    Some(
        serde_json::from_str(token)
            .ok()
            .filter(|_| !is_quoted)
            .unwrap_or_else(|| token.into()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_config(text: &str) -> BackendConfig {
        BackendConfig(Some(text.as_bytes().into()))
    }

    #[test]
    fn reads_mlir_dictionaries() {
        let config = make_config(
            r#"{uplo = 76 : ui8, eps = 1.5e-01 : f32, s = "7", on = true, dims = array<i64: 1, 2>, d = {k = [3]}}"#,
        );
        assert_eq!(config.get_integer(&["uplo"]), Some(76));
        assert_eq!(config.get_float(&["eps"]), Some(0.15));
        assert_eq!(config.get_string(&["s"]).as_deref(), Some("7"));
        assert_eq!(config.get_bool(&["on"]), Some(true));
        assert_eq!(config.get_integers(&["dims"]), Some(vec![1, 2]));
        assert_eq!(config.get_integers(&["d", "k"]), Some(vec![3]));
    }

    #[test]
    fn reads_json_integers_from_strings() {
        assert_eq!(
            make_config(r#"{"a":{"n":"30"}}"#).get_integer(&["a", "n"]),
            Some(30)
        );
        assert_eq!(make_config("{=").get_integer(&["a"]), None);
    }
}
