//! Lays out a report for a terminal, and sanitizes all of its text.

use thunkscope_text::sanitize;

pub(super) struct TextWriter {
    width: usize,
    text: String,
}

impl TextWriter {
    pub fn new(width: usize) -> Self {
        Self {
            width: width.max(40),
            text: String::new(),
        }
    }

    pub fn write_blank_line(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn write_heading(&mut self, heading: &str) {
        self.write_blank_line();
        self.write_paragraph("", heading);
    }

    /// A paragraph beside a short label.
    pub fn write_item(&mut self, label: &str, text: &str) {
        self.write_paragraph(&format!("{label:<10}"), text);
    }

    /// Wraps `text` after `prefix`, with later lines indented by the length of `prefix`.
    pub fn write_paragraph(&mut self, prefix: &str, text: &str) {
        let indent = prefix.chars().count();
        self.text.push_str(prefix);
        let mut column = indent;
        for word in sanitize(text).split(' ').filter(|word| !word.is_empty()) {
            let length = word.chars().count();
            if column > indent && column + 1 + length > self.width {
                self.text.push('\n');
                self.text.extend(std::iter::repeat_n(' ', indent));
                column = indent;
            } else if column > indent {
                self.text.push(' ');
                column += 1;
            }
            self.text.push_str(word);
            column += length;
        }
        self.text.push('\n');
    }

    /// `align` has `<` or `>` for each column. The last column is truncated to the width.
    pub fn write_table(&mut self, align: &str, rows: &[Vec<String>]) {
        let length = |cell: &String| cell.chars().count();
        let get_max_width = |column| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(length)
                .max()
        };
        let widths: Vec<usize> = (0..align.len())
            .map(|column| get_max_width(column).unwrap_or(0))
            .collect();
        let mut line = String::new();
        for row in rows {
            line.clear();
            let mut last_column_start = 0;
            for ((cell, &width), align) in row.iter().zip(&widths).zip(align.chars()) {
                if width == 0 {
                    continue;
                }
                let (cell, length) = (sanitize(cell), length(cell));
                let padding =
                    std::iter::repeat_n(' ', width.min(self.width).saturating_sub(length));
                last_column_start = line.chars().count();
                line += "  ";
                if align == '>' {
                    line.extend(padding);
                    line += &cell;
                } else {
                    line += &cell;
                    line.extend(padding);
                }
            }
            let line = line.trim_end();
            let max_width = self.width.max(last_column_start + 16);
            if line.chars().count() > max_width {
                self.text
                    .extend(line.chars().take(max_width - 1).chain(['…']));
            } else {
                self.text.push_str(line);
            }
            self.text.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}
