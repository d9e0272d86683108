//! Mid-lightness colours on the terminal's default background, legible on light and dark themes.
//! Every meaning that a colour conveys is also conveyed by text or a glyph.

use ratatui::style::{Color, Style};
use thunkscope_model::EdgeReason;

const fn make_indexed_style(index: u8) -> Style {
    Style::new().fg(Color::Indexed(index))
}

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = PLAIN.bold();
pub const MUTED: Style = make_indexed_style(244);
pub const RULE: Style = make_indexed_style(243).dim();
pub const ACCENT: Style = make_indexed_style(32);
pub const SUCCESS: Style = make_indexed_style(35);
pub const WARNING: Style = make_indexed_style(136);
pub const ERROR: Style = make_indexed_style(167);
pub const CRITICAL: Style = make_indexed_style(166);
pub const QUEUE: Style = make_indexed_style(37);
pub const STREAM: Style = make_indexed_style(98);
pub const CONTROL_FLOW: Style = make_indexed_style(67);

pub const CRITICAL_MARK: &str = "◆";
pub const BREAKPOINT_MARK: &str = "●";

pub fn get_branch_style(index: usize) -> Style {
    const BRANCHES: [Style; 6] = [
        ACCENT,
        CRITICAL,
        SUCCESS,
        make_indexed_style(169),
        WARNING,
        STREAM,
    ];
    BRANCHES[index % BRANCHES.len()]
}

pub fn get_reason_style(reason: EdgeReason) -> Style {
    match reason {
        EdgeReason::Data => MUTED,
        EdgeReason::Reuse => WARNING,
        EdgeReason::Token => QUEUE,
        EdgeReason::Communicator => STREAM,
    }
}
