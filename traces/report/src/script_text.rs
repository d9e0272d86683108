//! The report of a watched script, as text for a terminal. The JSON form has every row.

use thunkscope_analysis::divide_or_zero;
use thunkscope_analysis::script::{FunctionSummary, WallTime, WallTimeParts};
use thunkscope_store::ScriptSpanKind;
use thunkscope_text::{self as text, ABSENT, format_count, format_percent, format_plural};

use crate::ScriptReport;
use crate::labels::Label;
use crate::text_writer::TextWriter;

const MAX_ROW_COUNT: usize = 6;
const MAX_REASON_COUNT: usize = 3;
/// A line with a smaller fraction of the time gets no row.
const MIN_LINE_SHARE: f64 = 0.01;

fn format_seconds(time_s: f64) -> String {
    match time_s > 0.0 {
        true => text::format_duration(time_s * 1e9),
        false => ABSENT.into(),
    }
}

/// `train.py:12` of `/home/me/train.py:12`.
fn format_source(source: Option<&str>) -> String {
    let name = source.and_then(|source| source.rsplit('/').next());
    name.unwrap_or("no line").into()
}

fn list_parts(parts: &WallTimeParts) -> [(&'static str, f64); 4] {
    [
        ("compiling", parts.compiling_s),
        ("device", parts.device_s),
        ("blocked", parts.blocked_s),
        ("Python", parts.python_s),
    ]
}

/// Writes nothing if there are no `rows`.
fn write_section<const N: usize>(
    writer: &mut TextWriter,
    heading: &str,
    align: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let mut rows: Vec<Vec<String>> = rows.map(Vec::from).collect();
    if rows.is_empty() {
        return;
    }
    let omitted_count = rows.len().saturating_sub(MAX_ROW_COUNT);
    rows.truncate(MAX_ROW_COUNT);
    rows.insert(0, header.map(str::to_owned).into());
    writer.write_heading(heading);
    writer.write_table(align, &rows);
    if omitted_count > 0 {
        writer.write_paragraph("  ", &format!("and {omitted_count} more"));
    }
}

impl ScriptReport {
    pub fn render_text(&self, width: usize) -> String {
        let mut writer = TextWriter::new(width);
        self.write_overview(&mut writer);
        self.write_findings(&mut writer);
        self.write_functions(&mut writer);
        self.write_device_lines(&mut writer);
        if let Some(wall_time) = &self.script.wall_time {
            write_wall_time_lines(&mut writer, wall_time);
        }
        self.write_host_lines(&mut writer);
        self.write_branches(&mut writer);
        if !self.notes.is_empty() {
            writer.write_heading("Notes");
        }
        for note in &self.notes {
            writer.write_paragraph("  - ", note);
        }
        writer.finish()
    }

    fn write_overview(&self, writer: &mut TextWriter) {
        let script = &self.script;
        let outcome = script.outcome.as_deref().unwrap_or("had not ended");
        writer.write_paragraph("", &format!("{}: {outcome}", script.command));
        if let Some(wall_time) = &script.wall_time {
            let parts = list_parts(&wall_time.parts).map(|(label, time_s)| {
                let share = divide_or_zero(time_s, wall_time.total_s);
                format!("{} {label}", format_percent(share))
            });
            let total = format_seconds(wall_time.total_s);
            writer.write_item("wall time", &format!("{total}: {}", parts.join(", ")));
        }
        let calls = format!(
            "{} of {}, timed by the hook; {} sampled for replay",
            format_plural(script.call_count as f64, "call"),
            format_plural(script.functions.len() as f64, "function"),
            format_count(self.sampled_call_count),
        );
        writer.write_item("calls", &calls);
        let depth = script.dispatch_queue.as_ref().map(|queue| {
            let (mean, max) = (text::format_mean(queue.mean_depth), queue.max_depth);
            format!("dispatch queue depth {mean} on average, {max} at most")
        });
        let memory = (script.peak_device_memory_bytes)
            .map(|bytes| format!("peak memory {}", text::format_bytes(bytes as f64)));
        let metrics: Vec<String> = depth.into_iter().chain(memory).collect();
        if !metrics.is_empty() {
            writer.write_item("device", &metrics.join("; "));
        }
    }

    fn write_findings(&self, writer: &mut TextWriter) {
        if !self.findings.is_empty() {
            writer.write_heading("Findings");
        }
        for (number, finding) in (1..).zip(&self.findings) {
            let message = format!(
                "{} [{}; {} of device time]: {}",
                finding.kind.name(),
                finding.time_source.label(),
                format_percent(finding.share),
                finding.message,
            );
            writer.write_paragraph(&format!("  {number}. "), &message);
        }
    }

    fn write_functions(&self, writer: &mut TextWriter) {
        let functions = &self.script.functions;
        let rows = functions.iter().map(|function| {
            let mut label = format!(
                "{} ({})",
                function.name,
                format_source(function.source.as_deref())
            );
            if function.unfinished_call_count > 0 {
                label += &format!(", {} unfinished", function.unfinished_call_count);
            }
            [
                format_count(function.call_count),
                format_seconds(function.device_s),
                format_count(function.compile_count),
                format_seconds(function.compile_s),
                label,
            ]
        });
        let header = ["calls", "device", "compilations", "compiling", "function"];
        write_section(writer, "Functions", ">>>><", header, rows);
        let mut recompiled = functions
            .iter()
            .filter(|it| it.compile_count > 1)
            .peekable();
        if recompiled.peek().is_some() {
            writer.write_heading("Reasons for compiling");
        }
        for function in recompiled.take(MAX_ROW_COUNT) {
            write_compilation_reasons(writer, function);
        }
    }

    fn write_device_lines(&self, writer: &mut TextWriter) {
        let lines = self
            .lines
            .iter()
            .filter(|line| line.share >= MIN_LINE_SHARE);
        let rows = lines.map(|line| {
            let suffix = if line.is_estimate {
                ", divided by estimated cost"
            } else {
                ""
            };
            [
                format_percent(line.share),
                format_source(Some(&line.source)),
                format!("{}{suffix}", line.time_source.label()),
            ]
        });
        let header = ["share", "line", "basis"];
        write_section(writer, "Device time by line", "><<", header, rows);
    }

    fn write_host_lines(&self, writer: &mut TextWriter) {
        let rows = self.script.waits.iter().map(|wait| {
            let kind = match wait.kind {
                ScriptSpanKind::BlockingRead => "blocking read",
                ScriptSpanKind::Transfer => "transfer",
                _ => "host callback",
            };
            [
                format_count(wait.count),
                format_seconds(wait.total_s),
                kind.into(),
                format_source(wait.source.as_deref()),
            ]
        });
        let heading = "Reads, transfers and callbacks, including time when the device was busy";
        write_section(
            writer,
            heading,
            ">><<",
            ["count", "time", "kind", "line"],
            rows,
        );
        let eager = &self.script.outside_jit;
        let rows = (eager.by_line.iter()).map(|line| {
            [
                format_count(line.operation_count),
                format_source(line.source.as_deref()),
            ]
        });
        let mut heading = "Operations outside jit".to_owned();
        if eager.compile_count > 0 {
            let compilations = format_plural(eager.compile_count as f64, "compilation");
            heading += &format!(
                ", with {compilations} in {}",
                format_seconds(eager.compile_s)
            );
        }
        write_section(writer, &heading, "><", ["count", "line"], rows);
    }

    fn write_branches(&self, writer: &mut TextWriter) {
        let rows = self.branches.iter().map(|branch| {
            let counts = branch.counts.iter().map(|&count| format_count(count));
            [
                format_source(branch.source.as_deref()),
                branch.name.clone(),
                Vec::from_iter(counts).join(" / "),
            ]
        });
        let header = ["line", "conditional", "count of each branch"];
        write_section(writer, "Branches in the sampled calls", "<<<", header, rows);
    }
}

fn write_compilation_reasons(writer: &mut TextWriter, function: &FunctionSummary) {
    let compilations = function
        .compilations
        .iter()
        .filter(|it| it.compile_count > 0);
    let mut remaining_count = function.compile_count;
    for compilation in compilations.take(MAX_REASON_COUNT) {
        let line = format!(
            "{}, {} at {}: {}",
            function.name,
            format_plural(compilation.compile_count as f64, "time"),
            format_source(compilation.source.as_deref()),
            compilation.reason.as_deref().unwrap_or("first call"),
        );
        writer.write_paragraph("  ", &line);
        remaining_count = remaining_count.saturating_sub(compilation.compile_count);
    }
    if remaining_count > 0 {
        let times = format_plural(remaining_count as f64, "more time");
        writer.write_paragraph("  ", &format!("{}, {times}", function.name));
    }
}

fn write_wall_time_lines(writer: &mut TextWriter, wall_time: &WallTime) {
    let min_time_s = wall_time.total_s * MIN_LINE_SHARE;
    let lines = (wall_time.by_line.iter()).filter(|it| it.parts.compute_total_s() >= min_time_s);
    let rows = lines.map(|line| {
        let [compiling, device, blocked, python] =
            list_parts(&line.parts).map(|(_, time_s)| format_seconds(time_s));
        let label = match &line.source {
            Some(source) => format_source(Some(source)),
            None => "no line, such as startup".into(),
        };
        [compiling, device, blocked, python, label]
    });
    let header = ["compiling", "device", "blocked", "Python", "line"];
    write_section(writer, "Wall time by line", ">>>><", header, rows);
}
