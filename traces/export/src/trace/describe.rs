//! The names and attributes of spans, for every export format. They include only the file and line
//! of the source code.

use thunkscope_model::{Direction, ProgramInfo, QueueId, ThunkKind};
use thunkscope_recorder::{
    BorrowInfo, OUT_OF_RANGE, Record, RunSetup, SpanKind, Transfer, UNFINISHED,
};
use thunkscope_traces::analysis::{Analysis, Cause, describe_edge, get_analysis};
use thunkscope_traces::labels::{Label, format_queue_name, format_span_name};
use thunkscope_traces::{Snapshot, text};

use super::span_key::SpanKey;
use crate::attributes::Attributes;

const WAIT_CAUSE: &str = "thunkscope.wait.cause";

#[derive(Clone, Copy)]
pub struct SpanDescriber<'a> {
    pub program: &'a ProgramInfo,
    pub setup: &'a RunSetup,
    pub analysis: &'a Analysis,
}

/// The name that serde gives to a variant without fields.
fn get_variant_name(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

impl<'a> SpanDescriber<'a> {
    pub fn from_snapshot(snapshot: &'a Snapshot) -> Self {
        Self {
            program: snapshot.program(),
            setup: snapshot.setup(),
            analysis: get_analysis(snapshot),
        }
    }

    fn get_queue_direction(&self, queue: u64) -> Option<Direction> {
        Some(self.program.queues.get(queue as usize)?.direction)
    }

    pub fn get_queue_name(&self, queue: QueueId) -> String {
        format_queue_name(self.program, queue)
    }

    pub fn get_key_name(&self, span_key: SpanKey) -> String {
        match span_key.kind {
            SpanKind::Run if self.setup.inputs.is_synthetic => {
                format!("{} (made-up inputs)", self.program.name)
            }
            SpanKind::Run => self.program.name.clone(),
            kind => format_span_name(self.program, kind, span_key.subject, None),
        }
    }

    pub fn get_span_name(&self, span_key: SpanKey, record: &Record) -> String {
        match self.get_branch(span_key, record) {
            None => self.get_key_name(span_key),
            branch => format_span_name(self.program, span_key.kind, span_key.subject, branch),
        }
    }

    pub fn get_branch(&self, span_key: SpanKey, record: &Record) -> Option<u64> {
        let kind = span_key.get_thunk(self.program)?.kind;
        (span_key.kind == SpanKind::Thunk && kind == ThunkKind::Conditional)
            .then_some(record.arg & !OUT_OF_RANGE)
    }

    /// Adds the attributes shared by every span with `span_key`.
    pub fn add_key_attributes(&self, span_key: SpanKey, attributes: &mut Attributes) {
        attributes.add_text("thunkscope.span", &get_variant_name(span_key.kind));
        if span_key.kind == SpanKind::Run {
            attributes
                .add_text("thunkscope.program", &self.program.name)
                .add_text("thunkscope.backend", &self.setup.device)
                .add_number("thunkscope.workers", self.setup.workers)
                .add_text("thunkscope.inputs", &self.setup.inputs.label)
                .add_flag("thunkscope.inputs.made_up", self.setup.inputs.is_synthetic);
        }
        if span_key.has_queue_subject() {
            attributes.add_text("messaging.system", "xla").add_text(
                "messaging.destination.name",
                &self.get_queue_name(QueueId::from_raw(span_key.subject)),
            );
        }
        let Some(thunk) = span_key.get_thunk(self.program) else {
            return;
        };
        attributes.add_text("thunkscope.thunk.name", &thunk.name);
        if let Some(frame) = text::get_thunk_frame(self.program, span_key.thunk_id()) {
            attributes
                .add_text("code.file.path", &frame.file)
                .add_number("code.line.number", frame.line);
        }
        if span_key.kind != SpanKind::Thunk {
            return;
        }
        attributes
            .add_text("thunkscope.thunk.kind", thunk.kind.name())
            .add_text("thunkscope.thunk.operation", &thunk.operation)
            .add_text("thunkscope.thunk.op_name", &thunk.op_name);
        if let Some(thunk_analysis) = self.analysis.thunks.get(span_key.subject as usize) {
            let cause = thunk_analysis.wait.as_ref().and_then(|wait| wait.cause);
            attributes
                .add_flag("thunkscope.critical_path", thunk_analysis.on_critical_path)
                .add_text(
                    "thunkscope.wait.usual_cause",
                    cause.map_or_default(Cause::label),
                );
        }
        if let Some(edge) = thunk.after.iter().find(|edge| edge.reason.is_conflict()) {
            let conflict = describe_edge(self.program, span_key.thunk_id(), edge);
            attributes.add_text("thunkscope.conflict", &conflict);
        }
    }

    /// Adds the attributes specific to `record`, other than its times.
    pub fn add_record_attributes(
        &self,
        span_key: SpanKey,
        record: &Record,
        attributes: &mut Attributes,
    ) {
        let thunk = span_key.get_thunk(self.program);
        let arg = record.arg;
        attributes.add_flag("thunkscope.unfinished", record.flags & UNFINISHED != 0);
        match span_key.kind {
            SpanKind::Thunk => {
                if let Some(branch) = self.get_branch(span_key, record) {
                    attributes
                        .add_number("thunkscope.branch", branch)
                        .add_flag("thunkscope.branch.out_of_range", arg & OUT_OF_RANGE != 0);
                } else if thunk.is_some_and(|thunk| thunk.kind == ThunkKind::While) {
                    attributes.add_number("thunkscope.trips", arg);
                }
            }
            SpanKind::Iteration => _ = attributes.add_number("thunkscope.iteration", arg),
            SpanKind::Run => _ = attributes.add_number("thunkscope.run", arg),
            SpanKind::Blocked => self.add_blocker_attributes(span_key, arg, attributes),
            SpanKind::Ready => {
                attributes
                    .add_text(WAIT_CAUSE, Cause::Worker.label())
                    .add_number("thunkscope.queue.depth", arg);
            }
            SpanKind::QueueWait => {
                let queue = QueueId::from_raw(arg as u32);
                let cause = match self.get_queue_direction(arg) {
                    Some(Direction::Outfeed) => Cause::FullQueue { queue },
                    _ => Cause::EmptyQueue { queue },
                };
                attributes
                    .add_text(WAIT_CAUSE, cause.label())
                    .add_text("messaging.destination.name", &self.get_queue_name(queue));
            }
            SpanKind::Enqueue | SpanKind::Dequeue => {
                let transfer = Transfer::unpack(arg);
                let is_enqueue = span_key.kind == SpanKind::Enqueue;
                let operation = if is_enqueue { "send" } else { "receive" };
                attributes
                    .add_text("messaging.operation.name", operation)
                    .add_text("messaging.operation.type", operation)
                    .add_text("messaging.message.id", &transfer.number.to_string())
                    .add_number("thunkscope.queue.depth", transfer.depth);
            }
            SpanKind::StreamBorrow | SpanKind::StreamWait => {
                add_borrow_attributes(span_key, arg, attributes)
            }
            SpanKind::RankWait => {
                attributes
                    .add_text(WAIT_CAUSE, Cause::Rank { last: arg as u16 }.label())
                    .add_number("thunkscope.wait.last_rank", arg);
            }
            SpanKind::RankTransfer | SpanKind::HostCopy => {
                _ = attributes.add_number("thunkscope.bytes", arg)
            }
            SpanKind::DeviceExecution | SpanKind::HostSync => {
                attributes.add_number("thunkscope.stream", arg);
            }
            SpanKind::HostWait | SpanKind::Paused => {}
        }
    }

    fn add_blocker_attributes(&self, span_key: SpanKey, blocker: u64, attributes: &mut Attributes) {
        let edges = span_key
            .get_thunk(self.program)
            .map_or_default(|t| &t.after[..]);
        let Some(edge) = edges
            .iter()
            .find(|edge| u64::from(edge.from.raw()) == blocker)
        else {
            return;
        };
        let blocker = self.get_key_name(SpanKey::new(SpanKind::Thunk, edge.from));
        attributes
            .add_text(WAIT_CAUSE, edge.reason.name())
            .add_text("thunkscope.wait.blocker", &blocker);
        if edge.reason.is_conflict() {
            let conflict = describe_edge(self.program, span_key.thunk_id(), edge);
            attributes.add_text("thunkscope.conflict", &conflict);
        }
    }
}

fn add_borrow_attributes(span_key: SpanKey, arg: u64, attributes: &mut Attributes) {
    let Some(borrow) = BorrowInfo::unpack(arg) else {
        return;
    };
    match span_key.kind {
        SpanKind::StreamWait => attributes.add_text(WAIT_CAUSE, Cause::Stream.label()),
        _ => attributes.add_number("thunkscope.stream", borrow.stream),
    }
    .add_text(
        "thunkscope.stream.priority",
        &get_variant_name(borrow.priority),
    )
    .add_text(
        "thunkscope.stream.purpose",
        &get_variant_name(borrow.purpose),
    )
    .add_flag(
        "thunkscope.stream.engines_own",
        !borrow.purpose.is_required_by_xla(),
    );
}
