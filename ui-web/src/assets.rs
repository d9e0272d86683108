//! The browser application, embedded in the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use rust_embed::RustEmbed;

use crate::error::ApiError;

#[derive(RustEmbed)]
#[folder = "../web-static"]
struct Assets;

pub(crate) async fn serve_index() -> Result<Response, ApiError> {
    serve_file(Path("index.html".to_owned())).await
}

pub(crate) async fn serve_file(Path(path): Path<String>) -> Result<Response, ApiError> {
    let file =
        Assets::get(&path).ok_or_else(|| ApiError::NotFound(format!("nothing is at {path}")))?;
    let content_type = file.metadata.mimetype().to_owned();
    Ok(([(header::CONTENT_TYPE, content_type)], file.data).into_response())
}
