//! What a watched script did with one module. It is stored in recordings.

use serde::{Deserialize, Serialize};

use crate::{ProgramId, ThunkId, XlaProfile};

/// The totals of a module's calls. Each value replaces the previous one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleUsage {
    pub function_name: String,
    /// The store of XLA's spans of this module. The store of its replays has the same value.
    pub profile_store: ProgramId,
    /// The number of finished calls.
    pub call_count: u64,
    /// The device time of the finished calls.
    pub device_ns: f64,
    pub longest_call_ns: f64,
    /// The device time of all modules so far, including pending calls and unloaded modules.
    pub script_device_ns: f64,
    /// The number of cores that XLA:CPU can use.
    pub core_count: u32,
    /// The number of replays that completed.
    pub replayed_call_count: u64,
    /// The [counters](crate::ThunkInfo::counters) of those replays, summed over the devices.
    pub replay_counters: Vec<u64>,
    pub pending_call: Option<PendingCall>,
    pub has_script_ended: bool,
}

impl ModuleUsage {
    /// The device time of the finished calls and of the pending one.
    pub fn get_total_ns(&self) -> f64 {
        let pending_ns = self.pending_call.as_ref().map(|call| call.duration_ns);
        self.device_ns + pending_ns.unwrap_or(0.0)
    }
}

/// A call that has run for a long time and has not finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingCall {
    pub index: u64,
    pub duration_ns: f64,
    /// From the latest profile window that has thunks of this call.
    pub activity: Option<CallActivity>,
    pub replay_end: Option<ReplayEnd>,
}

/// The thunks that one call executed during one profile window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallActivity {
    pub times: XlaProfile,
    /// From the start of the first of those thunks to the end of the last.
    pub duration_ns: f64,
}

/// How the replay of a pending call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ReplayEnd {
    /// `trip_count` is the sum over all loops.
    Completed { trip_count: u64 },
    /// It timed out in a loop that has no bound on its trip count.
    InUnboundedLoop { thunk: ThunkId, trip_count: u64 },
    /// It timed out in loops that provably terminate.
    InCountedLoop,
    /// Some ranks wait in the collective `thunk` for ranks that can never reach it.
    Deadlocked { thunk: ThunkId },
}
