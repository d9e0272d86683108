//! Conditionals: how often each branch is taken, when, and at what cost.

use ratatui::text::Line;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::BranchView;
use thunkscope_traces::{BranchRun, query_branches, query_loops, text};

use super::{Grid, loops};
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{
    justify_line, muted, plain, render_duration, render_source, strong, styled,
};
use crate::widgets::{PanelContent, Size, Target, chart, make_cell};

const EMPTY_MESSAGE: &str = "This program has no conditional.";

/// The minimum strip width; metrics that would leave less are omitted.
const MIN_STRIP_WIDTH: usize = 24;

fn render_heading(context: &FrameContext, view: &BranchView, width: usize) -> Line<'static> {
    let mark = context.render_breakpoint_mark(view.thunk, None);
    let left = vec![
        mark,
        strong(&view.name),
        plain(" "),
        render_source(&view.source),
    ];
    let mut right = Line::from(muted(format!("×{}", format_short_count(view.choices))));
    if let Some(rate) = view.flip_rate.filter(|_| width >= 60) {
        right.push_span(muted(format!(", {} flips", text::format_percent(rate))));
    }
    if view.out_of_range > 0 {
        let message = format!(", {} out of range", format_short_count(view.out_of_range));
        right.push_span(styled(message, theme::WARNING));
    }
    justify_line(left.into(), right, width)
}

/// The fraction of executions that took `branch`, in each of `width` columns.
fn compute_branch_shares(view: &BranchView, branch: usize, width: usize) -> Vec<f64> {
    let strips = view
        .branches
        .iter()
        .map(|b| chart::compute_column_means(&b.strip, width));
    let strips: Vec<_> = strips.collect();
    let column_total = |column: usize| strips.iter().map(|strip| strip[column]).sum::<f64>();
    let share = |column| strips[branch][column] / column_total(column).max(f64::MIN_POSITIVE);
    (0..width).map(share).collect()
}

fn render_branch_line(
    context: &FrameContext,
    view: &BranchView,
    branch_index: usize,
    width: usize,
) -> Line<'static> {
    let (branch, style) = (
        &view.branches[branch_index],
        theme::get_branch_style(branch_index),
    );
    let mark = context.render_breakpoint_mark(view.thunk, Some(branch_index as u32));
    let mark = if mark.content.is_empty() {
        plain("  ")
    } else {
        mark
    };
    let digits = (view.branches.len() - 1).to_string().len();
    let mut line = Line::from(vec![
        mark,
        styled(format!("{branch_index:>digits$} "), style.bold()),
    ]);
    line.push_span(plain(format!("{:>4} ", text::format_percent(branch.share))));
    let copied = match branch.copied_bytes {
        0.0 => String::new(),
        bytes => format!("copies {}", text::format_bytes(bytes)),
    };
    let any_copies = view.branches.iter().any(|b| b.copied_bytes > 0.0);
    let metrics = [
        Some(plain(format!("{:>7} ", format_short_count(branch.count)))),
        Some(muted(format!(
            "{:>7} ",
            render_duration(branch.mean_ns).content
        ))),
        any_copies.then(|| muted(format!(" {copied:<16}"))),
    ];
    for metric in metrics.into_iter().flatten() {
        if line.width() + metric.width() + MIN_STRIP_WIDTH <= width {
            line.push_span(metric);
        }
    }
    let available_width = width.saturating_sub(line.width());
    line.extend(match view.flip_rate {
        _ if branch.count == 0 && view.choices > 0 => muted("never taken").into(),
        Some(_) => chart::render_strip(
            &compute_branch_shares(view, branch_index, available_width),
            style,
        ),
        // With no spans, only the counts are known.
        None => chart::render_meter(branch.share, available_width, style),
    });
    line
}

fn add_conditional(
    content: &mut PanelContent,
    context: &FrameContext,
    view: &BranchView,
    width: usize,
) {
    content.add_entry(
        Some(Target::Thunk(view.thunk)),
        vec![render_heading(context, view, width)],
    );
    for branch_index in 0..view.branches.len() {
        let target = Target::Branch(view.thunk, branch_index as u32);
        content.add_entry(
            Some(target),
            vec![render_branch_line(context, view, branch_index, width)],
        );
    }
}

fn render_branch_runs<'a>(
    label: &str,
    branch_runs: impl Iterator<Item = &'a BranchRun>,
) -> Line<'static> {
    let mut line = Line::from(muted(format!("  {label}")));
    for branch_run in branch_runs {
        let style = theme::get_branch_style(branch_run.branch as usize);
        line.push_span(styled(format!(" {}", branch_run.branch), style));
        if branch_run.length > 1 {
            line.push_span(muted(format!("×{}", format_short_count(branch_run.length))));
        }
    }
    line
}

pub fn render_summary(context: &FrameContext, views: &[BranchView], size: Size) -> PanelContent {
    let mut content = PanelContent::new("Branches");
    for view in views {
        add_conditional(&mut content, context, view, size.width);
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

pub fn render_full(context: &FrameContext, views: &[BranchView], size: Size) -> PanelContent {
    let window = context.get_window(1);
    let [start, end] = [window.start_ns, window.end_ns].map(text::format_duration);
    let mut content = PanelContent::new("Branches")
        .with_note(format!("share, count, mean, choices from {start} to {end}"));
    for view in views {
        content.add_blank_line();
        add_conditional(&mut content, context, view, size.width);
        if !view.first.is_empty() {
            content.add_line(render_branch_runs("first choices:", view.first.iter()));
            content.add_line(render_branch_runs(
                "latest first: ",
                view.latest.iter().rev(),
            ));
        }
    }
    if views.is_empty() {
        content.note.clear();
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

pub fn build_grid(context: &FrameContext) -> Grid<'_> {
    let conditionals = |size: Size| {
        let views = query_branches(&context.snapshot, context.get_window(size.width / 2));
        render_full(context, &views, size)
    };
    let loops = |size| loops::render_full(context, &query_loops(&context.snapshot), size);
    vec![vec![make_cell(1, conditionals)], vec![make_cell(1, loops)]]
}
