//! Checks what was read from a file, so that queries and analyses may index by it.
//!
//! Once these pass: every id is in range; thunks are in pre-order, each in exactly one sequence;
//! sequences form a tree under the first; edges lead from an earlier thunk of the same sequence;
//! and totals have one entry for each thunk, branch and queue.

use thunkscope_model::{
    Idx, IndexSlice, IndexVec, ProgramInfo, SequenceId, ThunkId, ThunkInfo, ThunkKind, ValueId,
    index_vec,
};
use thunkscope_recorder::{Event, LiveState, Outcome, RunSetup, WaitCause};

use crate::{ThunkTotals, Totals};

/// The limit on devices times thunks, sequences and queues: the store has an accumulator for each.
const MAX_ACCUMULATORS: usize = 1 << 24;

/// The error names the invalid part.
pub(crate) type ValidationResult = Result<(), &'static str>;

fn require(condition: bool, part: &'static str) -> ValidationResult {
    if condition { Ok(()) } else { Err(part) }
}

fn are_in_bounds<I: Idx, T>(table: &IndexSlice<I, [T]>, ids: impl IntoIterator<Item = I>) -> bool {
    ids.into_iter().all(|id| id.index() < table.len())
}

pub(crate) fn verify_setup(setup: &RunSetup) -> ValidationResult {
    require(
        (1e-3..=1e6).contains(&setup.timebase.ns_per_tick),
        "clock rate",
    )?;
    require(setup.workers <= u16::MAX.into(), "number of workers")
}

pub(crate) fn verify_program(program: &ProgramInfo) -> ValidationResult {
    let size = program.thunks.len() + program.sequences.len() + program.queues.len();
    require(
        (1..=u16::MAX.into()).contains(&program.devices)
            && size * program.devices as usize <= MAX_ACCUMULATORS,
        "number of devices",
    )?;
    require(program.counters as usize <= 3 * size, "number of counters")?;
    verify_tree(program)?;
    for (id, info) in program.thunks.iter_enumerated() {
        verify_thunk(program, id, info)?;
    }
    for value in &program.values {
        require(
            are_in_bounds(&program.allocations, [value.slice.allocation]),
            "values",
        )?;
        let live = [value.live.0, value.live.1];
        require(
            program.thunks.is_empty() || are_in_bounds(&program.thunks, live),
            "values",
        )?;
    }
    let users = program.queues.iter().flat_map(|queue| &queue.users);
    require(
        are_in_bounds(&program.thunks, users.map(|user| user.0)),
        "queues",
    )
}

/// Traverses the sequences from the entry, which must visit each thunk and sequence once, in order.
fn verify_tree(program: &ProgramInfo) -> ValidationResult {
    let mut seen: IndexVec<SequenceId, _> = index_vec![false; program.sequences.len()];
    let mut stack = Vec::new();
    let mut enter = |id: SequenceId, parent: Option<ThunkId>, stack: &mut Vec<_>| {
        let sequence = program.sequences.get(id).ok_or("sequences")?;
        let is_new = !std::mem::replace(&mut seen[id], true);
        stack.extend(sequence.thunks.iter().rev().map(|&thunk| (thunk, id)));
        require(is_new && sequence.parent == parent, "sequences")
    };
    enter(SequenceId::ENTRY, None, &mut stack)?;
    for (id, thunk) in program.thunks.iter_enumerated() {
        require(stack.pop() == Some((id, thunk.sequence)), "order of thunks")?;
        for &child in thunk.children.iter().rev() {
            enter(child, Some(id), &mut stack)?;
        }
    }
    require(stack.is_empty() && !seen.contains(&false), "sequences")
}

fn verify_thunk(program: &ProgramInfo, id: ThunkId, thunk: &ThunkInfo) -> ValidationResult {
    let (has_valid_children, counters) = match thunk.kind {
        ThunkKind::While => (thunk.children.len() == 2, 2),
        ThunkKind::Conditional => (!thunk.children.is_empty(), thunk.children.len() + 1),
        _ => (true, 0),
    };
    require(has_valid_children, "nested sequences")?;
    let are_counters_in_bounds = |first| first as usize + counters <= program.counters as usize;
    require(
        thunk.counters.is_none_or(are_counters_in_bounds),
        "counters",
    )?;
    let precedes = |other: ThunkId| other < id && program.thunks[other].sequence == thunk.sequence;
    require(thunk.needs.iter().all(|&other| precedes(other)), "edges")?;
    for edge in &thunk.after {
        let values = edge.values.into_iter().flat_map(<[ValueId; 2]>::from);
        require(
            precedes(edge.from) && are_in_bounds(&program.values, values),
            "edges",
        )?;
        require(
            are_in_bounds(
                &program.allocations,
                edge.bytes.map(|bytes| bytes.allocation),
            ),
            "edges",
        )?;
    }
    require(
        are_in_bounds(
            &program.frames,
            (thunk.stack.iter().copied().chain(thunk.source))
                .chain(thunk.source_shares.iter().filter_map(|it| it.source)),
        ),
        "frames",
    )?;
    require(
        (thunk.source_shares.iter()).all(|it| (0.0..=1.0).contains(&it.share)),
        "source shares",
    )?;
    require(
        are_in_bounds(
            &program.values,
            thunk.reads.iter().chain(&thunk.writes).copied(),
        ),
        "values",
    )?;
    require(
        are_in_bounds(&program.queues, thunk.queues.iter().copied()),
        "queues",
    )
}

pub(crate) fn verify_event(program: &ProgramInfo, event: &Event) -> ValidationResult {
    match event {
        Event::RunFinished {
            outcome: run_outcome,
            state,
            ..
        } => verify_outcome(program, run_outcome).and(verify_live_state(program, state)),
        Event::Live(state) => verify_live_state(program, state),
        Event::TransferFailed { queue, device, .. } => require(
            are_in_bounds(&program.queues, [*queue]) && u32::from(*device) < program.devices,
            "transfer",
        ),
        _ => Ok(()),
    }
}

fn verify_outcome(program: &ProgramInfo, outcome: &Outcome) -> ValidationResult {
    match outcome {
        Outcome::Done => Ok(()),
        Outcome::Failed { thunk, .. }
        | Outcome::Deadlocked { thunk, .. }
        | Outcome::TimedOut { thunk, .. }
        | Outcome::Stopped { thunk, .. } => {
            require(are_in_bounds(&program.thunks, *thunk), "outcome")
        }
    }
}

fn verify_live_state(program: &ProgramInfo, state: &LiveState) -> ValidationResult {
    require(state.devices.len() <= program.devices as usize, "devices")?;
    let pause = state.paused.iter();
    let paused_at = pause.flat_map(|pause| {
        pause
            .breakpoint
            .map(|breakpoint| breakpoint.thunk)
            .into_iter()
            .chain([pause.thunk])
    });
    require(are_in_bounds(&program.thunks, paused_at), "pause")?;
    for device in &state.devices {
        let thunks = (device.open.iter().map(|open| open.0))
            .chain(device.waits.iter().filter_map(|wait| wait.thunk))
            .chain(device.streams.iter().filter_map(|held| held.thunk));
        require(are_in_bounds(&program.thunks, thunks), "open spans")?;
        require(device.queues.len() <= program.queues.len(), "queues")?;
        let causes_exist = device.waits.iter().all(|wait| match wait.cause {
            WaitCause::EmptyQueue { queue } | WaitCause::FullQueue { queue } => {
                are_in_bounds(&program.queues, [queue])
            }
            WaitCause::Async { start } => are_in_bounds(&program.thunks, [start]),
            WaitCause::Stream | WaitCause::Ranks { .. } => true,
        });
        require(causes_exist, "waits")?;
    }
    Ok(())
}

pub(crate) fn verify_totals(program: &ProgramInfo, totals: &Totals) -> ValidationResult {
    require(totals.thunks.len() == program.thunks.len(), "thunks")?;
    for (info, thunk) in program.thunks.iter().zip(&totals.thunks) {
        verify_thunk_totals(program, info, thunk)?;
    }
    let expected_queues = (0..program.devices)
        .flat_map(|device| program.queues.indices().map(move |id| (device, id)));
    require(
        totals
            .queues
            .iter()
            .map(|queue| (queue.device.into(), queue.queue))
            .eq(expected_queues),
        "queues",
    )?;
    let log_entries = totals.queues.iter().flat_map(|queue| &queue.transfer_log);
    require(
        are_in_bounds(&program.thunks, log_entries.filter_map(|entry| entry.thunk)),
        "transfer log",
    )?;
    require(
        totals
            .streams
            .iter()
            .all(|stream| u32::from(stream.device) < program.devices),
        "streams",
    )?;
    (totals.runs.retained.iter()).try_for_each(|run| verify_outcome(program, &run.outcome))?;
    verify_live_state(program, &totals.live)
}

fn verify_thunk_totals(
    program: &ProgramInfo,
    info: &ThunkInfo,
    thunk: &ThunkTotals,
) -> ValidationResult {
    let wait_totals = thunk.wait_totals();
    require(
        are_in_bounds(
            &program.thunks,
            wait_totals.blockers.iter().map(|blocker| blocker.0),
        ),
        "blockers",
    )?;
    require(
        are_in_bounds(
            &program.queues,
            wait_totals.queue_waits.iter().map(|wait| wait.0),
        ),
        "waits",
    )?;
    require(
        thunk.loop_totals.is_some() == (info.kind == ThunkKind::While),
        "loops",
    )?;
    require(
        thunk.conditional.is_some() == (info.kind == ThunkKind::Conditional),
        "branches",
    )?;
    let is_valid = thunk.conditional.as_ref().is_none_or(|totals| {
        let mut branch_runs = totals.first.iter().chain(&totals.latest);
        [totals.counts.len(), totals.time.len()] == [info.children.len(); 2]
            && branch_runs.all(|branch_run| (branch_run.branch as usize) < info.children.len())
    });
    require(is_valid, "branches")
}
