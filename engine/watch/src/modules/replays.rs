//! Replays retained calls on the engine, within budgets of time, memory and spans.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::runtime::{Runtime, check_available_memory};
use thunkscope_job::{ReplayResult, Replayer, SharedSink};
use thunkscope_model::ProgramInfo;
use thunkscope_recorder::{Outcome, Sink};
use thunkscope_traces::analysis::find_replay_end;
use thunkscope_traces::{Retention, Store, TimeOrigin, text};

use super::loader::{LoadError, find_module_files, load_program};
use super::state::{ActiveReplay, InspectorState, Phase, RetainedCall, SharedState};
use super::worker::Worker;
use super::{ModuleKey, RetentionReason};

const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);
const STUCK_CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// While the script runs, each replay is followed by a pause of this many times its duration.
const PAUSE_RATIO: u32 = 4;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// For the buffers of one module on all devices.
const MAX_BUFFER_BYTES: u64 = 1 << 30;
/// A replay holds up to three copies of its arguments, and must leave the script most of the memory.
const MIN_AVAILABLE_MEMORY_RATIO: u64 = 12;
const MAX_CACHED_REPLAYERS: usize = 8;
/// Once this many spans are recorded, a module that has been replayed gets no more samples.
const MAX_RECORDED_SPANS: u64 = 1 << 25;

pub(super) struct ReplayWorker {
    shared: Arc<SharedState>,
    /// The least recently used first.
    replayers: VecDeque<(ModuleKey, Replayer)>,
    /// The modules whose samples are skipped, since one of them did not complete.
    disabled_modules: BTreeSet<ModuleKey>,
    span_count: u64,
}

impl Worker for ReplayWorker {
    fn run_phase(&mut self, phase: Phase) {
        // Created on this thread, so that its threads have the priority of `phase`.
        let mut runtime = None;
        let shared = Arc::clone(&self.shared);
        while shared.lock().phase == phase {
            let Some((key, call)) = shared.update(start_next_replay) else {
                shared.wait_until(POLL_INTERVAL, |state| {
                    state.phase != phase || find_next_call(state).is_some()
                });
                continue;
            };
            let start_time = Instant::now();
            if let Err(error) = self.replay_call(key, &call, &mut runtime) {
                let function_name = shared.lock().get_module(key).usage.function_name.clone();
                shared.add_note(format!(
                    "A call of {function_name} was not replayed: {error}"
                ));
            }
            shared.update(|state| state.active_replay = None);
            if phase == Phase::Watching {
                shared.wait_until(PAUSE_RATIO * start_time.elapsed(), |state| {
                    state.phase != phase
                });
            }
        }
    }
}

impl ReplayWorker {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self {
            shared,
            replayers: VecDeque::new(),
            disabled_modules: BTreeSet::new(),
            span_count: 0,
        }
    }

    fn replay_call(
        &mut self,
        key: ModuleKey,
        call: &RetainedCall,
        runtime: &mut Option<Arc<Runtime>>,
    ) -> Result<(), LoadError> {
        let (usage, program) = {
            let mut state = self.shared.lock();
            let module = state.get_module(key);
            let loaded = module.loaded.as_ref().ok_or("its module is not loaded")?;
            (module.usage.clone(), Arc::clone(&loaded.program))
        };
        let is_stuck = call.reason == RetentionReason::Stuck
            || usage
                .pending_call
                .is_some_and(|pending| pending.index == call.index);
        let is_over_budget = self.span_count >= MAX_RECORDED_SPANS
            && usage.replayed_call_count > 0
            && call.reason != RetentionReason::Requested;
        let is_skipped = !is_stuck && (is_over_budget || self.disabled_modules.contains(&key));
        if is_skipped {
            return Ok(());
        }
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => runtime.insert(Runtime::new(1)?),
        };
        check_memory_budget(&program)?;
        let files = find_module_files(&call.directory)?;
        let mut replayer = self.take_replayer(key, &files)?;
        let result = match is_stuck {
            true => self.replay_stuck_call(key, call.index, &mut replayer, &files, runtime),
            false => self.replay_sample(key, &mut replayer, &files, runtime),
        };
        self.replayers.push_back((key, replayer));
        result
    }

    /// Removes the module's replayer from the cache, or evicts another and compiles it.
    fn take_replayer(
        &mut self,
        key: ModuleKey,
        files: &ModuleFiles,
    ) -> Result<Replayer, LoadError> {
        let index = self
            .replayers
            .iter()
            .position(|(cached_key, _)| *cached_key == key);
        if let Some((_, replayer)) = index.and_then(|index| self.replayers.remove(index)) {
            return Ok(replayer);
        }
        if self.replayers.len() >= MAX_CACHED_REPLAYERS {
            self.replayers.pop_front();
        }
        let compiled = Replayer::compile(load_program(files.clone())?);
        if compiled.is_err() {
            self.disabled_modules.insert(key);
        }
        Ok(compiled?)
    }

    /// Only a replay that completes adds to the module's counters.
    fn replay_sample(
        &mut self,
        key: ModuleKey,
        replayer: &mut Replayer,
        files: &ModuleFiles,
        runtime: &Arc<Runtime>,
    ) -> Result<(), LoadError> {
        let Some(sink) = self.get_replay_sink(key, replayer) else {
            return Ok(());
        };
        let previous_span_count = sink.get_record_count();
        let result = self.run_replay(
            replayer,
            files,
            runtime,
            SAMPLE_TIMEOUT,
            Box::new(sink.clone()),
        )?;
        self.span_count += sink.get_record_count() - previous_span_count;
        let reason = match result.outcome {
            Outcome::Done => {
                let mut state = self.shared.lock();
                let module = state.get_module(key);
                let counters = &mut module.usage.replay_counters;
                counters.resize(result.counters.len(), 0);
                (counters.iter_mut().zip(result.counters)).for_each(|(sum, count)| *sum += count);
                module.usage.replayed_call_count += 1;
                module.has_unpublished_usage = true;
                return Ok(());
            }
            Outcome::Stopped { .. } => return Ok(()),
            Outcome::TimedOut { .. } => {
                format!("it took the engine over {} s", SAMPLE_TIMEOUT.as_secs())
            }
            Outcome::Failed { message, .. } | Outcome::Deadlocked { message, .. } => message,
        };
        self.disabled_modules.insert(key);
        Err(reason.into())
    }

    /// Runs on a scratch store, since the spans of an endless loop would swamp the module's totals.
    fn replay_stuck_call(
        &self,
        key: ModuleKey,
        call_index: u64,
        replayer: &mut Replayer,
        files: &ModuleFiles,
        runtime: &Arc<Runtime>,
    ) -> Result<(), LoadError> {
        let setup = replayer.create_setup(self.shared.timebase);
        let program = Arc::clone(replayer.get_program_info());
        let store = Store::new(program, setup, None, Retention::REPORT);
        self.run_replay(
            replayer,
            files,
            runtime,
            STUCK_CALL_TIMEOUT,
            Box::new(store.sink()),
        )?;
        if let Some(replay_end) = find_replay_end(&store.fresh_snapshot()) {
            let mut state = self.shared.lock();
            let module = state.get_module(key);
            module.replay_end = Some((call_index, replay_end));
            module.has_unpublished_usage = true;
        }
        Ok(())
    }

    /// Creates the module's store of replays on first use. Returns `None` if the inspector is closed.
    fn get_replay_sink(&self, key: ModuleKey, replayer: &Replayer) -> Option<SharedSink> {
        let existing = self
            .shared
            .lock()
            .get_module(key)
            .loaded
            .as_ref()?
            .replay_sink
            .clone();
        existing.or_else(|| {
            let setup = replayer.create_setup(self.shared.timebase);
            let program = replayer.get_program_info();
            self.shared.add_store(
                key,
                program,
                setup,
                TimeOrigin::Engine,
                |module, _, sink| {
                    if let Some(loaded) = &mut module.loaded {
                        loaded.replay_sink = Some(sink);
                        loaded.published_window_count = 0;
                    }
                },
            )
        })
    }

    fn run_replay(
        &self,
        replayer: &mut Replayer,
        files: &ModuleFiles,
        runtime: &Arc<Runtime>,
        timeout: Duration,
        sink: Box<dyn Sink>,
    ) -> Result<ReplayResult, LoadError> {
        let replay = replayer.load_call(files, runtime, timeout, sink)?;
        match &mut self.shared.lock().active_replay {
            Some(active) => active.handle = Some(replay.get_handle()),
            // The inspector was closed meanwhile.
            None => replay.get_handle().stop(),
        }
        Ok(replay.run()?)
    }
}

fn check_memory_budget(program: &ProgramInfo) -> Result<(), LoadError> {
    let sizes = program.allocations.iter().map(|allocation| allocation.size);
    let bytes = sizes
        .fold(0, u64::saturating_add)
        .saturating_mul(program.devices.into());
    let size = text::format_bytes(bytes as f64);
    if bytes > MAX_BUFFER_BYTES {
        let limit = text::format_bytes(MAX_BUFFER_BYTES as f64);
        return Err(
            format!("its buffers have {size}, and the limit for a replay is {limit}").into(),
        );
    }
    check_available_memory((bytes * MIN_AVAILABLE_MEMORY_RATIO) as usize)
        .map_err(|_| format!("too little memory is available for its buffers of {size}").into())
}

/// The module and the queue index of the call to replay next: by reason, then of the module with
/// the fewest replays, then with the most device time. After the script, only required calls count.
fn find_next_call(state: &InspectorState) -> Option<(ModuleKey, usize)> {
    let script_ns = state.sum_device_ns();
    let loaded_modules = state
        .modules
        .iter()
        .filter(|(_, module)| module.loaded.is_some());
    let candidates = loaded_modules.filter_map(|(&key, module)| {
        let index = module.queued_calls.iter().position(|call| {
            state.phase == Phase::Watching || module.is_replay_required(call.reason, script_ns)
        })?;
        let priority = (
            module.queued_calls[index]
                .reason
                .max(RetentionReason::Slowest),
            Reverse(module.usage.replayed_call_count),
            module.usage.get_total_ns() as u64,
        );
        Some((priority, key, index))
    });
    candidates.max().map(|(_, key, index)| (key, index))
}

fn start_next_replay(state: &mut InspectorState) -> Option<(ModuleKey, RetainedCall)> {
    let (key, index) = find_next_call(state).filter(|_| state.phase != Phase::Closed)?;
    let call = state.get_module(key).queued_calls.remove(index)?;
    state.active_replay = Some(ActiveReplay {
        module: key,
        reason: call.reason,
        handle: None,
    });
    Some((key, call))
}
