//! Streams: their holders, their waiters, and the purposes of their borrows.

use ratatui::text::Line;
use thunkscope_recorder::Priority;
use thunkscope_traces::labels::get_requester_label;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::{StreamView, StreamsView, TimeWindow};
use thunkscope_traces::{query_streams, text};

use super::Grid;
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{muted, pad_line, plain, render_duration, styled};
use crate::widgets::{Column, PanelContent, Size, Table, Target, chart, make_cell};

const EMPTY_MESSAGE: &str = "No stream has been borrowed.";

fn format_variant(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn render_holder(context: &FrameContext, stream: &StreamView, is_detailed: bool) -> Line<'static> {
    let Some(holder) = &stream.holder else {
        return muted("free").into();
    };
    let mut line = Line::from(styled(&holder.name, theme::STREAM));
    if is_detailed {
        line.push_span(muted(format!(
            " {}",
            context.format_elapsed(holder.start_ns)
        )));
        if holder.pending > 0 {
            line.push_span(muted(format!(", {} pending", holder.pending)));
        }
    }
    line
}

/// Columns of fixed width, since holders change with every frame.
fn render_holders(
    context: &FrameContext,
    view: &StreamsView,
    size: Size,
    axis: Option<TimeWindow>,
) -> PanelContent {
    let mut note = format!("peak {}", view.peak);
    if let Some(cap) = view.cap {
        note += &format!(" of {cap}, {} waiting", view.waits.len());
    }
    let mut content = PanelContent::new("Streams").with_note(note);
    let name_width = view
        .streams
        .iter()
        .map(|s| s.name.len() + 1)
        .max()
        .unwrap_or(0);
    let holder_width = match axis {
        Some(_) => (size.width / 3).min(44),
        None => (size.width / 4).min(24),
    };
    let indent = name_width + holder_width + 9;
    for stream in &view.streams {
        let mut line = pad_line(plain(&stream.name), name_width);
        line.extend(pad_line(
            render_holder(context, stream, axis.is_some()),
            holder_width,
        ));
        let borrows = stream.held.count + u64::from(stream.holder.is_some());
        line.push_span(muted(format!(
            "{:>8} ",
            format!("×{}", format_short_count(borrows))
        )));
        let busy = chart::compute_column_means(&stream.busy, size.width.saturating_sub(indent));
        line.extend(chart::render_strip(&busy, theme::STREAM));
        let thunk = stream.holder.as_ref().and_then(|holder| holder.thunk);
        content.add_entry(thunk.map(Target::Thunk), vec![line]);
    }
    if let Some(window) = axis.filter(|_| !view.streams.is_empty()) {
        content.add_line(chart::render_time_axis(window, indent, size.width));
        for wait in &view.waits {
            let waiter = wait
                .thunk
                .map_or("a run, feeder or drainer", |t| context.get_thunk_name(t));
            let message = format!(
                "{waiter} has waited {} for a stream",
                context.format_elapsed(wait.start_ns)
            );
            content.add_entry(
                wait.thunk.map(Target::Thunk),
                vec![styled(message, theme::WARNING).into()],
            );
        }
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

pub fn render_summary(context: &FrameContext, view: &StreamsView, size: Size) -> PanelContent {
    render_holders(context, view, size, None)
}

pub fn build_grid(context: &FrameContext) -> Grid<'_> {
    let current_holders = |size: Size| {
        let window = context.get_window(size.width);
        render_holders(
            context,
            &query_streams(&context.snapshot, window),
            size,
            Some(window),
        )
    };
    let borrows = |size| {
        render_borrows(
            &query_streams(&context.snapshot, context.get_window(1)),
            size,
        )
    };
    vec![
        vec![make_cell(1, current_holders)],
        vec![make_cell(1, borrows)],
    ]
}

fn render_borrows(view: &StreamsView, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("stream", 12),
        Column::text("for", 8),
        Column::text("priority", 8),
        Column::numeric("borrows"),
        Column::numeric("held"),
        Column::numeric("mean").with_drop_priority(2),
        Column::numeric("waited"),
        Column::text("asked by", 11).with_drop_priority(1),
    ]);
    for stream in &view.streams {
        for usage in &stream.uses {
            let priority = match usage.priority {
                Priority::Default => muted(format_variant(usage.priority)),
                other => plain(format_variant(other)),
            };
            let cells = [
                plain(&stream.name),
                plain(format_variant(usage.purpose)),
                priority,
                plain(format_short_count(usage.held.count)),
                plain(text::format_duration(usage.held.ns)),
                render_duration(usage.held.mean_ns()),
                render_duration((usage.waited.count > 0).then_some(usage.waited.ns)),
                muted(get_requester_label(usage.purpose)),
            ];
            table.add_row(None, cells.map(Into::into));
        }
    }
    let content = table.render_into(
        PanelContent::new("Borrows").with_note("that have ended"),
        size.width,
    );
    content.with_empty_message("No borrow has ended.", size.width)
}
