//! The live range of each group of values, as a range of thunks.

use rustc_hash::FxHashMap;
use thunkscope_model::{ProgramInfo, ThunkId, ValueId};

use crate::Parts;

pub(super) fn fill_live_ranges(parts: &Parts, info: &mut ProgramInfo) {
    let last_thunk = ThunkId::new(info.thunks.len().saturating_sub(1));
    let group = |&id: &ValueId| parts.values[id].group;
    let mut live_ranges = FxHashMap::<u32, (ThunkId, ThunkId)>::default();
    for (id, thunk) in info.thunks.iter_enumerated() {
        for group in thunk.reads.iter().chain(&thunk.writes).map(group) {
            live_ranges.entry(group).or_insert((id, id)).1 = id;
        }
    }
    for range in live_ranges.values_mut() {
        *range = extend_live_range(info, *range);
    }
    for group in parts.results.iter().map(group) {
        live_ranges.entry(group).or_default().1 = last_thunk;
    }
    for group in parts
        .parameters
        .iter()
        .chain(parts.constants.iter().map(|(value, _)| value))
        .map(group)
    {
        live_ranges.insert(group, (ThunkId::default(), last_thunk));
    }
    for value in &mut info.values {
        value.live = live_ranges.get(&value.group).copied().unwrap_or_default();
    }
}

/// A value that enters a loop or a branch from outside is live throughout it.
fn extend_live_range(info: &ProgramInfo, (first, last): (ThunkId, ThunkId)) -> (ThunkId, ThunkId) {
    let entered = info
        .iter_ancestors(last)
        .take_while(|&outer| outer > first)
        .last();
    let outermost = entered.unwrap_or(last);
    (
        first,
        info.iter_nested(outermost).next_back().unwrap_or(outermost),
    )
}
