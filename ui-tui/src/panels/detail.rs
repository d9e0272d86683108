//! One thunk: its times, why it waited, its edges and its buffers.

use std::rc::Rc;

use ratatui::layout::Rect;
use ratatui::text::Line;
use thunkscope_model::ThunkId;
use thunkscope_recorder::BufferSummary;
use thunkscope_traces::labels::Label;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::{BufferView, Phase, ThunkDetail};
use thunkscope_traces::{query_thunk_detail, text};

use super::{Grid, WIDE_LAYOUT_WIDTH, branches, code, conflicts, loops};
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{
    justify_line, make_spaces, muted, plain, render_duration, render_metrics, styled, wrap_spans,
};
use crate::widgets::{Column, PanelContent, Size, Table, Target, chart, make_cell};

/// The number of buffers whose values are shown while paused; each is read in full.
const MAX_INSPECTED_BUFFERS: usize = 24;

pub fn build_grid<'a>(
    context: &'a FrameContext,
    thunk: ThunkId,
    file: Option<&'a str>,
    area: Rect,
) -> Grid<'a> {
    let window = context.get_window(usize::from(area.width) / 3);
    let Some(detail) = query_thunk_detail(&context.snapshot, thunk, window).map(Rc::new) else {
        let missing = |size: Size| {
            PanelContent::new("Thunk").with_empty_message("There is no such thunk.", size.width)
        };
        return vec![vec![make_cell(1, missing)]];
    };
    let shared = Rc::clone(&detail);
    if area.width < WIDE_LAYOUT_WIDTH {
        return vec![vec![make_cell(1, move |size| {
            let mut sections = vec![code::render_python(&detail, file, size)];
            sections.extend(render_measurements(context, &detail, size));
            // While paused, the buffer values matter most, so they come first.
            let position = if context.status.pause.is_some() {
                0
            } else {
                sections.len()
            };
            sections.insert(position, render_buffers(context, &detail, size));
            sections.push(code::render_hlo(&detail, size));
            render_summary(context, &detail, size).with_sections(sections)
        })]];
    }
    vec![vec![
        make_cell(1, move |size| {
            render_summary(context, &detail, size)
                .with_sections(render_measurements(context, &detail, size))
        }),
        make_cell(1, move |size| {
            let sections = [
                render_buffers(context, &shared, size),
                code::render_hlo(&shared, size),
            ];
            code::render_python(&shared, file, size).with_sections(sections)
        }),
    ]]
}

fn render_measurements(
    context: &FrameContext,
    detail: &ThunkDetail,
    size: Size,
) -> Vec<PanelContent> {
    let mut sections = vec![render_histogram(detail, size), render_waits(detail, size)];
    if let Some(view) = &detail.branches {
        sections.push(branches::render_full(
            context,
            std::slice::from_ref(view),
            size,
        ));
    }
    if let Some(view) = &detail.looping {
        sections.push(loops::render_full(
            context,
            std::slice::from_ref(view),
            size,
        ));
    }
    sections.push(render_edges(context, detail, size));
    sections
}

fn render_summary(context: &FrameContext, detail: &ThunkDetail, size: Size) -> PanelContent {
    let (row, info) = (&detail.row, &detail.info);
    let mut note = row.kind.name().to_owned();
    if row.operation != note {
        note += &format!(", {}", row.operation);
    }
    if row.critical {
        note += ", on the critical path";
    }
    let mut metrics = vec![("count", text::format_count(row.count))];
    let times = [
        ("total", row.total_ns),
        ("own", row.own_ns.filter(|_| row.has_children)),
        ("min", detail.min_ns),
        ("p50", row.p50_ns),
        ("p99", row.p99_ns),
        ("max", detail.max_ns),
        ("mean", detail.mean_ns),
        ("mean in XLA's profile", row.xla_mean_ns),
    ];
    let times = times.into_iter();
    metrics.extend(times.filter_map(|(label, ns)| Some((label, text::format_duration(ns?)))));
    for (label, bytes) in [("reads", info.bytes_read), ("writes", info.bytes_written)] {
        metrics.extend((bytes > 0).then(|| (label, text::format_bytes(bytes as f64))));
    }
    metrics.extend((info.flops > 0).then(|| ("flops", text::format_count(info.flops))));
    let mut lines = render_metrics(&metrics, size.width);
    if row.total_ns.is_none() && info.in_small_loop {
        let words = "Part of one kernel in XLA; --open-loops gives it spans.";
        lines.extend(wrap_spans([muted(words)], size.width));
    }
    let program = context.snapshot.program();
    if let Some((index, origin)) = info.command_buffer.zip(program.command_buffer_origin) {
        let members = (program.thunks.iter()).filter(|it| it.command_buffer == Some(index));
        let message = format!(
            "In command buffer {index}, one launch for {} ({}).",
            text::format_plural(members.count() as f64, "thunk"),
            origin.label(),
        );
        lines.extend(wrap_spans([muted(message)], size.width));
    }
    let mark = context.render_breakpoint_mark(row.thunk, None);
    if !info.op_name.is_empty() || !mark.content.is_empty() {
        lines.extend(wrap_spans([mark, muted(&info.op_name)], size.width));
    }
    let mut content = PanelContent::new(&row.name).with_note(note);
    content.add_entry(Some(Target::Thunk(row.thunk)), lines);
    for (device, sum) in detail.by_device.iter().enumerate() {
        let (total, count) = (text::format_duration(sum.ns), text::format_count(sum.count));
        content.add_line(vec![
            muted(format!("device {device} ")),
            plain(format!("{total} in {count}")),
        ]);
    }
    if let Some(&parent) = detail.ancestors.last() {
        let role = row
            .role
            .as_ref()
            .map_or("in ".into(), |role| format!("in {role} of "));
        let line = vec![muted(role), plain(context.get_thunk_name(parent))];
        content.add_entry(Some(Target::Thunk(parent)), vec![line.into()]);
    }
    content
}

/// Duration and count both use a logarithmic scale, so that rare slow spans stay visible.
fn render_histogram(detail: &ThunkDetail, size: Size) -> PanelContent {
    let mut content = PanelContent::new("Durations").with_note("both scales are logarithmic");
    let Some((first, last)) = detail.histogram.first().zip(detail.histogram.last()) else {
        return content;
    };
    let columns = size.width.saturating_sub(chart::AXIS_WIDTH).max(1);
    let log = |ns: f64| ns.max(1.0).ln();
    let range = (log(last.to_ns) - log(first.from_ns)).max(0.5);
    let column = |ns| ((log(ns) - log(first.from_ns)) / range * columns as f64) as usize;
    let mut counts = vec![0; columns];
    for bucket in &detail.histogram {
        let from = column(bucket.from_ns).min(columns - 1);
        let to = column(bucket.to_ns).clamp(from + 1, columns);
        counts[from..to]
            .iter_mut()
            .for_each(|count| *count += bucket.count);
    }
    let max_count = counts.iter().copied().max().unwrap_or(0);
    let heights: Vec<f64> = counts.iter().map(|&count| (count as f64).ln_1p()).collect();
    let top = (chart::find_max(&heights), format_short_count(max_count));
    let height = (size.height / 7).clamp(3, 6);
    let mut lines = chart::render_bar_chart(&heights, top, (size.width, height), theme::ACCENT);
    let ends = [0.0, range].map(|at| muted(text::format_duration((log(first.from_ns) + at).exp())));
    let [from, to] = ends;
    lines.push(justify_line(
        vec![make_spaces(chart::AXIS_WIDTH), from].into(),
        to.into(),
        size.width,
    ));
    content.add_entry(None, lines);
    if let Some((at, ns)) = detail.slowest_at_ns.zip(detail.max_ns) {
        let line = vec![
            muted("slowest "),
            render_duration(ns),
            muted(" at "),
            render_duration(at),
        ];
        content.add_entry(Some(Target::Time(at, at + ns)), vec![line.into()]);
    }
    content
}

fn render_waits(detail: &ThunkDetail, size: Size) -> PanelContent {
    let mut content = PanelContent::new("Why it waited");
    let Some(wait) = &detail.wait else {
        return content;
    };
    let parts = [
        ("blocked", wait.blocked_ns, theme::WARNING),
        ("ready", wait.ready_ns, theme::STREAM),
        ("stalled", wait.stalled_ns, theme::ERROR),
        ("running", wait.running_ns, theme::SUCCESS),
    ];
    let total: f64 = parts.iter().map(|part| part.1).sum();
    if wait.is_derived {
        content.note = "worked out from the graph".into();
    }
    for (label, ns, style) in parts.into_iter().filter(|part| part.1 > 0.0) {
        let time = plain(format!("{:>7} ", text::format_duration(ns)));
        let mut line = Line::from(vec![muted(format!("{label:<8}")), time]);
        line.extend(chart::render_share(ns / total, style));
        content.add_line(line);
    }
    if let Some(reason) = &detail.why {
        content.add_paragraph(plain(reason), size.width);
    }
    content
}

fn render_edges(context: &FrameContext, detail: &ThunkDetail, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("", 6),
        Column::text("", 20),
        Column::text("", 12),
        Column::text("", 14).with_drop_priority(1),
        Column::numeric(""),
    ]);
    let before = detail.predecessors.iter().map(|edge| ("after", edge));
    let edges = before.chain(detail.successors.iter().map(|edge| ("before", edge)));
    for (side, edge) in edges.clone() {
        let blocked = (edge.blocked.count > 0)
            .then(|| format!("waited {}", text::format_duration(edge.blocked.ns)));
        let cells = [
            muted(side),
            plain(&edge.other_name),
            conflicts::render_reason(edge.edge.reason),
            context.render_thunk_source(edge.other),
            muted(blocked.unwrap_or_default()),
        ];
        table.add_row(Some(Target::Thunk(edge.other)), cells.map(Into::into));
    }
    let mut content = table.render_into(PanelContent::new("Edges"), size.width);
    for (entry, (_, edge)) in content.entries.iter_mut().zip(edges) {
        if edge.edge.reason.is_conflict() {
            entry
                .lines
                .extend(wrap_spans([muted(&edge.description)], size.width));
        }
    }
    content
}

fn render_values(summary: &BufferSummary, width: usize) -> Vec<Line<'static>> {
    let mut range = Line::from(plain("  "));
    if let Some((min, max)) = summary.min.as_ref().zip(summary.max.as_ref()) {
        range.extend([
            muted("from "),
            plain(min),
            muted(" to "),
            plain(max),
            muted(", "),
        ]);
    }
    let style = if summary.nan_count > 0 {
        theme::ERROR.bold()
    } else {
        theme::MUTED
    };
    range.push_span(styled(
        format!("{} NaN", text::format_count(summary.nan_count)),
        style,
    ));
    let first = styled(format!("  {}", summary.first.join(" ")), theme::SUCCESS);
    [vec![range], wrap_spans([first], width)].concat()
}

fn render_buffers(context: &FrameContext, detail: &ThunkDetail, size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("", 6),
        Column::text("", 14),
        Column::text("", 12),
        Column::numeric(""),
        Column::text("", 24).with_drop_priority(1),
    ]);
    for BufferView {
        info,
        read,
        written,
        ..
    } in &detail.buffers
    {
        let cells = [
            muted(match (read, written) {
                (true, true) => "updates",
                (true, false) => "reads",
                _ => "writes",
            }),
            plain(&info.name),
            plain(&info.shape),
            plain(text::format_bytes(info.slice.size as f64)),
            muted(format!(
                "at {} in allocation {}",
                info.slice.offset, info.slice.allocation
            )),
        ];
        table.add_row(None, cells.map(Into::into));
    }
    let mut content = table.render_into(PanelContent::new("Buffers"), size.width);
    let is_paused = context.status.phase == Phase::Paused && context.frozen_at_ns.is_none();
    if is_paused {
        content.note = format!("their bytes now, on device {}", context.inspected_device());
        for (entry, buffer) in content
            .entries
            .iter_mut()
            .zip(&detail.buffers)
            .take(MAX_INSPECTED_BUFFERS)
        {
            entry
                .lines
                .extend(match context.inspect_buffer(buffer.value) {
                    Ok(summary) => render_values(&summary, size.width),
                    Err(reason) => wrap_spans([muted(format!("  {reason}"))], size.width),
                });
        }
    } else if context.is_live() {
        content.note = "pause to see their values".into();
    }
    content
}
