//! The state of one process's event stream: the ids that it has defined, and its unfinished calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use thunkscope_store::{ScriptSpanKey, ScriptSpanKind, TimeOrigin};

use super::CallRow;

/// Bounds the memory that inconsistent timestamps can take.
const MAX_QUEUE_DEPTH: usize = 1 << 16;

#[derive(Debug, thiserror::Error)]
#[error("{0} {1} is not defined")]
pub(super) struct UndefinedId(&'static str, u32);

struct Function {
    name: String,
    definition: Option<String>,
}

/// The kind of a span, its function's id and its source's id.
type KeyId = (ScriptSpanKind, Option<u32>, Option<u32>);

#[derive(Default)]
pub struct HookProcess {
    sources: FxHashMap<u32, String>,
    functions: FxHashMap<u32, Function>,
    keys: FxHashMap<KeyId, Arc<ScriptSpanKey>>,
    /// The device end times of the calls that were unfinished at the latest dispatch.
    queued_ends_ns: BinaryHeap<Reverse<u64>>,
    /// By function id: the reason of a compilation whose last phase has not been reported.
    pub(super) compilation_reasons: FxHashMap<Option<u32>, String>,
    /// By function id and call index: the source id and the start time.
    pub(super) pending_calls: BTreeMap<(u32, u64), (Option<u32>, u64)>,
}

impl HookProcess {
    pub fn get_function_name(&self, id: u32) -> Option<&str> {
        Some(&self.functions.get(&id)?.name)
    }

    pub(super) fn define_source(&mut self, id: u32, source: &str) {
        self.sources.insert(id, source.to_owned());
    }

    pub(super) fn define_function(
        &mut self,
        id: u32,
        name: &str,
        source: Option<u32>,
    ) -> Result<(), UndefinedId> {
        let (name, definition) = (name.to_owned(), self.get_source(source)?);
        self.functions.insert(id, Function { name, definition });
        Ok(())
    }

    fn get_source(&self, id: Option<u32>) -> Result<Option<String>, UndefinedId> {
        id.map(|id| (self.sources.get(&id).cloned()).ok_or(UndefinedId("source", id)))
            .transpose()
    }

    pub(super) fn intern_key(
        &mut self,
        kind: ScriptSpanKind,
        function: Option<u32>,
        source: Option<u32>,
    ) -> Result<Arc<ScriptSpanKey>, UndefinedId> {
        let key_id = (kind, function, source);
        if let Some(key) = self.keys.get(&key_id) {
            return Ok(Arc::clone(key));
        }
        let mut key = ScriptSpanKey::new(kind, TimeOrigin::Hook, "");
        key.source = self.get_source(source)?;
        if let Some(id) = function {
            let function = self.functions.get(&id).ok_or(UndefinedId("function", id))?;
            (key.name, key.definition) = (function.name.clone(), function.definition.clone());
        }
        Ok(Arc::clone(self.keys.entry(key_id).or_insert(Arc::new(key))))
    }

    /// Returns the depth of the dispatch queue at the dispatch of `call`, including that call.
    pub(super) fn enqueue_call(&mut self, call: &CallRow) -> u64 {
        let ends = &mut self.queued_ends_ns;
        while (ends.peek()).is_some_and(|end| end.0 <= call.dispatch_start_ns)
            || ends.len() >= MAX_QUEUE_DEPTH
        {
            ends.pop();
        }
        ends.push(Reverse(call.device_end_ns));
        ends.len() as u64
    }
}
