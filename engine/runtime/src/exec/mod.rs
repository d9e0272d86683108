//! The executor. An execution task runs thunks sequentially on one stream, and yields its worker
//! whenever it waits.

mod compiled_loop;
mod control_flow;
mod graph;
mod staged;
mod streams;
mod task;
mod transfers;
mod worker;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use thunkscope_backend::KernelLaunch;
use thunkscope_hlo::Literal;
use thunkscope_model::{INFEED, OUTFEED, SequenceId, ThunkId};
use thunkscope_recorder::{NO_THUNK, Priority, SpanKind, StreamPurpose, ThreadBuffer, clock};
use thunkscope_thunks::{Action, Custom, CustomCall};

use self::task::ExecutionTask;
use crate::execution_control::Halt;
use crate::plan::{PlanItem, SequencePlan, ThunkWork};
use crate::shared::SessionState;
use crate::transfer::PayloadBytes;

pub(crate) use self::worker::Worker;
pub(crate) use crate::arrays::{append_physical, decode_literals};

type ExecResult<T = ()> = Result<T, Halt>;
type BoxFuture<'a, T = ()> = Pin<Box<dyn Future<Output = ExecResult<T>> + Send + 'a>>;

/// Starts one run on a device.
pub(crate) fn spawn_run(shared: &Arc<SessionState>, device: u16) {
    spawn_task(shared, device, |task| {
        Box::pin(async {
            task.state
                .run_start_ticks
                .store(task.timestamp, Ordering::Relaxed);
            *task.state.rng_state.lock() = thunkscope_kernels::RngStateUpdate::INITIAL_STATE;
            let main_stream = match task.shared.options.borrower {
                Some(_) => Some(
                    task.borrow_stream(None, Priority::Default, StreamPurpose::Main)
                        .await?,
                ),
                None => None,
            };
            if let Some(main_stream) = &main_stream {
                task.switch_stream(main_stream);
            }
            let run_result = task.run_sequence(SequenceId::ENTRY).await;
            let finish_result =
                task.call_device(NO_THUNK, |device, context| device.finish_run(context));
            task.advance_timestamp();
            main_stream
                .into_iter()
                .for_each(|main_stream| task.release_stream(main_stream));
            task.state
                .run_end_ticks
                .store(task.timestamp, Ordering::Relaxed);
            run_result.and(finish_result)
        })
    });
}

/// A panic in the task, such as one in a custom thunk, fails the run and leaves the worker alive.
fn spawn_task(
    shared: &Arc<SessionState>,
    device: u16,
    work: impl for<'c, 's> FnOnce(&'c mut ExecutionTask<'s>) -> BoxFuture<'c> + Send + 'static,
) {
    let task_shared = Arc::clone(shared);
    shared.pool.spawn(async move {
        let mut task = ExecutionTask::new(&task_shared, device);
        let mut work = work(&mut task);
        let guarded = std::future::poll_fn(|context| {
            catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))).unwrap_or_else(|panic| {
                let message = format!(
                    "internal error in thunkscope: {}",
                    get_panic_message(&*panic)
                );
                Poll::Ready(Err(task_shared.fail_run(device, None, message)))
            })
        });
        // The reason for a halt is already stored in `ExecutionControl`.
        let _: ExecResult = guarded.await;
    });
}

fn get_panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("a panic")
}

impl<'s> ExecutionTask<'s> {
    /// The items of sequence `id`, if it should currently run serially.
    #[inline]
    fn get_serial_items(&self, id: SequenceId) -> Option<&'s [PlanItem]> {
        match &self.shared.executable.plan.sequences[id] {
            SequencePlan::Serial(items) => Some(items),
            SequencePlan::SerialUnlessWaiting {
                serial,
                infeed,
                outfeed,
                ..
            } if (!infeed || self.state.get_queue(INFEED).poll_nonempty(None))
                && (!outfeed || self.state.get_queue(OUTFEED).has_capacity()) =>
            {
                Some(serial)
            }
            _ => None,
        }
    }

    fn run_sequence(&mut self, id: SequenceId) -> BoxFuture<'_> {
        match (
            self.get_serial_items(id),
            &self.shared.executable.plan.sequences[id],
        ) {
            (Some(items), _) => Box::pin(self.run_items(items)),
            (None, SequencePlan::MultiStream(multi_stream)) => {
                Box::pin(self.run_multi_stream(id, multi_stream))
            }
            (None, _) => Box::pin(self.run_graph(id)),
        }
    }

    async fn run_items(&mut self, items: &[PlanItem]) -> ExecResult {
        for &item in items {
            self.run_item(item).await?;
        }
        Ok(())
    }

    /// A halt leaves the thunk's span open; the session closes all such spans when the run has
    /// ended.
    async fn run_item(&mut self, item: PlanItem) -> ExecResult {
        let id = match item {
            PlanItem::Thunk(id) => id,
            PlanItem::CompiledLoop(loop_index) => return self.run_compiled_loop(loop_index),
        };
        let executable = &*self.shared.executable;
        let (thunk, step) = (
            &executable.program.thunks()[id],
            &executable.plan.thunk_plans[id],
        );
        self.poll_safepoint(id)?;
        if step.has_span {
            if Worker::with_current(|worker| {
                worker
                    .thread_buffer
                    .as_mut()
                    .is_some_and(ThreadBuffer::ensure_capacity)
            }) {
                self.timestamp = clock::now();
            }
            self.state.open_span_starts[id].store(self.timestamp, Ordering::Relaxed);
        }
        let start = self.timestamp;
        let mut arg = 0;
        match (&thunk.action, &step.work) {
            (_, &ThunkWork::Kernel(kernel)) => {
                let launch = KernelLaunch {
                    kernel,
                    stages: 0..executable.plan.kernels[kernel].stages.len(),
                    args: &step.args,
                    scratch_offset: None,
                };
                self.call_device_timed(id, |device, context| {
                    device.launch_kernel(context, &launch)
                })?;
            }
            (_, ThunkWork::Unsupported(reason)) => {
                return Err(self.fail_run(id, format_args!("cannot be run: {reason}")));
            }
            (Action::Kernel, _) => Box::pin(self.run_staged(id)).await?,
            (Action::Copy, _) => {
                let bytes = executable.program.get_value(thunk.operands[0]).byte_size() as usize;
                self.call_device_timed(id, |device, context| {
                    device.copy(context, step.args[0], step.args[1], bytes)
                })?;
            }
            (Action::PartitionId | Action::ReplicaId, _) => {
                let partitions = executable.program.partition_count();
                let device_id = if matches!(thunk.action, Action::ReplicaId) {
                    self.device / partitions
                } else {
                    self.device % partitions
                };
                self.call_device_timed(id, |device, context| {
                    device.upload(context, step.args[0], &u32::from(device_id).to_le_bytes())
                })?;
            }
            (Action::Infeed, _) => self.receive_infeed(id).await?,
            (Action::Outfeed, _) => self.send_outfeed(id).await?,
            (Action::HostCallback, _) => self.run_host_callback(id).await?,
            (&Action::Call { body, small }, _) => {
                self.run_sequence(body).await?;
                if small && step.has_span {
                    self.advance_timestamp();
                }
            }
            (Action::Conditional { branches }, _) => {
                arg = self.run_conditional(id, branches).await?
            }
            (
                &Action::While {
                    condition,
                    body,
                    trip_count,
                },
                _,
            ) => arg = self.run_while(id, condition, body, trip_count).await?,
            (
                &Action::AsyncStart {
                    body,
                    label,
                    priority,
                },
                _,
            ) => Box::pin(self.start_async(id, body, label, priority)).await?,
            (&Action::AsyncDone { label }, _) => Box::pin(self.await_async(id, label)).await?,
            (Action::Custom(custom), _) => self.run_custom(id, custom)?,
        }
        if step.has_span {
            self.record_span(SpanKind::Thunk, id, start, arg);
            self.state.open_span_starts[id].store(0, Ordering::Relaxed);
        }
        Ok(())
    }

    fn run_custom(&mut self, id: ThunkId, custom: &Custom) -> ExecResult {
        let program = &self.shared.executable.program;
        let thunk = &program.thunks()[id];
        let shapes = |ids| {
            program
                .filter_arrays(ids)
                .filter_map(|value| value.shape.as_ref())
        };
        let mut bytes = Vec::new();
        self.download_operands(id, &mut bytes)?;
        let operands = decode_literals(shapes(&thunk.operands), &bytes);
        let mut results: Vec<_> = shapes(&thunk.results)
            .map(|shape| Literal::zeros(shape.ty, &shape.dims))
            .collect();
        let call = CustomCall {
            device: self.device,
            operands: &operands,
            results: &mut results,
            cancelled: &|| self.shared.control.is_halted(),
        };
        match catch_unwind(AssertUnwindSafe(|| custom.execute(call))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => return Err(self.fail_run(id, format_args!("failed: {error}"))),
            Err(panic) => {
                return Err(
                    self.fail_run(id, format_args!("panicked: {}", get_panic_message(&*panic)))
                );
            }
        }
        let mut bytes = PayloadBytes::new();
        for (shape, result) in shapes(&thunk.results).zip(&results) {
            if !result.matches_shape(shape) {
                return Err(self.fail_run(
                    id,
                    format_args!("gave {} in place of {shape}", result.shape()),
                ));
            }
            append_physical(shape, result.bytes(), &mut bytes);
        }
        self.upload_results(id, &bytes)?;
        self.timestamp = clock::now();
        Ok(())
    }
}
