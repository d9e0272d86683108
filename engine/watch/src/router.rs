//! Passes each event to the importer, and those about modules to the inspector too.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use thunkscope_traces::Trace;
use thunkscope_traces::import::hook::{HookEvent, HookImporter, HookProcess};

use crate::hang_monitor::{HangHandler, HangMonitor};
use crate::listener::Message;
use crate::modules::{ModuleInspector, ModuleKey};
use crate::retained::{CallSelector, RetainedCall, RetainedCalls};

pub(crate) struct EventRouter {
    importer: HookImporter,
    inspector: ModuleInspector,
    hang_monitor: HangMonitor,
    processes: BTreeMap<u32, HookProcess>,
    retained_calls: RetainedCalls,
    has_events: bool,
}

/// Reads the clock of Python's `time.monotonic_ns`.
fn read_monotonic_ns() -> u64 {
    #[cfg(target_os = "macos")]
    const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;
    #[cfg(not(target_os = "macos"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    let mut time = libc::timespec::default();
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(CLOCK, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl EventRouter {
    pub fn start(
        trace: &Trace,
        script_name: &str,
        hang_handler: Option<HangHandler>,
    ) -> io::Result<Self> {
        let elapsed_ns = (trace.timebase()).relative_ns(thunkscope_recorder::clock::now());
        let origin_ns = read_monotonic_ns().saturating_sub(elapsed_ns as u64);
        Ok(Self {
            importer: HookImporter::new(trace.clone(), script_name, origin_ns),
            inspector: ModuleInspector::start(trace.clone())?,
            hang_monitor: HangMonitor::new(trace.clone(), hang_handler),
            processes: BTreeMap::new(),
            retained_calls: RetainedCalls::default(),
            has_events: false,
        })
    }

    pub fn route(&mut self, process: u32, message: Message) {
        match message {
            Message::Line(line) => {
                self.has_events = true;
                let state = self.processes.entry(process).or_default();
                if let Some(event) = self.importer.import_line(state, line) {
                    self.route_event(process, event);
                }
            }
            Message::Closed => {
                if let Some(state) = self.processes.remove(&process) {
                    self.importer.finish_process(state, read_monotonic_ns());
                }
            }
        }
    }

    fn route_event(&mut self, process: u32, event: HookEvent) {
        let Self {
            importer,
            inspector,
            ..
        } = self;
        let to_key = |module| ModuleKey { process, module };
        let get_name = |id| Some(self.processes[&process].get_function_name(id)?.to_owned());
        match event {
            HookEvent::Module {
                id,
                function,
                program: Some(program),
            } if let Some(name) = get_name(function) => {
                self.retained_calls
                    .add_module((process, id), program.clone());
                inspector.add_module(to_key(id), name, program);
            }
            HookEvent::Calls { rows } => {
                for row in rows {
                    if let Some(module) = row.module {
                        let ticks = importer.to_tick_range(row.device_start_ns, row.device_end_ns);
                        inspector.add_call(to_key(module), ticks.end - ticks.start);
                    }
                }
            }
            HookEvent::Pending(call) if let Some(module) = call.module => {
                let ticks = importer.to_tick_range(call.start_ns, call.now_ns);
                inspector.set_pending_call(to_key(module), call.index, ticks);
                self.hang_monitor.check_findings();
            }
            HookEvent::Profile {
                path,
                start_ns,
                end_ns,
                pending,
            } => {
                let pending = pending.and_then(|call| Some((to_key(call.module?), call.index)));
                let ticks = importer.to_tick_range(start_ns, end_ns);
                inspector.add_profile(process, path, ticks, pending);
            }
            HookEvent::Retained {
                module,
                function,
                index,
                reason,
                directory,
            } if let Some(function) = get_name(function) => {
                self.retained_calls.add_call(RetainedCall {
                    module: (process, module),
                    selector: CallSelector { function, index },
                    reason,
                    directory: directory.clone(),
                });
                inspector.add_retained_call(to_key(module), index, reason, directory);
            }
            HookEvent::NotRetained {
                function, index, ..
            } if let Some(function) = get_name(function) => {
                self.retained_calls
                    .add_reported(CallSelector { function, index });
            }
            _ => {}
        }
    }

    /// Completes the trace. `outcome` says how the script ended.
    pub fn finish(
        mut self,
        outcome: String,
        requested_calls: &[CallSelector],
        inspection_timeout: Duration,
    ) -> RetainedCalls {
        let end_ns = read_monotonic_ns();
        for state in self.processes.into_values() {
            self.importer.finish_process(state, end_ns);
        }
        if !self.has_events {
            self.importer.add_note(
                "No process of the command imported JAX with the hook, so nothing was watched. \
                 Python loads it from PYTHONPATH, unless it runs with -I, -E or -S."
                    .into(),
            );
        }
        for call in requested_calls {
            if !self.retained_calls.is_reported(call) {
                let note = format!("--call {call} matched no call. Calls are numbered from 0.");
                self.importer.add_note(note);
            }
        }
        self.importer.finish(end_ns, outcome);
        self.inspector.finish(inspection_timeout);
        self.retained_calls
    }
}
