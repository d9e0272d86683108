//! The session state shared by its workers, its monitor and the host's threads.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use thunkscope_backend::Device;
use thunkscope_model::{INFEED, IndexVec, QueueId, ThunkId};
use thunkscope_recorder::{
    DeviceState, Event, LiveState, Outcome, Recorder, ThreadBuffer, WaitCause, clock,
};

use crate::execution_control::{ExecutionControl, Halt};
use crate::pool::WorkerPool;
use crate::queue::TransferQueue;
use crate::rendezvous::Rendezvous;
use crate::streams::SessionId;
use crate::sync::{Mutex, Waiters};
use crate::transfer::TransferError;
use crate::waits::{HostActivity, WaitTable};
use crate::{CallbackHandler, Error, Executable, RunOptions};

/// The state of one async operation.
#[derive(Default)]
pub(crate) struct AsyncSlot {
    pub(crate) start: ThunkId,
    pub(crate) finished: bool,
    pub(crate) waiters: Waiters,
}

pub(crate) struct DeviceRuntime {
    pub(crate) device: Box<dyn Device>,
    /// By thunk: its start while it runs, otherwise zero.
    pub(crate) open_span_starts: IndexVec<ThunkId, AtomicU64>,
    pub(crate) counters: Box<[AtomicU64]>,
    /// The ticks at which the last run began and ended on this device.
    pub(crate) run_start_ticks: AtomicU64,
    pub(crate) run_end_ticks: AtomicU64,
    pub(crate) queues: [TransferQueue; 2],
    pub(crate) ready_count: AtomicU32,
    pub(crate) rng_state: Mutex<u128>,
    pub(crate) async_slots: Box<[Mutex<AsyncSlot>]>,
    /// The feeders and drainers.
    pub(crate) host_endpoints: Mutex<Vec<Arc<HostActivity>>>,
    /// By queue: the thread buffers of dropped feeders and drainers, for reuse.
    pub(crate) free_thread_buffers: [Mutex<Vec<ThreadBuffer>>; 2],
    /// The last rejected transfer's error, for diagnosing a starved infeed.
    pub(crate) last_rejection: Mutex<Option<TransferError>>,
}

impl DeviceRuntime {
    pub(crate) fn new(
        device: Box<dyn Device>,
        executable: &Executable,
        queue_capacity: Option<usize>,
    ) -> Self {
        let zeros = |count: usize| (0..count).map(|_| AtomicU64::new(0));
        let info = executable.program.info();
        Self {
            device,
            open_span_starts: zeros(info.thunks.len()).collect(),
            counters: zeros(info.counters as usize).collect(),
            run_start_ticks: AtomicU64::new(0),
            run_end_ticks: AtomicU64::new(0),
            // The number of drainers is unknown, but the infeed's consumers are known statically.
            queues: [info.queues[INFEED].users.len() == 1, false]
                .map(|has_single_consumer| TransferQueue::new(queue_capacity, has_single_consumer)),
            ready_count: AtomicU32::new(0),
            rng_state: Mutex::default(),
            async_slots: executable
                .async_slots
                .iter()
                .map(|_| Mutex::default())
                .collect(),
            host_endpoints: Mutex::default(),
            free_thread_buffers: Default::default(),
            last_rejection: Mutex::default(),
        }
    }

    pub(crate) fn get_queue(&self, id: QueueId) -> &TransferQueue {
        &self.queues[id.index()]
    }
}

pub(crate) struct SessionState {
    pub(crate) executable: Arc<Executable>,
    pub(crate) options: RunOptions,
    pub(crate) devices: Vec<DeviceRuntime>,
    pub(crate) pool: Arc<WorkerPool>,
    pub(crate) control: ExecutionControl,
    pub(crate) waits: WaitTable,
    pub(crate) rendezvous: Rendezvous,
    /// Weak, so that a dashboard's handle does not keep a recording open.
    pub(crate) recorder: Weak<Recorder>,
    pub(crate) callback_handler: OnceLock<Box<dyn CallbackHandler>>,
    pub(crate) session_id: SessionId,
    pub(crate) running: AtomicBool,
    pub(crate) closed: AtomicBool,
    /// Set by [`crate::Handle::request_abort`], and read by the monitor.
    pub(crate) abort_requested: AtomicBool,
    /// The open spans and waits when the run was halted, before unwinding cleared them, and the
    /// device that failed, if any.
    pub(crate) state_at_halt: Mutex<Option<(LiveState, Option<u16>)>>,
}

impl SessionState {
    pub(crate) fn get_device(&self, device: u16) -> Result<&DeviceRuntime, Error> {
        let devices = &self.devices;
        devices.get(usize::from(device)).ok_or_else(|| {
            Error::Mismatch(format!(
                "there is no device {device}; the program runs on {}",
                devices.len()
            ))
        })
    }

    pub(crate) fn get_live_state(&self) -> LiveState {
        let waiters = self.waits.list_waiters();
        let get_device_state = |(state, device): (&DeviceRuntime, u16)| {
            let starts = state
                .open_span_starts
                .iter_enumerated()
                .map(|(thunk, start)| (thunk, start.load(Ordering::Relaxed)));
            let mut waits: Vec<_> = waiters
                .iter()
                .filter(|waiter| waiter.device == device)
                .map(|waiter| waiter.wait.clone())
                .collect();
            for wait in &mut waits {
                if let (WaitCause::Ranks { .. }, Some((arrived, missing))) = (
                    &wait.cause,
                    wait.thunk.and_then(|thunk| {
                        self.rendezvous.get_arrived_and_missing_ranks(device, thunk)
                    }),
                ) {
                    wait.cause = WaitCause::Ranks { arrived, missing };
                }
            }
            let leased = self
                .options
                .borrower
                .iter()
                .flat_map(|pool| pool.list_leased(device));
            let mut streams: Vec<_> = leased
                .filter(|(session_id, _)| *session_id == self.session_id)
                .map(|(_, held)| held)
                .collect();
            for held in &mut streams {
                held.pending = state
                    .device
                    .get_pending_count(held.borrow.stream)
                    .unwrap_or(held.pending);
            }
            DeviceState {
                open: starts.filter(|&(_, start)| start != 0).collect(),
                waits,
                counters: state
                    .counters
                    .iter()
                    .map(|count| count.load(Ordering::Relaxed))
                    .collect(),
                queues: state.queues.iter().map(TransferQueue::get_totals).collect(),
                streams,
                ready_count: state.ready_count.load(Ordering::Relaxed),
            }
        };
        let devices = self.devices.iter().zip(0..).map(get_device_state).collect();
        LiveState {
            ticks: clock::now(),
            paused: self.control.get_pause(),
            devices,
        }
    }

    /// Ends the run, unless it is ending already: the first reason wins.
    pub(crate) fn end_run(&self, make_outcome: impl FnOnce(&LiveState) -> Outcome) -> Halt {
        self.end_run_on_device(None, make_outcome)
    }

    pub(crate) fn fail_run(&self, device: u16, thunk: Option<ThunkId>, message: String) -> Halt {
        self.end_run_on_device(Some(device), |_| Outcome::Failed { message, thunk })
    }

    fn end_run_on_device(
        &self,
        device: Option<u16>,
        make_outcome: impl FnOnce(&LiveState) -> Outcome,
    ) -> Halt {
        let mut state_at_halt = self.state_at_halt.lock();
        let state = self.get_live_state();
        self.control.end_run(make_outcome(&state));
        state_at_halt.get_or_insert((state, device));
        drop(state_at_halt);
        self.waits.wake_all();
        Halt
    }

    pub(crate) fn emit_event(&self, event: &Event) {
        if let Some(recorder) = self.recorder.upgrade() {
            recorder.emit_event(event);
        }
    }

    /// Sends the live state to the dashboards before their next periodic update.
    pub(crate) fn request_live_update(&self) {
        if let Some(recorder) = self.recorder.upgrade() {
            recorder.request_probe();
        }
    }

    pub(crate) fn record_rejection(&self, device: u16, number: u64, error: &TransferError) {
        *self.devices[usize::from(device)].last_rejection.lock() = Some(error.clone());
        self.emit_event(&Event::TransferFailed {
            queue: INFEED,
            device,
            number,
            ticks: clock::now(),
            message: error.to_string(),
        });
    }

    /// A thunk's name, with its Python line if it has one.
    pub(crate) fn format_thunk_with_source(&self, thunk: ThunkId) -> String {
        let info = self.executable.program.info();
        let thunk = &info.thunks[thunk];
        match thunk.source.map(|frame| &info.frames[frame]) {
            Some(frame) => format!("{} ({}:{})", thunk.name, frame.file, frame.line),
            None => thunk.name.clone(),
        }
    }
}
