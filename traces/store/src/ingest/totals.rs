//! Converts the accumulated state to [`Totals`].

use thunkscope_model::{ThunkId, ThunkKind};
use thunkscope_recorder::SpanKind;

use super::Ingester;
use super::branches::BranchCounter;
use crate::{ConditionalTotals, DurationSum, LoopTotals, ThunkTotals, Totals};

impl Ingester {
    pub(super) fn compute_totals(&self) -> Totals {
        let program = &self.metadata.program;
        let mut counters = vec![0u64; program.counters as usize];
        for device in &self.base_totals.live.devices {
            for (sum, &count) in counters.iter_mut().zip(&device.counters) {
                *sum = sum.saturating_add(count);
            }
        }
        let entry_count = self.base_totals.runs.started as f64 * f64::from(program.devices);
        let runs = program.count_sequence_runs(&counters, entry_count);
        let thunks = program.thunks.iter_enumerated().map(|(id, info)| {
            let mut thunk = self.compute_thunk_totals(id);
            if self.metadata.is_spanless(id) {
                thunk.count = runs[info.sequence] as u64;
            }
            // The counters may be older than the spans, or newer.
            let counter_values = info.get_counters(&counters).unwrap_or_default();
            match info.kind {
                ThunkKind::Conditional => {
                    thunk.conditional = Some(Box::new(
                        self.compute_conditional_totals(id, counter_values),
                    ));
                }
                ThunkKind::While => {
                    thunk.loop_totals = Some(Box::new(self.compute_loop_totals(id, counter_values)))
                }
                _ => {}
            }
            thunk
        });
        Totals {
            now_ns: self.metadata.setup.timebase.relative_ns(self.extent.to),
            thunks: thunks.collect(),
            queues: self
                .queues
                .iter()
                .map(|queue| queue.compute_totals(&self.metadata.setup.timebase))
                .collect(),
            streams: self.streams.get_totals(),
            peak_streams: (0..program.devices)
                .map(|device| self.streams.get_peak(device as u16))
                .collect(),
            ..self.base_totals.clone()
        }
    }

    fn compute_thunk_totals(&self, id: ThunkId) -> ThunkTotals {
        let (devices, timebase) = (self.metadata.program.devices, &self.metadata.setup.timebase);
        let accumulator = &self.thunks[id];
        let timing = |devices| {
            self.slots
                .compute_timing(id, SpanKind::Thunk, devices, timebase)
        };
        let host = timing(0..devices);
        let mut totals = ThunkTotals {
            count: host.stats.count,
            time: host.stats,
            first_at_ns: host.first_at_ns,
            slowest_at_ns: host.slowest_at_ns,
            wait_totals: accumulator.wait_totals.clone(),
            ..ThunkTotals::default()
        };
        if !accumulator.device_stats.is_empty() {
            totals.wait_totals.get_or_insert_default().launch =
                std::mem::take(&mut totals.time).sum();
            accumulator
                .device_stats
                .iter()
                .for_each(|stats| totals.time.merge(stats.clone()));
        }
        if devices > 1 {
            let device_sum = |device| match accumulator.device_stats.get(device as usize) {
                Some(stats) => stats.sum(),
                None => timing(device..device + 1).stats.sum(),
            };
            totals.by_device = (0..devices).map(device_sum).collect();
        }
        totals
    }

    fn compute_conditional_totals(&self, id: ThunkId, counter_values: &[u64]) -> ConditionalTotals {
        let branch_count = self.metadata.program.thunks[id].children.len();
        let counter_values = |index: usize| counter_values.get(index).copied().unwrap_or(0);
        let by_device = || self.thunks[id].branch_trackers.iter().flatten();
        let sum = |branch: &BranchCounter| DurationSum {
            count: branch.count,
            ns: self.metadata.setup.timebase.duration_ns(branch.ticks),
        };
        let time: Vec<DurationSum> = (0..branch_count)
            .map(|branch| {
                by_device()
                    .map(|tracker| sum(&tracker.branches[branch]))
                    .sum()
            })
            .collect();
        let first_tracker = by_device().next();
        ConditionalTotals {
            counts: (0..branch_count)
                .map(|branch| time[branch].count.max(counter_values(branch)))
                .collect(),
            out_of_range: counter_values(branch_count)
                .max(by_device().map(|tracker| tracker.out_of_range).sum()),
            time,
            transition_count: first_tracker
                .map(|_| by_device().map(|tracker| tracker.transition_count).sum()),
            first: first_tracker
                .map(|tracker| tracker.get_first_runs())
                .unwrap_or_default(),
            latest: first_tracker
                .map(|tracker| tracker.get_latest_runs())
                .unwrap_or_default(),
        }
    }

    fn compute_loop_totals(&self, id: ThunkId, counter_values: &[u64]) -> LoopTotals {
        let timebase = &self.metadata.setup.timebase;
        let loop_tracker = self.thunks[id].loop_tracker.as_ref();
        let iteration = self
            .slots
            .compute_timing(
                id,
                SpanKind::Iteration,
                0..self.metadata.program.devices,
                timebase,
            )
            .stats;
        LoopTotals {
            trips: iteration
                .count
                .max(counter_values.get(1).copied().unwrap_or(0)),
            trip_range: loop_tracker.and_then(|loop_tracker| loop_tracker.trip_range),
            iteration,
            slowest: loop_tracker
                .map(|loop_tracker| loop_tracker.get_slowest_iterations(timebase))
                .unwrap_or_default(),
        }
    }
}
