//! Work on borrowed streams: async operations, and multi-stream sequences on an accelerator.

use std::sync::atomic::Ordering;

use thunkscope_model::{SequenceId, ThunkId};
use thunkscope_recorder::{
    BorrowInfo, NO_THUNK, Priority, SpanKind, StreamPurpose, WaitCause, clock,
};

use super::{ExecResult, ExecutionTask, spawn_task};
use crate::plan::{MultiStreamPlan, PlanItem};
use crate::{Stream, StreamRequest};

impl ExecutionTask<'_> {
    /// Borrows a stream for parallel thunks, if one is available. A task may wait on a queue or an
    /// async operation while it holds its stream, so the last stream stays reserved for those.
    pub(super) fn try_borrow_parallel_stream(
        &self,
        first_thunk: Option<ThunkId>,
    ) -> Option<Stream> {
        let (shared, executable) = (self.shared, &self.shared.executable);
        let has_queues = executable
            .program
            .info()
            .queues
            .iter()
            .any(|queue| !queue.users.is_empty());
        let reserved_count = usize::from(has_queues || !executable.async_slots.is_empty());
        let request = StreamRequest {
            device: self.device,
            priority: self.stream.1,
            purpose: StreamPurpose::Chain,
            thunk: first_thunk,
        };
        shared.options.borrower.as_ref()?.borrow_with_reserve(
            reserved_count,
            shared.session_id,
            request,
            self.timestamp,
            None,
        )
    }

    /// Borrows a stream, waiting while the pool is at its cap.
    pub(super) async fn borrow_stream(
        &mut self,
        thunk: Option<ThunkId>,
        priority: Priority,
        purpose: StreamPurpose,
    ) -> ExecResult<Stream> {
        let shared = self.shared;
        let Some(pool) = &shared.options.borrower else {
            return Err(self.fail_run(
                thunk.unwrap_or(NO_THUNK),
                "needs a stream, and borrowing is unimplemented: the run options have no borrower",
            ));
        };

        let request = StreamRequest {
            device: self.device,
            priority,
            purpose,
            thunk,
        };
        if let Some(stream) = pool.poll_borrow(shared.session_id, request, self.timestamp, None) {
            return Ok(stream);
        }
        let span = |stream: Option<&Stream>| {
            Some((
                SpanKind::StreamWait,
                BorrowInfo {
                    stream: stream.map_or(0, Stream::id),
                    priority,
                    purpose,
                }
                .pack(),
            ))
        };
        self.wait_until(
            thunk,
            WaitCause::Stream,
            |waker| pool.poll_borrow(shared.session_id, request, clock::now(), waker),
            span,
        )
        .await
    }

    pub(super) fn switch_stream(&mut self, stream: &Stream) {
        self.stream = (stream.id(), stream.held.borrow.priority);
    }

    pub(super) fn release_stream(&self, mut stream: Stream) {
        if self.device_failed.load(Ordering::Relaxed) {
            stream.mark_failed();
        }
        self.record_span(
            SpanKind::StreamBorrow,
            stream.held.thunk.unwrap_or(NO_THUNK),
            stream.held.since,
            stream.held.borrow.pack(),
        );
    }

    fn record_event(&self, thunk: ThunkId, event: u32) -> ExecResult {
        self.call_device(thunk, |device, context| device.record_event(context, event))
    }

    fn wait_for_event(&self, thunk: ThunkId, event: u32) -> ExecResult {
        self.call_device(thunk, |device, context| {
            device.wait_for_event(context, event)
        })
    }

    pub(super) async fn start_async(
        &mut self,
        id: ThunkId,
        body: SequenceId,
        label: u32,
        priority: Priority,
    ) -> ExecResult {
        let executable = &self.shared.executable;
        let slot = executable.async_slots[&label];
        let (start_event, finish_event) = (
            executable.get_sequence_event(body),
            executable.get_async_event(slot),
        );
        let stream = self
            .borrow_stream(Some(id), priority, StreamPurpose::Async)
            .await?;
        self.state.async_slots[slot as usize].lock().start = id;
        self.record_event(id, start_event)?;
        spawn_task(self.shared, self.device, move |task| {
            Box::pin(async move {
                task.switch_stream(&stream);
                task.wait_for_event(id, start_event)?;
                let result = task
                    .run_sequence(body)
                    .await
                    .and_then(|()| task.record_event(id, finish_event));
                task.release_stream(stream);
                let mut slot = task.state.async_slots[slot as usize].lock();
                slot.finished = result.is_ok();
                let waiters = slot.waiters.take();
                drop(slot);
                waiters.wake();
                result
            })
        });
        self.advance_timestamp();
        Ok(())
    }

    pub(super) async fn await_async(&mut self, id: ThunkId, label: u32) -> ExecResult {
        let slot_index = self.shared.executable.async_slots[&label];
        let slot = &self.state.async_slots[slot_index as usize];
        let poll_finished = |waker: Option<&_>| {
            let mut slot = slot.lock();
            if !slot.finished {
                slot.waiters.register_waker(waker);
            }
            std::mem::take(&mut slot.finished).then_some(())
        };
        if poll_finished(None).is_none() {
            let start = slot.lock().start;
            self.wait_until(Some(id), WaitCause::Async { start }, poll_finished, |_| {
                None
            })
            .await?;
        }
        self.wait_for_event(id, self.shared.executable.get_async_event(slot_index))?;
        self.advance_timestamp();
        Ok(())
    }

    /// At the stream cap, a track runs on the sequence's own stream.
    pub(super) async fn run_multi_stream(
        &mut self,
        sequence: SequenceId,
        plan: &MultiStreamPlan,
    ) -> ExecResult {
        let (original_stream, start_event) = (
            self.stream,
            self.shared.executable.get_sequence_event(sequence),
        );
        let executable = &self.shared.executable;
        let first_thunk_on_track = |track| {
            plan.nodes
                .iter()
                .find(|node| node.track == track)
                .map(|node| node.thunk)
        };
        let tracks = 1..=plan.tails.len();
        let streams: Vec<Stream> = tracks
            .map_while(|track| self.try_borrow_parallel_stream(first_thunk_on_track(track)))
            .collect();
        let result = async {
            self.record_event(NO_THUNK, start_event)?;
            for stream in &streams {
                self.switch_stream(stream);
                self.wait_for_event(NO_THUNK, start_event)?;
            }
            for node in &plan.nodes {
                self.stream = original_stream;
                if let Some(stream) = node
                    .track
                    .checked_sub(1)
                    .and_then(|track| streams.get(track))
                {
                    self.switch_stream(stream);
                }
                node.awaited_thunks.iter().try_for_each(|&from| {
                    self.wait_for_event(node.thunk, executable.get_thunk_event(from))
                })?;
                self.run_item(PlanItem::Thunk(node.thunk)).await?;
                if node.records_event {
                    self.record_event(node.thunk, executable.get_thunk_event(node.thunk))?;
                }
            }
            self.stream = original_stream;
            plan.tails.iter().try_for_each(|&tail| {
                self.wait_for_event(NO_THUNK, executable.get_thunk_event(tail))
            })
        }
        .await;
        self.stream = original_stream;
        streams
            .into_iter()
            .for_each(|stream| self.release_stream(stream));
        result
    }
}
