//! A table that drops columns, least important first, as the width shrinks.

use ratatui::text::Line;

use super::styled_text::{make_spaces, muted, pad_line, truncate_line, truncate_name};
use super::{PanelContent, Target};

pub const COLUMN_GAP: usize = 2;
pub const NUMERIC_WIDTH: usize = 7;

#[derive(Clone)]
pub struct Column {
    title: String,
    /// A numeric column always has this width, so that the layout is stable while its values
    /// change. A text column has at least this width, and more if its text is longer and fits.
    width: usize,
    is_numeric: bool,
    /// The column with the highest value is dropped first; one with zero is never dropped.
    drop_priority: u8,
}

impl Column {
    pub fn text(title: &str, width: usize) -> Self {
        Self {
            title: title.into(),
            width,
            is_numeric: false,
            drop_priority: 0,
        }
    }

    pub fn numeric(title: &str) -> Self {
        Self {
            is_numeric: true,
            ..Self::text(title, Line::from(title).width().max(NUMERIC_WIDTH))
        }
    }

    pub fn with_drop_priority(mut self, priority: u8) -> Self {
        self.drop_priority = priority;
        self
    }
}

pub struct Table<const N: usize> {
    columns: [Column; N],
    rows: Vec<(Option<Target>, [Line<'static>; N])>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [Column; N]) -> Self {
        let rows = Vec::new();
        Self { columns, rows }
    }

    pub fn add_row(&mut self, target: Option<Target>, cells: [Line<'static>; N]) {
        self.rows.push((target, cells));
    }

    /// The width of each column; zero for a dropped column.
    fn compute_widths(&self, width: usize) -> [usize; N] {
        let natural: [usize; N] = std::array::from_fn(|index| {
            let column = &self.columns[index];
            match self.rows.iter().map(|row| row.1[index].width()).max() {
                None | Some(0) => 0,
                Some(widest) if column.is_numeric => widest.max(column.width),
                Some(widest) => widest.max(Line::from(column.title.as_str()).width()),
            }
        });
        let mut widths: [usize; N] =
            std::array::from_fn(|index| match self.columns[index].is_numeric {
                true => natural[index],
                false => natural[index].min(self.columns[index].width),
            });
        let total = |widths: &[usize]| {
            let shown = widths.iter().filter(|&&width| width > 0);
            shown.map(|width| width + COLUMN_GAP).sum::<usize>()
        };
        while total(&widths) > width + COLUMN_GAP {
            let shown =
                (0..N).filter(|&index| widths[index] > 0 && self.columns[index].drop_priority > 0);
            match shown.max_by_key(|&index| self.columns[index].drop_priority) {
                Some(index) => widths[index] = 0,
                None => break,
            }
        }
        // If no more columns can be dropped, the widest text column is narrowed.
        for _ in width + COLUMN_GAP..total(&widths) {
            let texts =
                (0..N).filter(|&index| !self.columns[index].is_numeric && widths[index] > 1);
            match texts.max_by_key(|&index| widths[index]) {
                Some(index) => widths[index] -= 1,
                None => break,
            }
        }
        for _ in total(&widths)..width + COLUMN_GAP {
            let truncated = (0..N).filter(|&index| (1..natural[index]).contains(&widths[index]));
            match truncated.min_by_key(|&index| widths[index]) {
                Some(index) => widths[index] += 1,
                None => break,
            }
        }
        widths
    }

    /// Appends this table's rows to `content`, and sets its header.
    pub fn render_into(self, mut content: PanelContent, width: usize) -> PanelContent {
        let widths = self.compute_widths(width);
        let line = |cells: [Line<'static>; N]| {
            let mut line = Line::default();
            let cells = cells.into_iter().zip(&self.columns).zip(widths);
            for ((cell, column), width) in cells.filter(|&(_, width)| width > 0) {
                if !line.spans.is_empty() {
                    line.push_span(make_spaces(COLUMN_GAP));
                }
                if column.is_numeric {
                    line.push_span(make_spaces(width.saturating_sub(cell.width())));
                    line.extend(truncate_line(cell, width));
                } else {
                    line.extend(pad_line(truncate_name(cell, width), width));
                }
            }
            line
        };
        if self.columns.iter().any(|column| !column.title.is_empty()) {
            let titles = self.columns.each_ref().map(|c| muted(&c.title).into());
            content.header = Some(line(titles));
        }
        for (target, cells) in self.rows {
            content.add_entry(target, vec![line(cells)]);
        }
        content
    }
}
