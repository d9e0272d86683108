//! Converts the executions in XLA's profile windows to the records and events of a store.

use std::collections::BTreeMap;

use thunkscope_model::{ProgramInfo, ThunkKind};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{Event, LaneId, LiveState, NO_THUNK, Outcome, Record, Sink, SpanKind};

use super::profile_window::{DeviceCall, Execution, ModuleWindow};

/// Imports the windows of one program, in the order of their times.
pub struct SpanImporter {
    timebase: Timebase,
    lanes: BTreeMap<String, LaneId>,
    run_count: u64,
}

impl SpanImporter {
    pub fn new(timebase: Timebase) -> Self {
        Self {
            timebase,
            lanes: BTreeMap::new(),
            run_count: 0,
        }
    }

    /// Sends `sink` a span for each execution, and a run for each complete call. `start_ticks` is
    /// the start of the window. Returns the number of spans.
    pub fn import_window(
        &mut self,
        window: &ModuleWindow,
        start_ticks: u64,
        sink: &mut dyn Sink,
    ) -> u64 {
        let lanes: Vec<LaneId> = (window.line_names.iter())
            .map(|name| self.register_lane(name, sink))
            .collect();
        let ns_per_tick = self.timebase.ns_per_tick;
        let to_ticks = |ns: f64| start_ticks.saturating_add((ns / ns_per_tick) as u64);
        let mut span_count = 0;
        for devices in window.calls.chunk_by(|a, b| a.run_id == b.run_id) {
            let is_run = devices.len() == window.program.devices.max(1) as usize
                && devices.iter().all(|call| call.is_complete);
            let (run, start_ns) = (self.run_count, devices[0].get_start_ns());
            let mut records: BTreeMap<LaneId, Vec<Record>> = BTreeMap::new();
            for call in devices {
                let mut add_record =
                    |line: usize, kind, thunk, [start_ns, end_ns]: [f64; 2], arg| {
                        let (start, end) = (to_ticks(start_ns), to_ticks(end_ns));
                        let record = Record::new(kind, thunk, call.device, start, end, arg);
                        records.entry(lanes[line]).or_default().push(record);
                        span_count += 1;
                    };
                for (index, execution) in call.executions.iter().enumerate() {
                    let later = &call.executions[index + 1..];
                    let (line, thunk) = (execution.line, execution.thunk);
                    let iterations = split_iterations(window.program, execution, later);
                    let arg = match window.program.thunks[thunk].kind {
                        ThunkKind::Conditional => infer_branch(window.program, execution, later),
                        _ => Some(iterations.len()),
                    };
                    for (number, interval) in (0..).zip(iterations) {
                        add_record(line, SpanKind::Iteration, thunk, interval, number);
                    }
                    if let Some(arg) = arg {
                        let interval = [execution.start_ns, execution.end_ns];
                        add_record(line, SpanKind::Thunk, thunk, interval, arg as u64);
                    }
                }
                if is_run {
                    let interval = [call.get_start_ns(), call.get_end_ns()];
                    add_record(
                        call.executions[0].line,
                        SpanKind::Run,
                        NO_THUNK,
                        interval,
                        run,
                    );
                }
            }
            if is_run {
                let ticks = to_ticks(start_ns);
                sink.event(&Event::RunStarted { run, ticks });
            }
            // A thread writes each span when it ends, so an inner span precedes the outer one.
            for records in records.values_mut() {
                records.sort_by_key(|record| (record.end, !record.start));
            }
            sink.records(&Vec::from_iter(
                records.iter().map(|(&lane, records)| (lane, &records[..])),
            ));
            if is_run {
                let end_ns = devices
                    .iter()
                    .map(DeviceCall::get_end_ns)
                    .fold(0.0, f64::max);
                let ticks = to_ticks(end_ns);
                sink.event(&Event::RunFinished {
                    run,
                    ticks,
                    run_s: (end_ns - start_ns) / 1e9,
                    outcome: Outcome::Done,
                    state: LiveState {
                        ticks,
                        ..LiveState::default()
                    },
                });
                self.run_count += 1;
            }
        }
        span_count
    }

    fn register_lane(&mut self, line_name: &str, sink: &mut dyn Sink) -> LaneId {
        let next_id = LaneId::from_raw(self.lanes.len() as u32);
        *self.lanes.entry(line_name.to_owned()).or_insert_with(|| {
            sink.event(&Event::ThreadRegistered {
                thread_id: next_id,
                name: format!("XLA thread {}", next_id.raw()),
            });
            next_id
        })
    }
}

/// The executions of `later` that start before `outer` ends.
fn iter_overlapping<'a>(
    outer: &Execution,
    later: &'a [Execution],
) -> impl Iterator<Item = &'a Execution> {
    (later.iter()).take_while(|other| other.start_ns < outer.end_ns)
}

/// The start and end of each iteration, if `execution` is of a loop. An iteration ends when every
/// thunk of the body has run once more.
fn split_iterations(
    program: &ProgramInfo,
    execution: &Execution,
    later: &[Execution],
) -> Vec<[f64; 2]> {
    let thunk = &program.thunks[execution.thunk];
    let (ThunkKind::While, Some(&body)) = (thunk.kind, thunk.children.last()) else {
        return Vec::new();
    };
    let ends: Vec<f64> = iter_overlapping(execution, later)
        .filter(|inner| program.thunks[inner.thunk].sequence == body)
        .map(|inner| inner.end_ns.min(execution.end_ns))
        .collect();
    let mut start_ns = execution.start_ns;
    let create_interval = |ends: &[f64]| {
        let end_ns = ends.iter().copied().fold(start_ns, f64::max);
        [std::mem::replace(&mut start_ns, end_ns), end_ns]
    };
    let body_length = program.sequences[body].thunks.len().max(1);
    ends.chunks_exact(body_length)
        .map(create_interval)
        .collect()
}

/// The branch that ran inside the conditional `execution`, or else its only branch without thunks.
fn infer_branch(
    program: &ProgramInfo,
    execution: &Execution,
    later: &[Execution],
) -> Option<usize> {
    let branches = &program.thunks[execution.thunk].children;
    let find_branch = |inner: &Execution| {
        (branches.iter()).position(|&branch| branch == program.thunks[inner.thunk].sequence)
    };
    iter_overlapping(execution, later)
        .find_map(find_branch)
        .or_else(|| {
            let is_empty = |&index: &usize| program.sequences[branches[index]].thunks.is_empty();
            let mut empty_branches = (0..branches.len()).filter(is_empty);
            empty_branches
                .next()
                .filter(|_| empty_branches.next().is_none())
        })
}
