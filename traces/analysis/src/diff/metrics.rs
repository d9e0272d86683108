//! The metrics of one side of a diff, under the keys by which the two sides are matched.

use std::collections::BTreeMap;

use thunkscope_model::{ThunkId, ThunkInfo};
use thunkscope_text as text;

use super::lines::LineMapping;
use super::{DiffScope, DiffSide, Unit, lines};
use crate::attribution::{divide_time, split_op_name};
use crate::counts::{ExecutionCounts, is_copy};
use crate::times::ThunkTimeEstimates;
use crate::{TimeSource, compute_median_ns, control_flow, divide_or_zero, memory};

pub(super) const ITERATIONS: &str = "iterations";

/// A scope, a source line and the label of the loop, conditional or operation on that line.
pub(super) type RowKey = (DiffScope, String, String);

pub(super) type Metrics = Vec<(String, Unit, TimeSource, f64)>;

/// JAX's primitive stays the same when XLA changes how it fuses or which library it calls.
fn get_operation_name<'a>(thunk: &'a ThunkInfo, op_name: &'a str) -> &'a str {
    match split_op_name(op_name).1 {
        _ if is_copy(thunk) => "copy",
        "" => &thunk.operation,
        primitive => primitive,
    }
}

/// Drops the metrics without a value. Times get `time_source`.
fn collect_metrics(metrics: Vec<(&str, Unit, Option<f64>)>, time_source: TimeSource) -> Metrics {
    let known = metrics.into_iter().filter_map(|(metric, unit, value)| {
        let metric_source = if unit == Unit::Ns {
            time_source
        } else {
            TimeSource::Structure
        };
        Some((metric.into(), unit, metric_source, value?))
    });
    known.collect()
}

/// The totals of one operation on one line.
#[derive(Default)]
struct OperationTotals {
    /// Executions and bytes of the thunks that XLA named after it.
    thunks_and_bytes: Option<(f64, f64)>,
    ns: f64,
    has_untimed_thunk: bool,
    is_estimate: bool,
}

pub(super) fn compute_row_metrics(
    DiffSide { program, run }: DiffSide,
    line_mapping: &LineMapping,
    is_timed: bool,
) -> BTreeMap<RowKey, Metrics> {
    let counts = ExecutionCounts::from_run(program, run);
    let source = |thunk| line_mapping.map_line(lines::format_source_line(program, thunk));
    let mut entries = BTreeMap::new();
    let mut seen: BTreeMap<RowKey, u32> = BTreeMap::new();
    let mut add =
        |scope, source: String, label: &str, row_metrics: Vec<(&str, Unit, Option<f64>)>| {
            let occurrence = seen
                .entry((scope, source.clone(), label.into()))
                .or_default();
            *occurrence += 1;
            let label = if *occurrence == 1 {
                label.into()
            } else {
                format!("{label} {occurrence}")
            };
            entries.insert(
                (scope, source, label),
                collect_metrics(row_metrics, TimeSource::Clock),
            );
        };

    let program_costs = counts.sequence_costs.first().copied().unwrap_or_default();
    let row_metrics = vec![
        (
            "thunks dispatched",
            Unit::Count,
            Some(program_costs.dispatches),
        ),
        ("bytes moved", Unit::Bytes, Some(program_costs.bytes)),
        (
            "bytes copied",
            Unit::Bytes,
            Some(program_costs.copied_bytes),
        ),
        (
            "host synchronisations",
            Unit::Count,
            Some(program_costs.syncs),
        ),
        (
            "peak memory",
            Unit::Bytes,
            Some(memory::find_peak(program).peak_bytes as f64),
        ),
        (
            "time",
            Unit::Ns,
            run.and_then(|run| compute_median_ns(&run.totals.runs.seconds)),
        ),
    ];
    add(DiffScope::Program, String::new(), "program", row_metrics);

    let mut loops = control_flow::summarize_loops(program, &counts, run);
    loops.sort_by_key(|summary| summary.thunk);
    for summary in loops {
        let row_metrics = vec![
            (ITERATIONS, Unit::Count, summary.trips_per_execution),
            (
                "thunks per iteration",
                Unit::Count,
                Some(summary.thunks_per_iteration),
            ),
            (
                "syncs per iteration",
                Unit::Count,
                Some(summary.syncs_per_iteration),
            ),
            (
                "copied per iteration",
                Unit::Bytes,
                Some(summary.copied_bytes_per_iteration),
            ),
            (
                "time per iteration",
                Unit::Ns,
                summary.ns_per_iteration.filter(|_| is_timed),
            ),
        ];
        add(DiffScope::Loop, source(summary.thunk), "loop", row_metrics);
    }

    let mut branches = if run.is_some() {
        control_flow::summarize_branches(program, &counts, run)
    } else {
        Vec::new()
    };
    branches.sort_by_key(|summary| summary.thunk);
    for summary in branches {
        let execution_count: f64 = summary.counts.iter().map(|&count| count as f64).sum();
        let names: Vec<String> = (0..summary.counts.len())
            .map(|branch| format!("branch {branch}"))
            .collect();
        let shares = names.iter().zip(&summary.counts).map(|(name, &count)| {
            (
                name.as_str(),
                Unit::Share,
                Some(divide_or_zero(count as f64, execution_count)),
            )
        });
        add(
            DiffScope::Branch,
            source(summary.thunk),
            "cond",
            shares.collect(),
        );
    }

    let times = ThunkTimeEstimates::new(program, &counts, run, None);
    let mut operations: BTreeMap<(String, &str), OperationTotals> = BTreeMap::new();
    for (id, thunk) in program
        .thunks
        .iter_enumerated()
        .filter(|(_, thunk)| thunk.children.is_empty())
    {
        let key = (
            source(id as ThunkId),
            get_operation_name(thunk, &thunk.op_name),
        );
        let totals = operations.entry(key).or_default();
        let (executions, bytes) = totals.thunks_and_bytes.get_or_insert_default();
        *executions += counts.thunks[id];
        *bytes += counts.self_costs[id].bytes;
        for part in divide_time(thunk, times.busy_ns[id]).filter(|_| is_timed) {
            let frame = part.source.map(|frame| &program.frames[frame]);
            let line = line_mapping.map_line(frame.map_or_default(text::format_short_location));
            // The part on the thunk's own line stays with the thunk's executions and bytes.
            let op_name = if part.source == thunk.source {
                &thunk.op_name
            } else {
                part.op_name
            };
            let totals = operations
                .entry((line, get_operation_name(thunk, op_name)))
                .or_default();
            totals.ns += part.ns;
            totals.has_untimed_thunk |= times.span_ns[id] == 0.0 && counts.thunks[id] > 0.0;
            totals.is_estimate |= part.is_estimate;
        }
    }
    for ((source, operation), totals) in operations {
        let (executions, bytes) = totals.thunks_and_bytes.unzip();
        let metrics = vec![
            ("thunks", Unit::Count, executions),
            ("bytes", Unit::Bytes, bytes),
            (
                "time",
                Unit::Ns,
                (is_timed && !totals.has_untimed_thunk).then_some(totals.ns),
            ),
        ];
        let time_source = if totals.is_estimate {
            TimeSource::Estimate
        } else {
            TimeSource::Clock
        };
        let row_metrics = collect_metrics(metrics, time_source);
        if !row_metrics.is_empty() {
            entries.insert(
                (DiffScope::Operation, source, operation.into()),
                row_metrics,
            );
        }
    }
    entries
}
