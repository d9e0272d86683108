//! Controls and inspects a session, and accesses its queues, from any thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use thunkscope_hlo::Literal;
use thunkscope_model::{INFEED, OUTFEED, ThunkKind, ValueId};
use thunkscope_recorder::{Breakpoint, LiveState, Outcome};

use crate::shared::SessionState;
use crate::{Drainer, Error, Executable, Feeder, monitor};

#[derive(Clone)]
pub struct Handle {
    pub(crate) shared: Arc<SessionState>,
}

impl Handle {
    pub fn executable(&self) -> &Arc<Executable> {
        &self.shared.executable
    }

    /// Creates a producer for a device's infeed. While one exists, a wait on an empty infeed is not
    /// a deadlock, so create it before the run and drop it after the last send.
    pub fn feeder(&self, device: u16) -> Result<Feeder, Error> {
        Feeder::new(&self.shared, device)
    }

    /// Creates a consumer for a device's outfeed. While there is none, the outfeed is drained and
    /// counted.
    pub fn drainer(&self, device: u16) -> Result<Drainer, Error> {
        Drainer::new(&self.shared, device)
    }

    /// Closes the current feeders of `device`, and drops their queued transfers.
    pub fn reset_infeed(&self, device: u16) {
        if let Ok(state) = self.shared.get_device(device) {
            state.get_queue(INFEED).close();
            state.get_queue(INFEED).clear();
            *state.last_rejection.lock() = None;
        }
        self.shared.waits.wake_all();
    }

    /// Closes the current drainers of `device`. They can still receive the queued transfers.
    pub fn close_outfeed(&self, device: u16) {
        if let Ok(state) = self.shared.get_device(device) {
            state.get_queue(OUTFEED).close();
        }
    }

    /// Pauses before the next thunk, or at the next back edge of a loop with no spans inside.
    pub fn pause(&self) {
        self.shared.control.pause();
        self.shared.request_live_update();
    }

    /// Lets one more thunk start, then pauses.
    pub fn step(&self) {
        self.shared.control.step();
        self.shared.request_live_update();
    }

    pub fn resume(&self) {
        self.shared.control.resume();
        self.shared.request_live_update();
    }

    /// Ends the current run, or the next if none is in progress. Running thunks finish; no others
    /// start.
    pub fn stop(&self) {
        self.shared.end_run(|live| {
            let (open, thunk) = monitor::describe_run_state(&self.shared, live);
            Outcome::Stopped {
                message: format!("the run was stopped: {open}"),
                thunk,
            }
        });
    }

    /// Has the monitor end every run, until [`crate::Session::reset_counts`]. Unlike [`Self::stop`]
    /// this takes no lock, so a sink may call it, and it does not affect [`Self::is_stopped`].
    pub fn request_abort(&self) {
        self.shared.abort_requested.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::stop`] was ever called.
    pub fn is_stopped(&self) -> bool {
        self.shared.control.is_stopped()
    }

    pub fn breakpoints(&self) -> Vec<Breakpoint> {
        self.shared.control.breakpoints()
    }

    pub fn set_breakpoints(&self, breakpoints: Vec<Breakpoint>) -> Result<(), Error> {
        for &Breakpoint { thunk: id, branch } in &breakpoints {
            let thunks = &self.shared.executable.program.info().thunks;
            let thunk = thunks
                .get(id)
                .ok_or_else(|| Error::Mismatch(format!("there is no thunk {id}")))?;
            if !self.shared.executable.plan.thunk_plans[id].has_span {
                let name = thunk.name.clone();
                return Err(match self.shared.executable.options.traced {
                    true => Error::BreakpointInSmallLoop(name),
                    false => Error::Mismatch(format!(
                        "the run cannot stop at {name}: the run is not traced"
                    )),
                });
            }
            if let Some(branch) = branch.filter(|&branch| {
                thunk.kind != ThunkKind::Conditional || branch as usize >= thunk.children.len()
            }) {
                return Err(Error::Mismatch(format!(
                    "{} has no branch {branch}",
                    thunk.name
                )));
            }
        }
        self.shared.control.set_breakpoints(breakpoints);
        Ok(())
    }

    pub fn get_live_state(&self) -> LiveState {
        self.shared.get_live_state()
    }

    /// Reads the contents of `value`, between runs or while the run is paused.
    pub fn read_value(&self, device: u16, value: ValueId) -> Result<Literal, Error> {
        let executable = &self.shared.executable;
        if self.shared.running.load(Ordering::SeqCst) && self.shared.control.get_pause().is_none() {
            return Err(Error::Mismatch("pause the run to inspect a buffer".into()));
        }
        if value.index() >= executable.program.info().values.len() {
            return Err(Error::Mismatch(format!("there is no value {value}")));
        }
        let value = executable.program.get_value(value);
        let shape = value.shape.as_ref().ok_or_else(|| {
            Error::Mismatch(format!("{} is a token, which has no data", value.name))
        })?;
        let mut bytes = vec![0; shape.byte_size()];
        self.shared
            .get_device(device)?
            .device
            .read(executable.plan.layout.get_offset(value.slice), &mut bytes)?;
        Ok(Literal::from_physical(shape, &bytes))
    }
}
