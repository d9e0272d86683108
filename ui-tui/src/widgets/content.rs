//! A panel's content: lines, grouped into entries that the cursor can select.

use ratatui::text::{Line, Span};
use thunkscope_model::ThunkId;

use super::styled_text::{muted, styled, wrap_spans};
use crate::theme;

/// The object that an entry refers to, which key actions apply to.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Thunk(ThunkId),
    Branch(ThunkId, u32),
    /// Start and end, in nanoseconds.
    Time(f64, f64),
    Module(String),
}

impl Target {
    pub fn thunk(&self) -> Option<ThunkId> {
        match *self {
            Self::Thunk(thunk) | Self::Branch(thunk, _) => Some(thunk),
            _ => None,
        }
    }
}

pub struct Entry {
    pub lines: Vec<Line<'static>>,
    pub target: Option<Target>,
}

#[derive(Default)]
pub struct PanelContent {
    pub title: String,
    /// Shown beside the title.
    pub note: String,
    /// Stays fixed while the entries scroll.
    pub header: Option<Line<'static>>,
    pub entries: Vec<Entry>,
    /// For a virtualized list: the numbers of entries omitted before and after `entries`.
    pub omitted: (usize, usize),
}

impl PanelContent {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.into(),
            ..Self::default()
        }
    }

    pub fn with_note(mut self, note: impl Into<String>) -> Self {
        self.note = note.into();
        self
    }

    pub fn add_entry(&mut self, target: Option<Target>, lines: Vec<Line<'static>>) {
        self.entries.push(Entry { lines, target });
    }

    pub fn add_line(&mut self, line: impl Into<Line<'static>>) {
        self.add_entry(None, vec![line.into()]);
    }

    pub fn add_lines(&mut self, lines: Vec<Line<'static>>) {
        lines.into_iter().for_each(|line| self.add_line(line));
    }

    pub fn add_paragraph(&mut self, span: Span<'static>, width: usize) {
        self.add_lines(wrap_spans([span], width));
    }

    /// Adds a blank line, unless the panel is empty.
    pub fn add_blank_line(&mut self) {
        if !self.entries.is_empty() {
            self.add_line("");
        }
    }

    /// Shows `message` if the panel has no entries.
    pub fn with_empty_message(mut self, message: &str, width: usize) -> Self {
        if self.entries.is_empty() {
            self.header = None;
            self.add_paragraph(muted(message), width);
        }
        self
    }

    pub fn height(&self) -> usize {
        let lines: usize = self.entries.iter().map(|entry| entry.lines.len()).sum();
        lines + usize::from(self.header.is_some()) + self.omitted.0 + self.omitted.1
    }

    /// Appends `section` below, with its title as a heading. An empty section is omitted.
    pub fn add_section(&mut self, section: Self) {
        if section.entries.is_empty() {
            return;
        }
        self.add_blank_line();
        let mut heading = Line::from(styled(&section.title, theme::ACCENT.bold()));
        if !section.note.is_empty() {
            heading.push_span(muted(format!(" · {}", section.note)));
        }
        self.add_line(heading);
        self.add_lines(section.header.into_iter().collect());
        self.entries.extend(section.entries);
    }

    pub fn with_sections(mut self, sections: impl IntoIterator<Item = Self>) -> Self {
        sections
            .into_iter()
            .for_each(|section| self.add_section(section));
        self
    }
}
