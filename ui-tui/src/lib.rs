//! The terminal dashboard.
//!
//! `app` holds the UI state and applies input events to it. Each frame, `screen` draws one snapshot
//! of the store through `panels`, which only present its queries as `widgets`.

mod app;
mod keys;
mod panels;
mod screen;
mod tab;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod widgets;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thunkscope_traces::Workbench;

use app::App;
use terminal::Terminal;

/// The polling interval for the store.
const REFRESH_PERIOD: Duration = Duration::from_millis(50);
/// On a large program, the refresh period is this multiple of the frame time, which bounds CPU use,
/// but at most [`MAX_REFRESH_PERIOD`].
const PERIOD_PER_FRAME_TIME: u32 = 12;
const MAX_REFRESH_PERIOD: Duration = Duration::from_secs(1);
/// A key may send the program a control command, which takes effect within this delay.
const REFRESH_DELAY_AFTER_INPUT: Duration = Duration::from_millis(20);

/// Shows the dashboard until the user quits or a signal ends it. The terminal is restored on every
/// exit path, including a panic.
pub fn run(workbench: Arc<dyn Workbench>) -> io::Result<()> {
    let mut terminal = Terminal::enter()?;
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut app = App::new(workbench, colour);
    let mut next_refresh = Instant::now();
    let mut has_input = true;
    while !app.should_quit && !terminal.should_exit() {
        let started = Instant::now();
        let is_refresh_due = started >= next_refresh;
        if (is_refresh_due && app.refresh()) || has_input {
            terminal.draw(|frame| screen::draw_frame(&mut app, frame.buffer_mut()))?;
        }
        if is_refresh_due {
            next_refresh = started
                + (started.elapsed() * PERIOD_PER_FRAME_TIME)
                    .clamp(REFRESH_PERIOD, MAX_REFRESH_PERIOD);
        }
        // Input acts on the last rendered frame, so a frame is drawn after each event.
        let event = terminal.next_event(next_refresh.saturating_duration_since(Instant::now()))?;
        has_input = event.is_some_and(|event| app.handle_event(&event));
        if has_input {
            next_refresh = next_refresh.min(Instant::now() + REFRESH_DELAY_AFTER_INPUT);
        }
    }
    Ok(())
}
