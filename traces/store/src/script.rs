//! Spans that belong to no thunk: calls, compilations and intervals on the host.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use thunkscope_model::ProgramId;

use crate::DurationSum;
use crate::counter::{Counter, CounterBin, CounterSeries};

/// The clock or profiler that measured a time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum TimeOrigin {
    #[default]
    Engine,
    XlaProfile,
    /// The hook in the script's process.
    Hook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScriptSpanKind {
    /// One execution of a program, on the device.
    Call,
    /// A call that was still running when its process ended.
    UnfinishedCall,
    /// The host's part of a call.
    Dispatch,
    Tracing,
    Lowering,
    Compilation,
    BlockingRead,
    Transfer,
    Callback,
    /// A sample of the Python stack while the device is idle.
    HostInterval,
    /// The whole watched command. The detail says how it ended.
    Script,
    /// A total only: compilations that were loaded from the persistent cache.
    CompilationCacheHit,
    /// A total only: operations outside `jit`.
    EagerOperation,
    /// A total only: the wall time that is attributed to the key. These totals never overlap.
    WallTime(WallTimePart),
    /// A total only: a message for the user, in the detail.
    Note,
}

/// Time in which several parts are active is attributed to the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WallTimePart {
    Compiling,
    /// The device waits for a host callback.
    Callback,
    Device,
    /// The host waits for a read or a transfer.
    Blocked,
    Python,
}

/// The attributes that spans share. Totals are kept for each distinct key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ScriptSpanKey {
    pub kind: ScriptSpanKind,
    pub origin: TimeOrigin,
    /// The name of the function or program; empty if there is none.
    pub name: String,
    /// `path/to/file.py:12`.
    pub source: Option<String>,
    pub program: Option<ProgramId>,
    /// Where the function is defined, which distinguishes functions of one name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// Free text, such as the reason for a compilation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl ScriptSpanKey {
    pub fn new(kind: ScriptSpanKind, origin: TimeOrigin, name: impl Into<String>) -> Self {
        Self {
            kind,
            origin,
            name: name.into(),
            source: None,
            program: None,
            definition: None,
            detail: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptSpan {
    pub key: Arc<ScriptSpanKey>,
    pub start_ticks: u64,
    pub end_ticks: u64,
    /// The index of the call or compilation, counted from zero for each function.
    pub index: u64,
}

impl ScriptSpan {
    pub(crate) fn duration_ticks(&self) -> u64 {
        self.end_ticks.saturating_sub(self.start_ticks)
    }
}

/// Exact totals for every key, and a bounded number of single spans: the first and the most recent.
#[derive(Clone)]
pub(crate) struct ScriptSpans {
    ns_per_tick: f64,
    /// Of `first`, and of `recent`.
    capacity: usize,
    first: Vec<ScriptSpan>,
    recent: VecDeque<ScriptSpan>,
    key_indices: FxHashMap<Arc<ScriptSpanKey>, usize>,
    /// In the order of first use.
    keys: Vec<KeyTotals>,
    pub counters: BTreeMap<Counter, CounterSeries>,
}

#[derive(Clone)]
struct KeyTotals {
    key: Arc<ScriptSpanKey>,
    total: DurationSum,
    /// The part of `total` that is in no retained span.
    omitted: DurationSum,
}

impl ScriptSpans {
    pub fn new(ns_per_tick: f64, limit_bytes: usize) -> Self {
        Self {
            ns_per_tick,
            capacity: limit_bytes / size_of::<ScriptSpan>() / 2,
            first: Vec::new(),
            recent: VecDeque::new(),
            key_indices: FxHashMap::default(),
            keys: Vec::new(),
            counters: BTreeMap::new(),
        }
    }

    pub fn add_counter_bin(&mut self, counter: Counter, bin: CounterBin) {
        self.counters.entry(counter).or_default().add_bin(bin);
    }

    fn intern_key(&mut self, key: &Arc<ScriptSpanKey>) -> &mut KeyTotals {
        let index = *self.key_indices.entry(Arc::clone(key)).or_insert_with(|| {
            self.keys.push(KeyTotals {
                key: Arc::clone(key),
                total: DurationSum::default(),
                omitted: DurationSum::default(),
            });
            self.keys.len() - 1
        });
        &mut self.keys[index]
    }

    pub fn add_span(&mut self, mut span: ScriptSpan) {
        let ns_per_tick = self.ns_per_tick;
        let to_ns = |span: &ScriptSpan| span.duration_ticks() as f64 * ns_per_tick;
        let totals = self.intern_key(&span.key);
        totals.total.add_span(to_ns(&span));
        span.key = Arc::clone(&totals.key);
        if self.first.len() < self.capacity {
            return self.first.push(span);
        }
        let evicted = match self.recent.len() < self.capacity {
            true => None,
            false => self.recent.pop_front(),
        };
        self.recent.push_back(span);
        if let Some(evicted) = evicted {
            self.intern_key(&evicted.key)
                .omitted
                .add_span(to_ns(&evicted));
        }
    }

    /// Counts spans of which only the sum is known.
    pub fn add_omitted(&mut self, key: &Arc<ScriptSpanKey>, sum: DurationSum) {
        let totals = self.intern_key(key);
        (totals.total, totals.omitted) = (totals.total + sum, totals.omitted + sum);
    }

    pub fn iter_retained(&self) -> impl Iterator<Item = &ScriptSpan> {
        self.first.iter().chain(&self.recent)
    }

    pub fn iter_totals(&self) -> impl Iterator<Item = (Arc<ScriptSpanKey>, DurationSum)> {
        (self.keys.iter()).map(|totals| (Arc::clone(&totals.key), totals.total))
    }

    pub fn iter_omitted(&self) -> impl Iterator<Item = (Arc<ScriptSpanKey>, DurationSum)> {
        let omitted = self
            .keys
            .iter()
            .filter(|totals| totals.omitted != DurationSum::default());
        omitted.map(|totals| (Arc::clone(&totals.key), totals.omitted))
    }
}
