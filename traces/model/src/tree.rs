//! Traversals of a program's tree of thunks and sequences.

use std::ops::Range;

use crate::{IndexVec, ProgramInfo, SequenceId, ThunkId, ThunkInfo, ThunkKind, index_vec};

/// Replaces a trip count that only a run can tell.
const ASSUMED_TRIP_COUNT: f64 = 20.0;

impl ProgramInfo {
    /// The thunk whose nested sequence holds `thunk`.
    pub fn get_parent(&self, thunk: ThunkId) -> Option<ThunkId> {
        self.sequences[self.thunks[thunk].sequence].parent
    }

    /// The thunks that enclose `thunk`, innermost first.
    pub fn iter_ancestors(&self, thunk: ThunkId) -> impl Iterator<Item = ThunkId> {
        std::iter::successors(self.get_parent(thunk), |&inner| self.get_parent(inner))
    }

    /// The innermost while that encloses `thunk`.
    pub fn find_enclosing_loop(&self, thunk: ThunkId) -> Option<ThunkId> {
        (self.iter_ancestors(thunk)).find(|&outer| self.thunks[outer].kind == ThunkKind::While)
    }

    /// The ids of all thunks nested in `thunk`, which are consecutive.
    pub fn get_nested_range(&self, thunk: ThunkId) -> Range<ThunkId> {
        let get_last_child = |&outer: &ThunkId| {
            let children = self.thunks[outer].children.iter();
            children
                .filter_map(|&child| self.sequences[child].thunks.last().copied())
                .max()
        };
        let last = std::iter::successors(Some(thunk), get_last_child)
            .last()
            .unwrap_or(thunk);
        ThunkId::new(thunk.index() + 1)..ThunkId::new(last.index() + 1)
    }

    /// All thunks nested in `thunk`, in pre-order.
    pub fn iter_nested(
        &self,
        thunk: ThunkId,
    ) -> impl DoubleEndedIterator<Item = ThunkId> + Clone + use<> {
        let range = self.get_nested_range(thunk);
        (range.start.raw()..range.end.raw()).map(ThunkId::from_raw)
    }

    pub fn iter_thunks_of_kind(
        &self,
        kind: ThunkKind,
    ) -> impl Iterator<Item = (ThunkId, &ThunkInfo)> {
        (self.thunks.iter_enumerated()).filter(move |(_, thunk)| thunk.kind == kind)
    }

    /// How often each sequence runs while the entry sequence runs `entry_count` times. Where
    /// `counters` has none for a thunk, its branches count as equally likely and its trips as 20.
    pub fn count_sequence_runs(
        &self,
        counters: &[u64],
        entry_count: f64,
    ) -> IndexVec<SequenceId, f64> {
        let mut runs = index_vec![0.0; self.sequences.len()];
        if let Some(entry) = runs.first_mut() {
            *entry = entry_count;
        }
        for thunk in &self.thunks {
            let executions = runs[thunk.sequence];
            let counted = thunk.get_counters(counters);
            let trips = counted.map_or_else(
                || {
                    executions
                        * thunk
                            .trip_count
                            .map_or(ASSUMED_TRIP_COUNT, |trips| trips as f64)
                },
                |counted| counted[1] as f64,
            );
            for (index, &child) in thunk.children.iter().enumerate() {
                runs[child] = match (thunk.kind, index, counted) {
                    (ThunkKind::While, 0, _) if thunk.trip_count.is_some() => 0.0,
                    (ThunkKind::While, 0, _) => executions + trips,
                    (ThunkKind::While, ..) => trips,
                    (ThunkKind::Conditional, _, Some(counted)) => counted[index] as f64,
                    (ThunkKind::Conditional, ..) => executions / thunk.children.len() as f64,
                    _ => executions,
                };
            }
        }
        runs
    }
}

impl ThunkInfo {
    /// This thunk's part of a device's [counters](Self::counters), or `None` if they were not kept.
    pub fn get_counters<'a>(&self, counters: &'a [u64]) -> Option<&'a [u64]> {
        let first = self.counters? as usize;
        let counter_count = match self.kind {
            ThunkKind::Conditional => self.children.len() + 1,
            _ => 2,
        };
        counters.get(first..first + counter_count)
    }
}
