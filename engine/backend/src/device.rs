//! What differs between the CPU and an accelerator: memory, launches and synchronisation.
//!
//! All of a device's buffers live in one arena, and are named by their offset in it.

use std::ops::Range;

use thunkscope_library::Workers;
use thunkscope_model::ThunkId;
use thunkscope_recorder::{Priority, Record, SpanKind, ThreadBuffer};

use crate::error::{DeviceError, DeviceResult};
use crate::{Frame, HostMemory, KernelId, LoopOutcome};

/// The device, stream and thunk that a device call applies to.
pub struct LaunchContext<'a> {
    pub device: u16,
    pub stream: u32,
    /// The priority of `stream`, which never changes.
    pub priority: Priority,
    pub thunk: ThunkId,
    /// Whether the thunk has spans.
    pub traced: bool,
    /// The calling thread's record buffer; `None` when tracing is off.
    pub thread_buffer: Option<&'a mut ThreadBuffer>,
    /// The calling thread's host scratch memory, which the device may grow and overwrite.
    pub scratch: &'a mut HostMemory,
    pub workers: &'a dyn Workers,
}

impl LaunchContext<'_> {
    /// Records a span of `thunk`, if it is traced.
    pub fn record_span(&mut self, kind: SpanKind, start: u64, end: u64, arg: u64) {
        if let (true, Some(thread_buffer)) = (self.traced, &mut self.thread_buffer) {
            thread_buffer.push(Record::new(kind, self.thunk, self.device, start, end, arg));
        }
    }
}

/// A range of a kernel's stages that contains no exchange and no RNG state update.
pub struct KernelLaunch<'a> {
    pub kernel: KernelId,
    pub stages: Range<usize>,
    pub args: &'a [usize],
    /// The arena offset of the scratch, for a kernel with an exchange or an RNG state update. With
    /// `None` the device provides the scratch.
    pub scratch_offset: Option<usize>,
}

/// An in-flight device-to-host copy. It may be dropped unread, and may outlive its device.
pub trait PendingDownload: Send {
    /// Blocks until the copy is complete, and appends its bytes to `output`.
    fn append_to(self: Box<Self>, output: &mut Vec<u8>) -> DeviceResult;
}

/// One device with its arena. Calls that take a [`LaunchContext`] are ordered on its stream, and
/// may come from several threads, one at a time for each stream. The caller has checked every range
/// against the arena, and orders any two calls that conflict.
pub trait Device: Send + Sync {
    /// Writes `bytes` at `offset`. Only called outside a run.
    fn write(&self, offset: usize, bytes: &[u8]) -> DeviceResult;

    /// Reads `bytes` from `offset` after all queued work. Only called outside a run or while it is
    /// paused.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> DeviceResult;

    fn launch_kernel(&self, context: &mut LaunchContext, launch: &KernelLaunch) -> DeviceResult;

    /// Copies `bytes` bytes within the arena. The ranges may overlap.
    fn copy(
        &self,
        context: &mut LaunchContext,
        from: usize,
        to: usize,
        bytes: usize,
    ) -> DeviceResult;

    /// Copies `bytes` to the device, and returns once the slice may be reused.
    fn upload(&self, context: &mut LaunchContext, offset: usize, bytes: &[u8]) -> DeviceResult;

    /// Appends a range of the arena to `output`, blocking until the copy is complete. Also used to
    /// read predicates.
    fn download(
        &self,
        context: &mut LaunchContext,
        offset: usize,
        bytes: usize,
        output: &mut Vec<u8>,
    ) -> DeviceResult;

    /// Starts a download that blocks neither the stream nor the caller, so that an outfeed overlaps
    /// with later work. `None` means that the caller should use [`Self::download`].
    fn start_download(
        &self,
        _context: &mut LaunchContext,
        _ranges: &[Range<usize>],
    ) -> DeviceResult<Option<Box<dyn PendingDownload>>> {
        Ok(None)
    }

    /// Records the event after the work enqueued on the stream so far, replacing its previous
    /// recording.
    fn record_event(&self, _context: &mut LaunchContext, _event: u32) -> DeviceResult {
        Ok(())
    }

    /// Blocks the stream's later work until the event's current recording completes.
    fn wait_for_event(&self, _context: &mut LaunchContext, _event: u32) -> DeviceResult {
        Ok(())
    }

    /// Ends a run, even a failed one: waits for every stream and records the outstanding spans.
    fn finish_run(&self, _context: &mut LaunchContext) -> DeviceResult {
        Ok(())
    }

    /// The number of unfinished work items on the stream; `None` if the device does not queue work.
    fn get_pending_count(&self, _stream: u32) -> Option<u32> {
        None
    }

    /// Sets the frame's `base` and `scratch`, and runs the compiled loop.
    ///
    /// # Safety
    /// The frame's other fields must be as [`Frame`] describes them, for the program that was
    /// compiled.
    unsafe fn run_compiled_loop(
        &self,
        _loop_index: usize,
        _frame: &mut Frame,
        _scratch: &mut HostMemory,
    ) -> DeviceResult<LoopOutcome> {
        Err(DeviceError::Other(
            "this back end does not compile whole loops".into(),
        ))
    }
}
