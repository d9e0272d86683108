//! Switches the terminal to raw mode and the alternate screen, and restores it on every exit path.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use crossterm::event::{self, DisableMouseCapture, EnableMouseCapture, Event};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use signal_hook::SigId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// Large enough to flush a frame in one write, so that it is never seen partially drawn.
const FRAME_BUFFER_BYTES: usize = 1 << 18;
/// How long the input thread may outlive the dashboard.
const INPUT_POLL_PERIOD: Duration = Duration::from_millis(100);

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Restores the terminal. Blocks while another thread draws a frame or prints a panic message.
fn restore_terminal() {
    let _stdout_lock = io::stdout().lock();
    if IS_ACTIVE.swap(false, Ordering::AcqRel) {
        // A closed terminal cannot be restored, and the error cannot be reported.
        let _ = execute!(
            io::stdout(),
            DisableMouseCapture,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

/// Runs on a dedicated thread, because crossterm never returns from reading a terminal that has
/// hung up, and the program must still exit then.
fn read_input(events: &Sender<io::Result<Event>>) -> io::Result<()> {
    while IS_ACTIVE.load(Ordering::Acquire) {
        if event::poll(INPUT_POLL_PERIOD)? && events.send(event::read()).is_err() {
            break;
        }
    }
    Ok(())
}

pub struct Terminal {
    events: Receiver<io::Result<Event>>,
    /// Never dropped: ratatui's `Drop` panics if the terminal has hung up, and `restore_terminal`
    /// already shows the cursor.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    is_signalled: Arc<AtomicBool>,
    handlers: Vec<SigId>,
}

impl Terminal {
    pub fn enter() -> io::Result<Self> {
        if !io::stdout().is_terminal() {
            return Err(io::Error::other(
                "the dashboard needs a terminal; `run` and `report` print to a file or pipe",
            ));
        }
        let output = BufWriter::with_capacity(FRAME_BUFFER_BYTES, io::stdout());
        let (sender, events) = channel();
        let mut this = Self {
            events,
            screen: ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(output))?),
            is_signalled: Arc::default(),
            handlers: Vec::new(),
        };
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            let handler = signal_hook::flag::register(signal, Arc::clone(&this.is_signalled))?;
            this.handlers.push(handler);
        }
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let _stdout_lock = io::stdout().lock();
            restore_terminal();
            previous_hook(panic);
        }));
        terminal::enable_raw_mode()?;
        IS_ACTIVE.store(true, Ordering::Release);
        execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)?;
        std::thread::Builder::new()
            .name("input".into())
            .spawn(move || read_input(&sender).or_else(|error| sender.send(Err(error))))?;
        Ok(this)
    }

    pub fn next_event(&self, timeout: Duration) -> io::Result<Option<Event>> {
        match self.events.recv_timeout(timeout) {
            Ok(event) => event.map(Some),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => Ok(None),
        }
    }

    /// Whether a signal arrived, or another thread panicked and its message is on the screen.
    pub fn should_exit(&self) -> bool {
        self.is_signalled.load(Ordering::Relaxed) || !IS_ACTIVE.load(Ordering::Acquire)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        let _stdout_lock = io::stdout().lock();
        if IS_ACTIVE.load(Ordering::Acquire) {
            self.screen.draw(draw)?;
        }
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore_terminal();
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
    }
}
