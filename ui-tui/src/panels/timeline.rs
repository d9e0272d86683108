//! Spans in track groups, at zoom levels from the whole run down to nanoseconds.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use thunkscope_recorder::SpanKind;
use thunkscope_traces::labels::{SpanFormat, format_item_label, get_lane_depth_label};
use thunkscope_traces::views::{
    LaneSpan, TimeWindow, Timeline, TimelineItem, TrackGroup, TrackGroupKind,
};
use thunkscope_traces::{query_timeline, text};

use super::{queues, span};
use crate::app::timeline::get_item_thunk;
use crate::app::{FrameContext, RenderedTimeline, TimelineRow, Viewport};
use crate::theme;
use crate::widgets::styled_text::{muted, pad_line, plain, styled, truncate_line};
use crate::widgets::{PaneStates, RenderedFrame, chart, draw_grid, make_cell};

/// The width of the track group names, in columns.
const NAME_COLUMN_WIDTH: u16 = 13;
/// The minimum number of columns between two ticks of the ruler.
const MIN_TICK_SPACING: f64 = 12.0;

/// The column of the timestamp `ns`, which may be outside `window`.
fn time_to_column(window: TimeWindow, ns: f64) -> f64 {
    (ns - window.start_ns) / (window.end_ns - window.start_ns) * f64::from(window.pixels)
}

/// The columns from `start_ns` to `end_ns`; at least one.
fn get_column_range(window: TimeWindow, start_ns: f64, end_ns: f64) -> std::ops::Range<u16> {
    let width = window.pixels as u16;
    let from = (time_to_column(window, start_ns).round() as u16).min(width - 1);
    from..(time_to_column(window, end_ns).round() as u16).clamp(from + 1, width)
}

pub fn draw_timeline(
    context: &FrameContext,
    viewport: &mut Viewport,
    area: Rect,
    buf: &mut Buffer,
) -> RenderedFrame {
    let below = (area.height / 4).min(5);
    let heights = [1.into(), Constraint::Fill(1), below.into()];
    let [ruler, groups, below] = Layout::vertical(heights).areas(area);
    let [names, spans] =
        Layout::horizontal([NAME_COLUMN_WIDTH.into(), Constraint::Fill(1)]).areas(groups);
    let timeline = query_timeline(
        &context.snapshot,
        viewport.get_window(context, spans.width.into()),
    );
    let mut rows = collect_rows(&timeline);
    let current = viewport
        .rows
        .get(viewport.row)
        .or(viewport.rows.last())
        .copied();
    // Empty rows keep the layout stable while panning, but are dropped if the rows do not all fit.
    if rows.len() > spans.height.into() {
        let is_empty = |group: usize, row: usize| timeline.lanes[group].rows[row].is_empty();
        rows.retain(|&at @ (group, row)| {
            Some(at) == current || row.is_none_or(|row| !is_empty(group, row))
        });
    }
    viewport.row = rows
        .iter()
        .position(|&row| Some(row) == current)
        .unwrap_or(viewport.row);
    viewport.rows.clone_from(&rows);
    let mut rendered = RenderedTimeline {
        rows,
        timeline,
        area: spans,
        selected: None,
    };
    update_cursor(viewport, &rendered, spans.height.into());
    let window = rendered.timeline.window;
    let cursor_ns = viewport.get_cursor_ns(window);
    rendered.selected = find_item_at(rendered.get_items(viewport.row), window, cursor_ns).cloned();

    let cursor = (time_to_column(window, cursor_ns) as u16).min(spans.width - 1);
    draw_ruler(&rendered.timeline, cursor, ruler, buf);
    for (row, (name, row_area)) in
        (viewport.top_row..rendered.rows.len()).zip(names.rows().zip(spans.rows()))
    {
        let current = row == viewport.row;
        let line = render_row_name(&rendered, row, row == viewport.top_row, current);
        buf.set_line(name.x, name.y, &line, name.width);
        if current {
            buf.set_string(row_area.x + cursor, row_area.y, "┃", theme::ACCENT);
        }
        draw_row(context, &rendered, row, row_area, buf);
    }
    if rendered.rows.is_empty() {
        buf.set_line(spans.x, spans.y, &muted("No span yet.").into(), spans.width);
    } else if viewport.top_row + usize::from(names.height) < rendered.rows.len() {
        buf.set_string(
            names.right() - 1,
            names.bottom().max(1) - 1,
            "↓",
            theme::MUTED,
        );
    }
    let selection = |size| {
        span::render_selection(
            context,
            &rendered.timeline,
            rendered.selected.as_ref(),
            size,
        )
    };
    let selection_frame = draw_grid(
        vec![vec![make_cell(1, selection)]],
        &mut PaneStates::default(),
        below,
        buf,
    );
    viewport.rendered = Some(rendered);
    selection_frame
}

fn get_max_depth(group: &TrackGroup) -> Option<u32> {
    group.depth.as_ref()?.max.iter().copied().max()?
}

fn collect_rows(timeline: &Timeline) -> Vec<TimelineRow> {
    let groups = timeline.lanes.iter().enumerate();
    groups
        .flat_map(|(group_index, group)| {
            let mut rows: Vec<_> = (0..group.rows.len()).map(Some).collect();
            let max_depth = get_max_depth(group).unwrap_or(0);
            // A stream's depth chart adds nothing to its spans unless the depth exceeds one.
            let shows_depth_chart = match group.kind {
                TrackGroupKind::Queue => true,
                TrackGroupKind::Stream => max_depth > 1,
                TrackGroupKind::Device | TrackGroupKind::Worker => max_depth > 0,
            };
            // A track group keeps one row even if it has no spans in the window.
            rows.extend((shows_depth_chart || rows.is_empty()).then_some(None));
            rows.into_iter().map(move |row| (group_index, row))
        })
        .collect()
}

fn update_cursor(viewport: &mut Viewport, rendered: &RenderedTimeline, height: usize) {
    if let Some(LaneSpan {
        lane: group, item, ..
    }) = viewport.jump_target.take()
    {
        let is_in_group = |&row: &usize| rendered.timeline.lanes[rendered.rows[row].0].key == group;
        let contains_item = |&row: &usize| {
            rendered
                .get_items(row)
                .iter()
                .any(|i| i.span_ref() == item.span_ref())
        };
        let mut rows = (0..rendered.rows.len()).filter(is_in_group);
        viewport.row = rows
            .clone()
            .find(contains_item)
            .or(rows.next_back())
            .unwrap_or(viewport.row);
    }
    viewport.row = viewport.row.min(rendered.rows.len().saturating_sub(1));
    let min_top_row = (viewport.row + 1).saturating_sub(height.max(1));
    let top = viewport
        .top_row
        .min(rendered.rows.len().saturating_sub(height));
    viewport.top_row = top.clamp(min_top_row, viewport.row);
}

/// The item that contains the timestamp `ns`, or else the nearest within one column.
fn find_item_at(items: &[TimelineItem], window: TimeWindow, ns: f64) -> Option<&TimelineItem> {
    let distance = |item: &TimelineItem| (item.start_ns - ns).max(ns - item.end_ns).max(0.0);
    let nearest = items
        .iter()
        .min_by(|a, b| distance(a).total_cmp(&distance(b)));
    nearest.filter(|item| time_to_column(window, window.start_ns + distance(item)) <= 1.0)
}

fn render_row_name(
    rendered: &RenderedTimeline,
    row: usize,
    at_top: bool,
    current: bool,
) -> Line<'static> {
    let group = rendered.rows[row].0;
    let first = at_top || rendered.rows[row - 1].0 != group;
    let mark = styled(if current { "▌" } else { " " }, theme::ACCENT);
    let group = &rendered.timeline.lanes[group];
    let depth_label = get_lane_depth_label(group.kind);
    let name = match rendered.rows[row].1 {
        _ if first => plain(&group.name),
        None => muted(format!(
            "│{depth_label} ≤{}",
            get_max_depth(group).unwrap_or(0)
        )),
        Some(_) => styled("│", theme::RULE),
    };
    truncate_line(vec![mark, name].into(), usize::from(NAME_COLUMN_WIDTH) - 1)
}

/// Tick labels are offsets from the window's start, shown at the left, so that they stay short at
/// any zoom.
fn draw_ruler(timeline: &Timeline, cursor: u16, area: Rect, buf: &mut Buffer) {
    let window = timeline.window;
    let origin = Line::from(muted(format!(
        " {}",
        text::format_duration(window.start_ns)
    )));
    buf.set_line(area.x, area.y, &origin, NAME_COLUMN_WIDTH);
    let (x, width) = (area.x + NAME_COLUMN_WIDTH, window.pixels as usize);
    buf.set_string(x, area.y, "─".repeat(width), theme::RULE);
    for &(start, end) in &timeline.summary_only {
        let column_range = get_column_range(window, start, end);
        buf.set_string(
            x + column_range.start,
            area.y,
            "┄".repeat(column_range.len()),
            theme::WARNING,
        );
    }
    let min_step_ns = (window.end_ns - window.start_ns) * MIN_TICK_SPACING / width as f64;
    let decade = 10f64.powf(min_step_ns.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|times| times * decade);
    let step = steps
        .find(|&step| step >= min_step_ns)
        .unwrap_or(10.0 * decade);
    for tick in 1..width {
        let offset = tick as f64 * step;
        let at = time_to_column(window, window.start_ns + offset).round() as usize;
        let label = format!("┴+{}", text::format_duration(offset));
        if at + label.chars().count() > width {
            break;
        }
        buf.set_string(x + at as u16, area.y, label, theme::MUTED.not_dim());
    }
    // Over a label, the cursor highlights the cell instead of replacing its character.
    let cell = &mut buf[(x + cursor, area.y)];
    if matches!(cell.symbol(), "─" | "┄" | "┴") {
        cell.set_symbol("▼").set_style(theme::ACCENT.not_dim());
    } else {
        cell.set_style(theme::ACCENT.reversed());
    }
}

fn get_item_style(context: &FrameContext, item: &TimelineItem) -> Style {
    let thunks = &context.snapshot.program().thunks;
    let thunk = get_item_thunk(item).and_then(|id| thunks.get(id));
    match item.kind {
        _ if item.failed => theme::ERROR,
        kind if SpanFormat::for_kind(kind).is_wait => theme::WARNING,
        SpanKind::Enqueue | SpanKind::Dequeue | SpanKind::HostCopy => theme::QUEUE,
        SpanKind::StreamBorrow | SpanKind::RankTransfer => theme::STREAM,
        SpanKind::Run => theme::MUTED,
        _ if thunk.is_some_and(|thunk| !thunk.children.is_empty()) => theme::CONTROL_FLOW,
        _ if item.critical => theme::CRITICAL,
        _ => theme::ACCENT,
    }
}

fn draw_row(
    context: &FrameContext,
    rendered: &RenderedTimeline,
    row: usize,
    area: Rect,
    buf: &mut Buffer,
) {
    if let (group, None) = rendered.rows[row] {
        let depth = rendered.timeline.lanes[group].depth.as_ref();
        let depths = depth.map_or(Vec::new(), |depth| queues::convert_depths(&depth.max));
        let max_depth = chart::find_max(&depths).max(queues::MIN_AXIS_MAX);
        chart::build_sparkline(&depths, max_depth, area.height, theme::QUEUE).render(area, buf);
    }
    let (items, window) = (rendered.get_items(row).iter(), rendered.timeline.window);
    // A short gap between two aggregates must not blank the whole column whose midpoint it covers.
    let half_ns = (window.end_ns - window.start_ns) / f64::from(window.pixels) / 2.0;
    let aggregates = items.clone().filter(|item| item.count > 1);
    let underlays = aggregates.map(|aggregate| (aggregate, half_ns, false));
    // The selection is drawn last, so that no neighbour in its column covers it.
    let selected = items
        .clone()
        .find(|&item| Some(item) == rendered.selected.as_ref());
    let layers = underlays
        .chain(items.map(|item| (item, 0.0, false)))
        .chain(selected.map(|item| (item, 0.0, true)));
    for (item, margin_ns, selected) in layers {
        let column_range =
            get_column_range(window, item.start_ns - margin_ns, item.end_ns + margin_ns);
        let line = render_item(context, item, column_range.len(), selected);
        for x in column_range.clone() {
            buf[(area.x + x, area.y)].reset();
        }
        buf.set_line(
            area.x + column_range.start,
            area.y,
            &line,
            column_range.len() as u16,
        );
    }
}

fn render_item(
    context: &FrameContext,
    item: &TimelineItem,
    width: usize,
    selected: bool,
) -> Line<'static> {
    let mut style = if selected {
        theme::STRONG
    } else {
        get_item_style(context, item)
    };
    if item.critical && item.kind == SpanKind::Thunk {
        style = style.underlined();
    }
    let format = SpanFormat::for_kind(item.kind);
    let is_wait = format.is_wait;
    if item.count > 1 {
        let glyph = if is_wait {
            "╌"
        } else {
            chart::get_shade(f64::from(item.busy).clamp(0.01, 0.75))
        };
        return styled(glyph.repeat(width), style).into();
    }
    let edge = match (item.failed, is_wait) {
        (true, _) => "✗",
        (_, true) => "╎",
        _ => "▏",
    };
    let mut label = Line::from(plain(edge));
    let end = if item.open && width > 1 { "▸" } else { "" };
    let label_width = width - end.chars().count();
    let name =
        (label_width >= 4).then(|| plain(format_item_label(context.snapshot.program(), item)));
    // A truncated number would read as a different number.
    label.extend(match name {
        Some(name) if format.is_numbered() && name.width() >= label_width => {
            Some(plain(format!("#{}", item.arg))).filter(|number| number.width() < label_width)
        }
        name => name,
    });
    if is_wait {
        label = truncate_line(label, label_width);
        label.push_span(plain("╌".repeat(label_width - label.width())));
    } else {
        label = pad_line(label, label_width);
    }
    label.push_span(plain(end));
    label.style(if is_wait && !selected {
        style
    } else {
        style.reversed()
    })
}
