//! Checkpoints of the totals, for viewing an earlier time.

use std::sync::Arc;

use crate::{ThunkTotals, Totals};

/// The minimum interval between two checkpoints, and its increase per thunk, which keeps
/// checkpointing near 1% of the run.
const PERIOD_NS: f64 = 1e8;
const PERIOD_NS_PER_THUNK: f64 = 2e4;

/// The maximum number of checkpoints, provided that their thunks together stay within `MAX_THUNKS`.
const MAX_CHECKPOINTS: usize = 512;
const MAX_THUNKS: usize = 100_000;

/// The number of entries that a checkpoint retains of each transfer log.
const MAX_TRANSFER_LOG_ENTRIES: usize = 16;

#[derive(Default)]
pub(crate) struct CheckpointHistory {
    checkpoints: Vec<Arc<Totals>>,
    next_checkpoint_ns: f64,
    /// How many times the limit on checkpoints has been halved.
    shrink_level: u32,
}

impl CheckpointHistory {
    /// Takes a checkpoint if one is due.
    pub fn checkpoint_if_due(&mut self, now_ns: f64, totals: impl FnOnce() -> Totals) {
        if now_ns < self.next_checkpoint_ns {
            return;
        }
        let mut totals = totals();
        let thunk_count = totals.thunks.len();
        self.next_checkpoint_ns = now_ns + PERIOD_NS + PERIOD_NS_PER_THUNK * thunk_count as f64;
        totals.runs.seconds = Arc::default();
        totals.runs.retained = clone_tail(&totals.runs.retained, 2);
        for queue in &mut totals.queues {
            queue.transfer_log = clone_tail(&queue.transfer_log, MAX_TRANSFER_LOG_ENTRIES);
        }
        self.checkpoints.push(Arc::new(totals));
        self.enforce_limit();
    }

    fn get_thunk_count(&self) -> usize {
        self.checkpoints
            .last()
            .map_or(0, |totals| totals.thunks.len())
    }

    fn enforce_limit(&mut self) {
        let limit = (MAX_THUNKS / self.get_thunk_count().max(1)).clamp(1, MAX_CHECKPOINTS);
        downsample_checkpoints(&mut self.checkpoints, limit >> self.shrink_level);
    }

    /// An estimate: histograms and transfer logs are not counted.
    pub fn get_retained_bytes(&self) -> usize {
        let checkpoint_bytes =
            size_of::<Totals>() + self.get_thunk_count() * size_of::<ThunkTotals>();
        self.checkpoints.len() * checkpoint_bytes
    }

    /// Halves the limit on checkpoints. Returns `None` once none would be left.
    pub fn shrink(mut self) -> Option<Self> {
        self.shrink_level += 1;
        self.enforce_limit();
        (MAX_CHECKPOINTS >> self.shrink_level > 0).then_some(self)
    }

    pub fn checkpoints(&self) -> Vec<Arc<Totals>> {
        self.checkpoints.clone()
    }
}

fn clone_tail<T: Clone>(items: &[T], count: usize) -> Vec<T> {
    items[items.len().saturating_sub(count)..].to_vec()
}

/// Drops checkpoints until `limit` remain: each time the one that leaves the smallest gap relative
/// to its age.
pub(crate) fn downsample_checkpoints(checkpoints: &mut Vec<Arc<Totals>>, limit: usize) {
    while checkpoints.len() > limit {
        let now_ns = checkpoints.last().map_or(0.0, |last| last.now_ns);
        let loss = |[before, _, after]: &[Arc<Totals>; 3]| {
            (after.now_ns - before.now_ns) / (now_ns - before.now_ns + 1.0).sqrt()
        };
        let losses = checkpoints.array_windows().map(loss).enumerate();
        let cheapest = losses.min_by(|(_, a), (_, b)| a.total_cmp(b));
        checkpoints.remove(cheapest.map_or(0, |(before, _)| before + 1));
    }
}
