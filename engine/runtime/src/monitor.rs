//! Watchdog for a run: ends it on timeout, or as soon as it is deadlocked.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use thunkscope_model::{ThunkId, ThunkKind};
use thunkscope_recorder::{DeviceState, LiveState, Outcome, QueueWaitOutlook, Wait, WaitCause};

use crate::shared::SessionState;
use crate::stopwatch::{POLL_PERIOD, Stopwatch};
use crate::sync::{Condvar, Mutex};
use crate::waits::Waiter;

/// The maximum number of devices whose waits a message lists.
const MAX_DEVICES_IN_MESSAGE: usize = 8;

#[derive(Default)]
struct MonitorState {
    /// The session of the current run, and the run's duration without pauses and suspensions.
    run: Option<(Arc<SessionState>, Stopwatch)>,
    is_asleep: bool,
    closed: bool,
}

#[derive(Default)]
pub(crate) struct Monitor {
    state: Mutex<MonitorState>,
    changed: Condvar,
}

impl Monitor {
    /// Once this returns with `None`, the monitor will not end the run that has just finished.
    pub(crate) fn set_running(&self, session: Option<Arc<SessionState>>) {
        let mut state = self.state.lock();
        state.run = session.map(|session| (session, Stopwatch::start()));
        if state.is_asleep {
            self.changed.notify_one();
        }
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_one();
    }

    pub(crate) fn run_loop(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            state.is_asleep = state.run.is_none();
            if state.is_asleep {
                state = self.changed.wait(state);
                continue;
            }
            state = self.changed.wait_timeout(state, POLL_PERIOD);
            let Some((shared, stopwatch)) = state
                .run
                .as_mut()
                .filter(|(shared, _)| !shared.control.is_halted())
            else {
                continue;
            };
            if shared.abort_requested.load(Ordering::Relaxed) {
                shared.end_run(|_| Outcome::TimedOut {
                    message: "the run was aborted".into(),
                    thunk: None,
                });
            } else if shared.control.get_pause().is_some() {
                stopwatch.skip_interval();
            } else if let Some(timeout) = shared
                .options
                .timeout
                .filter(|&timeout| stopwatch.read_elapsed() > timeout)
            {
                shared.end_run(|live| {
                    let (open, thunk) = describe_run_state(shared, live);
                    Outcome::TimedOut {
                        message: format!(
                            "the run passed its time limit of {} s: {open}",
                            timeout.as_secs_f64()
                        ),
                        thunk,
                    }
                });
            } else if is_deadlocked(shared) {
                shared.end_run(|live| {
                    let (waits, thunk) = describe_run_state(shared, live);
                    Outcome::Deadlocked {
                        message: format!("the run is deadlocked: {waits}"),
                        thunk,
                    }
                });
            }
        }
    }
}

/// The epochs of the pool and of each host endpoint, which are all that can wake a task. Each
/// changes when its owner is woken.
fn get_wake_epochs(shared: &SessionState) -> Option<(u64, Vec<Vec<Option<u64>>>)> {
    let hosts = shared.devices.iter().map(|device| {
        device
            .host_endpoints
            .lock()
            .iter()
            .map(|host| host.get_blocked_epoch())
            .collect()
    });
    Some((shared.pool.get_idle_epoch()?, hosts.collect()))
}

fn is_deadlocked(shared: &SessionState) -> bool {
    let Some(before) = get_wake_epochs(shared) else {
        return false;
    };
    let waiters = shared.waits.list_waiters();
    let can_make_progress = |Waiter { device, wait, .. }: &Waiter| {
        let state = &shared.devices[usize::from(*device)];
        let is_host_runnable = before.1[usize::from(*device)].contains(&None);
        // A stream that is free, or held by another session, becomes available independently of
        // this run.
        let is_stream_obtainable = || {
            let Some(pool) = &shared.options.borrower else {
                return false;
            };
            let held = pool
                .list_leased(*device)
                .into_iter()
                .filter(|(holder, _)| *holder == shared.session_id);
            pool.cap().is_none_or(|cap| held.count() < cap)
        };
        let is_host_awaiting_stream = || {
            waiters.iter().any(|other| {
                other.on_host && other.device == *device && other.wait.cause == WaitCause::Stream
            })
        };
        let can_host_progress =
            || is_host_runnable || (is_host_awaiting_stream() && is_stream_obtainable());
        let count_endpoints = |queue| state.get_queue(queue).get_totals().host_endpoint_count;
        match wait.cause.predict_queue_wait(count_endpoints) {
            Some(QueueWaitOutlook::DependsOnHost) => can_host_progress(),
            Some(QueueWaitOutlook::EndsByItself) => true,
            Some(QueueWaitOutlook::NeverEnds) => false,
            None => wait.cause == WaitCause::Stream && (is_host_runnable || is_stream_obtainable()),
        }
    };

    let mut run_waiters = waiters.iter().filter(|waiter| !waiter.on_host).peekable();
    // Unchanged epochs mean that nothing was woken while the waits were read, so they form a
    // consistent snapshot.
    run_waiters.peek().is_some()
        && !run_waiters.any(can_make_progress)
        && get_wake_epochs(shared).as_ref() == Some(&before)
        && shared.running.load(Ordering::SeqCst)
}

/// Describes the state of each device, and returns the thunk most likely responsible.
pub(crate) fn describe_run_state(
    shared: &SessionState,
    live: &LiveState,
) -> (String, Option<ThunkId>) {
    let mut primary_thunk = None;
    let mut device_descriptions = Vec::new();
    for (device, state) in (0..).zip(&live.devices) {
        let waits = state.waits.iter().filter(|wait| wait.blocks_program());
        let mut parts: Vec<String> = waits
            .clone()
            .map(|wait| describe_wait(shared, live, device, wait))
            .collect();
        let innermost = state.open.last().map(|&(thunk, _)| thunk);
        primary_thunk = primary_thunk.or(waits.clone().find_map(|wait| wait.thunk));
        if parts.is_empty() {
            parts.push(describe_open_thunks(shared, state));
        }
        let device_prefix = if live.devices.len() > 1 {
            format!("on device {device}, ")
        } else {
            String::new()
        };
        device_descriptions.push((
            format!("{device_prefix}{}", parts.join(", and ")),
            innermost,
        ));
    }
    let primary_thunk = primary_thunk.or(device_descriptions
        .iter()
        .find_map(|description| description.1));
    let omitted_count = device_descriptions
        .len()
        .saturating_sub(MAX_DEVICES_IN_MESSAGE);
    let mut text: Vec<String> = device_descriptions
        .into_iter()
        .take(MAX_DEVICES_IN_MESSAGE)
        .map(|description| description.0)
        .collect();
    text.extend((omitted_count > 0).then(|| format!("and {omitted_count} more devices")));
    (text.join("; "), primary_thunk)
}

fn describe_open_thunks(shared: &SessionState, state: &DeviceState) -> String {
    let info = shared.executable.program.info();
    let Some(&(innermost, _)) = state.open.last() else {
        return if shared.executable.options.traced {
            "no thunk is open"
        } else {
            "what is open is not known without tracing"
        }
        .to_owned();
    };
    let is_loop = |thunk: ThunkId| {
        matches!(
            info.thunks[thunk].kind,
            ThunkKind::While | ThunkKind::SmallLoop
        )
    };
    let loops = state
        .open
        .iter()
        .map(|&(thunk, _)| thunk)
        .filter(|&thunk| is_loop(thunk) && thunk != innermost);
    let enclosing_loops: String = loops
        .rev()
        .map(|thunk| format!(" in loop {}", shared.format_thunk_with_source(thunk)))
        .collect();
    format!(
        "{} is still open{enclosing_loops}",
        shared.format_thunk_with_source(innermost)
    )
}

fn describe_wait(shared: &SessionState, live: &LiveState, device: u16, wait: &Wait) -> String {
    let (program, device) = (shared.executable.program.info(), usize::from(device));
    let waiter_name = wait.thunk.map_or_else(
        || "a feeder, a drainer or the run itself".to_owned(),
        |thunk| shared.format_thunk_with_source(thunk),
    );
    let (awaited, _) = thunkscope_text::describe_wait(program, live, &live.devices[device], wait);
    let rejection = (shared.devices[device].last_rejection.lock().as_ref())
        .filter(|_| matches!(wait.cause, WaitCause::EmptyQueue { .. }))
        .map_or_default(|error| format!(" ({error})"));
    format!("{waiter_name} waits for {awaited}{rejection}")
}
