//! A profile window of a running script, which can start and end in the middle of a call.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashSet;
use thunkscope_model::{
    CallActivity, ProgramInfo, SampledProfile, SequenceId, ThunkId, XlaProfile, XlaTime,
};

use super::profile::{ProfileError, read_modules};
use super::profile_times::{count_gpu_executions, measure_event, resolve_thunks, sort_events};
use super::xplane::{ModuleEvents, ModuleKey};

/// The events of one compilation in a window.
pub struct ProfiledModule {
    pub name: String,
    /// XLA's id of the module, which is also the number in the names of its dump files.
    pub program_id: u64,
    events: ModuleEvents,
}

/// One execution of a thunk. Times are relative to the start of the window.
pub(super) struct Execution {
    pub thunk: ThunkId,
    /// An index into [`ModuleWindow::line_names`].
    pub line: usize,
    pub start_ns: f64,
    pub end_ns: f64,
    /// Less than the interval if the execution is several kernel launches with gaps between them.
    busy_ns: f64,
}

/// The part of one call on one device that is inside the window.
pub(super) struct DeviceCall {
    pub device: u16,
    pub run_id: Option<u64>,
    /// Ordered by start; never empty.
    pub executions: Vec<Execution>,
    pub is_complete: bool,
}

/// The executions of a program's thunks in one window.
pub struct ModuleWindow<'a> {
    pub(super) program: &'a ProgramInfo,
    /// Ordered by start.
    pub(super) calls: Vec<DeviceCall>,
    pub(super) line_names: Vec<String>,
}

pub fn read_profile_window(path: &Path) -> Result<Vec<ProfiledModule>, ProfileError> {
    let modules = read_modules(path)?.into_iter();
    Ok(modules.map(ProfiledModule::from_entry).collect())
}

impl ProfiledModule {
    pub(super) fn from_entry(((name, program_id), events): (ModuleKey, ModuleEvents)) -> Self {
        Self {
            name,
            program_id,
            events,
        }
    }

    /// Returns `None` if the events are of another module than `program`.
    pub fn match_program(self, program: &ProgramInfo) -> Option<ModuleWindow<'_>> {
        let mut module = self.events;
        let thunks = resolve_thunks(program, &module);
        if self.name != program.name || 2 * thunks.iter().flatten().count() <= thunks.len() {
            return None;
        }
        sort_events(&mut module.events);
        let mut calls = group_calls(program, &thunks, &module);
        calls.sort_by(|a, b| a.get_start_ns().total_cmp(&b.get_start_ns()));
        mark_complete_calls(program, &mut calls);
        Some(ModuleWindow {
            program,
            calls,
            line_names: module.line_names,
        })
    }
}

/// By instruction, the number of events that one execution has.
fn count_events_per_execution(
    program: &ProgramInfo,
    thunks: &[Option<ThunkId>],
    module: &ModuleEvents,
) -> Vec<u64> {
    if !module.is_on_device {
        return vec![1; thunks.len()];
    }
    let mut launch_counts = vec![0_u64; thunks.len()];
    for event in &module.events {
        launch_counts[event.instruction] += 1;
    }
    let execution_counts = count_gpu_executions(program, thunks, &module.events);
    (launch_counts.into_iter().zip(execution_counts))
        .map(|(launches, executions)| (launches + executions / 2) / executions)
        .collect()
}

fn group_calls(
    program: &ProgramInfo,
    thunks: &[Option<ThunkId>],
    module: &ModuleEvents,
) -> Vec<DeviceCall> {
    let events_per_execution = count_events_per_execution(program, thunks, module);
    let mut calls = Vec::new();
    let devices = module.events.chunk_by(|a, b| a.device == b.device);
    for (device_index, events) in devices.enumerate() {
        let mut runs: BTreeMap<Option<u64>, Vec<Execution>> = BTreeMap::new();
        // By instruction: the run and index of its latest execution, and the launches that it lacks.
        let mut incomplete = vec![(None, 0, 0); thunks.len()];
        for (index, event) in events.iter().enumerate() {
            // Without its end marker, an asynchronous thunk's event covers only its dispatch.
            let is_cut_off = event.is_cut_off && !module.is_on_device;
            let Some(thunk) = thunks[event.instruction].filter(|_| !is_cut_off) else {
                continue;
            };
            let busy_ns = measure_event(program, thunks, event, &events[index + 1..]);
            let end_ns = event.start_ns + busy_ns;
            let executions = runs.entry(event.run_id).or_default();
            let (run_id, execution_index, missing_count) = &mut incomplete[event.instruction];
            if *missing_count > 0 && *run_id == event.run_id {
                let execution: &mut Execution = &mut executions[*execution_index];
                execution.end_ns = execution.end_ns.max(end_ns);
                execution.busy_ns += busy_ns;
                *missing_count -= 1;
                continue;
            }
            (*run_id, *execution_index) = (event.run_id, executions.len());
            *missing_count = events_per_execution[event.instruction].saturating_sub(1);
            executions.push(Execution {
                thunk,
                line: event.line,
                start_ns: event.start_ns,
                end_ns,
                busy_ns,
            });
        }
        calls.extend(runs.into_iter().map(|(run_id, executions)| DeviceCall {
            device: (device_index % program.devices.max(1) as usize) as u16,
            run_id,
            executions,
            is_complete: false,
        }));
    }
    calls
}

/// A call is complete if it has every thunk of the entry sequence, or lies between two other calls.
/// The second rule covers a GPU, whose profile has no events for thunks that launch no kernel.
fn mark_complete_calls(program: &ProgramInfo, calls: &mut [DeviceCall]) {
    let get_name = |id: ThunkId| program.thunks[id].name.as_str();
    let entry_thunks = &program.sequences[SequenceId::ENTRY].thunks;
    let first_end_ns = (calls.iter().map(DeviceCall::get_end_ns)).fold(f64::INFINITY, f64::min);
    let last_start_ns = calls.last().map_or(0.0, DeviceCall::get_start_ns);
    for call in calls.iter_mut().filter(|call| call.run_id.is_some()) {
        let is_interior = first_end_ns < call.get_start_ns() && call.get_end_ns() < last_start_ns;
        call.is_complete = is_interior || {
            let names: FxHashSet<&str> = call
                .executions
                .iter()
                .map(|it| get_name(it.thunk))
                .collect();
            entry_thunks.iter().all(|&id| names.contains(get_name(id)))
        };
    }
}

impl DeviceCall {
    pub fn get_start_ns(&self) -> f64 {
        self.executions[0].start_ns
    }

    pub fn get_end_ns(&self) -> f64 {
        self.executions
            .iter()
            .map(|it| it.end_ns)
            .fold(0.0, f64::max)
    }
}

impl ModuleWindow<'_> {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn summarize_times(&self) -> SampledProfile {
        let iter_complete = || self.calls.iter().filter(|call| call.is_complete);
        SampledProfile {
            times: self.sum_times(self.calls.iter()),
            complete_call_times: self.sum_times(iter_complete()),
            complete_call_count: iter_complete().count() as u64,
        }
    }

    /// The executions of the call that was in progress first, unless it is complete.
    pub fn summarize_oldest_call(&self) -> Option<CallActivity> {
        let oldest = self.calls.iter().find(|call| !call.is_complete)?;
        let iter_devices = || self.calls.iter().filter(|it| it.run_id == oldest.run_id);
        let end_ns = iter_devices()
            .map(DeviceCall::get_end_ns)
            .fold(0.0, f64::max);
        Some(CallActivity {
            times: self.sum_times(iter_devices()),
            duration_ns: end_ns - oldest.get_start_ns(),
        })
    }

    fn sum_times<'a>(&self, calls: impl Iterator<Item = &'a DeviceCall>) -> XlaProfile {
        let mut times = vec![XlaTime::default(); self.program.thunks.len()];
        for execution in calls.flat_map(|call| &call.executions) {
            let time = &mut times[execution.thunk.index()];
            time.count += 1;
            time.total_ns += execution.busy_ns;
        }
        let mut profile = XlaProfile::default();
        for (thunk, time) in self.program.thunks.iter().zip(times) {
            if time.count > 0 {
                profile.add_time(&thunk.name, time);
            }
        }
        profile
    }
}
