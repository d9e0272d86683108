//! The state of the program, above every view.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use thunkscope_recorder::Outcome;
use thunkscope_traces::text;
use thunkscope_traces::text::format_short_count;
use thunkscope_traces::views::{Phase, Status};

use crate::app::control::format_breakpoint;
use crate::app::{FrameContext, ScreenState};
use crate::theme;
use crate::widgets::styled_text::{
    format_per_second, justify_line, muted, plain, render_metrics, strong, styled, truncate_line,
    wrap_spans,
};

fn render_badge(label: &str, style: Style) -> Span<'static> {
    styled(format!(" {label} "), style.reversed().bold())
}

pub fn render_title(screen_state: &ScreenState, width: usize) -> Line<'static> {
    let (badge, name) = match screen_state {
        ScreenState::ModulePicker => (render_badge("thunkscope", theme::ACCENT), ""),
        ScreenState::Loading(module) => (render_badge("loading", theme::ACCENT), module.as_str()),
        ScreenState::LoadFailed { module, .. } => {
            (render_badge("failed", theme::ERROR), module.as_str())
        }
        ScreenState::Ready(context) => return render_session_title(context, width),
    };
    truncate_line(vec![badge, plain(" "), strong(name)].into(), width)
}

fn render_session_title(context: &FrameContext, width: usize) -> Line<'static> {
    let status = &context.status;
    let style = match status.phase {
        Phase::Running => theme::SUCCESS,
        Phase::Paused => theme::WARNING,
        Phase::Hung | Phase::Failed => theme::ERROR,
        Phase::Empty | Phase::Finished => theme::ACCENT,
    };
    let mut left = Line::from(vec![render_badge(status.phase.name(), style), plain(" ")]);
    left.extend(truncate_line(strong(&status.name).into(), width / 4));
    // This warning comes first, so that it is never truncated.
    if status.inputs.is_synthetic {
        left.push_span(styled("  made-up inputs", theme::WARNING.bold()));
    }
    let mut right = Line::default();
    for metric in list_status_metrics(context) {
        if left.width() + right.width() + metric.width() + 4 <= width {
            let separator = if right.spans.is_empty() { "" } else { " · " };
            right.extend([muted(separator), metric]);
        }
    }
    justify_line(left, right, width)
}

/// The metrics in order of priority; the caller omits those that do not fit.
fn list_status_metrics(context: &FrameContext) -> Vec<Span<'static>> {
    let status = &context.status;
    let runs = text::format_plural(status.runs_finished as f64, "run");
    let lost = match status.spans.lost {
        0 => muted("0 lost"),
        lost => styled(
            format!("{} lost", format_short_count(lost)),
            theme::ERROR.bold(),
        ),
    };
    let mut metrics = vec![
        plain(match context.is_live() {
            true => format!("{runs}, {}", format_per_second(status.runs_per_s)),
            false => runs,
        }),
        plain(format!(
            "{} spans",
            format_short_count(status.spans.emitted)
        )),
        lost,
    ];
    if status.spans.lost > 0 {
        metrics.rotate_right(1);
    }
    metrics.extend(status.recording.iter().map(muted));
    metrics
}

/// The overview's line that shows the inputs and hardware behind the metrics.
pub fn render_run_info(context: &FrameContext, width: usize) -> Line<'static> {
    let status = &context.status;
    let mut metrics = vec![
        ("inputs", status.inputs.label.clone()),
        ("on", format_hardware(status)),
        ("spans lost", format_short_count(status.spans.lost)),
    ];
    let last_run = status.last_run_s.map(|s| text::format_duration(s * 1e9));
    metrics.extend(last_run.map(|time| ("last run", time)));
    let mut line = Line::from(plain(" "));
    line.extend(render_metrics(&metrics, width - 1).swap_remove(0));
    truncate_line(line, width)
}

fn format_hardware(status: &Status) -> String {
    let workers = text::format_plural(status.workers.into(), "worker");
    match status.devices {
        0 | 1 => format!("{}, {workers}", status.device),
        devices => format!("{} ×{devices}, {workers}", status.device),
    }
}

/// The notices shown in every view, most urgent first.
pub fn render_banner(context: &FrameContext, width: usize) -> Vec<Line<'static>> {
    let status = &context.status;
    let mut notes = Vec::new();
    if let Some(ns) = context.frozen_at_ns {
        let (at, end) = (
            text::format_duration(ns),
            text::format_duration(status.end_ns),
        );
        let words = match context.is_live() {
            true => format!("View held at {at}. Space follows the program again."),
            false => format!("Showing {at} of {end}. Space returns to the end."),
        };
        notes.push((words, theme::ACCENT));
    }
    if let Some(pause) = status.pause {
        let mut words = match pause.breakpoint {
            Some(hit) if hit.branch.is_some() => {
                format!("Took {}. ", format_breakpoint(context, hit))
            }
            Some(_) => "Breakpoint. ".into(),
            None => String::new(),
        };
        words += &format!(
            "Paused before {}",
            text::format_thunk(context.snapshot.program(), pause.thunk)
        );
        if status.devices > 1 {
            words += &format!(" on device {}", pause.device);
        }
        notes.push((words + ". n steps, i inspects, p resumes.", theme::WARNING));
    }
    match &status.outcome {
        Some(
            Outcome::Failed { message, .. }
            | Outcome::Deadlocked { message, .. }
            | Outcome::TimedOut { message, .. },
        ) => notes.push((message.clone(), theme::ERROR)),
        _ => notes.extend(
            status
                .stalls
                .first()
                .map(|s| (s.message.clone(), theme::ERROR)),
        ),
    }
    notes.extend(status.notices.iter().map(|n| (n.clone(), theme::WARNING)));
    let lines = notes.into_iter().flat_map(|(words, style)| {
        let lines = wrap_spans([styled(words, style)], width - 2).into_iter();
        lines.map(move |line| Line::from_iter([styled("▐ ", style)].into_iter().chain(line)))
    });
    lines.collect()
}
