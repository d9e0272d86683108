//! The thread-local state of a worker, as opposed to the state of the task that it currently runs.

use std::cell::RefCell;

use thunkscope_backend::{FlushDenormals, HostMemory};
use thunkscope_recorder::{BufferHandle, Record, Recorder, ThreadBuffer};

#[derive(Default)]
pub(crate) struct Worker {
    pub(super) thread_buffer: Option<ThreadBuffer>,
    pub(super) scratch: HostMemory,
}

thread_local! {
    static CURRENT: RefCell<Worker> = RefCell::default();
}

impl Worker {
    pub(crate) fn new(recorder: Option<&Recorder>, worker_index: usize) -> std::io::Result<Self> {
        let thread_buffer = recorder
            .map(|recorder| recorder.register_thread(&format!("worker {worker_index}")))
            .transpose()?;
        Ok(Self {
            thread_buffer,
            scratch: HostMemory::default(),
        })
    }

    pub(crate) fn create_buffer_handle(&self) -> Option<BufferHandle> {
        self.thread_buffer.as_ref().map(ThreadBuffer::create_handle)
    }

    /// Makes this the calling thread's worker while `work` runs.
    pub(crate) fn run_as_current(&mut self, work: impl FnOnce()) {
        let _flush_denormals = FlushDenormals::new();
        Self::with_current(|current| std::mem::swap(current, self));
        work();
        Self::with_current(|current| std::mem::swap(current, self));
    }

    #[inline(always)]
    pub(super) fn with_current<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        CURRENT.with_borrow_mut(work)
    }

    #[inline]
    pub(crate) fn push_record(&mut self, record: Record) {
        if let Some(thread_buffer) = &mut self.thread_buffer {
            thread_buffer.push(record);
        }
    }
}
