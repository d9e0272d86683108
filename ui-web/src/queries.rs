//! The read-only requests, one route each.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::routing::get;
use serde::Deserialize;
use thunkscope_model::{ThunkId, ValueId};
use thunkscope_recorder::BufferSummary;
use thunkscope_traces::analysis::get_analysis;
use thunkscope_traces::views::{
    ProgramView, SeekDirection, SpanRef, ThunkQuery, TimeWindow, Timeline,
};
use thunkscope_traces::{
    Snapshot, query_branches, query_conflicts, query_loops, query_overview, query_queues,
    query_span_detail, query_span_rate, query_status, query_streams, query_thunk_detail,
    query_thunks, query_timeline, seek_span,
};

use crate::app::{AppExtractor, Routes};
use crate::error::ApiError;
use crate::scope::{ApiResult, QueryScope};
use crate::{packed, recordings};

pub(crate) fn build_routes() -> Routes {
    Routes::new()
        .route(
            "/program",
            get(|scope: QueryScope| scope.respond_json(|s, _| ProgramView::from(&**s.program()))),
        )
        .route(
            "/status",
            get(|scope: QueryScope| scope.respond_json(|s, _| query_status(s))),
        )
        .route(
            "/overview",
            get(|scope: QueryScope| scope.respond_json(query_overview)),
        )
        .route("/timeline", get(handle_timeline))
        .route("/packed-timeline", get(handle_packed_timeline))
        .route(
            "/span-rate",
            get(|scope: QueryScope| {
                scope.respond_json(|s, window| (window, query_span_rate(s, window)))
            }),
        )
        .route(
            "/queues",
            get(|scope: QueryScope| {
                scope.respond_json(|s, window| (window, query_queues(s, window)))
            }),
        )
        .route(
            "/branches",
            get(|scope: QueryScope| {
                scope.respond_json(|s, window| (window, query_branches(s, window)))
            }),
        )
        .route(
            "/streams",
            get(|scope: QueryScope| {
                scope.respond_json(|s, window| (window, query_streams(s, window)))
            }),
        )
        .route(
            "/loops",
            get(|scope: QueryScope| scope.respond_json(|s, _| query_loops(s))),
        )
        .route(
            "/conflicts",
            get(|scope: QueryScope| scope.respond_json(|s, _| query_conflicts(s))),
        )
        .route(
            "/analysis",
            get(|scope: QueryScope| scope.respond_json(|s, _| get_analysis(s).clone())),
        )
        .route(
            "/thunks",
            get(|scope, Query(query)| handle_thunks(scope, query))
                .post(|scope, Json(query)| handle_thunks(scope, query)),
        )
        .route("/thunk", get(handle_thunk))
        .route("/seek", get(handle_seek))
        .route("/span", get(handle_span))
        .route("/source", get(handle_source))
        .route("/value", get(handle_value))
        .route("/diff", get(recordings::handle_diff))
}

async fn handle_timeline(scope: QueryScope) -> ApiResult {
    let query_timeline = make_timeline_query(&scope)?;
    scope.respond_json(query_timeline).await
}

async fn handle_packed_timeline(scope: QueryScope) -> ApiResult {
    let query_timeline = make_timeline_query(&scope)?;
    let packed = move |snapshot: &Snapshot, window| {
        packed::encode_timeline(query_timeline(snapshot, window))
    };
    scope.respond_with("application/octet-stream", packed).await
}

/// Returns a query that builds a timeline, and records its snapshot if the window follows the live
/// program.
fn make_timeline_query(
    scope: &QueryScope,
) -> Result<impl FnOnce(&Snapshot, TimeWindow) -> Timeline + use<>, ApiError> {
    let (app, is_following) = (Arc::clone(&scope.app), scope.is_following());
    let store_id = app.get_session()?.store.id();
    Ok(move |snapshot: &Snapshot, window| {
        let timeline = query_timeline(snapshot, window);
        if is_following {
            app.pins
                .record_rendered(store_id, snapshot.clone(), timeline.window.end_ns);
        }
        timeline
    })
}

async fn handle_thunks(scope: QueryScope, query: ThunkQuery) -> ApiResult {
    scope
        .respond_json(move |snapshot, _| query_thunks(snapshot, &query))
        .await
}

#[derive(Deserialize)]
struct ThunkIdQuery {
    id: ThunkId,
}

async fn handle_thunk(
    scope: QueryScope,
    Query(ThunkIdQuery { id }): Query<ThunkIdQuery>,
) -> ApiResult {
    scope
        .respond_json(move |snapshot, window| query_thunk_detail(snapshot, id, window))
        .await
}

#[derive(Deserialize)]
struct SeekQuery {
    id: ThunkId,
    from_ns: f64,
    towards: SeekDirection,
}

async fn handle_seek(scope: QueryScope, Query(query): Query<SeekQuery>) -> ApiResult {
    scope
        .respond_json(move |snapshot, _| {
            seek_span(snapshot, query.id, query.from_ns, query.towards)
        })
        .await
}

async fn handle_span(scope: QueryScope, Query(span): Query<SpanRef>) -> ApiResult {
    scope
        .respond_json(move |snapshot, _| query_span_detail(snapshot, span))
        .await
}

#[derive(Deserialize)]
struct SourceQuery {
    file: String,
}

async fn handle_source(
    State(app): AppExtractor,
    Query(query): Query<SourceQuery>,
) -> Result<Json<Option<String>>, ApiError> {
    app.pools
        .queries()
        .run(move || Ok(Json(app.workbench.read_source(&query.file))))
        .await
}

#[derive(Deserialize)]
struct ValueQuery {
    id: ValueId,
    #[serde(default)]
    device: u16,
}

async fn handle_value(
    State(app): AppExtractor,
    Query(ValueQuery { id, device }): Query<ValueQuery>,
) -> Result<Json<BufferSummary>, ApiError> {
    app.pools
        .queries()
        .run(move || Ok(Json(app.get_control()?.inspect_buffer(device, id)?)))
        .await
}
