//! A rough model of a thunk's cost under XLA. It is used for a program that has not run, and for
//! thunks so small that a measurement would show only this engine's overhead. Only its ratios
//! matter.

use std::ops::AddAssign;

use thunkscope_model::{Platform, ThunkInfo, ThunkKind};

pub(super) struct CostModel {
    /// The time to dispatch one thunk: a call on the CPU, a launch on a GPU.
    pub dispatch_ns: f64,
    /// The time for the host to read a value from the device.
    pub sync_ns: f64,
    bytes_per_ns: f64,
    /// The throughput of a generated loop.
    flops_per_ns: f64,
    /// The throughput of a library's matrix product or convolution.
    library_flops_per_ns: f64,
}

/// A smaller gain in one execution of a sequence would be lost to waking other threads.
pub(super) const MIN_GAIN_NS: f64 = 20_000.0;

/// The time for the ranks of a collective to rendezvous.
const RENDEZVOUS_NS: f64 = 20_000.0;
/// The time of a call into Python.
const CALLBACK_NS: f64 = 20_000.0;

pub(super) fn get_bytes_accessed(thunk: &ThunkInfo) -> f64 {
    thunk.bytes_read as f64 + thunk.bytes_written as f64
}

impl CostModel {
    pub fn for_platform(platform: Platform) -> Self {
        match platform {
            Platform::Cpu => Self {
                dispatch_ns: 15.0,
                sync_ns: 0.0,
                bytes_per_ns: 32.0,
                flops_per_ns: 16.0,
                library_flops_per_ns: 64.0,
            },
            Platform::Gpu => Self {
                dispatch_ns: 2_000.0,
                sync_ns: 20_000.0,
                bytes_per_ns: 2_000.0,
                flops_per_ns: 20_000.0,
                library_flops_per_ns: 200_000.0,
            },
        }
    }

    /// The time of all executions of `thunk` that `self_costs` covers.
    pub fn estimate_cost_ns(&self, thunk: &ThunkInfo, self_costs: &CostTotals) -> f64 {
        self.estimate_overhead_ns(self_costs) + self_costs.thunks * self.estimate_work_ns(thunk)
    }

    pub fn estimate_overhead_ns(&self, costs: &CostTotals) -> f64 {
        costs.dispatches * self.dispatch_ns + costs.syncs * self.sync_ns
    }

    /// One execution, without its dispatch and without nested thunks.
    pub fn estimate_work_ns(&self, thunk: &ThunkInfo) -> f64 {
        let (fixed_ns, flops_per_ns) = match thunk.kind {
            _ if !thunk.children.is_empty() => return 0.0,
            ThunkKind::AsyncDone => return 0.0,
            ThunkKind::Collective => (RENDEZVOUS_NS, self.flops_per_ns),
            ThunkKind::HostCallback => (CALLBACK_NS, self.flops_per_ns),
            ThunkKind::Dot | ThunkKind::Convolution | ThunkKind::LibraryFusion => {
                (0.0, self.library_flops_per_ns)
            }
            _ => (0.0, self.flops_per_ns),
        };
        fixed_ns + get_bytes_accessed(thunk) / self.bytes_per_ns + thunk.flops as f64 / flops_per_ns
    }
}

/// Costs summed over a set of thunk executions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CostTotals {
    pub thunks: f64,
    /// What XLA dispatches one by one: command buffers, and thunks outside those and small loops.
    pub dispatches: f64,
    pub bytes: f64,
    pub copied_bytes: f64,
    pub flops: f64,
    /// The number of XLA:GPU host synchronisations.
    pub syncs: f64,
}

impl AddAssign for CostTotals {
    fn add_assign(&mut self, other: Self) {
        self.thunks += other.thunks;
        self.dispatches += other.dispatches;
        self.bytes += other.bytes;
        self.copied_bytes += other.copied_bytes;
        self.flops += other.flops;
        self.syncs += other.syncs;
    }
}
