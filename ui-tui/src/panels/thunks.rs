//! The tree of thunks, and the costliest of them.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use thunkscope_traces::labels::Label;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::{SortBy, ThunkQuery, ThunkRow};
use thunkscope_traces::{query_thunks, text};

use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{
    make_spaces, muted, plain, render_duration, render_source, styled,
};
use crate::widgets::{
    Column, PaneStates, PanelContent, RenderedFrame, Size, Table, Target, chart, draw_grid,
    make_cell,
};

/// Deeper thunks are indented no further.
const MAX_INDENT: u32 = 8;

fn render_name(context: &FrameContext, row: &ThunkRow) -> Line<'static> {
    let critical = if row.critical {
        theme::CRITICAL_MARK
    } else {
        " "
    };
    let is_paused = context
        .status
        .pause
        .is_some_and(|pause| pause.thunk == row.thunk);
    let style = if is_paused {
        theme::WARNING.reversed()
    } else {
        theme::PLAIN
    };
    Line::from(vec![
        styled(format!("{critical} "), theme::CRITICAL),
        context.render_breakpoint_mark(row.thunk, None),
        styled(&row.name, style),
    ])
}

fn render_share(row: &ThunkRow) -> Line<'static> {
    match row.own_ns {
        Some(_) => chart::render_share(row.share, theme::ACCENT),
        None => make_spaces(chart::SHARE_WIDTH).into(),
    }
}

pub fn render_costliest(context: &FrameContext, rows: &[ThunkRow], size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("  thunk", 24),
        Column::text("source", 15),
        Column::numeric("count"),
        Column::numeric("p50").with_drop_priority(1),
        Column::numeric("own"),
        Column::numeric("share        ").with_drop_priority(2),
    ]);
    for row in rows {
        let cells = [
            render_name(context, row),
            render_source(&row.source).into(),
            plain(format_short_count(row.count)).into(),
            render_duration(row.p50_ns).into(),
            render_duration(row.own_ns).into(),
            render_share(row),
        ];
        table.add_row(Some(Target::Thunk(row.thunk)), cells);
    }
    let mut content = PanelContent::new("Costliest thunks")
        .with_note(format!("by {}", context.snapshot.time_origin().label()));
    content = table.render_into(content, size.width);
    content.with_empty_message("No thunk has finished.", size.width)
}

/// Queries only the rows near the cursor, and keeps the cursor on its thunk as the order changes.
pub fn draw_table(
    context: &FrameContext,
    query: &mut ThunkQuery,
    panes: &mut PaneStates,
    area: Rect,
    buf: &mut Buffer,
) -> RenderedFrame {
    let (cursor, height) = (panes.cursor_mut(0), usize::from(area.height));
    let query_rows = |center_row: usize| {
        let offset = center_row.saturating_sub(height);
        let table = query_thunks(
            &context.snapshot,
            &ThunkQuery {
                offset: offset as u32,
                limit: Some(2 * height as u32),
                ..query.clone()
            },
        );
        (offset, table)
    };
    let (mut offset, mut table) = query_rows(cursor.entry);
    let row_index = table
        .position
        .map_or(cursor.entry, |row_index| row_index as usize);
    let row_index = row_index.min((table.total_rows as usize).saturating_sub(1));
    if row_index != std::mem::replace(&mut cursor.entry, row_index) {
        (offset, table) = query_rows(row_index);
    }
    let after = (table.total_rows as usize).saturating_sub(offset + table.rows.len());
    let mut note = text::format_plural(table.total_rows.into(), "row");
    if !query.filter.is_empty() {
        note += &format!(" for \"{}\"; Esc shows all", query.filter);
    }
    // The note shows the source location, because a narrow window has no column for it.
    let current = table.rows.get(row_index.saturating_sub(offset));
    if let Some(source) = current.and_then(|row| row.source.as_ref()) {
        note += &format!(" · selected: {source}");
    }
    let build = |size| PanelContent {
        omitted: (offset, after),
        ..render_tree(context, query, &table.rows, size).with_note(&note)
    };
    let rendered = draw_grid(vec![vec![make_cell(1, build)]], panes, area, buf);
    // On the first row of a sorted table, the cursor stays on that row instead of tracking a thunk.
    let is_pinned = row_index > 0 || query.sort == SortBy::Schedule || query.locate.is_some();
    let selected = rendered.selected.as_ref().and_then(Target::thunk);
    query.locate = selected.filter(|_| is_pinned);
    rendered
}

fn render_tree_name(context: &FrameContext, query: &ThunkQuery, row: &ThunkRow) -> Line<'static> {
    let mut line = render_name(context, row);
    if !query.flat {
        let is_collapsed = query.filter.is_empty() && query.collapsed.contains(&row.thunk);
        let expander = match (row.has_children, is_collapsed) {
            (false, _) => " ",
            (true, true) => "▸",
            (true, false) => "▾",
        };
        let indent = "│".repeat(row.depth.min(MAX_INDENT) as usize);
        line.spans.insert(1, muted(format!("{expander} ")));
        line.spans.insert(1, styled(indent, theme::RULE));
    }
    line
}

fn render_tree(
    context: &FrameContext,
    query: &ThunkQuery,
    rows: &[ThunkRow],
    size: Size,
) -> PanelContent {
    let format_title =
        |title: &str, by| match (query.sort == by, query.reverse != (by == SortBy::Name)) {
            (false, _) => title.to_owned(),
            (true, false) => format!("{title}▼"),
            (true, true) => format!("{title}▲"),
        };
    let make_numeric_column = |title, by, rank| {
        Column::numeric(&format_title(title, by)).with_drop_priority(if query.sort == by {
            0
        } else {
            rank
        })
    };
    let mut table = Table::new([
        Column::text(
            &format_title("  thunk", SortBy::Name),
            22.max(size.width / 4),
        ),
        Column::text("in", 9).with_drop_priority(7),
        Column::text("kind", 12).with_drop_priority(9),
        Column::text("source", 15).with_drop_priority(3),
        make_numeric_column("count", SortBy::Count, 0),
        make_numeric_column("total", SortBy::Total, 0),
        make_numeric_column("own", SortBy::Own, 6),
        Column::numeric("own share    ").with_drop_priority(8),
        make_numeric_column("p50", SortBy::P50, 1),
        make_numeric_column("p99", SortBy::P99, 2),
        Column::numeric("XLA mean").with_drop_priority(4),
        make_numeric_column("wait", SortBy::Wait, 1),
        Column::text("on", 14).with_drop_priority(5),
    ]);
    let has_profile = context.snapshot.xla_profile().is_some();
    for row in rows {
        let cells = [
            render_tree_name(context, query, row),
            muted(row.role.as_deref().unwrap_or("")).into(),
            muted(row.kind.name()).into(),
            render_source(&row.source).into(),
            plain(format_short_count(row.count)).into(),
            render_duration(row.total_ns).into(),
            render_duration(row.own_ns).into(),
            render_share(row),
            render_duration(row.p50_ns).into(),
            render_duration(row.p99_ns).into(),
            Line::from_iter(has_profile.then(|| render_duration(row.xla_mean_ns))),
            render_duration(row.wait_ns.filter(|&ns| ns > 0.0)).into(),
            muted(row.cause.map_or("", |cause| cause.label())).into(),
        ];
        table.add_row(Some(Target::Thunk(row.thunk)), cells);
    }
    let content = table.render_into(PanelContent::new("Thunks"), size.width);
    content.with_empty_message("No thunk matches.", size.width)
}
