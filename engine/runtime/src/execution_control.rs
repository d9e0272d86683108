//! Pausing, stepping, breakpoints and ending a run early.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use thunkscope_model::ThunkId;
use thunkscope_recorder::{Breakpoint, Outcome, Pause};

use crate::sync::{Condvar, Mutex};

/// The run is ending; the reason is in [`ExecutionControl`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Halt;

#[derive(Default)]
struct ControlState {
    pause_requested: bool,
    /// The number of thunks that may still start although a pause is requested.
    remaining_steps: u32,
    breakpoints: Vec<Breakpoint>,
    /// The location of each paused task, in the order in which they paused.
    paused_tasks: Vec<Pause>,
    outcome: Option<Outcome>,
    /// Persists after the run, so that a stop between two repeats is not missed.
    stopped: bool,
}

#[derive(Default)]
pub(crate) struct ExecutionControl {
    /// All ones when a task must call [`Self::enter_safepoint`] before its next thunk. Generated
    /// code reads it.
    pub(crate) interrupt_flag: AtomicU64,
    halted: AtomicBool,
    state: Mutex<ControlState>,
    changed: Condvar,
}

impl ExecutionControl {
    fn update_state<T>(&self, update: impl FnOnce(&mut ControlState) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state);
        let needs_interrupt =
            state.pause_requested || state.outcome.is_some() || !state.breakpoints.is_empty();
        self.halted.store(state.outcome.is_some(), Ordering::SeqCst);
        self.interrupt_flag
            .store(if needs_interrupt { u64::MAX } else { 0 }, Ordering::SeqCst);
        self.changed.notify_all();
        result
    }

    #[inline]
    pub(crate) fn is_interrupt_pending(&self) -> bool {
        self.interrupt_flag.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halted.load(Ordering::SeqCst)
    }

    /// Blocks while the run is paused, and returns whether it blocked. `branch` gives a
    /// conditional's selected branch.
    pub(crate) fn enter_safepoint(
        &self,
        thunk: ThunkId,
        device: u16,
        branch: impl Fn() -> Option<u32>,
    ) -> Result<bool, Halt> {
        let mut state = self.state.lock();
        let is_hit = |candidate: &Breakpoint| {
            candidate.thunk == thunk && (candidate.branch.is_none() || candidate.branch == branch())
        };
        let breakpoint = state.breakpoints.iter().copied().find(is_hit);
        if breakpoint.is_some() {
            (state.pause_requested, state.remaining_steps) = (true, 0);
        }
        let location = Pause {
            thunk,
            device,
            breakpoint,
        };
        let mut did_pause = false;
        while state.pause_requested && state.outcome.is_none() {
            if !did_pause {
                did_pause = true;
                let position = if breakpoint.is_some() {
                    0
                } else {
                    state.paused_tasks.len()
                };
                state.paused_tasks.insert(position, location);
            }
            // A step applies to the task that the dashboards show as paused.
            if state.remaining_steps > 0 && state.paused_tasks[0] == location {
                state.remaining_steps -= 1;
                break;
            }
            state = self.changed.wait(state);
        }
        if did_pause {
            state.paused_tasks.retain(|pause| *pause != location);
            self.changed.notify_all();
        }
        if state.outcome.is_some() {
            Err(Halt)
        } else {
            Ok(did_pause)
        }
    }

    pub(crate) fn pause(&self) {
        self.update_state(|state| (state.pause_requested, state.remaining_steps) = (true, 0));
    }

    pub(crate) fn step(&self) {
        self.update_state(|state| {
            state.remaining_steps += u32::from(state.pause_requested);
            state.pause_requested = true;
        });
    }

    pub(crate) fn resume(&self) {
        self.update_state(|state| (state.pause_requested, state.remaining_steps) = (false, 0));
    }

    pub(crate) fn get_pause(&self) -> Option<Pause> {
        let state = self.state.lock();
        state
            .paused_tasks
            .first()
            .copied()
            .filter(|_| state.pause_requested && state.remaining_steps == 0)
    }

    pub(crate) fn breakpoints(&self) -> Vec<Breakpoint> {
        self.state.lock().breakpoints.clone()
    }

    pub(crate) fn set_breakpoints(&self, breakpoints: Vec<Breakpoint>) {
        self.update_state(|state| state.breakpoints = breakpoints);
    }

    /// Ends the run with `outcome`, unless it already has one.
    pub(crate) fn end_run(&self, outcome: Outcome) {
        self.update_state(|state| {
            state.stopped |= matches!(outcome, Outcome::Stopped { .. });
            state.outcome.get_or_insert(outcome);
        });
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// Takes the outcome of a run that ended early, resetting it for the next run.
    pub(crate) fn take_outcome(&self) -> Option<Outcome> {
        self.update_state(|state| state.outcome.take())
    }
}
