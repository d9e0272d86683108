//! Writes a recording while the run is in progress.

use std::io;
use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use thunkscope_recorder::clock::Timebase;

use super::script_chunk::ScriptChunk;
use super::writer::RecordingWriter;
use crate::replace_file;
use crate::snapshot::TraceMetadata;

/// The maximum time that a span is buffered in this process, where `kill -9` would lose it.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);

/// Reports a recording's write error, if any.
#[derive(Clone)]
pub struct RecordingHandle(Arc<Mutex<RecordingWriter>>);

impl RecordingHandle {
    /// The error that stopped writing, if any. The data written before it is still readable.
    pub fn error(&self) -> Option<io::Error> {
        let writer = self.0.lock();
        let error = writer.error.as_ref()?;
        Some(io::Error::new(error.kind(), error.to_string()))
    }
}

/// A file that is being written. It is completed when its trace and all of its sinks have released it.
pub(crate) struct LiveRecording {
    pub(crate) writer: Arc<Mutex<RecordingWriter>>,
    /// Dropping it ends the thread that flushes.
    _flush_thread_guard: mpsc::Sender<()>,
}

impl LiveRecording {
    /// A file at `path` is replaced only once the descriptions of `programs` are on the disk.
    pub fn create(
        path: &Path,
        timebase: Timebase,
        programs: &[&TraceMetadata],
    ) -> io::Result<Arc<Self>> {
        let writer = replace_file(path, |file| {
            let mut writer = RecordingWriter::new(file, timebase)?;
            for metadata in programs {
                writer.add_program(metadata, false);
            }
            writer.error.take().map_or(Ok(writer), Err)
        })?;
        let writer = Arc::new(Mutex::new(writer));
        let (guard, ended) = mpsc::channel();
        let flushed = Arc::clone(&writer);
        std::thread::Builder::new()
            .name("recording".into())
            .spawn(move || {
                while ended.recv_timeout(FLUSH_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    flushed.lock().flush();
                }
            })?;
        Ok(Arc::new(Self {
            writer,
            _flush_thread_guard: guard,
        }))
    }

    pub fn handle(&self) -> RecordingHandle {
        RecordingHandle(Arc::clone(&self.writer))
    }

    pub fn write_description(&self, metadata: &TraceMetadata) {
        self.writer.lock().add_program(metadata, false);
    }

    pub fn append_to_script_chunk(&self, append: impl FnOnce(&mut ScriptChunk)) {
        self.writer.lock().append_to_script_chunk(append);
    }
}

impl Drop for LiveRecording {
    fn drop(&mut self) {
        self.writer.lock().finish();
    }
}
