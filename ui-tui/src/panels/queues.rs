//! The infeed and outfeed queues: their depth, their waiters, and each transfer.

use std::rc::Rc;

use ratatui::text::Line;
use thunkscope_model::Direction;
use thunkscope_traces::labels::get_queue_wait_label;
use thunkscope_traces::text::{ABSENT, format_short_count};
use thunkscope_traces::views::QueueView;
use thunkscope_traces::{query_queues, text};

use super::Grid;
use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{
    format_per_second, justify_line, muted, plain, render_duration, render_metrics, strong, styled,
};
use crate::widgets::{Column, PanelContent, Size, Table, Target, chart, make_cell};

const EMPTY_MESSAGE: &str = "This program has no infeed or outfeed.";

/// More than any terminal's width; charts preserve the peaks when they downsample.
const SERIES_PIXELS: usize = 400;

/// The lower bound of the depth axis's maximum, so that a queue with one transfer does not look
/// full.
pub const MIN_AXIS_MAX: f64 = 4.0;

pub fn convert_depths(max: &[Option<u32>]) -> Vec<f64> {
    max.iter().map(|depth| depth.unwrap_or(0).into()).collect()
}

fn render_depth_chart(queue: &QueueView, width: usize, height: usize) -> Vec<Line<'static>> {
    let depths = convert_depths(&queue.series.max);
    // Rounding up to a power of two keeps the scale stable while the depth changes.
    let peak = chart::find_max(&depths).max(1.0);
    let capacity = queue.capacity.map_or(f64::MAX, f64::from);
    let axis_max = peak
        .log2()
        .ceil()
        .exp2()
        .max(MIN_AXIS_MAX)
        .min(capacity)
        .max(peak);
    chart::render_bar_chart(
        &depths,
        (axis_max, format_short_count(axis_max as u64)),
        (width, height),
        theme::QUEUE,
    )
}

fn render_heading(queue: &QueueView, width: usize) -> Line<'static> {
    let depth = match queue.capacity {
        Some(capacity) => format!(" {} of {capacity}", queue.depth),
        None => format!(" {}", text::format_count(queue.depth)),
    };
    let waits = get_queue_wait_label(queue.direction);
    let share = queue.program_wait_share;
    let style = if share >= 0.1 {
        theme::WARNING
    } else {
        theme::MUTED
    };
    let right = styled(format!("{waits} {}", text::format_percent(share)), style);
    justify_line(
        vec![strong(&queue.name), plain(depth)].into(),
        right.into(),
        width,
    )
}

fn get_first_user_target(context: &FrameContext, queue: &QueueView) -> Option<Target> {
    let info = context.snapshot.program().queues.get(queue.queue)?;
    info.users.first().map(|&(thunk, _)| Target::Thunk(thunk))
}

fn create_content(context: &FrameContext, name: &str) -> PanelContent {
    let rate = context.control().and_then(|control| control.infeed_rate());
    let rate = rate.map(|rate| format!("fed {}", format_per_second(rate)));
    PanelContent::new(name).with_note(rate.unwrap_or_default())
}

pub fn render_summary(context: &FrameContext, queues: &[QueueView], size: Size) -> PanelContent {
    let mut content = create_content(context, "Queues");
    let height = (size.height / queues.len().max(1)).clamp(2, 7) - 1;
    for queue in queues {
        let mut lines = vec![render_heading(queue, size.width)];
        lines.extend(render_depth_chart(queue, size.width, height));
        content.add_entry(get_first_user_target(context, queue), lines);
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

pub fn build_grid(context: &FrameContext) -> Grid<'_> {
    let queues = Rc::new(query_queues(
        &context.snapshot,
        context.get_window(SERIES_PIXELS),
    ));
    let (shared, is_empty) = (Rc::clone(&queues), queues.is_empty());
    let mut grid = vec![vec![make_cell(1, move |size| {
        render_depths(context, &queues, size)
    })]];
    if !is_empty {
        grid.push(vec![make_cell(1, move |size| {
            render_transfer_log(&shared, size)
        })]);
    }
    grid
}

fn format_metrics(queue: &QueueView) -> Vec<(&'static str, String)> {
    let time = |ns: Option<f64>| ns.map_or(ABSENT.into(), text::format_duration);
    let host = match queue.direction {
        Direction::Infeed => "feeders",
        Direction::Outfeed => "drainers",
    };
    let mut metrics = vec![
        ("in", text::format_count(queue.enqueued)),
        ("out", text::format_count(queue.dequeued)),
        ("mean depth", text::format_mean(queue.mean_depth)),
        ("max", queue.max_depth.to_string()),
        ("stay", time(queue.in_queue_mean_ns)),
        ("p99", time(queue.in_queue_p99_ns)),
        (
            "waited while empty",
            text::format_duration(queue.starved.ns),
        ),
        ("while full", text::format_duration(queue.blocked.ns)),
        (host, queue.host_ends.to_string()),
    ];
    if queue.dropped > 0 {
        metrics.insert(
            2,
            ("dropped between runs", text::format_count(queue.dropped)),
        );
    }
    metrics
}

fn render_depths(context: &FrameContext, queues: &[QueueView], size: Size) -> PanelContent {
    let mut content = create_content(context, "Queues");
    for queue in queues {
        let metrics = render_metrics(&format_metrics(queue), size.width);
        let chart_height = (size.height / queues.len().min(2)).saturating_sub(metrics.len() + 2);
        let mut lines = vec![render_heading(queue, size.width)];
        lines.extend(render_depth_chart(
            queue,
            size.width,
            chart_height.clamp(2, 10),
        ));
        lines.push(chart::render_time_axis(
            context.get_window(1),
            chart::AXIS_WIDTH,
            size.width,
        ));
        // The wait is shown on the axis line, so that the layout does not shift as waits start and
        // end.
        if let Some((wait, axis)) = queue.waits.first().zip(lines.last_mut()) {
            let waiter = wait
                .thunk
                .map_or("the host", |thunk| context.get_thunk_name(thunk));
            let message = format!(
                "  {waiter} has waited {}",
                context.format_elapsed(wait.start_ns)
            );
            let mut left = Line::from_iter(axis.spans.iter().take(2).cloned());
            left.push_span(styled(message, theme::WARNING));
            *axis = justify_line(
                left,
                axis.spans.pop().unwrap_or_default().into(),
                size.width,
            );
        }
        lines.extend(metrics);
        content.add_entry(get_first_user_target(context, queue), lines);
        for rejected in &queue.refused {
            content.add_paragraph(styled(&rejected.message, theme::ERROR), size.width);
        }
    }
    content.with_empty_message(EMPTY_MESSAGE, size.width)
}

fn render_transfer_log(queues: &[QueueView], size: Size) -> PanelContent {
    let mut table = Table::new([
        Column::text("queue", 9),
        Column::numeric("number"),
        Column::text("shape", 10).with_drop_priority(1),
        Column::text("from", 10),
        Column::text("to", 10),
        Column::numeric("entered").with_drop_priority(2),
        Column::numeric("stayed"),
    ]);
    let mut rows: Vec<_> = queues
        .iter()
        .flat_map(|queue| queue.ledger.iter().map(move |row| (queue, row)))
        .collect();
    rows.sort_by(|a, b| {
        b.1.entered_ns
            .unwrap_or(0.0)
            .total_cmp(&a.1.entered_ns.unwrap_or(0.0))
    });
    for (queue, row) in rows {
        let queued_interval = row.entered_ns.zip(row.left_ns);
        let cells = [
            plain(&queue.name),
            plain(text::format_count(row.number)),
            muted(row.shape.as_deref().unwrap_or(ABSENT)),
            plain(row.producer.as_deref().unwrap_or(ABSENT)),
            row.consumer
                .as_ref()
                .map_or_else(|| styled("in the queue", theme::QUEUE), plain),
            render_duration(row.entered_ns),
            render_duration(
                queued_interval
                    .map(|(enqueued_ns, dequeued_ns)| (dequeued_ns - enqueued_ns).max(0.0)),
            ),
        ];
        let target = queued_interval
            .map(|(enqueued_ns, dequeued_ns)| Target::Time(enqueued_ns, dequeued_ns));
        table.add_row(target, cells.map(Into::into));
    }
    let content = table.render_into(
        PanelContent::new("Ledger").with_note("latest first"),
        size.width,
    );
    content.with_empty_message("No transfer yet.", size.width)
}
