//! Calls generated code that contains several thunks, and handles its safepoints.

use thunkscope_backend::{Frame, LoopOutcome};
use thunkscope_model::ThunkId;
use thunkscope_recorder::{NO_THUNK, Record, SpanKind, ThreadBuffer, clock};

use super::{ExecResult, ExecutionTask, Worker};
use crate::execution_control::Halt;

struct SafepointContext<'c, 's> {
    task: &'c mut ExecutionTask<'s>,
    thread_buffer: Option<&'c mut ThreadBuffer>,
}

impl ExecutionTask<'_> {
    pub(super) fn run_compiled_loop(&mut self, loop_index: usize) -> ExecResult {
        let (shared, state, device, tick) = (self.shared, self.state, self.device, self.timestamp);
        let result = Worker::with_current(
            |Worker {
                 thread_buffer,
                 scratch,
             }| {
                let cursor = thread_buffer
                    .as_mut()
                    .map_or(std::ptr::null(), ThreadBuffer::cursor);
                let mut context = SafepointContext {
                    task: self,
                    thread_buffer: thread_buffer.as_mut(),
                };
                let mut frame = Frame {
                    base: std::ptr::null_mut(),
                    scratch: std::ptr::null_mut(),
                    tick,
                    cursor,
                    device_tag: Record::pack_tag(SpanKind::Thunk, 0, device),
                    open_spans: state.open_span_starts.as_ptr(),
                    counters: state.counters.as_ptr(),
                    interrupt_flag: &raw const shared.control.interrupt_flag,
                    safepoint: handle_safepoint,
                    context: (&raw mut context).cast(),
                    workers: &*shared.pool,
                };
                // SAFETY: the tables belong to this device and program, the cursor belongs to this
                // thread, every worker of a traced session has one, and `context` outlives the call.
                let outcome = unsafe {
                    state
                        .device
                        .run_compiled_loop(loop_index, &mut frame, scratch)
                };
                outcome.map(|outcome| (outcome, frame.tick))
            },
        );
        let (outcome, tick) =
            result.map_err(|error| self.fail_run(NO_THUNK, format_args!("failed: {error}")))?;
        self.timestamp = tick;
        if outcome == LoopOutcome::Finished {
            Ok(())
        } else {
            Err(Halt)
        }
    }
}

unsafe extern "C" fn handle_safepoint(frame: *mut Frame<'_>, thunk: ThunkId) -> bool {
    // SAFETY: generated code passes the frame that `run_compiled_loop` gave it, and blocks during
    // this call.
    let frame = unsafe { &mut *frame };
    // SAFETY: `run_compiled_loop` stored a `SafepointContext` there, and does not access it
    // meanwhile.
    let SafepointContext {
        task,
        thread_buffer,
    } = unsafe { &mut *frame.context.cast::<SafepointContext>() };
    if thread_buffer
        .as_mut()
        .is_some_and(|thread_buffer| thread_buffer.ensure_capacity())
    {
        frame.tick = clock::now();
    }
    if !task.shared.control.is_interrupt_pending() {
        return false;
    }
    task.timestamp = frame.tick;
    let Ok(paused) = task.enter_safepoint(thunk) else {
        return true;
    };
    frame.tick = task.timestamp;
    if let (Some(thread_buffer), Some(paused)) = (thread_buffer, paused) {
        thread_buffer.push(paused);
        if thread_buffer.ensure_capacity() {
            frame.tick = clock::now();
        }
    }
    false
}
