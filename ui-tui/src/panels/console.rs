//! The last lines of a watched script's output, below every page.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Padding, Paragraph, Widget};
use thunkscope_traces::ScriptConsole;

use crate::theme;
use crate::widgets::styled_text::{muted, plain, strong};

/// The pane's fraction of the screen's height, as a divisor.
pub const HEIGHT_DIVISOR: u16 = 5;

pub fn draw_console(console: &ScriptConsole, area: Rect, buf: &mut Buffer) {
    let status = muted(format!("· {} ", console.get_status()));
    let block = Block::new()
        .borders(Borders::TOP)
        .border_style(theme::RULE)
        .padding(Padding::horizontal(1))
        .title(Line::from(vec![strong(" Script output "), status]));
    let lines = console.get_last_lines(block.inner(area).height.into());
    let lines: Vec<Line> = lines.into_iter().map(|line| plain(line).into()).collect();
    Paragraph::new(lines).block(block).render(area, buf);
}
