//! The payload of a chunk of script spans. Each chunk has its own key table, so it can be read alone.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use thunkscope_recorder::clock::Timebase;

use crate::script::{ScriptSpan, ScriptSpanKey, ScriptSpans};
use crate::{Counter, CounterBin, DurationSum};

const MAX_SPAN_COUNT: usize = 1 << 14;

#[derive(Serialize, Deserialize)]
pub(crate) struct ScriptChunk {
    /// The trace's time base, since a trace may have no program to state it.
    pub timebase: Timebase,
    keys: Vec<Arc<ScriptSpanKey>>,
    /// An index into `keys`, the start, the duration and [`ScriptSpan::index`].
    spans: Vec<(usize, u64, u64, u64)>,
    /// An index into `keys`, and the sum of its spans that the file does not hold.
    omitted: Vec<(usize, DurationSum)>,
    #[serde(default)]
    counter_bins: Vec<(Counter, CounterBin)>,
    #[serde(skip)]
    key_indices: FxHashMap<Arc<ScriptSpanKey>, usize>,
}

impl ScriptChunk {
    pub fn new(timebase: Timebase) -> Self {
        Self {
            timebase,
            keys: Vec::new(),
            spans: Vec::new(),
            omitted: Vec::new(),
            counter_bins: Vec::new(),
            key_indices: FxHashMap::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.counter_bins.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.spans.len() + self.omitted.len() + self.counter_bins.len() >= MAX_SPAN_COUNT
    }

    fn intern_key(&mut self, key: &Arc<ScriptSpanKey>) -> usize {
        *self.key_indices.entry(Arc::clone(key)).or_insert_with(|| {
            self.keys.push(Arc::clone(key));
            self.keys.len() - 1
        })
    }

    pub fn add_span(&mut self, span: &ScriptSpan) {
        let key_index = self.intern_key(&span.key);
        (self.spans).push((
            key_index,
            span.start_ticks,
            span.duration_ticks(),
            span.index,
        ));
    }

    pub fn add_omitted(&mut self, key: &Arc<ScriptSpanKey>, sum: DurationSum) {
        let key_index = self.intern_key(key);
        self.omitted.push((key_index, sum));
    }

    pub fn add_counter_bin(&mut self, counter: Counter, bin: CounterBin) {
        self.counter_bins.push((counter, bin));
    }

    /// Returns `None` if `payload` is malformed.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let chunk: Self = serde_json::from_slice(payload).ok()?;
        let are_keys_valid = (chunk.spans.iter().map(|span| span.0))
            .chain(chunk.omitted.iter().map(|sum| sum.0))
            .all(|key_index| key_index < chunk.keys.len());
        are_keys_valid.then_some(chunk)
    }

    pub fn append_to(self, destination: &mut ScriptSpans) {
        let Self {
            keys,
            spans,
            omitted,
            counter_bins,
            ..
        } = self;
        for (key_index, start_ticks, duration_ticks, index) in spans {
            destination.add_span(ScriptSpan {
                key: Arc::clone(&keys[key_index]),
                start_ticks,
                end_ticks: start_ticks.saturating_add(duration_ticks),
                index,
            });
        }
        for (key_index, sum) in omitted {
            destination.add_omitted(&keys[key_index], sum);
        }
        for (counter, bin) in counter_bins {
            destination.add_counter_bin(counter, bin);
        }
    }
}
