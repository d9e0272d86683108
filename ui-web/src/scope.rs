//! The timestamp and time window that a query applies to.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use thunkscope_traces::views::TimeWindow;
use thunkscope_traces::{Snapshot, query_status};

use crate::app::AppState;
use crate::body::buffer_response;
use crate::error::ApiError;
use crate::updates::StateUpdate;

const DEFAULT_PIXELS: u32 = 200;

/// The parameters that every query takes.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
struct ScopeParameters {
    held: Option<u32>,
    at_ns: Option<f64>,
    start_ns: Option<f64>,
    end_ns: Option<f64>,
    last_ns: Option<f64>,
    #[serde(default)]
    to_last_span: bool,
    pixels: Option<u32>,
}

impl ScopeParameters {
    fn validate(self) -> Result<Self, ApiError> {
        let times = [self.at_ns, self.start_ns, self.end_ns, self.last_ns];
        match times.into_iter().flatten().all(f64::is_finite) {
            true => Ok(self),
            false => Err(ApiError::BadRequest("times must be finite numbers".into())),
        }
    }

    fn resolve_window(&self, full_window: TimeWindow) -> TimeWindow {
        let timestamp_ns = self
            .at_ns
            .map_or(full_window.end_ns, |at| at.min(full_window.end_ns));
        let end_ns = self.end_ns.unwrap_or(timestamp_ns);
        let earliest = end_ns - self.last_ns.unwrap_or(f64::INFINITY);
        TimeWindow {
            start_ns: self.start_ns.unwrap_or(earliest.max(full_window.start_ns)),
            end_ns,
            ..full_window
        }
    }
}

pub(crate) struct QueryScope {
    pub(crate) app: Arc<AppState>,
    parameters: ScopeParameters,
    /// The last update sent to the requesting page, if the request came over a WebSocket.
    update: Option<Arc<StateUpdate>>,
}

impl FromRequestParts<Arc<AppState>> for QueryScope {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, ApiError> {
        let Query(parameters) = Query::<ScopeParameters>::try_from_uri(&parts.uri)
            .map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
        Ok(Self {
            app: Arc::clone(app),
            parameters: parameters.validate()?,
            update: parts.extensions.get().cloned(),
        })
    }
}

pub(crate) type ApiResult = Result<Response, ApiError>;

impl QueryScope {
    /// If the pinned snapshot has been evicted, falls back to the current one, which `at_ns`
    /// rewinds.
    fn resolve_snapshot(&self) -> Result<Snapshot, ApiError> {
        let store = self.app.get_session()?.store;
        let pinned = self
            .parameters
            .held
            .and_then(|id| self.app.pins.get(&store, id));
        let get_last_sent = || self.update.as_ref()?.get_snapshot_for(&store);
        let snapshot = pinned
            .or_else(get_last_sent)
            .unwrap_or_else(|| store.snapshot());
        Ok(match self.parameters.at_ns {
            Some(at_ns) if at_ns < snapshot.totals().now_ns => snapshot.at_time(at_ns),
            _ => snapshot,
        })
    }

    pub(crate) fn is_following(&self) -> bool {
        self.parameters.at_ns.or(self.parameters.end_ns).is_none()
    }

    /// Responds with the result of `query`, as JSON.
    pub(crate) async fn respond_json<T: Serialize>(
        self,
        query: impl FnOnce(&Snapshot, TimeWindow) -> T + Send + 'static,
    ) -> ApiResult {
        let json = move |snapshot: &Snapshot, window| serde_json::to_vec(&query(snapshot, window));
        self.respond_with("application/json", json).await
    }

    pub(crate) async fn respond_with(
        self,
        content_type: &'static str,
        query: impl FnOnce(&Snapshot, TimeWindow) -> serde_json::Result<Vec<u8>> + Send + 'static,
    ) -> ApiResult {
        let body = self.app.pools.queries().run(move || {
            let snapshot = self.resolve_snapshot()?;
            let mut full_window =
                snapshot.get_full_window(self.parameters.pixels.unwrap_or(DEFAULT_PIXELS));
            if self.parameters.to_last_span {
                full_window.end_ns = query_status(&snapshot).last_span_ns;
            }
            let bytes = query(&snapshot, self.parameters.resolve_window(full_window))
                .map_err(ApiError::internal)?;
            buffer_response(bytes, &self.app.response_budget, self.app.pools.file_io())
                .map_err(ApiError::internal)
        });
        Ok(([(header::CONTENT_TYPE, content_type)], body.await?).into_response())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_window(query: &str) -> Result<(f64, f64), ApiError> {
        let uri = format!("/?{query}").parse().unwrap();
        let parameters = Query::<ScopeParameters>::try_from_uri(&uri)
            .unwrap()
            .validate()?;
        let window = parameters.resolve_window(TimeWindow {
            start_ns: 100.0,
            end_ns: 900.0,
            pixels: 10,
        });
        Ok((window.start_ns, window.end_ns))
    }

    #[test]
    fn window_uses_explicit_bounds_or_trails_timestamp() {
        assert_eq!(parse_window("").unwrap(), (100.0, 900.0));
        assert_eq!(parse_window("last_ns=50").unwrap(), (850.0, 900.0));
        assert_eq!(parse_window("last_ns=5000").unwrap(), (100.0, 900.0));
        assert_eq!(
            parse_window("at_ns=500&last_ns=50").unwrap(),
            (450.0, 500.0)
        );
        assert_eq!(
            parse_window("at_ns=500&start_ns=0&end_ns=2000").unwrap(),
            (0.0, 2000.0)
        );
        assert!(parse_window("start_ns=NaN").is_err());
    }
}
