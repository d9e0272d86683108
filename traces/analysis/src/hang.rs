//! Describes the waits of a stalled run.

use thunkscope_model::ProgramInfo;
use thunkscope_recorder::{Outcome, WaitCause};
use thunkscope_store::Snapshot;
use thunkscope_text as text;

use super::{RunData, Stall};

/// A shorter wait is not reported: a live feeder may send in bursts.
const LIVE_STALL_THRESHOLD_NS: f64 = 2e9;
/// The threshold for a deadlocked wait, or for one in which a run was aborted.
const STALL_THRESHOLD_NS: f64 = 250e6;

/// The long waits of a live run, or the waits that a run was in when it was aborted. Deadlocked
/// waits come first, then the longest.
pub fn find_stalls(snapshot: &Snapshot) -> Vec<Stall> {
    let found = RunData::from_snapshot(snapshot).map(|run| explain_stalls(snapshot.program(), run));
    found
        .into_iter()
        .flatten()
        .map(|(stall, _)| stall)
        .collect()
}

pub(super) fn explain_stalls<'a>(
    program: &ProgramInfo,
    run: RunData<'a>,
) -> Vec<(Stall, &'a WaitCause)> {
    let (state, runs) = (&run.totals.live, &run.totals.runs);
    let is_run_deadlocked = match runs.last_outcome().filter(|_| runs.current.is_none()) {
        _ if state.paused.is_some() => return Vec::new(),
        Some(Outcome::Done | Outcome::Failed { .. }) => return Vec::new(),
        outcome => matches!(outcome, Some(Outcome::Deadlocked { .. })),
    };
    let mut stalls = Vec::new();
    for (device, waiting) in (0..).zip(&state.devices) {
        for wait in &waiting.waits {
            let waited_ns = run
                .setup
                .timebase
                .duration_ns(state.ticks.saturating_sub(wait.since));
            let (what, is_deadlocked) = text::describe_wait(program, state, waiting, wait);
            let threshold_ns = if is_deadlocked || runs.current.is_none() {
                STALL_THRESHOLD_NS
            } else {
                LIVE_STALL_THRESHOLD_NS
            };
            if !wait.blocks_program() || (waited_ns < threshold_ns && !is_run_deadlocked) {
                continue;
            }
            let waiter = wait.thunk.map_or("The host".into(), |thunk| {
                text::format_thunk(program, thunk)
            });
            let location = if state.devices.len() > 1 {
                format!(" on rank {device}")
            } else {
                String::new()
            };
            let message = format!(
                "{waiter}{location} has waited {} for {what}.",
                text::format_duration(waited_ns)
            );
            let stall = Stall {
                device,
                thunk: wait.thunk,
                waited_ns,
                message,
                is_deadlocked: is_deadlocked || is_run_deadlocked,
            };
            stalls.push((stall, &wait.cause));
        }
    }
    // An async-done only propagates the wait of the work inside its async-start.
    let is_indirect = |cause: &WaitCause| matches!(cause, WaitCause::Async { .. });
    stalls.sort_by(|(a, a_cause), (b, b_cause)| {
        (is_indirect(a_cause), !a.is_deadlocked)
            .cmp(&(is_indirect(b_cause), !b.is_deadlocked))
            .then(b.waited_ns.total_cmp(&a.waited_ns))
    });
    stalls
}
