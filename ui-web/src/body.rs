//! Request and response bodies with bounded memory use. A stalled client keeps only the bytes that
//! it has sent or requested, never a worker.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::error::ApiError;
use crate::pool::WorkerPool;

const CHUNK_BYTES: u64 = 128 << 10;
/// The longest wait for the next chunk of a request body.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A number of bytes that concurrent requests share.
#[derive(Clone)]
pub(crate) struct ByteBudget(Arc<AtomicU64>);

impl ByteBudget {
    pub(crate) fn new(byte_count: u64) -> Self {
        Self(Arc::new(AtomicU64::new(byte_count)))
    }

    fn start_reservation(&self) -> Reservation {
        Reservation {
            budget: self.clone(),
            byte_count: 0,
        }
    }
}

/// Returns its bytes to the budget when dropped.
struct Reservation {
    budget: ByteBudget,
    byte_count: u64,
}

impl Reservation {
    /// Returns false, and reserves nothing, if the budget has fewer than `byte_count` bytes left.
    fn try_grow(&mut self, byte_count: u64) -> bool {
        let subtract = |available: u64| available.checked_sub(byte_count);
        let update = (self.budget.0).try_update(Ordering::Relaxed, Ordering::Relaxed, subtract);
        update.map(|_| self.byte_count += byte_count).is_ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.byte_count, Ordering::Relaxed);
    }
}

/// Reads a request body in chunks, which count against a budget until the reader is dropped.
pub(crate) struct BodyReader {
    chunks: BodyDataStream,
    max_bytes: u64,
    reservation: Reservation,
}

impl BodyReader {
    pub(crate) fn new(body: Body, max_bytes: u64, budget: &ByteBudget) -> Result<Self, ApiError> {
        check_length(body.size_hint().lower(), max_bytes)?;
        Ok(Self {
            chunks: body.into_data_stream(),
            max_bytes,
            reservation: budget.start_reservation(),
        })
    }

    pub(crate) async fn read_chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let next = tokio::time::timeout(READ_TIMEOUT, self.chunks.next()).await;
        let next = next.map_err(|_| {
            ApiError::BadRequest(format!("reading the body timed out after {READ_TIMEOUT:?}"))
        })?;
        let Some(chunk) = next else {
            return Ok(None);
        };
        let chunk = chunk.map_err(|error| ApiError::BadRequest(error.to_string()))?;
        let length = chunk.len() as u64;
        check_length(self.reservation.byte_count + length, self.max_bytes)?;
        match self.reservation.try_grow(length) {
            true => Ok(Some(chunk)),
            false => Err(ApiError::Overloaded),
        }
    }
}

fn check_length(byte_count: u64, max_bytes: u64) -> Result<(), ApiError> {
    match byte_count <= max_bytes {
        true => Ok(()),
        false => Err(ApiError::TooLarge(format!(
            "the body exceeds this route's limit of {} GiB",
            max_bytes >> 30
        ))),
    }
}

/// An unlinked file that any number of responses stream concurrently.
pub(crate) struct SharedFile {
    file: Mutex<File>,
    length: u64,
}

impl SharedFile {
    pub(crate) fn new(file: File) -> io::Result<Arc<Self>> {
        let length = file.metadata()?.len();
        let file = Mutex::new(file);
        Ok(Arc::new(Self { file, length }))
    }

    fn read_chunk(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; CHUNK_BYTES.min(self.length - offset) as usize];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut chunk)?;
        Ok(chunk)
    }

    /// Each chunk is read in `pool`, when the connection can accept it.
    pub(crate) fn into_response(self: Arc<Self>, pool: WorkerPool) -> Response {
        let headers = [(header::CONTENT_LENGTH, self.length)];
        let offsets = stream::iter((0..self.length).step_by(CHUNK_BYTES as usize));
        let chunks = offsets.then(move |offset| {
            let file = Arc::clone(&self);
            pool.clone()
                .run(move || file.read_chunk(offset).map_err(ApiError::internal))
        });
        (headers, Body::from_stream(chunks)).into_response()
    }
}

struct ReservedBuffer {
    bytes: Vec<u8>,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps `bytes` in memory until they are sent if `budget` allows, and otherwise spills them to a
/// temporary file. May block.
pub(crate) fn buffer_response(
    mut bytes: Vec<u8>,
    budget: &ByteBudget,
    file_io: WorkerPool,
) -> io::Result<Response> {
    let mut reservation = budget.start_reservation();
    // Streaming a file would hold one chunk in memory too.
    if reservation.try_grow(bytes.len() as u64) || bytes.len() as u64 <= CHUNK_BYTES {
        bytes.shrink_to_fit();
        let buffer = Bytes::from_owner(ReservedBuffer {
            bytes,
            _reservation: reservation,
        });
        return Ok(Body::from(buffer).into_response());
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(&bytes)?;
    Ok(SharedFile::new(file)?.into_response(file_io))
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;

    use super::*;

    #[tokio::test]
    async fn responses_over_the_budget_spill_and_arrive_complete() {
        let bytes: Vec<u8> = (0..300_000).map(|index| (index % 251) as u8).collect();
        let budget = ByteBudget::new(400_000);
        let responses =
            [(); 3].map(|()| buffer_response(bytes.clone(), &budget, WorkerPool::new(1)).unwrap());
        assert_eq!(budget.0.load(Ordering::Relaxed), 100_000);
        for response in responses {
            assert_eq!(
                to_bytes(response.into_body(), usize::MAX).await.unwrap(),
                bytes
            );
        }
        assert_eq!(budget.0.load(Ordering::Relaxed), 400_000);
    }

    #[tokio::test]
    async fn request_bodies_share_a_budget() {
        let budget = ByteBudget::new(15);
        let create_reader = |length| BodyReader::new(vec![0; length].into(), 10, &budget);
        assert!(matches!(create_reader(11), Err(ApiError::TooLarge(_))));

        let mut first = create_reader(10).unwrap();
        assert_eq!(first.read_chunk().await.unwrap().unwrap().len(), 10);
        let rejected = create_reader(10).unwrap().read_chunk().await;
        assert!(matches!(rejected, Err(ApiError::Overloaded)));
        drop(first);
        let accepted = create_reader(10).unwrap().read_chunk().await;
        assert_eq!(accepted.unwrap().unwrap().len(), 10);
    }
}
