//! The page's connection: states, queries and their responses over one WebSocket.
//!
//! A request over HTTP costs a browser several times as much as a message, on cores that the run may
//! need. The queries are those of the API, through the same routes.
//!
//! | Message | Holds |
//! |---|---|
//! | Text from the page | A [`SocketRequest`] |
//! | Text to the page | A state, or `null` as a heartbeat |
//! | Binary to the page | A request's id in four bytes and its status in two, little-endian, then the body |

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use tower::ServiceExt;

use crate::app::{AppExtractor, AppState, Routes};
use crate::error::ApiError;
use crate::live::HEARTBEAT_PERIOD;
use crate::updates::StateUpdate;

/// Further requests stay unread until one of the pending requests completes.
const MAX_PENDING_REQUESTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 2 << 20;
/// Small, because the whole buffer is zeroed for each read and requests are short.
const READ_BUFFER_BYTES: usize = 4096;

pub(crate) fn build_routes(queries: Routes) -> Routes {
    let upgrade = async move |State(app): AppExtractor, upgrade: WebSocketUpgrade| {
        let queries = queries.with_state(Arc::clone(&app));
        upgrade
            .max_message_size(MAX_REQUEST_BYTES)
            .max_frame_size(MAX_REQUEST_BYTES)
            .read_buffer_size(READ_BUFFER_BYTES)
            .on_upgrade(async move |socket| _ = serve_socket(socket, &app, queries).await)
    };
    Routes::new().route("/socket", get(upgrade))
}

#[derive(Deserialize)]
struct SocketRequest {
    id: u32,
    /// The route's path, including its query string.
    path: String,
    /// JSON to post.
    body: Option<String>,
}

/// Returns when the page disconnects or sends an invalid request.
async fn serve_socket(mut socket: WebSocket, app: &AppState, queries: Router) -> Option<()> {
    let mut updates = app.updates.subscribe();
    let mut latest = updates.next().await?;
    let mut pending = FuturesUnordered::new();
    socket.send(Message::text(&latest.json)).await.ok()?;
    loop {
        let message = tokio::select! {
            update = updates.next() => {
                latest = update?;
                Message::text(&latest.json)
            }
            Some((id, response)) = pending.next() => encode_response(id, response).await?,
            received = socket.recv(), if pending.len() < MAX_PENDING_REQUESTS => {
                if let Message::Text(json) = received?.ok()? {
                    let question = serde_json::from_str(&json).ok()?;
                    pending.push(dispatch_request(queries.clone(), question, Arc::clone(&latest)));
                }
                continue;
            }
            () = tokio::time::sleep(HEARTBEAT_PERIOD) => Message::text("null"),
        };
        socket.send(message).await.ok()?;
    }
}

/// The query runs on the snapshot of `update`, so that all views of the page are consistent.
async fn dispatch_request(
    queries: Router,
    socket_request: SocketRequest,
    update: Arc<StateUpdate>,
) -> (u32, Response) {
    let method = socket_request
        .body
        .as_ref()
        .map_or(Method::GET, |_| Method::POST);
    let request = Request::builder()
        .method(method)
        .uri(socket_request.path)
        .header(header::CONTENT_TYPE, "application/json")
        .extension(update)
        .body(Body::from(socket_request.body.unwrap_or_default()));
    let Ok(response): Result<Response, _> = match request {
        Ok(request) => queries.oneshot(request).await,
        Err(error) => Ok(ApiError::BadRequest(error.to_string()).into_response()),
    };
    (socket_request.id, response)
}

/// Reads the body, which may have been spilled to a file. A connection holds one such message at a time.
async fn encode_response(id: u32, response: Response) -> Option<Message> {
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), usize::MAX).await.ok()?;
    let parts = [&id.to_le_bytes()[..], &status.to_le_bytes(), &body];
    Some(Message::binary(parts.concat()))
}
