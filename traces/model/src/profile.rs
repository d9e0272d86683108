//! XLA's own time for each thunk of a program.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The part of a profile that belongs to one program. It is stored in recordings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct XlaProfile {
    /// By the instruction's name in the HLO.
    pub thunks: BTreeMap<String, XlaTime>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct XlaTime {
    pub count: u64,
    pub total_ns: f64,
}

impl XlaProfile {
    pub fn add_time(&mut self, name: &str, time: XlaTime) {
        let sum = self.thunks.entry(name.to_owned()).or_default();
        sum.count += time.count;
        sum.total_ns += time.total_ns;
    }

    fn merge(&mut self, other: &Self) {
        for (name, &time) in &other.thunks {
            self.add_time(name, time);
        }
    }
}

/// The sum of a module's profile windows, each of which can start and end in the middle of a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SampledProfile {
    /// Every execution that started and ended inside a window.
    pub times: XlaProfile,
    /// The part of `times` that belongs to calls that lay entirely inside a window.
    pub complete_call_times: XlaProfile,
    /// The number of those calls, counted once for each device.
    pub complete_call_count: u64,
}

impl SampledProfile {
    pub fn merge(&mut self, other: &Self) {
        self.times.merge(&other.times);
        self.complete_call_times.merge(&other.complete_call_times);
        self.complete_call_count += other.complete_call_count;
    }
}
