//! The static report of a program.

use serde::Serialize;
use thunkscope_analysis::{Analysis, format_sequence_label};
use thunkscope_model::{
    CommandBufferOrigin, Edge, EdgeReason, IndexVec, Platform, ProgramInfo, SequenceId,
    SerialReason, Slice, ThunkId, ThunkKind, ValueId, index_vec,
};
use thunkscope_text as text;

use crate::labels::Label;
use crate::sections::{AnalysisReport, LazySequence, RowLimits, attach_thunk_name};
use crate::text_writer::TextWriter;

/// Deeper thunks are indented no further, so that the listing stays linear in size.
const MAX_INDENT: usize = 12;
/// The JSON lists all of them.
const MAX_PRINTED_BLOCKERS: usize = 8;

pub struct GraphReport<'a> {
    program: &'a ProgramInfo,
    analysis: Analysis,
    run_blockers: Vec<RunBlocker>,
}

/// A reason why `run` would fail on the program.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunBlocker {
    /// The thunk at which a run fails, if it reaches it. Absent if no run can start.
    pub thunk: Option<ThunkId>,
    pub message: String,
}

#[derive(Serialize)]
struct GraphJson<'a, Thunks> {
    run_blockers: &'a [RunBlocker],
    name: &'a str,
    compiled_for: Platform,
    devices: u32,
    #[serde(rename = "own_schedule")]
    schedule_is_inferred: bool,
    command_buffer_origin: Option<CommandBufferOrigin>,
    thunks: Thunks,
    sequences: Vec<SequenceJson<'a>>,
    #[serde(flatten)]
    results: AnalysisReport<'a>,
}

#[derive(Serialize)]
struct ThunkJson<'a> {
    kind: ThunkKind,
    operation: &'a str,
    /// An index into `sequences`.
    sequence: SequenceId,
    parent: Option<&'a str>,
    after: Vec<EdgeJson<'a>>,
    bytes_read: u64,
    bytes_written: u64,
    flops: u64,
    trip_count: Option<u64>,
    command_buffer: Option<u32>,
}

#[derive(Serialize)]
struct EdgeJson<'a> {
    name: &'a str,
    reason: EdgeReason,
    bytes: Option<Slice>,
    values: Option<[&'a str; 2]>,
}

#[derive(Serialize)]
struct SequenceJson<'a> {
    name: &'a str,
    role: String,
    serial_in_xla: Option<SerialReason>,
}

impl<'a> GraphReport<'a> {
    pub fn from_program(program: &'a ProgramInfo) -> Self {
        Self {
            program,
            analysis: Analysis::from_program(program),
            run_blockers: Vec::new(),
        }
    }

    /// Puts `run_blockers` at the top of the report.
    pub fn with_run_blockers(self, run_blockers: Vec<RunBlocker>) -> Self {
        Self {
            run_blockers,
            ..self
        }
    }

    fn write_run_blockers(&self, writer: &mut TextWriter) {
        if self.run_blockers.is_empty() {
            return;
        }
        writer.write_paragraph("", "`run` will reject:");
        for blocker in self.run_blockers.iter().take(MAX_PRINTED_BLOCKERS) {
            let subject = (blocker.thunk).map_or("the program".into(), |id| {
                text::format_thunk(self.program, id)
            });
            writer.write_paragraph("  ", &format!("{subject}: {}", blocker.message));
        }
        if let omitted @ 1.. = self.run_blockers.len().saturating_sub(MAX_PRINTED_BLOCKERS) {
            writer.write_paragraph("  ", &format!("and {omitted} more; --json has them all"));
        }
        writer.write_blank_line();
    }

    fn write_command_buffers(&self, writer: &mut TextWriter) {
        let Some(origin) = self.program.command_buffer_origin else {
            return;
        };
        let buffers = self
            .program
            .thunks
            .iter()
            .filter_map(|it| it.command_buffer);
        let summary = match buffers.clone().max() {
            Some(last) => format!(
                "{} in {}; each buffer is one launch",
                text::format_plural(buffers.count() as f64, "thunk"),
                text::format_plural(f64::from(last) + 1.0, "command buffer"),
            ),
            None => "no command buffers".into(),
        };
        writer.write_item("Launches", &format!("{summary} [{}]", origin.label()));
    }

    /// Findings first, then the totals, then every thunk with its edges.
    pub fn render_text(&self, width: usize) -> String {
        let program = self.program;
        let results = AnalysisReport::new(program, &self.analysis);
        let mut writer = TextWriter::new(width);
        self.write_run_blockers(&mut writer);
        let edges: usize = program.thunks.iter().map(|thunk| thunk.after.len()).sum();
        let title = format!(
            "{}: {} and {}, compiled for {}",
            program.name,
            text::format_plural(program.thunks.len() as f64, "thunk"),
            text::format_plural(edges as f64, "edge"),
            text::format_plural(
                program.devices.into(),
                if program.compiled_for == Platform::Gpu {
                    "GPU"
                } else {
                    "CPU device"
                }
            ),
        );
        writer.write_paragraph("", &title);
        if program.schedule_is_inferred {
            writer.write_paragraph("", crate::notices::INFERRED_SCHEDULE_NOTICE);
        }
        results.write_findings(&mut writer, RowLimits::FULL, "No findings without a run.");
        writer.write_blank_line();
        results.write_loops(&mut writer, RowLimits::FULL, program);
        self.write_command_buffers(&mut writer);
        results.write_order(&mut writer);
        results.write_memory(&mut writer);
        writer.write_heading("Thunks, and those that each follows");
        writer.write_table("<<<<<", &self.build_listing());
        writer.finish()
    }

    fn build_listing(&self) -> Vec<Vec<String>> {
        let program = self.program;
        let mut depths: IndexVec<ThunkId, _> = index_vec![0; program.thunks.len()];
        let mut rows = Vec::new();
        for (id, thunk) in program.thunks.iter_enumerated() {
            let depth = program
                .get_parent(id)
                .map_or(0, |parent| depths[parent] + 1)
                .min(MAX_INDENT);
            depths[id] = depth;
            if depth > 0 && program.sequences[thunk.sequence].thunks.first() == Some(&id) {
                let label = format_sequence_label(program, thunk.sequence);
                let role = label.split(" of ").next().unwrap_or_default();
                rows.push(vec![format!("{}{role}:", " ".repeat(2 * depth - 1))]);
            }
            let after = thunk.after.iter().map(|edge| {
                match (edge.reason, self.get_thunk_name(edge.from)) {
                    (EdgeReason::Data, name) => name.to_owned(),
                    (reason, name) => format!("{name} ({})", reason.name()),
                }
            });
            rows.push(vec![
                format!("{}{}", "  ".repeat(depth), thunk.name),
                thunk.kind.name().into(),
                (thunk.command_buffer).map_or_default(|index| format!("command buffer {index}")),
                text::get_thunk_frame(program, id).map_or_default(text::format_short_location),
                after.collect::<Vec<_>>().join(", "),
            ]);
        }
        rows
    }

    fn get_thunk_name(&self, thunk: ThunkId) -> &'a str {
        &self.program.thunks[thunk].name
    }
}

impl Serialize for GraphReport<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let program = self.program;
        let value = |id: ValueId| program.values.get(id).map(|value| value.name.as_str());
        let after = |edge: &Edge| EdgeJson {
            name: self.get_thunk_name(edge.from),
            reason: edge.reason,
            bytes: edge.bytes,
            values: edge
                .values
                .and_then(|(earlier, later)| Some([value(earlier)?, value(later)?])),
        };
        let thunks = program.thunks.iter_enumerated().map(|(id, thunk)| {
            let details = ThunkJson {
                kind: thunk.kind,
                operation: &thunk.operation,
                sequence: thunk.sequence,
                parent: program
                    .get_parent(id)
                    .map(|parent| self.get_thunk_name(parent)),
                after: thunk.after.iter().map(after).collect(),
                bytes_read: thunk.bytes_read,
                bytes_written: thunk.bytes_written,
                flops: thunk.flops,
                trip_count: thunk.trip_count,
                command_buffer: thunk.command_buffer,
            };
            attach_thunk_name(program, id, details)
        });
        let sequences = program
            .sequences
            .iter_enumerated()
            .map(|(id, sequence)| SequenceJson {
                name: &sequence.name,
                role: format_sequence_label(program, id),
                serial_in_xla: sequence.serial_in_xla,
            });
        let json = GraphJson {
            run_blockers: &self.run_blockers,
            name: &program.name,
            compiled_for: program.compiled_for,
            devices: program.devices,
            schedule_is_inferred: program.schedule_is_inferred,
            command_buffer_origin: program.command_buffer_origin,
            thunks: LazySequence(thunks),
            sequences: sequences.collect(),
            results: AnalysisReport::new(program, &self.analysis),
        };
        json.serialize(serializer)
    }
}
