//! Decides whether a watched script's unfinished call is stuck, and in which loop or collective.

use thunkscope_model::{
    CallActivity, ModuleUsage, PendingCall, ReplayEnd, ThunkId, ThunkInfo, ThunkKind,
};
use thunkscope_recorder::Outcome;
use thunkscope_store::Snapshot;
use thunkscope_text as text;

use super::FindingContext;
use super::stalls::{LONG_RUNNING_NS, LONG_STOPPED_NS, MIN_HANG_ITERATIONS};
use crate::counts::ExecutionCounts;
use crate::loop_progress::find_open_loops;
use crate::sampling::{MAX_SLOWDOWN, count_sequence_executions};
use crate::{Finding, FindingKind, RunData, TimeSource, divide_or_zero};

/// A stuck call exceeds the module's longest finished call, or its replay's trip count, by this factor.
const MIN_EXCESS_RATIO: f64 = 10.0;

const LOOP_ADVICE: &str = "Check its condition, and give it a maximum number of iterations.";
const COLLECTIVE_ADVICE: &str = "All ranks must reach the same collectives in the same order.";

struct StuckLocation {
    thunk: ThunkId,
    time_source: TimeSource,
    /// A sentence without its full stop.
    evidence: String,
}

pub(super) fn find_stuck_call(context: &FindingContext, usage: &ModuleUsage) -> Option<Finding> {
    let call = usage.pending_call.as_ref()?;
    let has_baseline = usage.call_count > 0;
    let min_duration_ns = match has_baseline || usage.has_script_ended {
        true => LONG_STOPPED_NS,
        false => LONG_RUNNING_NS,
    };
    if call.duration_ns < min_duration_ns.max(MIN_EXCESS_RATIO * usage.longest_call_ns) {
        return None;
    }
    // A window with thunks shows what XLA is executing, so it outranks the other evidence.
    let location = match (&call.activity, call.replay_end) {
        (Some(activity), _) => locate_from_profile(context, call, activity, has_baseline),
        (None, Some(replay_end)) => locate_from_replay(context, replay_end),
        (None, None) => locate_from_structure(context, call),
    }?;
    let (noun, advice) = match context.program.thunks.get(location.thunk)?.kind {
        ThunkKind::While => ("loop", LOOP_ADVICE),
        _ => ("collective", COLLECTIVE_ADVICE),
    };
    let baseline = has_baseline.then(|| {
        let longest = text::format_duration(usage.longest_call_ns);
        format!("; its longest finished call took {longest}")
    });
    let message = format!(
        "The function {} {} stuck in call {}, in the {}, after {}{}. {}. {advice}",
        usage.function_name,
        if usage.has_script_ended { "was" } else { "is" },
        call.index,
        context.format_thunk_name(noun, location.thunk),
        text::format_duration(call.duration_ns),
        baseline.unwrap_or_default(),
        location.evidence,
    );
    let (thunk, time_source) = (Some(location.thunk), location.time_source);
    Some(context.create_finding(FindingKind::Hang, thunk, 1.0, time_source, message))
}

fn is_unbounded_loop(thunk: &ThunkInfo) -> bool {
    thunk.kind == ThunkKind::While && thunk.trip_count.is_none() && thunk.trip_bound.is_none()
}

/// The innermost unbounded loop that encloses every thunk in the window. A loop that ended during
/// the window does not qualify, since its own event is outside it.
fn locate_from_profile(
    context: &FindingContext,
    call: &PendingCall,
    activity: &CallActivity,
    has_baseline: bool,
) -> Option<StuckLocation> {
    let program = context.program;
    let mut profiled = (program.thunks.iter_enumerated())
        .filter(|(_, thunk)| activity.times.thunks.contains_key(&thunk.name))
        .map(|(id, _)| id);
    let first = profiled.next()?;
    let last = profiled.next_back().unwrap_or(first);
    let thunk = program.iter_ancestors(first).find(|&id| {
        is_unbounded_loop(&program.thunks[id]) && program.get_nested_range(id).contains(&last)
    })?;
    let counts = count_sequence_executions(program, &activity.times);
    let window_trips = (program.thunks[thunk].children.iter())
        .filter_map(|&child| counts[child])
        .fold(0.0, f64::max)
        / f64::from(program.devices.max(1));
    let estimated_trips = window_trips * divide_or_zero(call.duration_ns, activity.duration_ns);
    // One pass through part of the body shows no iteration rate.
    let has_reached =
        |trips: f64| window_trips >= 2.0 && estimated_trips >= trips.max(MIN_HANG_ITERATIONS);
    let is_stuck = match call.replay_end {
        // The engine rounds differently, so it can converge where XLA does not.
        Some(ReplayEnd::Completed { trip_count }) => {
            has_reached(MIN_EXCESS_RATIO * trip_count as f64)
        }
        _ if has_baseline => window_trips > 0.0,
        _ => has_reached(MIN_HANG_ITERATIONS),
    };
    is_stuck.then(|| StuckLocation {
        thunk,
        time_source: TimeSource::XlaProfile,
        evidence: format!(
            "XLA's profile shows {} of it in {}",
            text::format_plural(window_trips.ceil(), "iteration"),
            text::format_duration(activity.duration_ns),
        ),
    })
}

fn locate_from_replay(context: &FindingContext, replay_end: ReplayEnd) -> Option<StuckLocation> {
    let (thunk, evidence) = match replay_end {
        ReplayEnd::Completed { .. } | ReplayEnd::InCountedLoop => return None,
        ReplayEnd::InUnboundedLoop { thunk, trip_count } => (
            thunk,
            format!(
                "The engine's replay of the call was still in it after {}",
                text::format_plural(trip_count as f64, "iteration")
            ),
        ),
        ReplayEnd::Deadlocked { thunk } => (
            thunk,
            "The engine's replay of the call deadlocks there".into(),
        ),
    };
    (thunk.index() < context.program.thunks.len()).then_some(StuckLocation {
        thunk,
        time_source: TimeSource::Structure,
        evidence,
    })
}

/// The only thunk whose duration has no bound, if the rest cannot explain the call's duration.
fn locate_from_structure(context: &FindingContext, call: &PendingCall) -> Option<StuckLocation> {
    let program = context.program;
    let can_take_any_time = |thunk: &ThunkInfo| match thunk.kind {
        ThunkKind::While => thunk.trip_count.is_none(),
        ThunkKind::Collective
        | ThunkKind::HostCallback
        | ThunkKind::CustomCall
        | ThunkKind::Infeed
        | ThunkKind::Outfeed => true,
        _ => false,
    };
    let mut candidates = (program.thunks.iter_enumerated()).filter(|(_, it)| can_take_any_time(it));
    let (Some((thunk, info)), None) = (candidates.next(), candidates.next()) else {
        return None;
    };
    let is_suspect = is_unbounded_loop(info) || info.kind == ThunkKind::Collective;
    // Assumed counts cover the branches that no sampled call took.
    let counts = ExecutionCounts::new(program, &[], 1.0);
    let modelled_ns: f64 = (program.thunks.iter().zip(&counts.self_costs))
        .map(|(thunk, costs)| context.cost_model.estimate_cost_ns(thunk, costs))
        .sum();
    (is_suspect && call.duration_ns >= MAX_SLOWDOWN * modelled_ns).then(|| StuckLocation {
        thunk,
        time_source: TimeSource::Structure,
        evidence: "Nothing else in the module can take that long".into(),
    })
}

/// Where the single run in `snapshot` ended, or `None` if that shows nothing about the call.
pub fn find_replay_end(snapshot: &Snapshot) -> Option<ReplayEnd> {
    let (program, run) = (snapshot.program(), RunData::from_snapshot(snapshot)?);
    let get_trips =
        |id: ThunkId| (run.totals.thunks[id].loop_totals.as_ref()).map_or(0, |it| it.trips);
    let device_count = u64::from(program.devices.max(1));
    match run.totals.runs.last_outcome()? {
        Outcome::Done => Some(ReplayEnd::Completed {
            trip_count: program.thunks.indices().map(get_trips).sum::<u64>() / device_count,
        }),
        Outcome::Deadlocked { thunk, .. } => thunk
            .filter(|&id| program.thunks[id].kind == ThunkKind::Collective)
            .map(|thunk| ReplayEnd::Deadlocked { thunk }),
        Outcome::TimedOut { .. } => {
            // An inner loop that keeps ending has few trips for each execution.
            let (trip_count, thunk) = (find_open_loops(program, run).into_iter())
                .map(|id| (get_trips(id) / run.totals.thunks[id].count.max(1), id))
                .max()?;
            match is_unbounded_loop(&program.thunks[thunk]) {
                true => (trip_count as f64 >= MIN_HANG_ITERATIONS)
                    .then_some(ReplayEnd::InUnboundedLoop { thunk, trip_count }),
                false => Some(ReplayEnd::InCountedLoop),
            }
        }
        Outcome::Failed { .. } | Outcome::Stopped { .. } => None,
    }
}
