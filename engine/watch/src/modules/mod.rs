//! Loads a script's modules, imports XLA's profiles of them, and replays their calls.

mod loader;
mod replays;
mod state;
mod worker;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_model::PendingCall;
use thunkscope_traces::Trace;
pub use thunkscope_traces::import::hook::RetentionReason;

use self::loader::Loader;
use self::replays::ReplayWorker;
use self::state::{Module, Phase, ProfileWindow, RetainedCall, SharedState};
use self::worker::spawn_worker;

/// Identifies one compilation in one process of the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleKey {
    pub process: u32,
    pub module: u32,
}

/// Does its work on low-priority threads. Only [`Self::finish`] waits for them.
pub struct ModuleInspector {
    shared: Arc<SharedState>,
}

impl ModuleInspector {
    pub fn start(trace: Trace) -> io::Result<Self> {
        let shared = Arc::new(SharedState::new(trace));
        let inspector = Self {
            shared: Arc::clone(&shared),
        };
        spawn_worker("module loader", Loader::new(Arc::clone(&shared)))?;
        spawn_worker("replays", ReplayWorker::new(shared))?;
        Ok(inspector)
    }

    pub fn add_module(&self, key: ModuleKey, function_name: String, program_path: PathBuf) {
        let module = Module::new(function_name, program_path);
        self.shared.lock().modules.entry(key).or_insert(module);
    }

    /// Counts a finished call, and clears the module's pending call.
    pub fn add_call(&self, key: ModuleKey, device_ticks: u64) {
        let device_ns = self.shared.timebase.duration_ns(device_ticks);
        if let Some(module) = self.shared.lock().modules.get_mut(&key) {
            module.add_call(device_ns);
        }
    }

    /// Takes ownership of the file at `path`. `pending` is the module and the index of the call
    /// that was unfinished throughout the window.
    pub fn add_profile(
        &self,
        process: u32,
        path: PathBuf,
        ticks: Range<u64>,
        pending: Option<(ModuleKey, u64)>,
    ) {
        let window = ProfileWindow {
            process,
            path,
            start_ticks: ticks.start,
            pending,
        };
        let evicted = self.shared.update(|state| state.enqueue_window(window));
        drop(evicted);
    }

    /// `directory` is only read, and must exist until [`Self::finish`] returns.
    pub fn add_retained_call(
        &self,
        key: ModuleKey,
        call_index: u64,
        reason: RetentionReason,
        directory: PathBuf,
    ) {
        self.shared.update(|state| {
            if let Some(module) = state.modules.get_mut(&key) {
                module.enqueue_call(RetainedCall {
                    index: call_index,
                    reason,
                    directory,
                });
            }
        });
    }

    /// `ticks` is the time for which the call has run so far.
    pub fn set_pending_call(&self, key: ModuleKey, call_index: u64, ticks: Range<u64>) {
        let duration_ns = (self.shared.timebase).duration_ns(ticks.end.saturating_sub(ticks.start));
        let call = PendingCall {
            index: call_index,
            duration_ns,
            ..PendingCall::default()
        };
        self.shared.lock().set_pending_call(key, call, ticks.start);
    }

    /// Completes the remaining work at normal priority, and closes the modules' stores. Replays get
    /// half of `timeout`. Work that is in progress after that is abandoned.
    pub fn finish(self, timeout: Duration) {
        let start_time = Instant::now();
        self.shared.update(|state| state.phase = Phase::Finishing);
        self.shared.wait_until(timeout / 2, |state| {
            state.is_loading_finished && !state.has_required_replay()
        });
        let remaining_time = timeout.saturating_sub(start_time.elapsed());
        self.shared
            .wait_until(remaining_time, |state| state.is_loading_finished);
    }
}

impl Drop for ModuleInspector {
    fn drop(&mut self) {
        self.shared.close();
    }
}
