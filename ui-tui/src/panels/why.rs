//! Why the program takes as long as it does: findings, the critical path, and time by line and scope.

use ratatui::layout::Rect;
use thunkscope_traces::analysis::get_analysis;
use thunkscope_traces::labels::Label;
use thunkscope_traces::text;

use super::{Grid, WIDE_LAYOUT_WIDTH, conflicts, findings};
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{make_spaces, muted, plain, render_duration, render_metrics};
use crate::widgets::{Column, PanelContent, Size, Table, Target, chart, make_cell};

/// The row limit of each list except the critical path.
const MAX_LIST_ROWS: usize = 12;
/// Of a longer path, only the costliest steps are listed.
const MAX_PATH_STEPS: usize = 200;

pub fn build_grid(context: &FrameContext, area: Rect) -> Grid<'_> {
    let breakdowns = |size| [render_scopes(context, size), render_memory(context, size)];
    let results = |size| {
        findings::render_full(context, size)
            .with_sections([render_notes(context, size), render_what_if(context, size)])
    };
    if area.width < WIDE_LAYOUT_WIDTH {
        return vec![vec![make_cell(1, move |size| {
            let doc = results(size).with_sections([render_source_lines(context, size)]);
            doc.with_sections(breakdowns(size))
                .with_sections([render_critical_path(context, size)])
        })]];
    }
    vec![
        vec![make_cell(1, results)],
        vec![
            make_cell(1, |size| render_critical_path(context, size)),
            make_cell(1, move |size| {
                render_source_lines(context, size).with_sections(breakdowns(size))
            }),
        ],
    ]
}

fn render_critical_path(context: &FrameContext, size: Size) -> PanelContent {
    let analysis = get_analysis(&context.snapshot);
    let path = &analysis.critical_path;
    let mut table = Table::new([
        Column::text("step", 22),
        Column::text("follows by", 10).with_drop_priority(2),
        Column::text("source", 14).with_drop_priority(1),
        Column::numeric("in a run"),
        Column::numeric("of the path  "),
    ]);
    let mut costs: Vec<f64> = path.steps.iter().map(|step| step.ns).collect();
    costs.sort_by(|a, b| b.total_cmp(a));
    let min_cost_ns = costs.get(MAX_PATH_STEPS - 1).copied().unwrap_or(f64::MIN);
    let costliest = path.steps.iter().filter(|step| step.ns >= min_cost_ns);
    for step in costliest.take(MAX_PATH_STEPS) {
        let name = vec![
            make_spaces(step.depth.min(8) as usize),
            plain(context.get_thunk_name(step.thunk)),
        ];
        let cells = [
            name.into(),
            step.reason
                .map_or(plain(""), conflicts::render_reason)
                .into(),
            context.render_thunk_source(step.thunk).into(),
            render_duration(step.ns).into(),
            chart::render_share(step.ns / path.path_ns.max(1.0), theme::CRITICAL),
        ];
        table.add_row(Some(Target::Thunk(step.thunk)), cells);
    }
    let [length, work] = [path.path_ns, path.work_ns].map(text::format_duration);
    let note = format!(
        "{length}; all work takes {work}, by {}",
        analysis.time_source.label()
    );
    let mut content = table.render_into(
        PanelContent::new("Critical path").with_note(note),
        size.width,
    );
    if let omitted_count @ 1.. = path.steps.len() - content.entries.len() {
        content.add_line(muted(format!(
            "and {}",
            text::format_plural(omitted_count as f64, "shorter step")
        )));
    }
    content.with_empty_message("Nothing has run.", size.width)
}

fn render_notes(context: &FrameContext, size: Size) -> PanelContent {
    let mut content = PanelContent::new("Notes");
    let progress = get_analysis(&context.snapshot).loop_progress.iter();
    for note in (context.snapshot.totals().notes.iter()).chain(progress.map(|it| &it.message)) {
        content.add_paragraph(plain(note), size.width);
    }
    content
}

fn render_what_if(context: &FrameContext, size: Size) -> PanelContent {
    let analysis = get_analysis(&context.snapshot);
    let mut table = Table::new([
        Column::text("", 24),
        Column::numeric(""),
        Column::numeric(""),
    ]);
    for what_if in &analysis.what_if {
        let cells = [
            plain(&what_if.options),
            render_duration(what_if.predicted_ns),
            plain(format!("{:.2}× as fast", what_if.speedup)),
        ];
        table.add_row(None, cells.map(Into::into));
    }
    let note = analysis.what_if.first().map_or_default(|it| {
        let baseline = text::format_duration(it.baseline_ns);
        format!(
            "predictions, against {baseline} with {}",
            it.baseline_options
        )
    });
    table.render_into(PanelContent::new("What if").with_note(note), size.width)
}

fn mark_estimate(name: &str, is_estimate: bool) -> String {
    format!("{}{name}", if is_estimate { "~" } else { "" })
}

pub fn render_source_lines(context: &FrameContext, size: Size) -> PanelContent {
    let analysis = get_analysis(&context.snapshot);
    let frames = &context.snapshot.program().frames;
    let mut table = Table::new([
        Column::text("line", 16),
        Column::numeric("in a run").with_drop_priority(3),
        Column::numeric("share        "),
        Column::text("", 28).with_drop_priority(2),
    ]);
    for line in analysis.lines.iter().take(MAX_LIST_ROWS) {
        let code = line.frame.and_then(|id| frames.get(id)?.text.as_deref());
        let cells = [
            plain(mark_estimate(&line.source, line.is_estimate)).into(),
            render_duration(line.ns).into(),
            chart::render_share(line.share, theme::ACCENT),
            muted(code.unwrap_or("").trim()).into(),
        ];
        table.add_row(Some(Target::Thunk(line.costliest)), cells);
    }
    let mut note = format!("by {}", analysis.time_source.label());
    if analysis.lines.iter().any(|line| line.is_estimate) {
        note += "; ~ is an estimate";
    }
    let content = PanelContent::new("Python lines").with_note(note);
    table
        .render_into(content, size.width)
        .with_empty_message("Nothing has run.", size.width)
}

fn render_scopes(context: &FrameContext, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("", 16),
        Column::numeric(""),
        Column::numeric(""),
    ]);
    for scope in get_analysis(&context.snapshot)
        .scopes
        .iter()
        .take(MAX_LIST_ROWS)
    {
        let share = chart::render_share(scope.share, theme::ACCENT);
        table.add_row(
            None,
            [
                plain(mark_estimate(&scope.scope, scope.is_estimate)).into(),
                render_duration(scope.ns).into(),
                share,
            ],
        );
    }
    table.render_into(PanelContent::new("Named scopes"), size.width)
}

fn render_memory(context: &FrameContext, size: Size) -> PanelContent {
    let memory = &get_analysis(&context.snapshot).memory;
    let values = &context.snapshot.program().values;
    let mut metrics = vec![
        ("needed", text::format_bytes(memory.peak_bytes as f64)),
        (
            "allocated",
            text::format_bytes(memory.allocated_bytes as f64),
        ),
    ];
    metrics.extend(
        memory
            .thunk
            .map(|thunk| ("during", context.get_thunk_name(thunk).into())),
    );
    let mut content = PanelContent::new("Memory at its peak");
    content.add_entry(
        memory.thunk.map(Target::Thunk),
        render_metrics(&metrics, size.width),
    );
    let mut table = Table::new([
        Column::text("", 20),
        Column::text("", 14),
        Column::numeric(""),
    ]);
    for value in memory
        .values
        .iter()
        .take(MAX_LIST_ROWS)
        .filter_map(|&id| values.get(id))
    {
        let size = plain(text::format_bytes(value.slice.size as f64));
        table.add_row(
            None,
            [plain(&value.name), muted(&value.shape), size].map(Into::into),
        );
    }
    table.render_into(content, size.width)
}
