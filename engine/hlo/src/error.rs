//! Errors that show the offending source text.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub(crate) const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// Why a module or a buffer assignment was rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    location: Option<Box<SourceLocation>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct SourceLocation {
    origin: String,
    line: usize,
    column: usize,
    /// The part of the line around the error, since a line can hold megabytes.
    excerpt: String,
    underlined: Range<usize>,
}

const EXCERPT_BYTES: usize = 60;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            location: None,
        }
    }

    pub(crate) fn from_span(origin: &str, text: &str, span: Range<usize>, message: String) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start]
            .rfind(LINE_ENDS)
            .map_or(0, |newline| newline + 1);
        let line_end = text[start..]
            .find(LINE_ENDS)
            .map_or(text.len(), |newline| start + newline);
        let end =
            text.ceil_char_boundary(span.end.clamp(start, line_end.min(start + EXCERPT_BYTES)));
        let from = text.floor_char_boundary(start.saturating_sub(EXCERPT_BYTES).max(line_start));
        let to = text.ceil_char_boundary(line_end.min(end + EXCERPT_BYTES / 2));
        let before = &text[..line_start];
        let location = SourceLocation {
            origin: origin.to_owned(),
            line: before.matches(LINE_ENDS).count() - before.matches("\r\n").count() + 1,
            column: text[line_start..start].chars().count() + 1,
            excerpt: text[from..to].to_owned(),
            underlined: start - from..end - from,
        };
        Self {
            message,
            location: Some(Box::new(location)),
        }
    }

    /// The error message, without the source location.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The 1-based line and column.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.location
            .as_ref()
            .map(|location| (location.line, location.column))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(location) = &self.location else {
            return f.write_str(&self.message);
        };
        let snippet = Snippet::source(&location.excerpt)
            .line_start(location.line)
            .annotation(AnnotationKind::Primary.span(location.underlined.clone()));
        let title = format!(
            "{}:{}:{}: {}",
            location.origin, location.line, location.column, self.message
        );
        let report = [Level::ERROR.no_name().primary_title(title).element(snippet)];
        f.write_str(&Renderer::plain().render(&report))
    }
}

impl std::error::Error for Error {}
