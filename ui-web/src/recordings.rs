//! Recordings are transferred as downloads and uploads, so no request names a local file path.

use std::io::Write;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Deserialize;
use tempfile::NamedTempFile;
use thunkscope_traces::Store;
use thunkscope_traces::analysis::diff::{Diff, DiffSide};

use crate::app::{AppExtractor, Routes};
use crate::body::BodyReader;
use crate::error::ApiError;
use crate::recording_files::{MAX_UPLOAD_BYTES, Upload};
use crate::scope::{ApiResult, QueryScope};

pub(crate) fn build_routes() -> Routes {
    Routes::new()
        .route("/recording", get(handle_download))
        .route("/uploads", post(handle_upload))
}

async fn handle_download(State(app): AppExtractor) -> ApiResult {
    let (request_time, file_io) = (Instant::now(), app.pools.file_io());
    let pool = app.pools.recordings();
    let file = pool.run(move || {
        app.recordings
            .get_or_save(&app.get_session()?.store, request_time)
    });
    let headers = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((headers, file.await?.into_response(file_io)).into_response())
}

/// Responds with the upload id that the `/diff` route accepts.
async fn handle_upload(State(app): AppExtractor, body: Body) -> Result<Json<u32>, ApiError> {
    let mut reader = BodyReader::new(body, MAX_UPLOAD_BYTES, &app.recordings.upload_budget)?;
    let mut file = NamedTempFile::new().map_err(ApiError::internal)?;
    while let Some(chunk) = reader.read_chunk().await? {
        let append = move || {
            file.write_all(&chunk)
                .map(|()| file)
                .map_err(ApiError::internal)
        };
        file = app.pools.file_io().run(append).await?;
    }
    app.pools
        .recordings()
        .run(move || {
            let store = Store::open(file.path()).map_err(|error| {
                let path = file.path().display().to_string();
                ApiError::BadRequest(error.to_string().replace(&path, "the upload"))
            })?;
            Ok(Json(
                app.recordings.uploads.insert(Upload(store.snapshot())),
            ))
        })
        .await
}

/// Upload ids. An omitted side defaults to the current store.
#[derive(Deserialize)]
pub(crate) struct DiffQuery {
    before: Option<u32>,
    after: Option<u32>,
}

pub(crate) async fn handle_diff(scope: QueryScope, Query(query): Query<DiffQuery>) -> ApiResult {
    let get_upload = |id| {
        let side = scope.app.recordings.uploads.get(id);
        side.ok_or_else(|| {
            ApiError::NotFound(format!(
                "upload {id} was evicted or does not exist; upload the recording again"
            ))
        })
    };
    let before = query.before.map(get_upload).transpose()?;
    let after = query.after.map(get_upload).transpose()?;
    scope
        .respond_json(move |snapshot, _| {
            let [before, after] = [&before, &after].map(|side| {
                DiffSide::from_snapshot(side.as_ref().map_or(snapshot, |upload| &upload.0))
            });
            Diff::new(&before, &after)
        })
        .await
}
