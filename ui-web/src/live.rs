//! The stream of the workbench's states.
//!
//! One task polls the workbench for any number of subscribers, and is idle when there are none.
//! Each client is sent the latest state whenever it is ready for one, so a slow client only skips
//! states.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::get;
use futures_util::StreamExt;

use crate::app::{AppExtractor, AppState, Routes};
use crate::error::ApiError;
use crate::rate_limit::{StateChange, UpdateRateLimiter};
use crate::state::WorkbenchState;
use crate::updates::{StateUpdate, UpdateChannel};

/// Lets a client distinguish a dead connection from an idle program.
pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);

pub(crate) fn build_routes() -> Routes {
    Routes::new()
        .route("/state", get(handle_state))
        .route("/events", get(handle_events))
}

pub(crate) async fn publish_updates(app: Arc<AppState>) {
    let UpdateChannel {
        latest,
        poll_requested,
    } = &app.updates;
    let mut limiter =
        UpdateRateLimiter::new(std::thread::available_parallelism().map_or(1, usize::from));
    let mut last_poll = Instant::now();
    loop {
        if latest.is_closed() {
            // The next client must not start from a stale state.
            latest.send_replace(None);
            poll_requested.notified().await;
        } else {
            let deadline = last_poll + limiter.get_poll_interval();
            let _ = tokio::time::timeout_at(deadline.into(), poll_requested.notified()).await;
        }
        let elapsed = std::mem::replace(&mut last_poll, Instant::now()).elapsed();
        let job_app = Arc::clone(&app);
        let Ok(update) = app
            .pools
            .states()
            .run(move || StateUpdate::capture(&*job_app.workbench))
            .await
        else {
            continue;
        };
        let change = match &*latest.borrow() {
            Some(sent) => update.state.classify_change(&sent.state),
            None => StateChange::Transition,
        };
        if limiter.should_send(change, elapsed) {
            latest.send_replace(Some(Arc::new(update)));
        }
    }
}

async fn handle_state(State(app): AppExtractor) -> Result<Json<WorkbenchState>, ApiError> {
    app.pools
        .states()
        .run(move || Ok(Json(WorkbenchState::capture(&*app.workbench).0)))
        .await
}

async fn handle_events(State(app): AppExtractor) -> impl IntoResponse {
    let event = |update: Arc<StateUpdate>| Ok::<_, Infallible>(Event::default().data(&update.json));
    let heartbeat = Event::default().event("heartbeat").data("null");
    Sse::new(app.updates.subscribe().map(event))
        .keep_alive(KeepAlive::new().interval(HEARTBEAT_PERIOD).event(heartbeat))
}
