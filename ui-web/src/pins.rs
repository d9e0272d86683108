//! Pinned snapshots for frozen views. They retain spans that the store has since aggregated.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::post;
use serde::Deserialize;

use crate::app::{AppExtractor, Routes};
use crate::error::ApiError;
use crate::snapshot_pins::Hold;

pub(crate) fn build_routes() -> Routes {
    Routes::new().route("/holds", post(handle_pin).delete(handle_release))
}

#[derive(Deserialize)]
struct PinQuery {
    drawn_ns: Option<f64>,
}

async fn handle_pin(
    State(app): AppExtractor,
    Query(query): Query<PinQuery>,
) -> Result<Json<Hold>, ApiError> {
    app.pools
        .states()
        .run(move || {
            Ok(Json(
                app.pins
                    .pin_snapshot(&app.get_session()?.store, query.drawn_ns),
            ))
        })
        .await
}

#[derive(Deserialize)]
struct ReleaseQuery {
    held: u32,
}

async fn handle_release(State(app): AppExtractor, Query(query): Query<ReleaseQuery>) -> StatusCode {
    app.pins.pinned.remove(query.held);
    StatusCode::NO_CONTENT
}
