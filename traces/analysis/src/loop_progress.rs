//! The progress of the loops of an unfinished run.

use thunkscope_model::{ProgramInfo, ThunkId, ThunkKind, TripBound};
use thunkscope_recorder::Outcome;
use thunkscope_text as text;

use super::{LoopProgress, RunData};

/// The loops that the run is in, or was in when it ended early, outermost first.
pub(super) fn find_open_loops(program: &ProgramInfo, run: RunData) -> Vec<ThunkId> {
    let interrupted = match run.totals.runs.last_outcome() {
        Some(&(Outcome::TimedOut { thunk, .. } | Outcome::Stopped { thunk, .. })) => thunk,
        _ => None,
    };
    let open = run.totals.live.devices.iter().flat_map(|it| &it.open);
    let mut loops: Vec<ThunkId> = (open.map(|open| open.0).chain(interrupted))
        .filter(|&id| id.index() < program.thunks.len())
        .flat_map(|id| std::iter::once(id).chain(program.iter_ancestors(id)))
        // A loop inside one kernel has no span to be open.
        .flat_map(|id| {
            let is_small_loop = program.thunks[id].kind == ThunkKind::SmallLoop;
            let nested = is_small_loop.then(|| program.iter_nested(id));
            nested.into_iter().flatten().chain([id])
        })
        .filter(|&id| program.thunks[id].kind == ThunkKind::While)
        .collect();
    loops.sort_unstable();
    loops.dedup();
    loops
}

pub(super) fn find_progress(program: &ProgramInfo, run: RunData) -> Vec<LoopProgress> {
    let runs = &run.totals.runs;
    let tense = match runs.last_outcome() {
        _ if runs.current.is_some() => "is",
        Some(Outcome::TimedOut { .. } | Outcome::Stopped { .. }) => "was",
        _ => return Vec::new(),
    };
    let device_count = u64::from(program.devices.max(1));
    let get_progress = |thunk: ThunkId| {
        let info = &program.thunks[thunk];
        let totals = &run.totals.thunks[thunk];
        let trips = totals.loop_totals.as_ref()?.trips / device_count;
        let bound = info.trip_bound.or(info.trip_count.map(TripBound::Exact))?;
        // `trips` covers all executions, which have equal lengths only with an exact bound.
        let is_first_execution = totals.count <= device_count;
        let (iteration, limit) = match bound {
            TripBound::Exact(count) => (
                trips.checked_sub(1)?.checked_rem(count)? + 1,
                text::format_count(count),
            ),
            _ if !is_first_execution || trips == 0 => return None,
            TripBound::AtMost(count) => (trips, format!("at most {}", text::format_count(count))),
            TripBound::Dynamic => (trips, "a count that is computed at run time".into()),
        };
        let message = format!(
            "The loop {} {tense} at iteration {} of {limit}.",
            text::format_thunk(program, thunk),
            text::format_count(iteration),
        );
        Some(LoopProgress {
            thunk,
            iteration,
            bound,
            message,
        })
    };
    let loops = find_open_loops(program, run).into_iter();
    loops.filter_map(get_progress).collect()
}
