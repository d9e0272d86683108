//! A text description of the span under the timeline's cursor.

use thunkscope_traces::labels::format_item_label;
use thunkscope_traces::views::{SpanDetail, Timeline, TimelineItem};
use thunkscope_traces::{query_span_detail, text};

use crate::app::FrameContext;
use crate::app::timeline::get_item_thunk;
use crate::theme;
use crate::widgets::styled_text::{muted, plain, strong, styled, wrap_spans};
use crate::widgets::{PanelContent, Size, Target};

pub fn render_selection(
    context: &FrameContext,
    timeline: &Timeline,
    item: Option<&TimelineItem>,
    size: Size,
) -> PanelContent {
    let mut content = PanelContent::new("Selection");
    if !timeline.summary_only.is_empty() {
        content.note = "┄ marks time of which only a summary is kept; --record keeps all".into();
    }
    let Some(item) = item else {
        return content.with_empty_message(
            "No span here. The arrows or a click select one.",
            size.width,
        );
    };
    let length = text::format_duration(item.end_ns - item.start_ns);
    let at = muted(format!(" at {} ", text::format_duration(item.start_ns)));
    let length = match item.count {
        1 => format!(" {length}"),
        _ => format!(
            " in {length}, {} busy,",
            text::format_percent(item.busy.into())
        ),
    };
    let mut spans = vec![
        strong(format_item_label(context.snapshot.program(), item)),
        plain(length),
        at,
    ];
    spans.extend(get_item_thunk(item).map(|thunk| context.render_thunk_source(thunk)));
    for (is_set, label, style) in [
        (item.critical, " ◆ critical path", theme::CRITICAL),
        (item.failed, " ✗ failed", theme::ERROR),
        (item.open, " ▸ not ended", theme::WARNING),
    ] {
        spans.extend(is_set.then(|| styled(label, style)));
    }
    let mut lines = wrap_spans(spans, size.width);
    let detail = (item.count == 1).then(|| query_span_detail(&context.snapshot, item.span_ref()));
    for sentence in detail.flatten().iter().flat_map(describe_causes) {
        lines.extend(wrap_spans([muted(sentence)], size.width));
    }
    content.add_entry(get_item_thunk(item).map(Target::Thunk), lines);
    content
}

fn describe_causes(detail: &SpanDetail) -> impl Iterator<Item = String> {
    let blocker = detail.blocker.as_ref().map(|b| b.description.clone());
    let ready = detail.ready_ns.map(text::format_duration);
    let partner = detail.partner.as_ref().map(|other| {
        let offset_ns = other.item.start_ns - detail.span.item.start_ns;
        let when = if offset_ns < 0.0 { "earlier" } else { "later" };
        format!(
            "Its other end is {}, {} {when}.",
            other.label,
            text::format_duration(offset_ns.abs())
        )
    });
    let ready = ready.map(|time| format!("It waited {time} for a worker."));
    [blocker, ready, partner].into_iter().flatten()
}
