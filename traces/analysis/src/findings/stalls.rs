//! Findings for a run that is stalled, was stopped or timed out.

use thunkscope_model::{ThunkId, ThunkKind};
use thunkscope_recorder::{Outcome, WaitCause};
use thunkscope_text as text;

use super::FindingContext;
use crate::loop_progress::find_open_loops;
use crate::{Finding, FindingKind, RunData, TimeSource, hang};

/// A first run that has lasted this long may be stuck in a loop.
pub(super) const LONG_RUNNING_NS: f64 = 10e9;
/// The threshold for a run that the user stopped.
pub(super) const LONG_STOPPED_NS: f64 = 2e9;
/// With fewer iterations, the time went to slow iterations or to a pause.
pub(super) const MIN_HANG_ITERATIONS: f64 = 1_000.0;
/// A loop is not suspected if another open span is more than this many times as old as its own.
const MAX_AGE_RATIO: u64 = 100;

pub(super) fn add_findings(context: &FindingContext, run: RunData, findings: &mut Vec<Finding>) {
    let stalls = hang::explain_stalls(context.program, run);
    let Some((stall, cause)) = stalls.first() else {
        findings.extend(find_infinite_loop(context, run));
        return;
    };
    let (kind, advice) = match (cause, stall.is_deadlocked) {
        (WaitCause::EmptyQueue { .. }, true) => (
            FindingKind::QueueStarved,
            "Feed as many transfers as the program takes.",
        ),
        (WaitCause::EmptyQueue { .. }, false) => (
            FindingKind::QueueStarved,
            "Look at what holds the producer up.",
        ),
        (WaitCause::FullQueue { .. }, _) => (
            FindingKind::QueueBackedUp,
            "Drain the outfeed while the program runs.",
        ),
        (WaitCause::Stream, _) => (FindingKind::StreamStarved, "Raise --max-streams."),
        (WaitCause::Ranks { .. }, true) => (
            FindingKind::Hang,
            "All ranks must reach the same collectives in the same order: move them out of branches and loops that depend on the rank.",
        ),
        (WaitCause::Ranks { .. }, false) => (
            FindingKind::Hang,
            "Look at what holds the missing ranks up.",
        ),
        // Long work on another stream is no hang.
        (WaitCause::Async { .. }, _) => return,
    };
    findings.push(context.create_finding(
        kind,
        stall.thunk,
        1.0,
        TimeSource::Clock,
        format!("{} {advice}", stall.message),
    ));
}

/// The unbounded loop with the most iterations that is still running, or was when the run was
/// aborted.
fn find_infinite_loop(context: &FindingContext, run: RunData) -> Option<Finding> {
    let (runs, live) = (&run.totals.runs, &run.totals.live);
    let advice = |otherwise| match run.setup.inputs.is_synthetic {
        true => "It may never end on made-up inputs: pass real ones with --inputs.",
        false => otherwise,
    };
    let default_advice = advice("If it should have ended, check its condition.");
    // Repeats have the same inputs, so a loop that has ended once is not endless.
    let has_lasted = |ns| {
        runs.started == 1
            && run.compute_elapsed_ns(context.program)
                >= ns * run.count_entry_executions(context.program)
    };
    let (tense, when, advice) = match runs.last_outcome() {
        None if live.paused.is_none() && has_lasted(LONG_RUNNING_NS) => ("is", "", default_advice),
        Some(Outcome::Stopped { .. }) if has_lasted(LONG_STOPPED_NS) => {
            ("was", " when the run was stopped", default_advice)
        }
        Some(Outcome::TimedOut { .. }) => {
            let advice = advice("Check its condition, or allow more time with --timeout.");
            ("was", " when the time ran out", advice)
        }
        _ => return None,
    };
    let timed_out = matches!(runs.last_outcome(), Some(Outcome::TimedOut { .. }));
    let iterations = |&id: &ThunkId| context.counts.get_iteration_count(context.get_thunk(id));
    // A loop that reads the infeed may be meant to run for as long as it is fed.
    let is_suspect = |id: &ThunkId| {
        let is_fed = |inner| context.get_thunk(inner).kind == ThunkKind::Infeed;
        iterations(id) >= MIN_HANG_ITERATIONS && !context.program.iter_nested(*id).any(is_fed)
    };
    // An inner loop that was entered only a moment ago is not what keeps its outer loop running.
    let is_recently_entered = |id: &ThunkId| {
        live.devices.iter().all(|device| {
            let get_age = |open: &(ThunkId, u64)| live.ticks.saturating_sub(open.1);
            let max_age = device.open.iter().map(get_age).max().unwrap_or(0);
            let mut spans = device.open.iter().filter(|open| open.0 == *id);
            spans.any(|open| get_age(open) < max_age / MAX_AGE_RATIO)
        })
    };
    let id = (find_open_loops(context.program, run).into_iter())
        .filter(|&id| {
            context.get_thunk(id).trip_count.is_none() && context.get_thunk(id).trip_bound.is_none()
        })
        .filter(|id| live.devices.is_empty() || !is_recently_entered(id))
        .filter(|id| timed_out || is_suspect(id))
        .max_by(|a, b| iterations(a).total_cmp(&iterations(b)))?;
    let message = format!(
        "The {} {tense} still going after {}{when}. {advice}",
        context.format_thunk_name("loop", id),
        text::format_plural(iterations(&id), "iteration"),
    );
    Some(context.create_finding(
        FindingKind::Hang,
        Some(id),
        1.0,
        TimeSource::Structure,
        message,
    ))
}
