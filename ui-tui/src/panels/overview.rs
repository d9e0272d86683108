//! The first tab: a summary of every other view.

use ratatui::layout::Rect;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::Overview;

use super::{Grid, WIDE_LAYOUT_WIDTH, branches, conflicts, findings, queues, streams, thunks, why};
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::{PanelContent, Size, chart, make_cell};

/// The minimum height at which a wide window also shows the span rate and Python lines panels.
const TALL_LAYOUT_HEIGHT: u16 = 32;

pub fn build_grid<'a>(context: &'a FrameContext, overview: &'a Overview, area: Rect) -> Grid<'a> {
    let findings = make_cell(3, |size| {
        findings::render_summary(context, &overview.findings, size)
    });
    let queues = make_cell(1, |size| {
        queues::render_summary(context, &overview.queues, size)
    });
    let branches = make_cell(1, |size| {
        branches::render_summary(context, &overview.branches, size)
    });
    let conflicts = make_cell(1, |size| {
        conflicts::render_summary(&overview.conflicts, size)
    });
    let streams = make_cell(1, |size| {
        streams::render_summary(context, &overview.streams, size)
    });
    let costliest = make_cell(3, |size| {
        thunks::render_costliest(context, &overview.costliest, size)
    });
    let (mut first, mut last) = (vec![findings], vec![costliest]);
    if area.width >= WIDE_LAYOUT_WIDTH && area.height >= TALL_LAYOUT_HEIGHT {
        first.push(make_cell(2, |size| {
            render_span_rate(context, overview, size)
        }));
        last.push(make_cell(2, |size| why::render_source_lines(context, size)));
    }
    vec![
        first,
        vec![queues, branches],
        vec![conflicts, streams],
        last,
    ]
}

fn render_span_rate(context: &FrameContext, overview: &Overview, size: Size) -> PanelContent {
    let status = &context.status;
    let [retained, aggregated] = [status.spans.kept, status.spans.folded].map(format_short_count);
    let mut content = PanelContent::new("Spans a second")
        .with_note(format!("{retained} kept, {aggregated} folded"));
    let peak = chart::find_max(&overview.span_rate).max(1.0);
    let height = size.height.saturating_sub(1).clamp(2, 4);
    let top = (peak, format_short_count(peak as u64));
    let mut lines = chart::render_bar_chart(
        &overview.span_rate,
        top,
        (size.width, height),
        theme::SUCCESS,
    );
    lines.push(chart::render_time_axis(
        overview.window,
        chart::AXIS_WIDTH,
        size.width,
    ));
    content.add_entry(None, lines);
    content
}
