//! Loops: their trips, what one iteration does, and the slowest iterations.

use thunkscope_traces::analysis::LoopSummary;
use thunkscope_traces::text;
use thunkscope_traces::views::LoopView;

use crate::app::FrameContext;
use crate::widgets::styled_text::{
    justify_line, muted, plain, render_metrics, render_source, strong,
};
use crate::widgets::{PanelContent, Size, Target};

const MAX_SLOWEST_ITERATIONS: usize = 3;

fn format_iteration_metrics(summary: &LoopSummary) -> Vec<(&'static str, String)> {
    let mut metrics = vec![
        ("thunks", text::format_mean(summary.thunks_per_iteration)),
        ("moved", text::format_bytes(summary.bytes_per_iteration)),
        (
            "copied",
            text::format_bytes(summary.copied_bytes_per_iteration),
        ),
    ];
    if summary.syncs_per_iteration > 0.0 {
        metrics.push(("host syncs", text::format_mean(summary.syncs_per_iteration)));
    }
    metrics
}

pub fn render_full(context: &FrameContext, loops: &[LoopView], size: Size) -> PanelContent {
    let mut content = PanelContent::new("Loops");
    for view in loops {
        let mut trips = text::format_plural(view.trips as f64, "trip");
        match view.trip_range {
            Some((min_trips, max_trips)) if min_trips < max_trips => {
                trips += &format!(", {min_trips} to {max_trips} a time")
            }
            Some((trip_count, _)) if view.executions > 1 => {
                trips += &format!(", {trip_count} a time")
            }
            _ => {}
        }
        if view.summary.as_ref().is_some_and(|s| s.one_kernel) {
            trips += "; one kernel in XLA";
        }
        let mark = context.render_breakpoint_mark(view.thunk, None);
        let name = vec![
            mark,
            strong(&view.name),
            plain(" "),
            render_source(&view.source),
        ];
        let mut lines = vec![justify_line(name.into(), muted(trips).into(), size.width)];
        let times = [
            ("mean", view.mean_ns),
            ("p50", view.p50_ns),
            ("p99", view.p99_ns),
        ];
        let times = times.into_iter();
        let mut metrics: Vec<_> = times
            .filter_map(|(label, ns)| Some((label, text::format_duration(ns?))))
            .collect();
        metrics.extend(view.summary.iter().flat_map(format_iteration_metrics));
        for mut line in render_metrics(&metrics, size.width.saturating_sub(2)) {
            line.spans.insert(0, plain("  "));
            lines.push(line);
        }
        content.add_blank_line();
        content.add_entry(Some(Target::Thunk(view.thunk)), lines);
        for iteration in view.slowest.iter().take(MAX_SLOWEST_ITERATIONS) {
            let line = vec![
                muted("  slow: "),
                plain(format!(
                    "{:>7}",
                    text::format_duration(iteration.end_ns - iteration.start_ns)
                )),
                muted(format!(
                    "  iteration {}",
                    text::format_count(iteration.number)
                )),
                muted(format!(" at {}", text::format_duration(iteration.start_ns))),
            ];
            let target = Target::Time(iteration.start_ns, iteration.end_ns);
            content.add_entry(Some(target), vec![line.into()]);
        }
    }
    if !loops.is_empty() {
        content.note = "figures are for one iteration".into();
    }
    content.with_empty_message("This program has no loop.", size.width)
}
