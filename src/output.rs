//! Standard output and standard error.

use std::fmt::Display;
use std::io;
use std::io::{BufWriter, ErrorKind, IsTerminal, Stdout, Write};

use anyhow::Context;
use thunkscope_traces::text::sanitize;

/// Sentences are hard to read in longer lines.
const MAX_WIDTH: usize = 110;
/// The capacity of a pipe.
const BUFFER_BYTES: usize = 64 << 10;

/// The space for a report, in characters. A file or a pipe has unlimited height.
#[derive(Clone, Copy)]
pub struct TerminalSize {
    pub width: usize,
    pub height: usize,
}

impl TerminalSize {
    fn from_stream(stream: impl IsTerminal) -> Self {
        let terminal = stream.is_terminal().then(crossterm::terminal::size);
        match terminal {
            Some(Ok((columns @ 1.., rows @ 1..))) => Self {
                width: usize::from(columns).min(MAX_WIDTH),
                // The shell's prompt takes the last row.
                height: usize::from(rows) - 1,
            },
            _ => Self {
                width: MAX_WIDTH,
                height: usize::MAX,
            },
        }
    }
}

/// A reader such as `head` may close the pipe early, which is not an error.
fn print_with(write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> anyhow::Result<()> {
    let mut stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_stdout(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    print_with(|stdout| stdout.write_all(text.as_ref()))
}

/// Prints a report as one JSON object, or as its `text`.
pub fn print_report(
    json: bool,
    report: &impl serde::Serialize,
    text: impl FnOnce(TerminalSize) -> String,
) -> anyhow::Result<()> {
    if !json {
        return print_stdout(text(TerminalSize::from_stream(io::stdout())));
    }
    print_with(|stdout| {
        serde_json::to_writer(&mut *stdout, report)?;
        writeln!(stdout)
    })
}

/// Writes `message` to standard error, sanitized, since it may quote names with terminal control
/// characters.
pub fn print_stderr(message: impl AsRef<str>) {
    let lines: Vec<_> = message.as_ref().lines().map(sanitize).collect();
    // If standard error is closed, the failure cannot be reported.
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

pub fn get_stderr_width() -> usize {
    TerminalSize::from_stream(io::stderr()).width
}

/// Writes `report` as one line, after a line break that ends any unfinished line of a command.
pub fn print_json_to_stderr(report: &impl serde::Serialize) {
    if let Ok(json) = serde_json::to_string(report) {
        // If standard error is closed, the failure cannot be reported.
        let _ = writeln!(io::stderr(), "\n{json}");
    }
}

/// Prints `message` with a `label` such as `error` or `note`.
pub fn print_diagnostic(label: &str, message: impl Display) {
    print_stderr(format!("{label}: {message}"));
}
