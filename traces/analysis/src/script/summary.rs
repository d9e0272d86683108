//! What the hook measured: functions, compilations, waits and the division of wall time.

use std::collections::BTreeMap;

use serde::Serialize;
use thunkscope_store::{
    Counter, CounterBin, DurationSum, ScriptSpanKey, ScriptSpanKind, TimeOrigin, Trace,
    WallTimePart,
};

use crate::divide_or_zero;

/// Each list is sorted by time or count, the largest first.
#[derive(Debug, Default, Serialize)]
pub struct ScriptSummary {
    pub command: String,
    /// How the command ended. Absent if the trace ends before the command does.
    pub outcome: Option<String>,
    /// Absent if `outcome` is.
    pub wall_time: Option<WallTime>,
    pub call_count: u64,
    pub functions: Vec<FunctionSummary>,
    pub outside_jit: EagerSummary,
    pub waits: Vec<WaitSummary>,
    pub dispatch_queue: Option<QueueDepth>,
    pub peak_device_memory_bytes: Option<u64>,
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// Disjoint parts of wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct WallTimeParts {
    pub compiling_s: f64,
    pub device_s: f64,
    /// The host waited for a read or a transfer while the device was idle, or the device waited for
    /// a host callback.
    pub blocked_s: f64,
    pub python_s: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct WallTime {
    pub total_s: f64,
    #[serde(flatten)]
    pub parts: WallTimeParts,
    pub by_line: Vec<LineWallTime>,
}

#[derive(Debug, Serialize)]
pub struct LineWallTime {
    /// Absent for the time that has no line, such as the interpreter's startup.
    pub source: Option<String>,
    #[serde(flatten)]
    pub parts: WallTimeParts,
}

#[derive(Debug, Default, Serialize)]
pub struct FunctionSummary {
    pub name: String,
    pub source: Option<String>,
    /// Includes the unfinished calls.
    pub call_count: u64,
    pub unfinished_call_count: u64,
    pub compile_count: u64,
    /// Tracing, lowering and compiling.
    pub compile_s: f64,
    pub device_s: f64,
    pub dispatch_s: f64,
    pub wall_time: WallTimeParts,
    pub compilations: Vec<CompilationSummary>,
}

/// A function's compilations that have the same reason and call site.
#[derive(Debug, Default, Serialize)]
pub struct CompilationSummary {
    pub reason: Option<String>,
    pub source: Option<String>,
    pub trace_count: u64,
    pub compile_count: u64,
    pub cache_hit_count: u64,
    pub compile_s: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct EagerSummary {
    pub operation_count: u64,
    pub compile_count: u64,
    pub compile_s: f64,
    pub by_line: Vec<EagerLine>,
}

#[derive(Debug, Serialize)]
pub struct EagerLine {
    pub source: Option<String>,
    pub operation_count: u64,
}

/// The blocking reads, transfers or callbacks of one line. Their time may overlap the device's.
#[derive(Debug, Serialize)]
pub struct WaitSummary {
    pub kind: ScriptSpanKind,
    pub source: Option<String>,
    pub count: u64,
    pub total_s: f64,
}

/// The number of unfinished calls at each dispatch, including the dispatched one.
#[derive(Debug, Serialize)]
pub struct QueueDepth {
    pub mean_depth: f64,
    pub max_depth: u64,
}

impl WallTimeParts {
    pub fn compute_total_s(&self) -> f64 {
        self.compiling_s + self.device_s + self.blocked_s + self.python_s
    }

    fn add_time(&mut self, part: WallTimePart, time_s: f64) {
        *match part {
            WallTimePart::Compiling => &mut self.compiling_s,
            WallTimePart::Device => &mut self.device_s,
            WallTimePart::Callback | WallTimePart::Blocked => &mut self.blocked_s,
            WallTimePart::Python => &mut self.python_s,
        } += time_s;
    }
}

type Total<'a> = (&'a ScriptSpanKey, DurationSum);

fn to_seconds(sum: DurationSum) -> f64 {
    sum.ns / 1e9
}

fn sum_kinds(totals: &[Total], kinds: &[ScriptSpanKind]) -> DurationSum {
    let matching = totals.iter().filter(|(key, _)| kinds.contains(&key.kind));
    matching.map(|&(_, sum)| sum).sum()
}

fn group_totals<'a, K: Ord>(
    totals: &[Total<'a>],
    get_group: impl Fn(&'a ScriptSpanKey) -> Option<K>,
) -> BTreeMap<K, Vec<Total<'a>>> {
    let mut groups = BTreeMap::<K, Vec<Total>>::new();
    for &total in totals {
        if let Some(group) = get_group(total.0) {
            groups.entry(group).or_default().push(total);
        }
    }
    groups
}

fn sort_descending<T>(items: impl IntoIterator<Item = T>, get_value: impl Fn(&T) -> f64) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by(|a, b| get_value(b).total_cmp(&get_value(a)));
    items
}

const COMPILATION_KINDS: [ScriptSpanKind; 3] = [
    ScriptSpanKind::Tracing,
    ScriptSpanKind::Lowering,
    ScriptSpanKind::Compilation,
];

pub fn summarize_script(trace: &Trace) -> ScriptSummary {
    let mut owned_totals = trace.get_script_totals();
    // The order of the keys differs between a trace and its recording, and would change rounding.
    owned_totals.sort_by(|a, b| a.0.cmp(&b.0));
    let totals: Vec<Total> = (owned_totals.iter())
        .filter(|(key, _)| key.origin == TimeOrigin::Hook)
        .map(|(key, sum)| (&**key, *sum))
        .collect();
    let script = (totals.iter()).rfind(|(key, _)| key.kind == ScriptSpanKind::Script);
    let outcome = script.and_then(|(key, _)| key.detail.clone());
    let functions = summarize_functions(&totals);
    let merge_bins = |counter| {
        trace
            .get_counter_bins(counter)
            .into_iter()
            .reduce(CounterBin::merge)
    };
    let notes = owned_totals
        .iter()
        .filter(|(key, _)| key.kind == ScriptSpanKind::Note);
    ScriptSummary {
        command: script.map_or_default(|(key, _)| key.name.clone()),
        wall_time: outcome.is_some().then(|| summarize_wall_time(&totals)),
        outcome,
        call_count: (functions.iter().map(|it| it.call_count)).fold(0, u64::saturating_add),
        functions,
        outside_jit: summarize_eager_operations(&totals),
        waits: summarize_waits(&totals),
        dispatch_queue: merge_bins(Counter::DispatchQueueDepth).map(|bin| QueueDepth {
            mean_depth: divide_or_zero(bin.sum as f64, bin.sample_count as f64),
            max_depth: bin.max,
        }),
        peak_device_memory_bytes: merge_bins(Counter::DeviceMemoryBytes).map(|bin| bin.max),
        notes: notes.filter_map(|(key, _)| key.detail.clone()).collect(),
    }
}

fn sum_wall_time(totals: &[Total]) -> WallTimeParts {
    let mut parts = WallTimeParts::default();
    for &(key, sum) in totals {
        if let ScriptSpanKind::WallTime(part) = key.kind {
            parts.add_time(part, to_seconds(sum));
        }
    }
    parts
}

fn summarize_wall_time(totals: &[Total]) -> WallTime {
    let groups = group_totals(totals, |key| {
        matches!(key.kind, ScriptSpanKind::WallTime(_)).then_some(&key.source)
    });
    let lines = groups.into_iter().map(|(source, totals)| LineWallTime {
        source: source.clone(),
        parts: sum_wall_time(&totals),
    });
    WallTime {
        total_s: to_seconds(sum_kinds(totals, &[ScriptSpanKind::Script])),
        parts: sum_wall_time(totals),
        by_line: sort_descending(lines, |line| line.parts.compute_total_s()),
    }
}

fn summarize_functions(totals: &[Total]) -> Vec<FunctionSummary> {
    use ScriptSpanKind::{Call, Compilation, Dispatch, Script, UnfinishedCall};
    let groups = group_totals(totals, |key| {
        (key.kind != Script && !key.name.is_empty()).then_some((&key.name, &key.definition))
    });
    let functions = groups.into_iter().map(|((name, source), totals)| {
        let calls = sum_kinds(&totals, &[Call, UnfinishedCall]);
        FunctionSummary {
            name: name.clone(),
            source: source.clone(),
            call_count: calls.count,
            unfinished_call_count: sum_kinds(&totals, &[UnfinishedCall]).count,
            compile_count: sum_kinds(&totals, &[Compilation]).count,
            compile_s: to_seconds(sum_kinds(&totals, &COMPILATION_KINDS)),
            device_s: to_seconds(calls),
            dispatch_s: to_seconds(sum_kinds(&totals, &[Dispatch])),
            wall_time: sum_wall_time(&totals),
            compilations: summarize_compilations(&totals),
        }
    });
    sort_descending(functions, |function| function.compile_s + function.device_s)
}

fn summarize_compilations(totals: &[Total]) -> Vec<CompilationSummary> {
    use ScriptSpanKind::{Compilation, CompilationCacheHit, Tracing};
    let groups = group_totals(totals, |key| {
        (COMPILATION_KINDS.contains(&key.kind) || key.kind == CompilationCacheHit)
            .then_some((&key.detail, &key.source))
    });
    let compilations = (groups.into_iter()).map(|((reason, source), totals)| CompilationSummary {
        reason: reason.clone(),
        source: source.clone(),
        trace_count: sum_kinds(&totals, &[Tracing]).count,
        compile_count: sum_kinds(&totals, &[Compilation]).count,
        cache_hit_count: sum_kinds(&totals, &[CompilationCacheHit]).count,
        compile_s: to_seconds(sum_kinds(&totals, &COMPILATION_KINDS)),
    });
    sort_descending(compilations, |compilation| compilation.compile_s)
}

fn summarize_eager_operations(totals: &[Total]) -> EagerSummary {
    use ScriptSpanKind::{Compilation, EagerOperation};
    let totals = Vec::from_iter(
        totals
            .iter()
            .copied()
            .filter(|(key, _)| key.name.is_empty()),
    );
    let operations = totals.iter().filter(|(key, _)| key.kind == EagerOperation);
    let lines = operations.map(|(key, sum)| EagerLine {
        source: key.source.clone(),
        operation_count: sum.count,
    });
    EagerSummary {
        operation_count: sum_kinds(&totals, &[EagerOperation]).count,
        compile_count: sum_kinds(&totals, &[Compilation]).count,
        compile_s: to_seconds(sum_kinds(&totals, &COMPILATION_KINDS)),
        by_line: sort_descending(lines, |line| line.operation_count as f64),
    }
}

fn summarize_waits(totals: &[Total]) -> Vec<WaitSummary> {
    use ScriptSpanKind::{BlockingRead, Callback, Transfer};
    let waits = (totals.iter())
        .filter(|(key, _)| matches!(key.kind, BlockingRead | Transfer | Callback))
        .map(|&(key, sum)| WaitSummary {
            kind: key.kind,
            source: key.source.clone(),
            count: sum.count,
            total_s: to_seconds(sum),
        });
    sort_descending(waits, |wait| wait.total_s)
}
