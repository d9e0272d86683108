//! The reports of `run`, `report` and `graph`, as JSON and as one screen of text.

use serde::{Serialize, Serializer};
use thunkscope_analysis::{
    Analysis, Conflict, ConflictTotal, Finding, LineTime, LoopProgress, LoopSummary, PathStep,
    ScopeTime, TimeSource, WhatIf, divide_or_zero,
};
use thunkscope_model::{EdgeReason, ProgramInfo, Slice, ThunkId, ValueId};
use thunkscope_text as text;

use crate::labels::Label;
use crate::text_writer::TextWriter;

/// The number of rows that the text shows of each list. The JSON has all rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RowLimits {
    pub findings: usize,
    pub lines: usize,
    /// Scopes, loops, branches and XLA's times.
    pub others: usize,
    /// Whether to show the critical path, conflicts, predictions and memory.
    pub show_totals: bool,
}

impl RowLimits {
    pub(crate) const FULL: Self = Self::new(3, 3, 2, true);
    /// Limits for successively smaller terminals. Findings are reduced last.
    pub(crate) const REDUCED: [Self; 4] = [
        Self::new(3, 3, 1, true),
        Self::new(3, 3, 1, false),
        Self::new(3, 1, 0, false),
        Self::new(2, 1, 0, false),
    ];

    pub(crate) const fn new(
        findings: usize,
        lines: usize,
        others: usize,
        show_totals: bool,
    ) -> Self {
        Self {
            findings,
            lines,
            others,
            show_totals,
        }
    }
}

/// The analysis results that both reports include, with thunks named as in the HLO.
#[derive(Serialize)]
pub(crate) struct AnalysisReport<'a> {
    findings: &'a [Finding],
    loop_progress: &'a [LoopProgress],
    /// The source of the times in the following fields.
    #[serde(rename = "basis")]
    time_source: TimeSource,
    critical_path: NamedPath<'a>,
    conflicts: Vec<NamedConflict<'a>>,
    conflict_totals: &'a [ConflictTotal],
    what_if: &'a [WhatIf],
    loops: Vec<NamedThunk<'a, &'a LoopSummary>>,
    lines: &'a [LineTime],
    scopes: &'a [ScopeTime],
    memory: NamedPeak<'a>,
}

#[derive(Serialize)]
pub(crate) struct NamedThunk<'a, T> {
    name: &'a str,
    source: ThunkLocation<'a>,
    #[serde(flatten)]
    details: T,
}

pub(crate) fn attach_thunk_name<T>(
    program: &ProgramInfo,
    thunk: ThunkId,
    details: T,
) -> NamedThunk<'_, T> {
    NamedThunk {
        name: &program.thunks[thunk].name,
        source: ThunkLocation(program, thunk),
        details,
    }
}

/// Serializes an iterator without collecting it, since there may be an item for every thunk.
pub(crate) struct LazySequence<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for LazySequence<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// A thunk's [full location](text::format_full_location).
pub(crate) struct ThunkLocation<'a>(&'a ProgramInfo, ThunkId);

impl Serialize for ThunkLocation<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        text::format_full_location(self.0, self.1).serialize(serializer)
    }
}

#[derive(Serialize)]
pub(crate) struct NamedPath<'a> {
    path_ns: f64,
    work_ns: f64,
    parallelism: f64,
    steps: Vec<NamedThunk<'a, &'a PathStep>>,
}

#[derive(Serialize)]
pub(crate) struct NamedConflict<'a> {
    name: &'a str,
    after: &'a str,
    reason: EdgeReason,
    bytes: Option<Slice>,
    added_ns: f64,
    delay_ns: f64,
    description: &'a str,
}

#[derive(Serialize)]
pub(crate) struct NamedPeak<'a> {
    allocated_bytes: u64,
    peak_bytes: u64,
    at: Option<&'a str>,
    buffers: Vec<BufferJson<'a>>,
}

#[derive(Serialize)]
pub(crate) struct BufferJson<'a> {
    name: &'a str,
    shape: &'a str,
    #[serde(flatten)]
    slice: Slice,
}

impl<'a> AnalysisReport<'a> {
    pub(crate) fn new(program: &'a ProgramInfo, analysis: &'a Analysis) -> Self {
        let name = |thunk: ThunkId| program.thunks[thunk].name.as_str();
        let (path, memory) = (&analysis.critical_path, &analysis.memory);
        let conflict = |conflict: &'a Conflict| NamedConflict {
            name: name(conflict.thunk),
            after: name(conflict.edge.from),
            reason: conflict.edge.reason,
            bytes: conflict.edge.bytes,
            added_ns: conflict.added_ns,
            delay_ns: conflict.delay_ns,
            description: &conflict.description,
        };
        let buffer = |&id: &ValueId| {
            let value = &program.values[id];
            BufferJson {
                name: &value.name,
                shape: &value.shape,
                slice: value.slice,
            }
        };
        Self {
            findings: &analysis.findings,
            loop_progress: &analysis.loop_progress,
            time_source: analysis.time_source,
            critical_path: NamedPath {
                path_ns: path.path_ns,
                work_ns: path.work_ns,
                parallelism: path.parallelism,
                steps: path
                    .steps
                    .iter()
                    .map(|step| attach_thunk_name(program, step.thunk, step))
                    .collect(),
            },
            conflicts: analysis.conflicts.iter().map(conflict).collect(),
            conflict_totals: &analysis.conflict_totals,
            what_if: &analysis.what_if,
            loops: analysis
                .loops
                .iter()
                .map(|summary| attach_thunk_name(program, summary.thunk, summary))
                .collect(),
            lines: &analysis.lines,
            scopes: &analysis.scopes,
            memory: NamedPeak {
                allocated_bytes: memory.allocated_bytes,
                peak_bytes: memory.peak_bytes,
                at: memory.thunk.map(name),
                buffers: memory.values.iter().map(buffer).collect(),
            },
        }
    }

    pub(crate) fn write_findings(
        &self,
        writer: &mut TextWriter,
        limits: RowLimits,
        empty_message: &str,
    ) {
        for progress in self.loop_progress.iter().take(limits.findings) {
            writer.write_paragraph("", &progress.message);
        }
        if self.findings.is_empty() {
            writer.write_heading(empty_message);
            return;
        }
        writer.write_heading("Findings");
        for (number, finding) in (1..).zip(self.findings.iter().take(limits.findings)) {
            let text = format!(
                "{} [{}]: {}",
                finding.kind.name(),
                finding.time_source.label(),
                finding.message
            );
            writer.write_paragraph(&format!("  {number}. "), &text);
        }
        let rest = self.findings.iter().skip(limits.findings);
        if rest.len() > 0 {
            let kinds = text::format_list(rest.map(|finding| finding.kind.name()));
            writer.write_paragraph("  ", &format!("Also {kinds}; --json has them in full."));
        }
    }

    pub(crate) fn write_loops(
        &self,
        writer: &mut TextWriter,
        limits: RowLimits,
        program: &ProgramInfo,
    ) {
        let ran = self
            .loops
            .iter()
            .map(|named| named.details)
            .filter(|l| l.thunks_per_iteration > 0.0);
        for (row, summary) in ran.take(limits.others).enumerate() {
            let mut iteration_costs = vec![
                text::format_plural(summary.thunks_per_iteration, "thunk"),
                text::format_bytes(summary.bytes_per_iteration),
            ];
            iteration_costs.extend(summary.ns_per_iteration.map(text::format_duration));
            let line = format!(
                "{}{}: {} of {}",
                text::format_thunk(program, summary.thunk),
                if summary.one_kernel {
                    ", in one kernel"
                } else {
                    ""
                },
                summary
                    .iterations
                    .map_or("iterations".into(), |count| text::format_plural(
                        count as f64,
                        "iteration"
                    )),
                text::format_list(iteration_costs),
            );
            writer.write_item(if row == 0 { "Loops" } else { "" }, &line);
        }
    }

    pub(crate) fn write_order(&self, writer: &mut TextWriter) {
        let path = &self.critical_path;
        if path.path_ns > 0.0 {
            let owner = match self.time_source {
                TimeSource::XlaProfile => " in XLA's run",
                _ => "",
            };
            let limit = match path.path_ns > 1.05 * path.work_ns {
                true => "; the rest is waiting".into(),
                false => format!(", so parallelism is at most {:.1}", path.parallelism),
            };
            let [length, work] = [path.path_ns, path.work_ns].map(text::format_duration);
            writer.write_item(
                "Path",
                &format!(
                    "{length} for {work} of work{owner}{limit} [{}]",
                    self.time_source.label()
                ),
            );
        }
        let total = |total: &ConflictTotal| {
            let added = text::format_percent(divide_or_zero(total.added_ns, path.path_ns));
            format!(
                "{} {} ({added} of the path)",
                text::format_count(total.edges.into()),
                total.reason.name()
            )
        };
        if !self.conflict_totals.is_empty() {
            writer.write_item(
                "Conflicts",
                &text::format_list(self.conflict_totals.iter().map(total)),
            );
        }
        // Among predictions with similar speedups, the first needs the fewest changes.
        let mut best = 1.0;
        let gains = self.what_if.iter().filter(|what_if| {
            let gains = what_if.speedup >= 1.1 * best;
            best = if gains { what_if.speedup } else { best };
            gains
        });
        let gains = text::format_list(gains.map(|what_if| {
            // Only a shorter path allows a gain beyond the parallelism that is printed above.
            let reason = if what_if.no_reuse {
                " (a shorter path)"
            } else {
                ""
            };
            format!("{:.1}x with {}{reason}", what_if.speedup, what_if.options)
        }));
        if let Some(first) = self.what_if.first().filter(|_| !gains.is_empty()) {
            let line = format!(
                "at best {gains}, against {} with {}, given a core for each thread [prediction]",
                text::format_duration(first.baseline_ns),
                first.baseline_options,
            );
            writer.write_item("What if", &line);
        }
    }

    pub(crate) fn write_memory(&self, writer: &mut TextWriter) {
        let memory = &self.memory;
        let Some(largest) = memory.buffers.first() else {
            return;
        };
        let line = format!(
            "{} at the peak, in {}; the largest is {} {}",
            text::format_bytes(memory.peak_bytes as f64),
            text::format_plural(memory.buffers.len() as f64, "buffer"),
            largest.name,
            largest.shape,
        );
        writer.write_item("Memory", &line);
    }
}
