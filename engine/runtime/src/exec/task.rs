//! An execution task's timestamp, device access, waits and error reporting.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use thunkscope_backend::{Device, DeviceResult, LaunchContext};
use thunkscope_model::ThunkId;
use thunkscope_recorder::{
    Priority, Record, SpanKind, SubjectId, UNFINISHED, Wait, WaitCause, clock,
};

use super::{ExecResult, Worker};
use crate::Leaf;
use crate::execution_control::Halt;
use crate::shared::{DeviceRuntime, SessionState};
use crate::waits::Waiter;

pub(super) struct ExecutionTask<'s> {
    pub(super) shared: &'s Arc<SessionState>,
    pub(super) state: &'s DeviceRuntime,
    pub(super) device: u16,
    pub(super) stream: (u32, Priority),
    /// The end of the last span, and so the start of the next.
    pub(super) timestamp: u64,
    /// Whether a device call has failed, after which the task's streams are not reused.
    pub(super) device_failed: AtomicBool,
    /// Reused across transfers to avoid allocation.
    pub(super) staging_buffer: Vec<u8>,
}

impl<'s> ExecutionTask<'s> {
    pub(super) fn new(shared: &'s Arc<SessionState>, device: u16) -> Self {
        Self {
            shared,
            state: &shared.devices[usize::from(device)],
            device,
            stream: (0, Priority::Default),
            timestamp: clock::now(),
            device_failed: AtomicBool::new(false),
            staging_buffer: Vec::new(),
        }
    }

    /// Whether `thunk` is traced. `NO_THUNK` is traced whenever the executable is.
    #[inline]
    pub(super) fn has_span(&self, thunk: ThunkId) -> bool {
        let executable = &self.shared.executable;
        executable
            .plan
            .thunk_plans
            .get(thunk)
            .map_or(executable.options.traced, |step| step.has_span)
    }

    /// Updates `timestamp` from the clock, and returns its previous value.
    #[inline]
    pub(super) fn advance_timestamp(&mut self) -> u64 {
        let previous = self.timestamp;
        if self.shared.executable.options.traced {
            self.timestamp = clock::now();
        }
        previous
    }

    /// Records a span from `start` to `timestamp`.
    #[inline]
    pub(super) fn record_span(
        &self,
        kind: SpanKind,
        subject: impl SubjectId,
        start: u64,
        arg: u64,
    ) {
        Worker::with_current(|worker| {
            worker.push_record(Record::new(
                kind,
                subject,
                self.device,
                start,
                self.timestamp,
                arg,
            ))
        });
    }

    #[inline]
    pub(super) fn call_device<T>(
        &self,
        thunk: ThunkId,
        work: impl FnOnce(&dyn Device, &mut LaunchContext) -> DeviceResult<T>,
    ) -> ExecResult<T> {
        let result = Worker::with_current(
            |Worker {
                 thread_buffer,
                 scratch,
             }| {
                let (stream, priority) = self.stream;
                let mut context = LaunchContext {
                    device: self.device,
                    stream,
                    priority,
                    thunk,
                    traced: self.has_span(thunk),
                    thread_buffer: thread_buffer.as_mut(),
                    scratch,
                    workers: &*self.shared.pool,
                };
                work(&*self.state.device, &mut context)
            },
        );
        result.map_err(|error| {
            self.device_failed.store(true, Ordering::Relaxed);
            self.fail_run(thunk, format_args!("failed: {error}"))
        })
    }

    /// Runs `work` as all of a thunk's work, then reads the clock once to end its span.
    #[inline]
    pub(super) fn call_device_timed(
        &mut self,
        thunk: ThunkId,
        work: impl FnOnce(&dyn Device, &mut LaunchContext) -> DeviceResult,
    ) -> ExecResult {
        self.call_device(thunk, work)?;
        if self.has_span(thunk) {
            self.timestamp = clock::now();
        }
        Ok(())
    }

    pub(super) fn operand_ranges(&self, id: ThunkId) -> impl Iterator<Item = Range<usize>> {
        let executable = &self.shared.executable;
        let arrays = executable
            .program
            .filter_arrays(&executable.program.thunks()[id].operands);
        arrays
            .zip(&executable.plan.thunk_plans[id].args)
            .map(|(value, &offset)| offset..offset + value.byte_size() as usize)
    }

    /// Appends the bytes of a thunk's operand arrays.
    pub(super) fn download_operands(&self, id: ThunkId, output: &mut Vec<u8>) -> ExecResult {
        self.call_device(id, |device, context| {
            self.operand_ranges(id)
                .try_for_each(|range| device.download(context, range.start, range.len(), output))
        })
    }

    /// Fills a thunk's result arrays from their concatenated `bytes`.
    pub(super) fn upload_results(&self, id: ThunkId, mut bytes: &[u8]) -> ExecResult {
        let executable = &self.shared.executable;
        let mut arrays = executable
            .program
            .filter_arrays(&executable.program.thunks()[id].results);
        self.call_device(id, |device, context| {
            arrays.try_for_each(|value| {
                let (array_bytes, rest) = bytes.split_at(value.byte_size() as usize);
                bytes = rest;
                device.upload(
                    context,
                    executable.plan.layout.get_offset(value.slice),
                    array_bytes,
                )
            })
        })
    }

    /// Fills a thunk's result arrays from one leaf each.
    pub(super) fn upload_leaves(&self, id: ThunkId, leaves: &[Leaf]) -> ExecResult {
        let executable = &self.shared.executable;
        let results = &executable.program.thunks()[id].results;
        let mut arrays = executable.program.filter_arrays(results).zip(leaves);
        self.call_device(id, |device, context| {
            arrays.try_for_each(|(value, leaf)| {
                let bytes = &leaf.bytes[..value.byte_size() as usize];
                device.upload(
                    context,
                    executable.plan.layout.get_offset(value.slice),
                    bytes,
                )
            })
        })
    }

    #[cold]
    pub(super) fn fail_run(&self, thunk: ThunkId, description: impl Display) -> Halt {
        let thunk = Some(thunk).filter(|&thunk| thunk != thunkscope_recorder::NO_THUNK);
        let source_name = thunk.map_or_else(
            || "the device".to_owned(),
            |thunk| self.shared.format_thunk_with_source(thunk),
        );
        let device_suffix = if self.shared.devices.len() > 1 {
            format!(" on device {}", self.device)
        } else {
            String::new()
        };
        self.shared.fail_run(
            self.device,
            thunk,
            format!("{source_name}{device_suffix} {description}"),
        )
    }

    /// Blocks while the run is paused, and fails if it is ending.
    #[inline]
    pub(super) fn poll_safepoint(&mut self, thunk: ThunkId) -> ExecResult {
        if self.shared.control.is_interrupt_pending()
            && let Some(paused) = self.enter_safepoint(thunk)?
        {
            Worker::with_current(|worker| worker.push_record(paused));
        }
        Ok(())
    }

    /// Returns the span of the pause, if there was one.
    #[cold]
    pub(super) fn enter_safepoint(&mut self, thunk: ThunkId) -> ExecResult<Option<Record>> {
        let paused_at = clock::now();
        if !self
            .shared
            .control
            .enter_safepoint(thunk, self.device, || self.peek_branch(thunk))?
        {
            return Ok(None);
        }
        let resumed = clock::now();
        if self.has_span(thunk) {
            self.timestamp = resumed;
        }
        Ok(Some(Record::new(
            SpanKind::Paused,
            thunk,
            self.device,
            paused_at,
            resumed,
            0,
        )))
    }

    /// Yields the worker until `poll` succeeds or the run ends. `describe_span` maps the result to
    /// the kind and `arg` of the wait's span.
    pub(super) async fn wait_until<T>(
        &mut self,
        thunk: Option<ThunkId>,
        cause: WaitCause,
        mut poll: impl FnMut(Option<&Waker>) -> Option<T>,
        describe_span: impl FnOnce(Option<&T>) -> Option<(SpanKind, u64)>,
    ) -> ExecResult<T> {
        let shared = self.shared;
        let subject = thunk.unwrap_or(thunkscope_recorder::NO_THUNK);
        let since = if self.has_span(subject) {
            self.timestamp
        } else {
            clock::now()
        };
        let waiter = Waiter {
            device: self.device,
            on_host: false,
            wait: Wait {
                thunk,
                since,
                cause,
            },
        };
        let result = shared
            .waits
            .wait_until(waiter, |waker| {
                if shared.control.is_halted() {
                    Some(None)
                } else {
                    poll(waker).map(Some)
                }
            })
            .await;
        self.advance_timestamp();
        if let Some((kind, arg)) = describe_span(result.as_ref()) {
            let record = Record::new(kind, subject, self.device, since, self.timestamp, arg);
            Worker::with_current(|worker| {
                worker.push_record(Record {
                    flags: if result.is_some() { 0 } else { UNFINISHED },
                    ..record
                })
            });
        }
        result.ok_or(Halt)
    }
}
