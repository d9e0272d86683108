//! Turns the events of XLA's profile into executions of thunks, with the help of the program's graph.

use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::{
    IndexVec, ProgramInfo, SequenceId, ThunkId, ThunkKind, XlaProfile, XlaTime, index_vec,
};

use super::xplane::{ModuleEvents, ThunkEvent};

/// A shorter gap between a thunk's event and its successor's is dispatch, not asynchronous work.
const MAX_DISPATCH_GAP_NS: f64 = 20_000.0;
/// Bounds the search for a successor among the events of concurrent thunks.
const MAX_SCANNED_EVENTS: usize = 4096;

/// The thunk of each instruction of `module`, if `program` has one.
pub(super) fn resolve_thunks(program: &ProgramInfo, module: &ModuleEvents) -> Vec<Option<ThunkId>> {
    let ids: FxHashMap<&str, ThunkId> = (program.thunks.iter().map(|it| &*it.name))
        .zip(program.thunks.indices())
        .collect();
    (module.instructions.iter())
        .map(|name| ids.get(name.as_str()).copied())
        .collect()
}

/// Sorts by device, then by start, as [`measure_event`] and [`count_gpu_executions`] require.
pub(super) fn sort_events(events: &mut [ThunkEvent]) {
    events.sort_by(|a, b| {
        a.device
            .cmp(&b.device)
            .then(a.start_ns.total_cmp(&b.start_ns))
    });
}

pub(super) fn summarize_events(program: &ProgramInfo, mut module: ModuleEvents) -> XlaProfile {
    let thunks = resolve_thunks(program, &module);
    let events = &mut module.events;
    sort_events(events);
    let mut times = vec![XlaTime::default(); thunks.len()];
    for (index, event) in events.iter().enumerate() {
        let time = &mut times[event.instruction];
        time.count += 1;
        time.total_ns += measure_event(program, &thunks, event, &events[index + 1..]);
    }
    if module.is_on_device {
        let counts = count_gpu_executions(program, &thunks, events);
        (times.iter_mut().zip(counts)).for_each(|(time, count)| time.count = count);
    }
    XlaProfile {
        thunks: module.instructions.into_iter().zip(times).collect(),
    }
}

/// A CPU thunk that hands its work to other threads lasts until its `end:` marker. But the thread
/// that completes it can run its successors before it writes the marker, so their start bounds it.
pub(super) fn measure_event(
    program: &ProgramInfo,
    thunks: &[Option<ThunkId>],
    event: &ThunkEvent,
    later_events: &[ThunkEvent],
) -> f64 {
    if event.until_marker_ns <= event.duration_ns {
        return event.duration_ns;
    }
    let get_delay = |later: &ThunkEvent| later.start_ns - event.start_ns;
    let successor = (later_events.iter().take(MAX_SCANNED_EVENTS))
        .take_while(|it| it.device == event.device && get_delay(it) < event.until_marker_ns)
        .filter(|it| it.run_id == event.run_id)
        .find(|it| {
            (thunks[event.instruction].zip(thunks[it.instruction]))
                .is_some_and(|(thunk, other)| are_ordered(program, thunk, other))
        });
    match successor.map(get_delay) {
        Some(ns) if ns < event.duration_ns + MAX_DISPATCH_GAP_NS => event.duration_ns,
        Some(ns) => ns,
        None => event.until_marker_ns,
    }
}

/// Whether XLA:CPU cannot start `other` while `thunk` runs. Only direct edges are tested, since a
/// direct successor starts before any indirect one.
fn are_ordered(program: &ProgramInfo, thunk: ThunkId, other: ThunkId) -> bool {
    let get_ancestors = |id| -> Vec<ThunkId> {
        std::iter::successors(Some(id), |&id| program.get_parent(id)).collect()
    };
    let (ancestors, other_ancestors) = (get_ancestors(thunk), get_ancestors(other));
    let mut pairs = ancestors.iter().rev().zip(other_ancestors.iter().rev());
    let Some((&a, &b)) = pairs.find(|(a, b)| a != b) else {
        // One is nested in the other, or this is the thunk's next execution.
        return other_ancestors.len() <= ancestors.len();
    };
    let [earlier, later] = [a.min(b), a.max(b)].map(|id| &program.thunks[id]);
    earlier.sequence != later.sequence
        || program.sequences[later.sequence].serial_in_xla.is_some()
        || later.after.iter().any(|edge| edge.from == a.min(b))
}

/// The outermost sequence that runs exactly as often as `thunk`.
fn find_counted_sequence(program: &ProgramInfo, mut thunk: ThunkId) -> SequenceId {
    while let Some(outer) = program.get_parent(thunk)
        && !matches!(
            program.thunks[outer].kind,
            ThunkKind::While | ThunkKind::Conditional
        )
    {
        thunk = outer;
    }
    program.thunks[thunk].sequence
}

/// By instruction, how often its thunk was executed. One execution can launch several kernels, and
/// one kernel several times, so launch counts are only upper bounds. All thunks of a sequence run
/// equally often, so the least bound in the sequence holds for each.
pub(super) fn count_gpu_executions(
    program: &ProgramInfo,
    thunks: &[Option<ThunkId>],
    events: &[ThunkEvent],
) -> Vec<u64> {
    let mut launches_by_kernel: FxHashMap<_, u64> = FxHashMap::default();
    for event in events {
        *launches_by_kernel
            .entry((event.instruction, event.device, event.name_id))
            .or_default() += 1;
    }
    let mut launches_by_device: FxHashMap<_, u64> = FxHashMap::default();
    for ((instruction, device, _), count) in launches_by_kernel {
        let min_count = launches_by_device
            .entry((instruction, device))
            .or_insert(count);
        *min_count = count.min(*min_count);
    }
    // The launches of each instruction's rarest kernel, and its runs of consecutive launches.
    let (mut launch_counts, mut burst_counts) = (vec![0; thunks.len()], vec![0; thunks.len()]);
    for ((instruction, _), count) in launches_by_device {
        launch_counts[instruction] += count;
    }
    let get_burst_key = |it: &ThunkEvent| (it.instruction, it.device, it.run_id);
    for burst in events.chunk_by(|a, b| get_burst_key(a) == get_burst_key(b)) {
        burst_counts[burst[0].instruction] += 1;
    }

    let mut bounds: IndexVec<SequenceId, _> = index_vec![u64::MAX; program.sequences.len()];
    let runs: Option<FxHashSet<_>> =
        (events.iter().map(|it| Some((it.device, it.run_id?)))).collect();
    bounds[0] = runs.map_or(u64::MAX, |runs| runs.len() as u64);
    let sequences: Vec<Option<usize>> = (thunks.iter())
        .map(|&thunk| Some(find_counted_sequence(program, thunk?).index()))
        .collect();
    for (instruction, &sequence) in sequences.iter().enumerate() {
        let Some(sequence) = sequence else { continue };
        // Between two executions of a branch or an uncounted loop's body, a predicate is computed.
        let has_predicate = (program.sequences[sequence].parent)
            .is_some_and(|parent| program.thunks[parent].trip_count.is_none());
        let burst_count = (has_predicate && thunks.len() > 1).then_some(burst_counts[instruction]);
        let bound = launch_counts[instruction].min(burst_count.unwrap_or(u64::MAX));
        bounds[sequence] = bounds[sequence].min(bound);
    }
    for (id, thunk) in program.thunks.iter_enumerated() {
        if let (Some(trips @ 1..), Some(&body)) = (thunk.trip_count, thunk.children.last()) {
            let bound = bounds[find_counted_sequence(program, id)].saturating_mul(trips);
            bounds[body] = bounds[body].min(bound);
        }
    }
    // Rounding tolerates a profile that starts or ends in the middle of a run.
    let count_executions = |(launch_count, sequence): (u64, Option<usize>)| {
        let bound = sequence.map_or(launch_count, |sequence| bounds[sequence]);
        let launches_per_execution = (launch_count + bound / 2) / bound;
        launch_count.div_ceil(launches_per_execution)
    };
    launch_counts
        .into_iter()
        .zip(sequences)
        .map(count_executions)
        .collect()
}
