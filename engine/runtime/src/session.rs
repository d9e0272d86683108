//! An executable on its devices, ready to run any number of times.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use thunkscope_hlo::Literal;
use thunkscope_recorder::{
    Event, FAILED, LiveState, Outcome, Record, Recorder, SpanKind, UNFINISHED, clock,
};
use thunkscope_thunks::{Action, Value};

use crate::exec::Worker;
use crate::options::RunOptions;
use crate::shared::{AsyncSlot, DeviceRuntime, SessionState};
use crate::sync::Mutex;
use crate::{CallbackHandler, Error, Executable, Handle, Runtime, arrays, exec};

#[derive(Clone, Debug, PartialEq)]
pub struct RunSummary {
    pub outcome: Outcome,
    /// From the start until the results were ready and the spans counted.
    pub time: Duration,
}

/// The initial bytes of an argument or constant that runs overwrite. Restored before each run.
struct InitialBuffer {
    device: usize,
    offset: usize,
    bytes: Vec<u8>,
}

pub struct Session {
    shared: Arc<SessionState>,
    runtime: Arc<Runtime>,
    recorder: Option<Arc<Recorder>>,
    initial_buffers: Vec<InitialBuffer>,
    has_arguments: Vec<bool>,
    run_count: u64,
    /// Whether a run may have overwritten the bytes in `restored`.
    needs_restore: bool,
}

impl Session {
    /// Like [`Self::with_runtime`], on a new runtime with the executable's number of threads.
    pub fn new(
        executable: Arc<Executable>,
        options: RunOptions,
        recorder: Option<Arc<Recorder>>,
    ) -> Result<Self, Error> {
        let null_recorder = (recorder.as_deref())
            .filter(|_| executable.options.traced)
            .map(|recorder| recorder.create_sibling(Box::new(Vec::new())));
        let runtime = Runtime::start(executable.options.threads, null_recorder)?;
        Self::with_runtime(runtime, executable, options, recorder)
    }

    /// Sets up each device's memory. Events go to `recorder`, and so do spans if the executable is
    /// traced, in which case one from [`Runtime::create_recorder`] is required.
    pub fn with_runtime(
        runtime: Arc<Runtime>,
        executable: Arc<Executable>,
        options: RunOptions,
        recorder: Option<Arc<Recorder>>,
    ) -> Result<Self, Error> {
        static SESSIONS: AtomicU64 = AtomicU64::new(1);
        let _phase = tracing::info_span!("initialize").entered();
        let is_routable = |recorder: &Recorder| runtime.is_compatible_with(recorder);
        if executable.options.traced && !recorder.as_deref().is_some_and(is_routable) {
            return Err(Error::Mismatch(
                "a traced executable needs a recorder of the session's runtime".into(),
            ));
        }
        let capacity = options.queue_capacity.map(|capacity| capacity.max(1));
        let open = |device| {
            Ok(DeviceRuntime::new(
                executable
                    .compiled
                    .open_device(device, executable.get_resource_requirements())?,
                &executable,
                capacity,
            ))
        };
        let devices = (0..executable.program.device_count())
            .map(open)
            .collect::<Result<Vec<_>, Error>>()?;
        let mut session = Self {
            runtime: Arc::clone(&runtime),
            recorder: recorder.clone(),
            initial_buffers: Vec::new(),
            has_arguments: vec![executable.program.parameters().is_empty(); devices.len()],
            run_count: 0,
            needs_restore: false,
            shared: Arc::new(SessionState {
                executable,
                options,
                devices,
                pool: Arc::clone(&runtime.pool),
                control: Default::default(),
                waits: Default::default(),
                rendezvous: Default::default(),
                callback_handler: Default::default(),
                recorder: recorder.as_ref().map(Arc::downgrade).unwrap_or_default(),
                session_id: SESSIONS.fetch_add(1, Ordering::Relaxed),
                running: AtomicBool::new(false),
                closed: AtomicBool::new(false),
                abort_requested: AtomicBool::new(false),
                state_at_halt: Mutex::default(),
            }),
        };
        session.initialize_devices()?;
        if let Some(recorder) = &recorder {
            let shared = Arc::downgrade(&session.shared);
            recorder.set_probe(move || {
                shared
                    .upgrade()
                    .filter(|shared| shared.running.load(Ordering::SeqCst))
                    .map(|shared| shared.get_live_state())
            });
        }
        Ok(session)
    }

    fn initialize_devices(&mut self) -> Result<(), Error> {
        let executable = Arc::clone(&self.shared.executable);
        for device in 0..executable.program.device_count() {
            for (value, data) in executable.program.constants() {
                self.write_value(
                    device.into(),
                    value,
                    data.ok_or_else(|| Error::ElidedConstant(value.name.clone()))?,
                )?;
            }
            for thunk in executable.program.thunks() {
                if let Action::Custom(custom) = &thunk.action {
                    custom.initialize(device).map_err(|error| Error::Thunk {
                        thunk: thunk.name.clone(),
                        phase: "initialize",
                        message: error.to_string(),
                    })?;
                }
            }
        }
        Ok(())
    }

    fn write_value(&mut self, device: usize, value: &Value, data: &Literal) -> Result<(), Error> {
        let shape = value
            .shape
            .as_ref()
            .filter(|shape| data.matches_shape(shape));
        let expected = || {
            value
                .shape
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let shape = shape.ok_or_else(|| {
            Error::Mismatch(format!(
                "{} takes {}, and was given {}",
                value.name,
                expected(),
                data.shape()
            ))
        })?;
        let offset = self.shared.executable.plan.layout.get_offset(value.slice);
        let bytes = arrays::to_physical_bytes(shape, data);
        self.shared.devices[device].device.write(offset, &bytes)?;
        if self.shared.executable.written_allocations[value.slice.allocation] {
            self.initial_buffers.retain(|earlier| {
                (earlier.device, earlier.offset, earlier.bytes.len())
                    != (device, offset, bytes.len())
            });
            self.initial_buffers.push(InitialBuffer {
                device,
                offset,
                bytes: bytes.into_owned(),
            });
        }
        Ok(())
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    pub fn executable(&self) -> &Arc<Executable> {
        &self.shared.executable
    }

    pub fn handle(&self) -> Handle {
        Handle {
            shared: Arc::clone(&self.shared),
        }
    }

    /// Sets the arguments of every later run on `device`. They are restored if a run overwrites
    /// them.
    pub fn set_arguments<'a>(
        &mut self,
        device: u16,
        arguments: impl IntoIterator<Item = &'a Literal>,
    ) -> Result<(), Error> {
        let executable = Arc::clone(&self.shared.executable);
        let (parameters, arguments) = (executable.program.parameters(), Vec::from_iter(arguments));
        self.shared.get_device(device)?;
        if arguments.len() != parameters.len() {
            return Err(Error::Mismatch(format!(
                "the program takes {} arrays, and was given {}",
                parameters.len(),
                arguments.len()
            )));
        }
        for (&parameter, argument) in parameters.iter().zip(arguments) {
            self.write_value(
                device.into(),
                executable.program.get_value(parameter),
                argument,
            )?;
        }
        self.has_arguments[usize::from(device)] = true;
        Ok(())
    }

    /// Host callbacks then take their results from `handler`, and do not wait for a feeder.
    pub fn set_callback_handler(&mut self, handler: Box<dyn CallbackHandler>) -> Result<(), Error> {
        (self.shared.callback_handler.set(handler))
            .map_err(|_| Error::Mismatch("the session already has a callback handler".into()))
    }

    /// The results of the last run on `device`.
    pub fn results(&self, device: u16) -> Result<Vec<Literal>, Error> {
        let handle = self.handle();
        self.shared
            .executable
            .program
            .results()
            .iter()
            .map(|&value| handle.read_value(device, value))
            .collect()
    }

    /// Runs the program once on every device, after any other run on the same runtime, with the
    /// calling thread as one of the workers. The
    /// `run` span is a child of the caller's. How the run ended is in the summary; an error means
    /// that it could not start.
    pub fn run(&mut self) -> Result<RunSummary, Error> {
        if let Some(device) = self
            .has_arguments
            .iter()
            .position(|has_arguments| !has_arguments)
        {
            return Err(Error::Mismatch(format!(
                "device {device} has not been given its arguments"
            )));
        }
        let (shared, run) = (Arc::clone(&self.shared), self.run_count);
        let recorder = self
            .recorder
            .as_deref()
            .filter(|_| shared.executable.options.traced);
        let mut worker = self.runtime.acquire_workers(recorder);
        for InitialBuffer {
            device,
            offset,
            bytes,
        } in self.initial_buffers.iter().filter(|_| self.needs_restore)
        {
            shared.devices[*device].device.write(*offset, bytes)?;
        }
        if let Some(handler) = shared.callback_handler.get() {
            handler.reset();
        }
        self.run_count += 1;
        self.needs_restore = true;
        let phase = tracing::info_span!("run", run, discarded = tracing::field::Empty).entered();
        shared.emit_event(&Event::RunStarted {
            run,
            ticks: clock::now(),
        });
        shared.running.store(true, Ordering::SeqCst);

        let start = Instant::now();
        for device in 0..shared.executable.program.device_count() {
            exec::spawn_run(&shared, device);
        }
        // Only after every device has its task; otherwise the first could appear deadlocked on the
        // others.
        self.runtime.monitor.set_running(Some(Arc::clone(&shared)));
        worker.run_as_current(|| shared.pool.run_until_tasks_finish());
        self.runtime.monitor.set_running(None);
        let (outcome, state) = self.finalize_run(&mut worker, run);
        if let Some(recorder) = &self.recorder {
            recorder.flush();
        }
        let time = start.elapsed();
        drop(phase);

        shared.emit_event(&Event::RunFinished {
            run,
            ticks: clock::now(),
            run_s: time.as_secs_f64(),
            outcome: outcome.clone(),
            state,
        });
        Ok(RunSummary { outcome, time })
    }

    /// Counts runs, branches, trips and transfers from zero again, as after a warm-up. The queues
    /// must be empty.
    pub fn reset_counts(&mut self) {
        self.run_count = 0;
        self.shared.abort_requested.store(false, Ordering::Relaxed);
        for device in &self.shared.devices {
            for counter in &device.counters {
                counter.store(0, Ordering::Relaxed);
            }
            for queue in &device.queues {
                queue.reset_counts();
            }
        }
    }

    /// Closes the spans that a halt left open, and resets the state for the next run.
    fn finalize_run(&self, worker: &mut Worker, run: u64) -> (Outcome, LiveState) {
        let shared = &self.shared;
        let mut state_at_halt = shared.state_at_halt.lock();
        shared.running.store(false, Ordering::SeqCst);
        let outcome = shared.control.take_outcome().unwrap_or(Outcome::Done);
        let (earlier, failing_device) = state_at_halt.take().unzip();
        drop(state_at_halt);
        let mut state = shared.get_live_state();
        let failed_thunk = match outcome {
            Outcome::Failed { thunk, .. } => failing_device.flatten().zip(thunk),
            _ => None,
        };
        let end = clock::now();
        for (device, (live, per_device)) in (0..).zip(state.devices.iter().zip(&shared.devices)) {
            let failed = |thunk| {
                failed_thunk.is_some_and(|(failed_device, failed_thunk)| {
                    failed_device == device
                        && (failed_thunk == thunk
                            || shared
                                .executable
                                .program
                                .iter_ancestors(failed_thunk)
                                .any(|outer| outer == thunk))
                })
            };
            for &(thunk, start) in live.open.iter().rev() {
                per_device.open_span_starts[thunk].store(0, Ordering::Relaxed);
                worker.push_record(Record {
                    flags: if failed(thunk) { FAILED } else { UNFINISHED },
                    ..Record::new(SpanKind::Thunk, thunk, device, start, end, 0)
                });
            }
            let began = per_device.run_start_ticks.load(Ordering::Relaxed);
            let flags = match outcome {
                Outcome::Done => 0,
                Outcome::Failed { .. } => FAILED,
                _ => UNFINISHED,
            };
            let ended = if outcome == Outcome::Done {
                per_device.run_end_ticks.load(Ordering::Relaxed)
            } else {
                end
            };
            worker.push_record(Record {
                flags,
                ..Record::new(
                    SpanKind::Run,
                    thunkscope_recorder::NO_THUNK,
                    device,
                    began,
                    ended,
                    run,
                )
            });
            per_device.ready_count.store(0, Ordering::Relaxed);
            per_device
                .async_slots
                .iter()
                .for_each(|slot| *slot.lock() = AsyncSlot::default());
        }
        shared.rendezvous.clear();
        for (current, at_halt) in state
            .devices
            .iter_mut()
            .zip(earlier.into_iter().flat_map(|earlier| earlier.devices))
        {
            (current.open, current.waits, current.streams) =
                (at_halt.open, at_halt.waits, at_halt.streams);
        }
        (outcome, state)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        for device in 0..self.shared.executable.program.device_count() {
            self.handle().reset_infeed(device);
            self.handle().close_outfeed(device);
        }
    }
}
