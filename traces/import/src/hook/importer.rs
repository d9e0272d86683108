//! Adds the events of any number of processes to one trace.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use thunkscope_store::{
    Counter, CounterBin, DurationSum, ScriptSpan, ScriptSpanKey, ScriptSpanKind, TimeOrigin, Trace,
    WallTimePart,
};
use thunkscope_text::format_plural;

use super::process::UndefinedId;
use super::wall_time::WallTimeSweep;
use super::{CallRow, Compilation, CompilationPhase, HookEvent, HookProcess, IntervalKind};

/// Further distinct notes are only counted.
const MAX_NOTE_COUNT: usize = 50;

pub struct HookImporter {
    trace: Trace,
    /// The monotonic clock's time at the origin of the trace's time base.
    origin_ns: u64,
    script: ScriptSpanKey,
    wall_time: WallTimeSweep,
    notes: FxHashSet<String>,
    omitted_note_count: u64,
    /// The number of malformed events, and the error of the first.
    malformed: Option<(u64, String)>,
}

impl HookImporter {
    /// The script starts at the origin of the time base of `trace`, which is `origin_ns` on the
    /// monotonic clock.
    pub fn new(trace: Trace, script_name: &str, origin_ns: u64) -> Self {
        let script = ScriptSpanKey::new(ScriptSpanKind::Script, TimeOrigin::Hook, script_name);
        // Identifies a recording as a script's, even if it is truncated before the script's span.
        trace.add_total(&Arc::new(script.clone()), DurationSum { count: 1, ns: 0.0 });
        Self {
            wall_time: WallTimeSweep::new(trace.timebase().origin_ticks),
            trace,
            origin_ns,
            script,
            notes: FxHashSet::default(),
            omitted_note_count: 0,
            malformed: None,
        }
    }

    fn to_ticks(&self, time_ns: u64) -> u64 {
        let timebase = self.trace.timebase();
        let ticks = time_ns.saturating_sub(self.origin_ns) as f64 / timebase.ns_per_tick;
        timebase.origin_ticks.saturating_add(ticks as u64)
    }

    pub fn to_tick_range(&self, start_ns: u64, end_ns: u64) -> Range<u64> {
        self.to_ticks(start_ns)..self.to_ticks(end_ns.max(start_ns))
    }

    /// Returns the event, unless `line` is malformed.
    pub fn import_line(&mut self, process: &mut HookProcess, line: &[u8]) -> Option<HookEvent> {
        let event = serde_json::from_slice(line).map_err(|error| self.count_malformed(error));
        let event = event.ok()?;
        let imported = self.import_event(process, &event);
        imported.map_err(|error| self.count_malformed(error)).ok()?;
        Some(event)
    }

    pub fn count_malformed(&mut self, error: impl Display) {
        (self.malformed.get_or_insert_with(|| (0, error.to_string()))).0 += 1;
    }

    pub fn add_note(&mut self, message: String) {
        if self.notes.len() < MAX_NOTE_COUNT {
            self.trace.add_note(TimeOrigin::Hook, &message);
            self.notes.insert(message);
        } else if !self.notes.contains(&message) {
            self.omitted_note_count += 1;
        }
    }

    fn import_event(
        &mut self,
        process: &mut HookProcess,
        event: &HookEvent,
    ) -> Result<(), UndefinedId> {
        match event {
            HookEvent::Source { id, source } => process.define_source(*id, source),
            HookEvent::Function { id, name, source } => {
                process.define_function(*id, name, *source)?
            }
            HookEvent::Compilation(compilation) => self.import_compilation(process, compilation)?,
            HookEvent::Calls { rows } => self.import_calls(process, rows)?,
            HookEvent::Pending(call) => {
                let key =
                    process.intern_key(ScriptSpanKind::Call, Some(call.function), call.source)?;
                // The call's own span may arrive after this time has been attributed.
                let ticks = self.to_tick_range(call.start_ns, call.now_ns);
                (self.wall_time).add_interval(&self.trace, WallTimePart::Device, key, ticks);
                (process.pending_calls)
                    .insert((call.function, call.index), (call.source, call.start_ns));
            }
            HookEvent::Intervals { kind, rows } => {
                let (kind, part) = match kind {
                    IntervalKind::BlockingRead => {
                        (ScriptSpanKind::BlockingRead, WallTimePart::Blocked)
                    }
                    IntervalKind::Transfer => (ScriptSpanKind::Transfer, WallTimePart::Blocked),
                    IntervalKind::Callback => (ScriptSpanKind::Callback, WallTimePart::Callback),
                    IntervalKind::Python => (ScriptSpanKind::HostInterval, WallTimePart::Python),
                };
                for row in rows {
                    let key = process.intern_key(kind, None, row.source)?;
                    self.add_span(part, key, row.start_ns..row.end_ns, 0);
                }
            }
            HookEvent::Eager { rows } => {
                for &(source, count) in rows {
                    let key = process.intern_key(ScriptSpanKind::EagerOperation, None, source)?;
                    self.trace.add_total(&key, DurationSum { count, ns: 0.0 });
                }
            }
            HookEvent::Memory { time_ns, bytes } => {
                let bin = CounterBin::from_sample(self.to_ticks(*time_ns), *bytes);
                self.trace.add_counter_bin(Counter::DeviceMemoryBytes, bin);
            }
            HookEvent::NotRetained {
                function,
                index,
                reason,
            } => {
                let name = &process
                    .intern_key(ScriptSpanKind::Call, Some(*function), None)?
                    .name;
                self.add_note(format!(
                    "The arguments of call {index} of {name} were not retained: {reason}"
                ));
            }
            HookEvent::Warning { message } => self.add_note(message.clone()),
            HookEvent::Module { .. }
            | HookEvent::Profile { .. }
            | HookEvent::Retained { .. }
            | HookEvent::Other => {}
        }
        Ok(())
    }

    fn add_span(
        &mut self,
        part: WallTimePart,
        key: Arc<ScriptSpanKey>,
        time_ns: Range<u64>,
        index: u64,
    ) {
        let ticks = self.to_tick_range(time_ns.start, time_ns.end);
        self.trace.add_span(ScriptSpan {
            key: Arc::clone(&key),
            start_ticks: ticks.start,
            end_ticks: ticks.end,
            index,
        });
        self.wall_time.add_interval(&self.trace, part, key, ticks);
    }

    fn import_compilation(
        &mut self,
        process: &mut HookProcess,
        event: &Compilation,
    ) -> Result<(), UndefinedId> {
        let kind = match event.phase {
            CompilationPhase::Trace => ScriptSpanKind::Tracing,
            CompilationPhase::Lower => ScriptSpanKind::Lowering,
            CompilationPhase::Compile => ScriptSpanKind::Compilation,
        };
        let mut key =
            Arc::unwrap_or_clone(process.intern_key(kind, event.function, event.source)?);
        // A later phase with no reason of its own has that of the phase before it.
        let inherited = (process.compilation_reasons.remove(&event.function))
            .filter(|_| event.phase != CompilationPhase::Trace);
        key.detail = event.reason.clone().or(inherited);
        if let Some(reason) = &key.detail
            && event.phase != CompilationPhase::Compile
        {
            (process.compilation_reasons).insert(event.function, reason.clone());
        }
        if event.cache_hit && event.phase == CompilationPhase::Compile {
            let kind = ScriptSpanKind::CompilationCacheHit;
            let key = Arc::new(ScriptSpanKey {
                kind,
                ..key.clone()
            });
            self.trace
                .add_total(&key, DurationSum { count: 1, ns: 0.0 });
        }
        let time_ns = event.start_ns..event.end_ns;
        self.add_span(WallTimePart::Compiling, Arc::new(key), time_ns, 0);
        Ok(())
    }

    fn import_calls(
        &mut self,
        process: &mut HookProcess,
        rows: &[CallRow],
    ) -> Result<(), UndefinedId> {
        let mut depths = Vec::with_capacity(rows.len());
        for row in rows {
            let mut intern_key = |kind| process.intern_key(kind, Some(row.function), row.source);
            let dispatch_key = intern_key(ScriptSpanKind::Dispatch)?;
            let call_key = intern_key(ScriptSpanKind::Call)?;
            let dispatch_ns = row.dispatch_start_ns..row.dispatch_end_ns;
            self.add_span(WallTimePart::Python, dispatch_key, dispatch_ns, row.index);
            let device_ns = row.device_start_ns..row.device_end_ns;
            self.add_span(WallTimePart::Device, call_key, device_ns, row.index);
            process.pending_calls.remove(&(row.function, row.index));
            let ticks = self.to_ticks(row.dispatch_start_ns);
            depths.push(CounterBin::from_sample(ticks, process.enqueue_call(row)));
        }
        if let Some(bin) = depths.into_iter().reduce(CounterBin::merge) {
            self.trace.add_counter_bin(Counter::DispatchQueueDepth, bin);
        }
        Ok(())
    }

    /// Ends the spans of the unfinished calls of `process`, which disconnected at `end_ns`.
    pub fn finish_process(&mut self, mut process: HookProcess, end_ns: u64) {
        for ((function, index), (source, start_ns)) in std::mem::take(&mut process.pending_calls) {
            let kind = ScriptSpanKind::UnfinishedCall;
            if let Ok(key) = process.intern_key(kind, Some(function), source) {
                self.add_span(WallTimePart::Device, key, start_ns..end_ns, index);
            }
        }
    }

    /// Ends the script's span at `end_ns`. `outcome` says how the script ended.
    pub fn finish(mut self, end_ns: u64, outcome: String) {
        let ticks = self.to_tick_range(self.origin_ns, end_ns);
        self.wall_time.attribute_until(&self.trace, ticks.end);
        if let Some((count, error)) = self.malformed {
            let events = format_plural(count as f64, "malformed event");
            let message = format!("Ignored {events} from the hook. The first error: {error}.");
            self.trace.add_note(TimeOrigin::Hook, message);
        }
        if self.omitted_note_count > 0 {
            let notes = format_plural(self.omitted_note_count as f64, "further note");
            (self.trace).add_note(TimeOrigin::Hook, format!("Omitted {notes}."));
        }
        self.script.detail = Some(outcome);
        self.trace.add_span(ScriptSpan {
            key: Arc::new(self.script),
            start_ticks: ticks.start,
            end_ticks: ticks.end,
            index: 0,
        });
    }
}
