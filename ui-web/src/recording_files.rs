//! The recordings that the server holds: uploads, and the latest download.

use std::fs::File;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use thunkscope_traces::{Snapshot, Store};

use crate::body::{ByteBudget, SharedFile};
use crate::error::ApiError;
use crate::handles::HandleTable;

pub(crate) const MAX_UPLOAD_BYTES: u64 = 4 << 30;
/// The total size of the temporary files of the uploads in progress.
const UPLOAD_BUDGET_BYTES: u64 = 2 * MAX_UPLOAD_BYTES;

const MAX_UPLOADS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

pub(crate) struct Recordings {
    pub(crate) uploads: HandleTable<Upload>,
    pub(crate) upload_budget: ByteBudget,
    last_save: Mutex<Option<SavedRecording>>,
}

pub(crate) struct SavedRecording {
    store_id: u64,
    revision: u64,
    start_time: Instant,
    /// Closed when its last download ends.
    file: Weak<SharedFile>,
}

impl Recordings {
    pub(crate) fn new() -> Self {
        Self {
            uploads: HandleTable::new(MAX_UPLOADS),
            upload_budget: ByteBudget::new(UPLOAD_BUDGET_BYTES),
            last_save: Mutex::default(),
        }
    }

    /// Returns a recording that has all that `store` held at `request_time`. Concurrent downloads
    /// share one file.
    pub(crate) fn get_or_save(
        &self,
        store: &Store,
        request_time: Instant,
    ) -> Result<Arc<SharedFile>, ApiError> {
        let (store_id, revision, start_time) = (store.id(), store.revision(), Instant::now());
        let mut last_save = self.last_save.lock();
        if let Some(saved) = &*last_save
            && saved.store_id == store_id
            && (saved.revision == revision || saved.start_time >= request_time)
            && let Some(file) = saved.file.upgrade()
        {
            return Ok(file);
        }
        let directory = tempfile::tempdir().map_err(ApiError::internal)?;
        let path = directory.path().join("recording");
        store.save(&path).map_err(ApiError::internal)?;
        let file = File::open(path).and_then(SharedFile::new);
        let file = file.map_err(ApiError::internal)?;
        *last_save = Some(SavedRecording {
            store_id,
            revision,
            start_time,
            file: Arc::downgrade(&file),
        });
        Ok(file)
    }
}

/// The totals of an uploaded recording. Its file is not kept, as a comparison reads no spans.
pub(crate) struct Upload(pub(crate) Snapshot);
