//! Styling, truncation, padding and wrapping of text.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use thunkscope_traces::text;
use thunkscope_traces::text::{ABSENT, format_rate};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::theme;

pub fn styled(content: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::sanitize(content.as_ref()).into_owned(), style)
}

pub fn plain(content: impl AsRef<str>) -> Span<'static> {
    styled(content, theme::PLAIN)
}

pub fn muted(content: impl AsRef<str>) -> Span<'static> {
    styled(content, theme::MUTED)
}

pub fn strong(content: impl AsRef<str>) -> Span<'static> {
    styled(content, theme::STRONG)
}

pub fn render_duration(ns: impl Into<Option<f64>>) -> Span<'static> {
    ns.into()
        .map_or_else(|| muted(ABSENT), |ns| plain(text::format_duration(ns)))
}

pub fn render_source(source: &Option<String>) -> Span<'static> {
    muted(source.as_deref().unwrap_or(""))
}

pub fn format_per_second(rate: f64) -> String {
    format!("{}/s", format_rate(rate))
}

/// `label value  label value`, on as many lines as it takes.
pub fn render_metrics(metrics: &[(&str, String)], width: usize) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for (label, value) in metrics {
        let metric = Line::from(vec![muted(format!("{label} ")), plain(value)]);
        match lines.last_mut() {
            Some(line) if line.width() + 2 + metric.width() <= width => {
                line.push_span("  ");
                line.extend(metric);
            }
            _ => lines.push(metric),
        }
    }
    lines
}

/// Splits `content` into its longest prefix that fits in `width` columns, and the rest.
fn split_at_width(content: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let overflow = content.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    content.split_at(overflow.map_or(content.len(), |(index, _)| index))
}

/// Truncates `line` with an ellipsis if it is wider than `width`.
pub fn truncate_line(mut line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let mut available_width = width.saturating_sub(1);
    for span in std::mem::take(&mut line.spans) {
        if span.width() > available_width {
            let (start, _) = split_at_width(&span.content, available_width);
            let ellipsis = if width > 0 { "…" } else { "" };
            line.push_span(Span::styled(format!("{start}{ellipsis}"), span.style));
            break;
        }
        available_width -= span.width();
        line.push_span(span);
    }
    line
}

/// As [`truncate_line`], but keeps the numeric suffix of `fusion.12` or `train.py:40`, which
/// distinguishes names.
pub fn truncate_name(mut line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let numbered = line.spans.last().and_then(|last| {
        let stem = last.content.trim_end_matches(|c: char| c.is_ascii_digit());
        let stem = stem.strip_suffix(['.', ':'])?;
        let number = Span::styled(last.content[stem.len()..].to_owned(), last.style);
        Some((Span::styled(stem.to_owned(), last.style), number))
    });
    match numbered.filter(|(_, number)| 2 * number.width() <= width) {
        Some((stem, number)) => {
            line.spans.pop();
            line.push_span(stem);
            line = truncate_line(line, width - number.width());
            line.push_span(number);
            line
        }
        None => truncate_line(line, width),
    }
}

pub fn make_spaces(width: usize) -> Span<'static> {
    Span::raw(" ".repeat(width))
}

/// Pads or truncates `line` to exactly `width` columns.
pub fn pad_line(line: impl Into<Line<'static>>, width: usize) -> Line<'static> {
    let mut line = truncate_line(line.into(), width);
    line.push_span(make_spaces(width - line.width()));
    line
}

/// Right-aligns `right`, and truncates `left` to the remaining width.
pub fn justify_line(left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    let right = truncate_line(right, width);
    let available_width = width - right.width();
    let mut line = pad_line(
        truncate_name(left, available_width.saturating_sub(1)),
        available_width,
    );
    line.extend(right);
    line
}

/// Wraps `content` after `prefix`, and indents the later lines by the width of `prefix`.
pub fn wrap_with_prefix(
    prefix: impl Into<Line<'static>>,
    content: Span<'static>,
    width: usize,
) -> Vec<Line<'static>> {
    let prefix = prefix.into();
    let indent = Line::from(make_spaces(prefix.width()));
    let lines = wrap_spans([content], width.saturating_sub(prefix.width()));
    let prefixes = std::iter::once(prefix).chain(std::iter::repeat(indent));
    let join =
        |(prefix, line): (Line<'static>, Line<'static>)| prefix.into_iter().chain(line).collect();
    prefixes.zip(lines).map(join).collect()
}

/// Breaks at spaces, and inside a word only if it is longer than a line.
pub fn wrap_spans(
    spans: impl IntoIterator<Item = Span<'static>>,
    width: usize,
) -> Vec<Line<'static>> {
    // Any character fits in two columns, so every line consumes at least one character.
    let width = width.max(2);
    let mut lines = Vec::new();
    let (mut line, mut used) = (Line::default(), 0);
    for span in spans {
        for mut word in span.content.split_inclusive(' ') {
            while used + word.trim_end().width() > width {
                if used == 0 || word.trim_end().width() > width {
                    let (start, rest) = split_at_width(word, width.saturating_sub(used));
                    line.push_span(Span::styled(start.to_owned(), span.style));
                    word = rest;
                }
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            let (word, _) = split_at_width(word, width - used);
            used += word.width();
            line.push_span(Span::styled(word.to_owned(), span.style));
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrap_text(content: &str, width: usize) -> Vec<String> {
        let lines = wrap_spans([plain(content)], width);
        lines.iter().map(|line| line.to_string()).collect()
    }

    #[test]
    fn wide_characters_never_exceed_width() {
        assert_eq!(
            truncate_line(plain("名前名前").into(), 6).to_string(),
            "名前…"
        );
        assert_eq!(pad_line(plain("名前名前"), 6).width(), 6);
        assert_eq!(wrap_text("名前名前", 5), ["名前", "名前"]);
    }

    #[test]
    fn truncated_name_keeps_numeric_suffix() {
        let truncate = |name, width| truncate_name(plain(name).into(), width).to_string();
        assert_eq!(truncate("programs.py:155", 12), "program…:155");
        assert_eq!(truncate("add_fusion.7", 8), "add_f….7");
        assert_eq!(truncate("add_fusion", 8), "add_fus…");
        assert_eq!(truncate("copy.1234", 6), "copy.…");
    }

    #[test]
    fn wrapping_keeps_every_word() {
        assert_eq!(wrap_text("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap_text("a bcdefghij k", 5), ["a bcd", "efghi", "j k"]);
    }
}
