//! One file for each panel. Each formats a query result as lines, and does no analysis.

pub mod branches;
pub mod chrome;
pub mod code;
pub mod conflicts;
pub mod console;
pub mod detail;
pub mod findings;
pub mod help;
pub mod loops;
pub mod overview;
pub mod queues;
pub mod span;
pub mod startup;
pub mod status;
pub mod streams;
pub mod thunks;
pub mod timeline;
pub mod why;

use ratatui::text::Span;
use thunkscope_model::ThunkId;
use thunkscope_recorder::Breakpoint;
use thunkscope_traces::text;

use crate::app::FrameContext;
use crate::theme;
use crate::widgets::GridCell;
use crate::widgets::styled_text::{muted, plain, styled};

/// Rows of panels.
type Grid<'a> = Vec<Vec<GridCell<'a>>>;

/// The minimum width at which text panels are laid out side by side.
const WIDE_LAYOUT_WIDTH: u16 = 120;

impl FrameContext {
    pub(crate) fn get_thunk_name(&self, thunk: ThunkId) -> &str {
        let info = self.snapshot.program().thunks.get(thunk);
        info.map_or("unknown thunk", |info| &info.name)
    }

    fn render_thunk_source(&self, thunk: ThunkId) -> Span<'static> {
        let frame = text::get_thunk_frame(self.snapshot.program(), thunk);
        muted(frame.map(text::format_short_location).unwrap_or_default())
    }

    fn render_breakpoint_mark(&self, thunk: ThunkId, branch: Option<u32>) -> Span<'static> {
        let breakpoints = self.control().map(|control| control.breakpoints());
        match breakpoints
            .is_some_and(|breakpoints| breakpoints.contains(&Breakpoint { thunk, branch }))
        {
            true => styled(format!("{} ", theme::BREAKPOINT_MARK), theme::ERROR),
            false => plain(""),
        }
    }

    /// Formats the time elapsed since `start_ns`.
    fn format_elapsed(&self, start_ns: f64) -> String {
        text::format_duration((self.status.now_ns - start_ns).max(0.0))
    }
}
