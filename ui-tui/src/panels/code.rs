//! A thunk's Python source and its HLO.

use std::collections::HashMap;

use thunkscope_model::ThunkId;
use thunkscope_traces::views::ThunkDetail;
use thunkscope_traces::{Workbench, text};

use crate::app::FrameContext;
use crate::theme;
use crate::widgets::styled_text::{muted, plain, styled, wrap_with_prefix};
use crate::widgets::{PanelContent, Size};

/// The number of Python lines shown before and after the thunk's line.
const CONTEXT_LINES: usize = 3;
/// Truncates the body of a fusion, which can be very long.
const MAX_HLO_LINES: usize = 400;

pub fn load_source_file<'a>(
    context: &FrameContext,
    thunk: ThunkId,
    workbench: &dyn Workbench,
    cache: &'a mut HashMap<String, Option<String>>,
) -> Option<&'a str> {
    let file = &text::get_thunk_frame(context.snapshot.program(), thunk)?.file;
    let text = cache.entry(file.clone());
    text.or_insert_with(|| workbench.read_source(file))
        .as_deref()
}

pub fn render_python(detail: &ThunkDetail, file: Option<&str>, size: Size) -> PanelContent {
    let Some(frame) = &detail.source else {
        return PanelContent::new("Python")
            .with_empty_message("The dump gives no location.", size.width);
    };
    let mut content = PanelContent::new("Python").with_note(match detail.info.source_inherited {
        true => format!(
            "{}, taken from a neighbour",
            text::format_short_location(frame)
        ),
        false => text::format_short_location(frame),
    });
    let thunk_line = frame.line as usize;
    let mut lines: Vec<(usize, &str)> = (1..)
        .zip(file.unwrap_or("").trim_start_matches('\u{feff}').lines())
        .skip(thunk_line.saturating_sub(CONTEXT_LINES + 1))
        .take_while(|&(number, _)| number <= thunk_line + CONTEXT_LINES)
        .collect();
    if lines.is_empty() {
        lines.extend(frame.text.as_deref().map(|line| (thunk_line, line)));
    }
    for (number, line) in lines {
        let line = line.replace('\t', "    ");
        let (mark, style) = match number == thunk_line {
            true => ("▶", theme::STRONG),
            false => (" ", theme::MUTED),
        };
        let margin = vec![styled(mark, theme::ACCENT), muted(format!("{number:>4} "))];
        match number == thunk_line {
            true => content.add_lines(wrap_with_prefix(margin, styled(line, style), size.width)),
            false => content.add_line([margin, vec![styled(line, style)]].concat()),
        }
    }
    let location = format!("{}:{}", frame.file, frame.line);
    if content.entries.is_empty() {
        content.add_paragraph(muted(format!("{} is not at hand", frame.file)), size.width);
    } else if location != text::format_short_location(frame) {
        content.add_paragraph(muted(location), size.width);
    }
    let mut callers: Vec<_> = detail
        .stack
        .iter()
        .filter(|&caller| caller != frame)
        .collect();
    callers.dedup_by_key(|caller| (&caller.file, caller.line));
    for caller in callers {
        let location = muted(format!("  from {} ", text::format_short_location(caller)));
        content.add_line(vec![location, plain(&caller.function)]);
    }
    content
}

pub fn render_hlo(detail: &ThunkDetail, size: Size) -> PanelContent {
    let mut content = PanelContent::new("HLO");
    let mut lines = detail.info.hlo.lines();
    for line in lines.by_ref().take(MAX_HLO_LINES) {
        content.add_paragraph(plain(line), size.width);
    }
    match lines.count() {
        0 => {}
        omitted_count => content.add_line(muted(format!(
            "and {}",
            text::format_plural(omitted_count as f64, "more line")
        ))),
    }
    content
}
