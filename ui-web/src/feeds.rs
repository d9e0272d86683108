//! Lets another process feed the infeed and drain the outfeed. A request blocks until the queue has
//! capacity or a transfer, which provides back-pressure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::post;
use serde::Deserialize;
use thunkscope_model::Direction;

use crate::app::{AppExtractor, Routes};
use crate::body::BodyReader;
use crate::error::ApiError;
use crate::feed_state::{DRAIN_POLL_TIMEOUT, MAX_TRANSFER_BYTES};

const DEFAULT_WAIT_S: f64 = 10.0;
const MAX_WAIT_S: f64 = 60.0;

pub(crate) fn build_routes() -> Routes {
    Routes::new()
        .route("/infeed", post(handle_infeed))
        .route("/outfeed", post(handle_outfeed))
}

#[derive(Deserialize)]
struct FeedParameters {
    #[serde(default)]
    device: u16,
    wait_s: Option<f64>,
}

impl FeedParameters {
    fn get_timeout(&self) -> Result<Duration, ApiError> {
        match self.wait_s.unwrap_or(DEFAULT_WAIT_S) {
            seconds @ 0.0..=MAX_WAIT_S => Ok(Duration::from_secs_f64(seconds)),
            _ => Err(ApiError::BadRequest(format!(
                "wait_s must be from 0 to {MAX_WAIT_S}"
            ))),
        }
    }
}

async fn handle_infeed(
    State(app): AppExtractor,
    Query(parameters): Query<FeedParameters>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let timeout = parameters.get_timeout()?;
    let mut reader = BodyReader::new(body, MAX_TRANSFER_BYTES, &app.feeds.infeed_budget)?;
    let mut npz = Vec::new();
    while let Some(chunk) = reader.read_chunk().await? {
        npz.extend_from_slice(&chunk);
    }
    let deadline = Instant::now() + timeout;
    let pool = app.feeds.get_pool(parameters.device, Direction::Infeed);
    pool.run_with_deadline(Some(deadline), move || {
        // `npz` counts against the budget for as long as this job holds it.
        let _reader = reader;
        let timeout = deadline.saturating_duration_since(Instant::now());
        Ok(app
            .get_control()?
            .send_infeed(parameters.device, &npz, timeout)?)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn handle_outfeed(
    State(app): AppExtractor,
    Query(parameters): Query<FeedParameters>,
) -> Result<Vec<u8>, ApiError> {
    let deadline = Instant::now() + parameters.get_timeout()?;
    let queue_key = (app.get_session()?.store.id(), parameters.device);
    let control = app.get_control()?;
    loop {
        if let Some(transfer) = app.feeds.undelivered.pop(queue_key) {
            return Ok(transfer);
        }
        let pool = app.feeds.get_pool(parameters.device, Direction::Outfeed);
        let (app, control) = (Arc::clone(&app), Arc::clone(&control));
        let drained = pool.run_with_deadline(Some(deadline), move || {
            let timeout = deadline
                .saturating_duration_since(Instant::now())
                .min(DRAIN_POLL_TIMEOUT);
            app.feeds.undelivered.push(
                queue_key,
                control.receive_outfeed(parameters.device, timeout)?,
            );
            Ok(())
        });
        match drained.await {
            Err(ApiError::QueueTimeout) if Instant::now() < deadline => {}
            other => other?,
        }
    }
}
