//! Dependency edges caused by shared resources rather than by data.

use ratatui::text::{Line, Span};
use thunkscope_model::EdgeReason;
use thunkscope_traces::analysis::get_analysis;
use thunkscope_traces::labels::Label;
use thunkscope_traces::text::ABSENT;
use thunkscope_traces::views::{ConflictRow, ConflictsView};
use thunkscope_traces::{query_conflicts, text};

use super::Grid;
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{
    muted, plain, render_duration, styled, truncate_name, wrap_with_prefix,
};
use crate::widgets::table::{COLUMN_GAP, NUMERIC_WIDTH};
use crate::widgets::{Column, PanelContent, Size, Table, Target, make_cell};

const EMPTY_MESSAGE: &str = "Only data orders this program's thunks.";

pub fn render_reason(reason: EdgeReason) -> Span<'static> {
    styled(reason.name(), theme::get_reason_style(reason))
}

fn format_edge_counts(view: &ConflictsView) -> String {
    let totals = view.totals.iter().filter(|total| total.edges > 0);
    let counts = totals.map(|total| format!("{} {}", total.edges, total.reason.name()));
    counts.collect::<Vec<_>>().join(", ")
}

/// Truncates both names, so that a long first name does not displace the second.
fn render_thunk_pair(row: &ConflictRow, width: usize) -> Line<'static> {
    let (earlier, arrow, later) = (
        plain(&row.earlier_name),
        muted(" → "),
        plain(&row.later_name),
    );
    let available_width = width.saturating_sub(arrow.width());
    let earlier_width = available_width
        .saturating_sub(later.width())
        .max(available_width / 2);
    let mut line = truncate_name(earlier.into(), earlier_width);
    let later = truncate_name(later.into(), available_width - line.width());
    line.push_span(arrow);
    line.extend(later);
    line
}

/// The width left for [`render_thunk_pair`] beside the reason column and `numeric_column_count`
/// numeric columns.
fn compute_pair_width(view: &ConflictsView, numeric_column_count: usize, size: Size) -> usize {
    let reasons = view
        .ranked
        .iter()
        .map(|row| row.conflict.edge.reason.name().len());
    let reasons = reasons.max().unwrap_or(0);
    size.width
        .saturating_sub(reasons + COLUMN_GAP + numeric_column_count * (NUMERIC_WIDTH + COLUMN_GAP))
}

pub fn render_summary(view: &ConflictsView, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("", 12),
        Column::text("", 40),
        Column::text("", 28).with_drop_priority(1),
        Column::numeric(""),
    ]);
    let width = compute_pair_width(view, 1, size);
    for row in &view.ranked {
        let cells = [
            render_reason(row.conflict.edge.reason).into(),
            render_thunk_pair(row, width),
            muted(&row.shared).into(),
            render_duration(row.conflict.added_ns).into(),
        ];
        table.add_row(Some(Target::Thunk(row.conflict.thunk)), cells);
    }
    let content = table.render_into(
        PanelContent::new("Conflicts").with_note(format_edge_counts(view)),
        size.width,
    );
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

pub fn build_grid(context: &FrameContext) -> Grid<'_> {
    vec![vec![make_cell(1, |size| render_full(context, size))]]
}

fn render_full(context: &FrameContext, size: Size) -> PanelContent {
    let view = query_conflicts(&context.snapshot);
    let basis = get_analysis(&context.snapshot).time_source.label();
    let mut table = Table::new([
        Column::text("reason", 12),
        Column::numeric("adds"),
        Column::numeric("delays").with_drop_priority(1),
        Column::text("earlier → later", 40),
    ]);
    let width = compute_pair_width(&view, 2, size);
    for row in &view.ranked {
        let cells = [
            render_reason(row.conflict.edge.reason).into(),
            render_duration(row.conflict.added_ns).into(),
            render_duration(row.conflict.delay_ns).into(),
            render_thunk_pair(row, width),
        ];
        table.add_row(Some(Target::Thunk(row.conflict.thunk)), cells);
    }
    let totals = view
        .totals
        .iter()
        .filter(|total| total.edges > 0)
        .map(|total| {
            let added = text::format_duration(total.added_ns);
            format!("{} {added}", total.reason.name())
        });
    let note = match view.ranked.is_empty() {
        true => String::new(),
        false => format!(
            "{} of the critical path, by {basis}",
            text::format_list(totals)
        ),
    };
    let mut content = table.render_into(PanelContent::new("Conflicts").with_note(note), size.width);
    for (entry, row) in content.entries.iter_mut().zip(&view.ranked) {
        let locations = [&row.earlier_source, &row.later_source];
        let [earlier, later] = locations.map(|location| location.as_deref().unwrap_or(ABSENT));
        let description = muted(format!("{earlier} → {later}: {}", row.shared));
        entry
            .lines
            .extend(wrap_with_prefix("  ", description, size.width));
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}
