//! The buffers that are live at peak memory usage.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::{AllocationId, ProgramInfo, Slice, ThunkId, ValueId};

use super::MemoryPeak;

pub(super) fn find_peak(program: &ProgramInfo) -> MemoryPeak {
    let values = &program.values;
    // Starts sort before ends, since a value is live during both its first and its last thunk.
    let mut changes: Vec<(ThunkId, bool, Slice)> = values
        .iter()
        .filter(|value| value.live.0 <= value.live.1)
        .flat_map(|value| {
            [
                (value.live.0, false, value.slice),
                (value.live.1, true, value.slice),
            ]
        })
        .collect();
    changes.sort_unstable_by_key(|&(thunk, is_end, _)| (thunk, is_end));

    // Values in the same slice, such as the two sides of an in-place update, count once.
    let mut ref_counts: FxHashMap<Slice, u32> = FxHashMap::default();
    let (mut live_bytes, mut max_bytes, mut peak_thunk) = (0_u128, 0, None);
    for (thunk, is_end, slice) in changes {
        let count = ref_counts.entry(slice).or_default();
        *count = if is_end { *count - 1 } else { *count + 1 };
        match (is_end, *count) {
            (false, 1) => live_bytes += u128::from(slice.size),
            (true, 0) => live_bytes -= u128::from(slice.size),
            _ => {}
        }
        if live_bytes > max_bytes {
            (max_bytes, peak_thunk) = (live_bytes, Some(thunk));
        }
    }

    let mut seen = FxHashSet::default();
    let mut live_values: Vec<ValueId> = values
        .indices()
        .filter(|&id| {
            let value = &values[id];
            peak_thunk.is_some_and(|peak_thunk| (value.live.0..=value.live.1).contains(&peak_thunk))
                && value.slice.size > 0
                && seen.insert(value.slice)
        })
        .collect();
    live_values.sort_by_key(|&id| Reverse(values[id].slice.size));
    MemoryPeak {
        allocated_bytes: program
            .allocations
            .iter()
            .fold(0, |sum, a| sum.saturating_add(a.size)),
        peak_bytes: count_covered_bytes(seen.into_iter().collect()),
        thunk: peak_thunk.filter(|&peak_thunk| peak_thunk.index() < program.thunks.len()),
        values: live_values,
    }
}

fn count_covered_bytes(mut slices: Vec<Slice>) -> u64 {
    slices.sort_unstable();
    let (mut covered, mut covered_end) = (0_u64, (AllocationId::default(), 0));
    for slice in slices {
        let (_, start) = covered_end.max((slice.allocation, slice.offset));
        covered = covered.saturating_add(slice.end().saturating_sub(start));
        covered_end = covered_end.max((slice.allocation, slice.end()));
    }
    covered
}
