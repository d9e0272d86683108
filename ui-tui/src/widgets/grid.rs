//! Lays panels out in rows, and draws each with its border, its scroll position and its cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Modifier;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Borders, Padding, Widget};

use super::styled_text::{muted, styled, truncate_line};
use super::{PanelContent, Target};
use crate::theme;

/// Below this height, panels have a rule on top and no box, which saves a line each.
const MIN_BOXED_HEIGHT: u16 = 28;

/// The inner size of a panel. `height` is an equal share; other panels get what this one does not
/// use.
#[derive(Clone, Copy)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

pub struct GridCell<'a> {
    weight: u16,
    build: Box<dyn FnOnce(Size) -> PanelContent + 'a>,
}

pub fn make_cell<'a>(weight: u16, build: impl FnOnce(Size) -> PanelContent + 'a) -> GridCell<'a> {
    let build = Box::new(build);
    GridCell { weight, build }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub entry: usize,
    /// The first entry that is shown.
    pub top_entry: usize,
}

/// The focus and cursor positions of one page.
#[derive(Debug, Default)]
pub struct PaneStates {
    pub focus: usize,
    cursors: Vec<Cursor>,
}

impl PaneStates {
    pub fn cursor_mut(&mut self, pane: usize) -> &mut Cursor {
        if self.cursors.len() <= pane {
            self.cursors.resize(pane + 1, Cursor::default());
        }
        &mut self.cursors[pane]
    }
}

/// The layout of a rendered frame, for handling the input that follows it.
#[derive(Default)]
pub struct RenderedFrame {
    pub panes: Vec<RenderedPane>,
    pub selected: Option<Target>,
}

pub struct RenderedPane {
    pub area: Rect,
    /// The area and index of each visible entry.
    pub entries: Vec<(Rect, usize)>,
}

fn make_border(is_boxed: bool) -> Block<'static> {
    let block = Block::new().padding(Padding::horizontal(1));
    let borders = if is_boxed { Borders::ALL } else { Borders::TOP };
    block.borders(borders).border_type(BorderType::Rounded)
}

/// Divides `total` among the rows by max-min fairness, up to `required_heights`. The last row gets
/// the remainder.
fn allocate_heights(required_heights: &[usize], total: u16) -> Vec<u16> {
    let mut heights = vec![0; required_heights.len()];
    for _ in 0..total {
        let unsatisfied_rows = (0..required_heights.len())
            .filter(|&row| usize::from(heights[row]) < required_heights[row]);
        let row = unsatisfied_rows.min_by_key(|&row| heights[row]);
        heights[row.unwrap_or(required_heights.len() - 1)] += 1;
    }
    heights
}

pub fn draw_grid(
    rows: Vec<Vec<GridCell>>,
    panes: &mut PaneStates,
    area: Rect,
    buf: &mut Buffer,
) -> RenderedFrame {
    let is_boxed = area.height >= MIN_BOXED_HEIGHT;
    let equal_share = Rect {
        height: area.height / rows.len() as u16,
        ..area
    };
    let build_row = |cells: Vec<GridCell>| {
        let weights = cells.iter().map(|cell| Constraint::Fill(cell.weight));
        let columns = Layout::horizontal(weights).spacing(u16::from(!is_boxed));
        let columns = columns.split(equal_share).to_vec();
        let build = |(cell, column): (GridCell, Rect)| {
            let inner = make_border(is_boxed).inner(column);
            let (width, height) = (inner.width.into(), inner.height.into());
            (column, (cell.build)(Size { width, height }))
        };
        cells.into_iter().zip(columns).map(build).collect()
    };
    let rows: Vec<Vec<(Rect, PanelContent)>> = rows.into_iter().map(build_row).collect();
    let get_required_height = |row: &Vec<(Rect, PanelContent)>| {
        let tallest = row.iter().map(|(_, content)| content.height()).max();
        tallest.unwrap_or(0) + 1 + usize::from(is_boxed)
    };
    let heights = allocate_heights(
        &Vec::from_iter(rows.iter().map(get_required_height)),
        area.height,
    );
    panes.focus = panes.focus.min(rows.iter().flatten().count() - 1);

    let mut rendered = RenderedFrame::default();
    let mut y = area.y;
    for (row, height) in rows.into_iter().zip(heights) {
        for (column, content) in row {
            let is_focused = rendered.panes.len() == panes.focus;
            let cursor = panes.cursor_mut(rendered.panes.len());
            let area = Rect {
                y,
                height,
                ..column
            };
            let pane = Pane {
                content,
                is_boxed,
                is_focused,
            };
            pane.draw(cursor, area, buf, &mut rendered);
        }
        y += height;
    }
    rendered
}

struct Pane {
    content: PanelContent,
    is_boxed: bool,
    is_focused: bool,
}

impl Pane {
    /// Keeps the cursor on an entry and in view, and returns the first entry shown.
    fn scroll_to_cursor(&self, cursor: &mut Cursor, height: usize) -> usize {
        let (entries, before) = (&self.content.entries, self.content.omitted.0);
        let last = entries.len().saturating_sub(1);
        let entry_index = cursor.entry.saturating_sub(before).min(last);
        // The earliest entry from which all up to `to` fit.
        let find_first_visible = |to: usize| {
            let mut used = 0;
            let fitting = entries.iter().take(to + 1).rev().take_while(|entry| {
                used += entry.lines.len();
                used <= height
            });
            to + 1 - fitting.count().max(1)
        };
        let top = cursor
            .top_entry
            .saturating_sub(before)
            .min(find_first_visible(last));
        let top = top.clamp(find_first_visible(entry_index), entry_index);
        (cursor.entry, cursor.top_entry) = (before + entry_index, before + top);
        top
    }

    fn draw(self, cursor: &mut Cursor, area: Rect, buf: &mut Buffer, rendered: &mut RenderedFrame) {
        let mut inner = make_border(self.is_boxed).inner(area);
        let width = usize::from(inner.width);
        // If only one line fits, an entry takes priority over the header.
        if let Some(header) = self.content.header.clone().filter(|_| inner.height > 1) {
            buf.set_line(inner.x, inner.y, &truncate_line(header, width), inner.width);
            (inner.y, inner.height) = (inner.y + 1, inner.height - 1);
        }
        let top = self.scroll_to_cursor(cursor, inner.height.into());
        let (before, after) = self.content.omitted;
        let mut pane = RenderedPane {
            area,
            entries: Vec::new(),
        };
        let mut hidden_below = after > 0;
        let mut y = inner.y;
        for (entry_index, entry) in (before..).zip(&self.content.entries).skip(top) {
            let available = usize::from(inner.bottom().saturating_sub(y));
            hidden_below |= entry.lines.len() > available;
            if available == 0 || inner.is_empty() {
                break;
            }
            let height = entry.lines.len().min(available) as u16;
            let entry_area = Rect { y, height, ..inner };
            for (row, line) in entry_area.rows().zip(&entry.lines) {
                buf.set_line(row.x, row.y, &truncate_line(line.clone(), width), row.width);
            }
            if self.is_focused && entry_index == cursor.entry {
                draw_cursor(entry_area, entry.target.is_some(), buf);
                rendered.selected = entry.target.clone();
            }
            pane.entries.push((entry_area, entry_index));
            y += height;
        }
        self.draw_border(area, [cursor.top_entry > 0, hidden_below], buf);
        rendered.panes.push(pane);
    }

    fn draw_border(&self, area: Rect, hidden: [bool; 2], buf: &mut Buffer) {
        let (border, title) = match self.is_focused {
            true => (theme::ACCENT, theme::ACCENT),
            false => (theme::RULE, theme::PLAIN),
        };
        let arrows = match hidden {
            [true, true] => " ↕ ",
            [true, false] => " ↑ ",
            [false, true] => " ↓ ",
            [false, false] => "",
        };
        let mut heading = Line::from(styled(format!(" {} ", self.content.title), title.bold()));
        if !self.content.note.is_empty() {
            heading.push_span(muted(format!("· {} ", self.content.note)));
        }
        let available = usize::from(area.width).saturating_sub(3 + arrows.chars().count());
        make_border(self.is_boxed)
            .border_style(border)
            .render(area, buf);
        let reset = theme::PLAIN
            .remove_modifier(Modifier::DIM)
            .fg(Default::default());
        if !area.is_empty() && available > 0 {
            let heading = truncate_line(heading, available).style(reset);
            buf.set_line(area.x + 1, area.y, &heading, available as u16);
            let arrows = Line::from(muted(arrows)).style(reset);
            let x = area.right() - 1 - arrows.width() as u16;
            buf.set_line(x, area.y, &arrows, 3);
        }
    }
}

/// Draws the cursor in the margin, so that it hides no colour and works without colour.
fn draw_cursor(entry: Rect, has_target: bool, buf: &mut Buffer) {
    let (glyph, style) = match has_target {
        true => ("▌", theme::ACCENT),
        false => ("▏", theme::MUTED),
    };
    for row in entry.rows() {
        buf.set_string(row.x.saturating_sub(1), row.y, glyph, style);
    }
    if has_target && entry.height == 1 {
        buf.set_style(entry, theme::STRONG);
    }
}
