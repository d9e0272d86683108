//! The modules and the queued work, which the inspector's threads share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use thunkscope_engine::runtime::Handle;
use thunkscope_job::SharedSink;
use thunkscope_model::{
    CallActivity, ModuleUsage, PendingCall, ProgramId, ProgramInfo, ReplayEnd, SampledProfile,
};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{Event, RunSetup, Sink};
use thunkscope_traces::analysis::has_data_dependent_count;
use thunkscope_traces::{TimeOrigin, Trace};

use super::{ModuleKey, RetentionReason};

const MAX_QUEUED_WINDOWS: usize = 64;
/// For each module.
const MAX_QUEUED_CALLS: usize = 64;
/// A module with this fraction of the device time gets one replay even if that delays the report.
const MIN_REQUIRED_REPLAY_SHARE: f64 = 0.2;
/// A module's profile is published once its window count has grown by this fraction, as a divisor.
const PROFILE_GROWTH_DIVISOR: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Watching,
    /// The script has ended.
    Finishing,
    Closed,
}

/// Owns the file at `path`, and deletes it when dropped.
pub(super) struct ProfileWindow {
    pub process: u32,
    pub path: PathBuf,
    pub start_ticks: u64,
    pub pending: Option<(ModuleKey, u64)>,
}

impl Drop for ProfileWindow {
    fn drop(&mut self) {
        // A file that remains is deleted with the staging directory.
        let _ = std::fs::remove_file(&self.path);
    }
}

pub(super) struct RetainedCall {
    pub index: u64,
    pub reason: RetentionReason,
    pub directory: PathBuf,
}

pub(super) struct Module {
    pub program_path: PathBuf,
    /// Without the evidence on its pending call, which can arrive before that call is reported.
    pub usage: ModuleUsage,
    /// The start of `usage.pending_call`, if there is one.
    pending_start_ticks: u64,
    /// The index of a pending call, and what a profile window showed of it.
    pub activity: Option<(u64, CallActivity)>,
    /// The index of a pending call, and how its replay ended.
    pub replay_end: Option<(u64, ReplayEnd)>,
    pub queued_calls: VecDeque<RetainedCall>,
    /// The calls that were queued as samples; the hook can retain one call for several reasons.
    sampled_indices: BTreeSet<u64>,
    pub is_load_attempted: bool,
    pub loaded: Option<LoadedModule>,
    pub has_unpublished_usage: bool,
}

pub(super) struct LoadedModule {
    pub program: Arc<ProgramInfo>,
    /// Feeds the store of XLA's spans.
    pub profile_sink: SharedSink,
    /// Feeds the store of the engine's replays.
    pub replay_sink: Option<SharedSink>,
    pub profile: Option<Arc<SampledProfile>>,
    pub window_count: u64,
    /// `window_count` when `profile` was last published.
    pub published_window_count: u64,
    has_data_dependent_count: bool,
}

impl LoadedModule {
    pub fn new(program: Arc<ProgramInfo>, profile_sink: SharedSink) -> Self {
        Self {
            has_data_dependent_count: program.thunks.iter().any(has_data_dependent_count),
            program,
            profile_sink,
            replay_sink: None,
            profile: None,
            window_count: 0,
            published_window_count: 0,
        }
    }
}

impl Module {
    pub fn new(function_name: String, program_path: PathBuf) -> Self {
        Self {
            program_path,
            usage: ModuleUsage {
                function_name,
                ..ModuleUsage::default()
            },
            pending_start_ticks: 0,
            activity: None,
            replay_end: None,
            queued_calls: VecDeque::new(),
            sampled_indices: BTreeSet::new(),
            is_load_attempted: false,
            loaded: None,
            has_unpublished_usage: false,
        }
    }

    pub fn add_call(&mut self, device_ns: f64) {
        self.usage.call_count += 1;
        self.usage.device_ns += device_ns;
        self.usage.longest_call_ns = self.usage.longest_call_ns.max(device_ns);
        self.usage.pending_call = None;
        self.has_unpublished_usage = true;
    }

    /// Keeps the queue ordered by reason, the most important first.
    pub fn enqueue_call(&mut self, call: RetainedCall) {
        if call.reason != RetentionReason::Stuck && !self.sampled_indices.insert(call.index) {
            return;
        }
        let position = (self.queued_calls).partition_point(|queued| queued.reason >= call.reason);
        self.queued_calls.insert(position, call);
        self.queued_calls.truncate(MAX_QUEUED_CALLS);
    }

    /// Whether the report should wait for a replay of a call that was retained for `reason`.
    pub fn is_replay_required(&self, reason: RetentionReason, script_ns: f64) -> bool {
        let Some(loaded) = &self.loaded else {
            return false;
        };
        match reason {
            RetentionReason::Stuck => self.usage.pending_call.is_some(),
            RetentionReason::Requested => true,
            RetentionReason::Sample | RetentionReason::Slowest => {
                loaded.has_data_dependent_count
                    || (self.usage.replayed_call_count == 0
                        && self.usage.device_ns >= MIN_REQUIRED_REPLAY_SHARE * script_ns)
            }
        }
    }

    fn create_usage_event(&self, script: &ScriptTotals) -> Event {
        let mut usage = ModuleUsage {
            script_device_ns: script.device_ns,
            core_count: script.core_count,
            has_script_ended: script.has_ended,
            ..self.usage.clone()
        };
        if let Some(call) = &mut usage.pending_call {
            let activity = self.activity.clone().filter(|it| it.0 == call.index);
            call.activity = activity.map(|(_, activity)| activity);
            call.replay_end = (self.replay_end.filter(|it| it.0 == call.index)).map(|(_, end)| end);
        }
        Event::ModuleUsage(Arc::new(usage))
    }
}

struct ScriptTotals {
    device_ns: f64,
    core_count: u32,
    has_ended: bool,
}

/// The replay that is being compiled or run.
pub(super) struct ActiveReplay {
    pub module: ModuleKey,
    pub reason: RetentionReason,
    pub handle: Option<Handle>,
}

#[derive(Default)]
pub(super) struct InspectorState {
    pub phase: Phase,
    pub modules: BTreeMap<ModuleKey, Module>,
    pub windows: VecDeque<ProfileWindow>,
    pub active_replay: Option<ActiveReplay>,
    pub load_attempt_count: usize,
    pub is_loading_finished: bool,
}

impl InspectorState {
    /// Returns the oldest window if the queue was full.
    pub fn enqueue_window(&mut self, window: ProfileWindow) -> Option<ProfileWindow> {
        self.windows.push_back(window);
        let is_full = self.windows.len() > MAX_QUEUED_WINDOWS;
        self.windows.pop_front_if(|_| is_full)
    }

    /// Ignores a call that is queued behind an older pending call of its process, since it is
    /// neither running nor stuck.
    pub fn set_pending_call(&mut self, key: ModuleKey, call: PendingCall, start_ticks: u64) {
        let is_queued = self.modules.iter().any(|(&other_key, other)| {
            other_key.process == key.process
                && (other.usage.pending_call.as_ref()).is_some_and(|pending| {
                    match other_key == key {
                        true => pending.index < call.index,
                        false => other.pending_start_ticks <= start_ticks,
                    }
                })
        });
        if let Some(module) = self.modules.get_mut(&key).filter(|_| !is_queued) {
            module.usage.pending_call = Some(call);
            module.pending_start_ticks = start_ticks;
            module.has_unpublished_usage = true;
        }
    }

    /// `key` must be that of an added module.
    pub fn get_module(&mut self, key: ModuleKey) -> &mut Module {
        self.modules
            .get_mut(&key)
            .expect("modules are never removed")
    }

    pub fn sum_device_ns(&self) -> f64 {
        self.modules
            .values()
            .map(|it| it.usage.get_total_ns())
            .sum()
    }

    pub fn has_required_replay(&self) -> bool {
        let script_ns = self.sum_device_ns();
        let is_active_required = (self.active_replay.as_ref())
            .is_some_and(|it| self.modules[&it.module].is_replay_required(it.reason, script_ns));
        is_active_required
            || self.modules.values().any(|module| {
                (module.queued_calls.iter())
                    .any(|it| module.is_replay_required(it.reason, script_ns))
            })
    }

    /// The events that bring each store up to date. In the last phase that is every store.
    fn take_updates(&mut self, core_count: u32) -> Vec<(SharedSink, Vec<Event>)> {
        let script = ScriptTotals {
            device_ns: self.sum_device_ns(),
            core_count,
            has_ended: self.phase != Phase::Watching,
        };
        let is_final = self.phase == Phase::Closed;
        let mut updates = Vec::new();
        for module in self.modules.values_mut().filter(|it| it.loaded.is_some()) {
            let mut events = Vec::new();
            if std::mem::take(&mut module.has_unpublished_usage) || is_final {
                events.push(module.create_usage_event(&script));
            }
            let Some(loaded) = &mut module.loaded else {
                continue;
            };
            let growth = loaded.window_count - loaded.published_window_count;
            if growth > loaded.published_window_count / PROFILE_GROWTH_DIVISOR || is_final {
                loaded.published_window_count = loaded.window_count;
                events.extend(loaded.profile.clone().map(Event::SampledProfile));
            }
            let sinks = [&loaded.profile_sink]
                .into_iter()
                .chain(&loaded.replay_sink);
            updates.extend(sinks.map(|sink| (sink.clone(), events.clone())));
        }
        updates
    }
}

pub(super) struct SharedState {
    pub timebase: Timebase,
    pub core_count: u32,
    state: Mutex<InspectorState>,
    changed: Condvar,
    /// Absent once closed, so that an abandoned thread adds nothing to the trace. It is locked
    /// before `state`.
    trace: Mutex<Option<Trace>>,
}

impl SharedState {
    pub fn new(trace: Trace) -> Self {
        Self {
            timebase: trace.timebase(),
            core_count: std::thread::available_parallelism().map_or(1, NonZero::get) as u32,
            state: Mutex::default(),
            changed: Condvar::new(),
            trace: Mutex::new(Some(trace)),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, InspectorState> {
        self.state.lock()
    }

    /// Changes the state, and wakes the threads that wait on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut InspectorState) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    pub fn wait_until(
        &self,
        timeout: Duration,
        mut predicate: impl FnMut(&InspectorState) -> bool,
    ) {
        (self.changed).wait_while_for(&mut self.lock(), |state| !predicate(state), timeout);
    }

    pub fn add_note(&self, message: String) {
        if let Some(trace) = &*self.trace.lock() {
            trace.add_note(TimeOrigin::Engine, message);
        }
    }

    /// Adds a store to the trace, unless the inspector is closed. `attach` must put the sink in
    /// module `key`, through which it is closed.
    pub fn add_store(
        &self,
        key: ModuleKey,
        program: &Arc<ProgramInfo>,
        setup: RunSetup,
        origin: TimeOrigin,
        attach: impl FnOnce(&mut Module, ProgramId, SharedSink),
    ) -> Option<SharedSink> {
        let trace = self.trace.lock();
        let trace = trace.as_ref()?;
        let store = trace.add_program(Arc::clone(program), setup, None, origin);
        let sink = SharedSink::new(trace.create_sink(&store));
        self.update(|state| {
            let module = state.get_module(key);
            module.has_unpublished_usage = true;
            attach(module, store.program_id(), sink.clone());
        });
        Some(sink)
    }

    pub fn publish_updates(&self) {
        let updates = self.lock().take_updates(self.core_count);
        for (mut sink, events) in updates {
            events.iter().for_each(|event| sink.event(event));
        }
    }

    /// Closes every store with its final totals, and has the threads exit.
    pub fn close(&self) {
        drop(self.trace.lock().take());
        let (updates, active_replay) = self.update(|state| {
            state.phase = Phase::Closed;
            state.windows.clear();
            (
                state.take_updates(self.core_count),
                state.active_replay.take(),
            )
        });
        if let Some(handle) = active_replay.and_then(|replay| replay.handle) {
            handle.stop();
        }
        for (sink, events) in updates {
            sink.close(&events);
        }
    }
}
