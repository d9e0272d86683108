//! The names of spans, as one table of templates. `web-static/lib/spans.js` expands the same table.
//!
//! A template has at most one placeholder, at its end.
//!
//! | Placeholder | Expands to |
//! |---|---|
//! | `{thunk}` | The name of the subject thunk, or nothing |
//! | `{queue}` | The name of the subject queue |
//! | `{borrower}` | The name of the subject thunk, else the purpose of the borrow in `arg` |
//! | `{arg}`, `{arg:bytes}`, `{arg:queue}` | The span's argument as an integer, a size or a queue's name |
//! | `{arg:branch}`, `{arg:trips}` | The argument of a conditional or a loop |

use serde::Serialize;
use thunkscope_model::{ProgramInfo, QueueId, ThunkInfo, ThunkKind};
use thunkscope_recorder::{BorrowInfo, OUT_OF_RANGE, SpanKind, SubjectId};
use thunkscope_store::timeline::TimelineItem;
use thunkscope_text::{format_bytes, format_plural};
use ts_rs::TS;

use super::Label;

/// Separates a name from its subject or detail, and is omitted if that is empty.
pub const DETAIL_SEPARATOR: &str = ": ";
pub const BRANCH_TEMPLATE: &str = "branch {arg}";
pub const OUT_OF_RANGE_LABEL: &str = "out of range";
/// The borrower of an aggregate of borrows that belong to no thunk.
pub const UNKNOWN_BORROWER: &str = "borrows";
/// `{spans}` is the number of spans, and `{label}` the label of the most common one.
pub const AGGREGATE_TEMPLATE: &str = "{spans}, mostly {label}";
/// The detail of a [`SpanKind::Thunk`] span, by the kind of its thunk.
pub const THUNK_DETAILS: [(ThunkKind, &str); 2] = [
    (ThunkKind::Conditional, "{arg:branch}"),
    (ThunkKind::While, "{arg:trips}"),
];

/// How the spans of one kind are named.
#[derive(Clone, Copy, Default, Serialize, TS)]
pub struct SpanFormat {
    /// The template of the name. Exported spans carry it, so its spelling must not change.
    name: &'static str,
    /// Replaces `name` in a timeline, where the lane already identifies the kind.
    short_name: Option<&'static str>,
    /// Replaces `name` in a timeline with this noun and the span's argument, or with a count.
    noun: Option<&'static str>,
    /// The template of a suffix for one span that has ended without an error.
    detail: Option<&'static str>,
    /// The subject is a queue, not a thunk.
    pub has_queue_subject: bool,
    pub is_wait: bool,
}

impl SpanFormat {
    pub fn for_kind(kind: SpanKind) -> Self {
        let work = |name| Self {
            name,
            ..Self::default()
        };
        let wait = |name| Self {
            is_wait: true,
            ..work(name)
        };
        let numbered = |name, noun| Self {
            noun: Some(noun),
            ..work(name)
        };
        let with_detail = |format, detail| Self {
            detail: Some(detail),
            ..format
        };
        let with_short_name = |format, name| Self {
            short_name: Some(name),
            ..format
        };
        let on_queue = |format| Self {
            has_queue_subject: true,
            ..format
        };
        match kind {
            SpanKind::Thunk => work("{thunk}"),
            SpanKind::Iteration => numbered("iteration", "iteration"),
            SpanKind::Run => numbered("run", "run"),
            SpanKind::Blocked => wait("blocked: {thunk}"),
            SpanKind::Ready => wait("wait for a worker: {thunk}"),
            SpanKind::QueueWait => with_detail(wait("wait on queue"), "{arg:queue}"),
            SpanKind::Enqueue => on_queue(numbered("send {queue}", "enqueue")),
            SpanKind::Dequeue => on_queue(numbered("receive {queue}", "dequeue")),
            SpanKind::HostWait => on_queue(wait("host waits on {queue}")),
            SpanKind::StreamBorrow => with_short_name(work("borrow stream: {thunk}"), "{borrower}"),
            SpanKind::StreamWait => wait("wait for a stream: {thunk}"),
            SpanKind::RankWait => with_detail(wait("wait for other ranks"), "rank {arg}"),
            SpanKind::RankTransfer => with_detail(work("transfer between ranks"), "{arg:bytes}"),
            SpanKind::DeviceExecution => with_short_name(work("on device: {thunk}"), "{thunk}"),
            SpanKind::HostCopy => with_detail(work("copy between device and host"), "{arg:bytes}"),
            SpanKind::HostSync => wait("host waits for device"),
            SpanKind::Paused => wait("paused"),
        }
    }

    /// Whether a timeline labels a single span of this kind with its sequence number.
    pub fn is_numbered(self) -> bool {
        self.noun.is_some()
    }
}

/// The values of a template's placeholders.
struct TemplateContext<'a> {
    program: &'a ProgramInfo,
    subject: Option<u32>,
    /// Absent for an aggregate of spans.
    arg: Option<u64>,
}

impl TemplateContext<'_> {
    fn get_thunk(&self) -> Option<&ThunkInfo> {
        self.program.thunks.get(self.subject? as usize)
    }

    fn expand_placeholder(&self, placeholder: &str) -> String {
        let arg = self.arg.unwrap_or(0);
        match (placeholder, self.get_thunk()) {
            ("thunk" | "borrower", Some(thunk)) => thunk.name.clone(),
            ("thunk", None) => String::new(),
            ("borrower", None) => {
                let borrow = self.arg.and_then(BorrowInfo::unpack);
                borrow
                    .map_or(UNKNOWN_BORROWER, |borrow| borrow.purpose.label())
                    .into()
            }
            ("queue", _) => {
                format_queue_name(self.program, QueueId::from_raw(self.subject.unwrap_or(0)))
            }
            ("arg", _) => arg.to_string(),
            ("arg:bytes", _) => format_bytes(arg as f64),
            ("arg:queue", _) => format_queue_name(self.program, QueueId::from_raw(arg as u32)),
            ("arg:branch", _) if arg & OUT_OF_RANGE != 0 => OUT_OF_RANGE_LABEL.into(),
            ("arg:branch", _) => self.expand(BRANCH_TEMPLATE),
            ("arg:trips", _) => format_plural(arg as f64, "trip"),
            _ => unreachable!("unknown placeholder {{{placeholder}}} in a span template"),
        }
    }

    fn expand(&self, template: &str) -> String {
        let Some((prefix, placeholder)) = template.trim_suffix("}").split_once('{') else {
            return template.to_owned();
        };
        match self.expand_placeholder(placeholder) {
            value if value.is_empty() => prefix.trim_suffix(DETAIL_SEPARATOR).to_owned(),
            value => format!("{prefix}{value}"),
        }
    }
}

/// `infeed` or `outfeed`.
pub fn format_queue_name(program: &ProgramInfo, queue: QueueId) -> String {
    let info = program.queues.get(queue);
    info.map_or_else(
        || format!("queue {queue}"),
        |info| info.direction.label().into(),
    )
}

/// The exported name of all spans of one `kind` and `subject`, with `branch` for a conditional's
/// span: `dot.3`, `blocked: dot.3`, `send infeed`, `cond.2: branch 1`.
pub fn format_span_name(
    program: &ProgramInfo,
    kind: SpanKind,
    subject: impl SubjectId,
    branch: Option<u64>,
) -> String {
    let context = TemplateContext {
        program,
        subject: Some(subject.to_subject()),
        arg: branch,
    };
    let name = context.expand(SpanFormat::for_kind(kind).name);
    match branch {
        _ if name.is_empty() => "unknown thunk".into(),
        Some(_) => [name, context.expand(BRANCH_TEMPLATE)].join(DETAIL_SEPARATOR),
        None => name,
    }
}

/// The label of a timeline item: `dot.3`, `iteration 7`, `1,204 spans, mostly dot.3`.
pub fn format_item_label(program: &ProgramInfo, item: &TimelineItem) -> String {
    let format = SpanFormat::for_kind(item.kind);
    let is_single = item.count == 1;
    match format.noun {
        Some(noun) if is_single => return format!("{noun} {}", item.arg),
        Some(noun) => return format_plural(item.count as f64, noun),
        None => {}
    }
    let context = TemplateContext {
        program,
        subject: item.subject,
        arg: is_single.then_some(item.arg),
    };
    let name = context.expand(format.short_name.unwrap_or(format.name));
    if !is_single {
        let spans = format_plural(item.count as f64, "span");
        return AGGREGATE_TEMPLATE
            .replace("{spans}", &spans)
            .replace("{label}", &name);
    }
    let detail = match (item.kind, context.get_thunk()) {
        _ if item.open || item.failed => None,
        (SpanKind::Thunk, Some(thunk)) => {
            let entry = THUNK_DETAILS.iter().find(|(kind, _)| *kind == thunk.kind);
            entry.map(|&(_, detail)| detail)
        }
        _ => format.detail,
    };
    match detail {
        Some(detail) => [name, context.expand(detail)].join(DETAIL_SEPARATOR),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use thunkscope_recorder::NO_THUNK;

    use super::*;
    use thunkscope_store::synthetic::{ids, make_program};

    #[test]
    fn exported_names_keep_their_spelling() {
        let program = make_program();
        let names = SpanKind::ALL.map(|kind| format_span_name(&program, kind, 0, None));
        let expected = [
            "copy.1",
            "iteration",
            "run",
            "blocked: copy.1",
            "wait for a worker: copy.1",
            "wait on queue",
            "send infeed",
            "receive infeed",
            "host waits on infeed",
            "borrow stream: copy.1",
            "wait for a stream: copy.1",
            "wait for other ranks",
            "transfer between ranks",
            "on device: copy.1",
            "copy between device and host",
            "host waits for device",
            "paused",
        ];
        assert_eq!(names, expected);
        assert_eq!(
            format_span_name(&program, SpanKind::StreamBorrow, NO_THUNK, None),
            "borrow stream"
        );
        assert_eq!(
            format_span_name(&program, SpanKind::Thunk, ids::CLIP, Some(1)),
            "conditional.5: branch 1"
        );
    }

    #[test]
    fn only_a_single_finished_span_has_a_detail() {
        let program = make_program();
        let label = |kind, subject: u32, arg, count, open| {
            let item = TimelineItem {
                start_ns: 0.0,
                end_ns: 1.0,
                count,
                busy: 1.0,
                kind,
                subject: Some(subject),
                device: 0,
                arg,
                critical: false,
                failed: false,
                open,
            };
            format_item_label(&program, &item)
        };
        use SpanKind::{Enqueue, HostCopy, Thunk};
        assert_eq!(
            label(Thunk, ids::TRAIN.raw(), 7, 1, false),
            "while.2: 7 trips"
        );
        assert_eq!(label(Thunk, ids::TRAIN.raw(), 7, 1, true), "while.2");
        assert_eq!(
            label(Thunk, ids::TRAIN.raw(), 7, 1204, false),
            "1,204 spans, mostly while.2"
        );
        assert_eq!(
            label(Thunk, ids::CLIP.raw(), OUT_OF_RANGE | 1, 1, false),
            "conditional.5: out of range"
        );
        assert_eq!(
            label(HostCopy, 0, 1536, 1, false),
            "copy between device and host: 1.50 KiB"
        );
        assert_eq!(label(Enqueue, 0, 7, 1, false), "enqueue 7");
        assert_eq!(label(Enqueue, 0, 7, 3, false), "3 enqueues");
    }
}
