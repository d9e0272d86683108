//! Findings, sorted by their impact on run time.

use thunkscope_traces::analysis::{Finding, FindingKind, get_analysis};
use thunkscope_traces::labels::Label;
use thunkscope_traces::text;
use thunkscope_traces::views::Phase;

use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{muted, plain, styled, truncate_line, wrap_spans};
use crate::widgets::{PanelContent, Size, Target};

fn render_list(
    context: &FrameContext,
    findings: &[Finding],
    width: usize,
    max_lines: usize,
) -> PanelContent {
    let mut content = PanelContent::new("Findings");
    for finding in findings {
        let style = match finding.kind {
            FindingKind::Hang | FindingKind::RejectedTransfer => theme::ERROR,
            _ => theme::WARNING,
        };
        let impact = format!(
            " ({} of the run, by {})",
            text::format_percent(finding.share),
            finding.time_source.label()
        );
        let spans = [
            styled(format!("{} ", finding.kind.name()), style.bold()),
            plain(&finding.message),
            muted(impact),
        ];
        let mut lines = wrap_spans(spans, width);
        if lines.len() > max_lines {
            lines.truncate(max_lines);
            let mut last = lines.pop().unwrap_or_default();
            last.push_span(muted("…"));
            lines.push(truncate_line(last, width));
        }
        content.add_entry(finding.thunk_id.map(Target::Thunk), lines);
    }
    let empty_message = match context.status.phase {
        Phase::Empty => "No run has started.",
        _ => "Nothing stands out in this program.",
    };
    content.with_empty_message(empty_message, width)
}

/// Divides the height equally, so that one long finding does not hide the others.
pub fn render_summary(context: &FrameContext, findings: &[Finding], size: Size) -> PanelContent {
    let lines_per_finding = (size.height / findings.len().max(1)).max(2);
    let content = render_list(context, findings, size.width, lines_per_finding);
    match findings.len() {
        0 | 1 => content,
        count => content.with_note(format!("{count}, in full under Why")),
    }
}

pub fn render_full(context: &FrameContext, size: Size) -> PanelContent {
    let findings = &get_analysis(&context.snapshot).findings;
    render_list(context, findings, size.width, usize::MAX)
}
