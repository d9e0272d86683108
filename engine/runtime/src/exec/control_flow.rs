//! Conditionals and loops that are not part of a compiled loop.

use std::sync::atomic::Ordering;

use thunkscope_model::{SequenceId, ThunkId};
use thunkscope_recorder::{OUT_OF_RANGE, SpanKind};
use thunkscope_thunks::Action;

use super::{BoxFuture, ExecResult, ExecutionTask};

/// The branch that the bytes of `index` select, and whether the index was out of range.
fn decode_branch_index(index: &[u8], branch_count: usize) -> (usize, bool) {
    match *index {
        [a, b, c, d] => match usize::try_from(i32::from_le_bytes([a, b, c, d])) {
            Ok(branch) if branch < branch_count => (branch, false),
            _ => (branch_count - 1, true),
        },
        _ => (usize::from(index[0] == 0), false),
    }
}

impl ExecutionTask<'_> {
    /// The arena offset and size of a conditional's index or a while's predicate.
    fn get_selector_location(&self, id: ThunkId) -> (usize, usize) {
        let executable = &self.shared.executable;
        let value = executable
            .program
            .get_thunk_arrays(&executable.program.thunks()[id])
            .next();
        (
            executable.plan.thunk_plans[id].args[0],
            value.map_or(0, |value| value.byte_size() as usize),
        )
    }

    /// Reads the selector. On an accelerator this blocks the host until the stream has drained.
    fn read_branch_index(&mut self, id: ThunkId, branch_count: usize) -> ExecResult<(usize, bool)> {
        let (offset, bytes) = self.get_selector_location(id);
        let mut index = std::mem::take(&mut self.staging_buffer);
        index.clear();
        self.call_device(id, |device, context| {
            device.download(context, offset, bytes, &mut index)
        })?;
        if self
            .shared
            .executable
            .capabilities()
            .has_asynchronous_streams
        {
            self.advance_timestamp();
        }
        let choice = decode_branch_index(&index, branch_count);
        self.staging_buffer = index;
        Ok(choice)
    }

    /// The branch that a conditional is about to take, for a breakpoint.
    pub(super) fn peek_branch(&self, id: ThunkId) -> Option<u32> {
        let Action::Conditional { branches } = &self.shared.executable.program.thunks()[id].action
        else {
            return None;
        };
        let (offset, bytes) = self.get_selector_location(id);
        let mut index = [0; 4];
        self.state.device.read(offset, &mut index[..bytes]).ok()?;
        Some(decode_branch_index(&index[..bytes], branches.len()).0 as u32)
    }

    /// Only the task that runs a thunk writes its counters, so the increment need not be atomic.
    fn increment_counter(&self, id: ThunkId, counter: usize) {
        let first_counter = self.shared.executable.program.info().thunks[id]
            .counters
            .unwrap_or_default();
        let counter = &self.state.counters[first_counter as usize + counter];
        counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    /// Returns the `arg` of the conditional's span.
    pub(super) async fn run_conditional(
        &mut self,
        id: ThunkId,
        branches: &[SequenceId],
    ) -> ExecResult<u64> {
        let (branch, out_of_range) = self.read_branch_index(id, branches.len())?;
        self.increment_counter(id, branch);
        if out_of_range {
            self.increment_counter(id, branches.len());
        }
        self.run_sequence(branches[branch]).await?;
        Ok(branch as u64 | if out_of_range { OUT_OF_RANGE } else { 0 })
    }

    /// Returns the number of trips.
    pub(super) fn run_while(
        &mut self,
        id: ThunkId,
        condition: SequenceId,
        body: SequenceId,
        trip_count: Option<u64>,
    ) -> BoxFuture<'_, u64> {
        Box::pin(async move {
            self.increment_counter(id, 0);
            let mut trips = 0;
            while trip_count != Some(trips) {
                let start = self.timestamp;
                if trip_count.is_none() {
                    self.run_sequence(condition).await?;
                    if self.read_branch_index(id, 2)?.0 == 1 {
                        break;
                    }
                }
                // A serial body needs no boxed future for each iteration.
                match self.get_serial_items(body) {
                    Some(items) => self.run_items(items).await?,
                    None => self.run_sequence(body).await?,
                }
                self.increment_counter(id, 1);
                if self.has_span(id) {
                    self.record_span(SpanKind::Iteration, id, start, trips);
                }
                trips += 1;
                // An empty loop has no thunk whose safepoint would detect the end of the run.
                if self.shared.control.is_halted() {
                    return Err(crate::execution_control::Halt);
                }
            }
            Ok(trips)
        })
    }
}
