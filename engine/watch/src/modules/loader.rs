//! Loads the modules that matter, imports XLA's profile windows, and publishes the totals.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_engine::arrays::{ModuleFiles, find_modules};
use thunkscope_engine::thunks::Program;
use thunkscope_job::ProgramSource;
use thunkscope_model::Platform;
use thunkscope_recorder::{InputOrigin, RunSetup};
use thunkscope_traces::import::{ProfiledModule, SpanImporter, read_profile_window};
use thunkscope_traces::{TimeOrigin, text};

use super::state::{InspectorState, LoadedModule, Module, Phase, ProfileWindow, SharedState};
use super::worker::Worker;
use super::{ModuleKey, RetentionReason};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(500);
/// This many modules are loaded whatever their share of the device time.
const UNCONDITIONAL_LOAD_COUNT: usize = 32;
/// Up to `MAX_MINOR_LOAD_COUNT` modules, one with this share of the device time is loaded.
const MIN_MINOR_SHARE: f64 = 0.01;
const MAX_MINOR_LOAD_COUNT: usize = 96;
/// A module with this share of the device time is always loaded.
const MIN_MAJOR_SHARE: f64 = 0.1;
const MAX_DUMP_BYTES: u64 = 128 << 20;
/// Beyond this many imported spans, windows add only to the thunks' times.
const MAX_IMPORTED_SPANS: u64 = 1 << 24;

pub(super) type LoadError = Box<dyn Error>;

pub(super) struct Loader {
    shared: Arc<SharedState>,
    span_importers: BTreeMap<ModuleKey, SpanImporter>,
    span_count: u64,
}

impl Worker for Loader {
    fn run_phase(&mut self, phase: Phase) {
        let mut publish_time = Instant::now();
        while self.shared.lock().phase == phase {
            if publish_time.elapsed() >= PUBLISH_INTERVAL {
                self.shared.publish_updates();
                publish_time = Instant::now();
            }
            let next_module = find_module_to_load(&self.shared.lock());
            if let Some(key) = next_module {
                self.load_module(key);
                continue;
            }
            let next_window = self.shared.lock().windows.pop_front();
            match next_window {
                Some(window) => self.import_window(&window),
                None if phase == Phase::Watching => {
                    self.shared.wait_until(POLL_INTERVAL, |state| {
                        state.phase != phase || !state.windows.is_empty()
                    })
                }
                None => return self.shared.update(|state| state.is_loading_finished = true),
            }
        }
    }
}

impl Loader {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self {
            shared,
            span_importers: BTreeMap::new(),
            span_count: 0,
        }
    }

    /// Adds the store for XLA's spans of module `key`, or a note on why it cannot be loaded.
    fn load_module(&self, key: ModuleKey) {
        let (path, function_name) = self.shared.update(|state| {
            state.load_attempt_count += 1;
            let module = state.get_module(key);
            module.is_load_attempted = true;
            (
                module.program_path.clone(),
                module.usage.function_name.clone(),
            )
        });
        let start_time = Instant::now();
        let program = match find_module_files(&path).and_then(load_program) {
            Ok(program) => program,
            Err(error) => {
                let message = format!("Cannot load a module of {function_name}: {error}");
                return self.shared.add_note(message);
            }
        };
        let program = program.info();
        let platform = match program.compiled_for {
            Platform::Cpu => "cpu",
            Platform::Gpu => "gpu",
        };
        let setup = RunSetup {
            timebase: self.shared.timebase,
            device: format!("{platform}, as XLA's profiler measured it"),
            device_timed: false,
            workers: self.shared.core_count,
            inputs: InputOrigin {
                label: "the script's own arguments".into(),
                is_synthetic: false,
            },
            open_loops: false,
            traced: true,
            queue_capacity: None,
            max_streams: None,
            load_s: start_time.elapsed().as_secs_f64(),
        };
        let origin = TimeOrigin::XlaProfile;
        self.shared
            .add_store(key, program, setup, origin, |module, store_id, sink| {
                module.usage.profile_store = store_id;
                module.loaded = Some(LoadedModule::new(Arc::clone(program), sink));
            });
    }

    fn import_window(&mut self, window: &ProfileWindow) {
        let Ok(profiled_modules) = read_profile_window(&window.path) else {
            let message = "One of XLA's profile windows was unreadable, and is left out.";
            return self.shared.add_note(message.into());
        };
        for profiled in profiled_modules {
            let key = find_profiled_module(&self.shared.lock(), window.process, &profiled);
            if let Some(key) = key {
                self.import_module(window, key, profiled);
            }
        }
    }

    fn import_module(&mut self, window: &ProfileWindow, key: ModuleKey, profiled: ProfiledModule) {
        // A window can arrive before the calls that it shows are reported.
        let is_load_needed = {
            let state = self.shared.lock();
            is_worth_loading(&state, &state.modules[&key], state.sum_device_ns())
        };
        if is_load_needed {
            self.load_module(key);
        }
        let loaded = (self.shared.lock().get_module(key).loaded.as_ref()).map(|it| {
            (
                Arc::clone(&it.program),
                it.profile_sink.clone(),
                it.profile.clone(),
            )
        });
        let Some((program, mut sink, profile)) = loaded else {
            return;
        };
        let Some(executions) = profiled.match_program(&program).filter(|it| !it.is_empty()) else {
            return;
        };
        let mut merged = executions.summarize_times();
        if let Some(profile) = profile {
            merged.merge(&profile);
        }
        let activity = (window
            .pending
            .filter(|&(pending_key, _)| pending_key == key))
        .and_then(|(_, index)| Some((index, executions.summarize_oldest_call()?)));
        self.shared.update(|state| {
            let module = state.get_module(key);
            if activity.is_some() {
                module.activity = activity;
                module.has_unpublished_usage = true;
            }
            if let Some(loaded) = &mut module.loaded {
                loaded.profile = Some(Arc::new(merged));
                loaded.window_count += 1;
            }
        });
        if self.span_count < MAX_IMPORTED_SPANS {
            let importer = (self.span_importers.entry(key))
                .or_insert_with(|| SpanImporter::new(self.shared.timebase));
            self.span_count += importer.import_window(&executions, window.start_ticks, &mut sink);
        }
    }
}

/// The module of a dump file, or the only one of a retained call's directory.
pub(super) fn find_module_files(path: &Path) -> Result<ModuleFiles, LoadError> {
    Ok(find_modules(path)?.swap_remove(0))
}

pub(super) fn load_program(files: ModuleFiles) -> Result<Program, LoadError> {
    if files.bytes > MAX_DUMP_BYTES {
        let [size, limit] = [files.bytes, MAX_DUMP_BYTES].map(|it| text::format_bytes(it as f64));
        return Err(format!("its dump has {size}, and the limit is {limit}").into());
    }
    let mut program = ProgramSource::Module(files).load_program(false)?;
    program.attach_hlo_text();
    Ok(program)
}

fn is_worth_loading(state: &InspectorState, module: &Module, script_ns: f64) -> bool {
    let min_share = match state.load_attempt_count {
        ..UNCONDITIONAL_LOAD_COUNT => 0.0,
        UNCONDITIONAL_LOAD_COUNT..MAX_MINOR_LOAD_COUNT => MIN_MINOR_SHARE,
        _ => MIN_MAJOR_SHARE,
    };
    let is_requested =
        || (module.queued_calls.iter()).any(|it| it.reason == RetentionReason::Requested);
    !module.is_load_attempted
        && (module.usage.get_total_ns() >= min_share * script_ns
            || module.usage.pending_call.is_some()
            || is_requested())
}

/// Of the modules that have been called and are worth loading, the one with the most device time.
fn find_module_to_load(state: &InspectorState) -> Option<ModuleKey> {
    let script_ns = state.sum_device_ns();
    let is_called =
        |module: &Module| module.usage.call_count > 0 || module.usage.pending_call.is_some();
    (state.modules.iter())
        .filter(|(_, module)| is_called(module) && is_worth_loading(state, module, script_ns))
        .max_by(|(_, a), (_, b)| a.usage.get_total_ns().total_cmp(&b.usage.get_total_ns()))
        .map(|(&key, _)| key)
}

/// Matches by XLA's module id, since compilations can share a name. A profile without ids has zero
/// there, and matches only a name that is unique.
fn find_profiled_module(
    state: &InspectorState,
    process: u32,
    profiled: &ProfiledModule,
) -> Option<ModuleKey> {
    let is_match = |module: &Module| {
        parse_dump_name(&module.program_path).is_some_and(|(id, rest)| match profiled.program_id {
            0 => rest
                .strip_prefix(&profiled.name)
                .is_some_and(|rest| rest.starts_with('.')),
            program_id => program_id == id,
        })
    };
    let mut matches = (state.modules.iter())
        .filter(|(key, module)| key.process == process && is_match(module))
        .map(|(&key, _)| key);
    matches.next().filter(|_| matches.next().is_none())
}

/// 7 and `jit_f.cpu_after_optimizations.txt`, for `module_0007.jit_f.cpu_after_optimizations.txt`.
fn parse_dump_name(path: &Path) -> Option<(u64, &str)> {
    let (_, numbered) = path.file_name()?.to_str()?.split_once("module_")?;
    let (number, rest) = numbered.split_once('.')?;
    Some((number.parse().ok()?, rest))
}
