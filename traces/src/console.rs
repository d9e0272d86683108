//! The recent output and the status of a watched script, for a dashboard that has taken its terminal.

use parking_lot::Mutex;

/// The output is trimmed to this many bytes when it reaches twice as many.
const RETAINED_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct ScriptConsole(Mutex<ConsoleState>);

#[derive(Default)]
struct ConsoleState {
    output: Vec<u8>,
    status: Option<String>,
    revision: u64,
}

impl ScriptConsole {
    pub fn append_output(&self, data: &[u8]) {
        let mut state = self.0.lock();
        state.output.extend_from_slice(data);
        if state.output.len() >= 2 * RETAINED_BYTES {
            let excess = state.output.len() - RETAINED_BYTES;
            state.output.drain(..excess);
        }
        state.revision += 1;
    }

    /// `status` says how the script ended.
    pub fn set_status(&self, status: String) {
        let mut state = self.0.lock();
        state.status = Some(status);
        state.revision += 1;
    }

    pub fn get_status(&self) -> String {
        self.0.lock().status.clone().unwrap_or("running".into())
    }

    /// Changes whenever the output or the status does.
    pub fn get_revision(&self) -> u64 {
        self.0.lock().revision
    }

    /// The last `line_count` lines, without colour codes and without text that a carriage return
    /// has overwritten. They are not sanitized.
    pub fn get_last_lines(&self, line_count: usize) -> Vec<String> {
        let state = self.0.lock();
        let text = String::from_utf8_lossy(&state.output);
        let mut lines: Vec<_> = text
            .lines()
            .rev()
            .take(line_count)
            .map(clean_line)
            .collect();
        lines.reverse();
        lines
    }
}

fn clean_line(line: &str) -> String {
    let visible = line.rsplit('\r').find(|segment| !segment.is_empty());
    let mut segments = visible.unwrap_or_default().split("\x1b[");
    let first = segments.next();
    // A control sequence ends with a character from `@` to `~`.
    let rest =
        segments.filter_map(|segment| Some(segment.split_once(|c| matches!(c, '@'..='~'))?.1));
    first.into_iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_lines_omit_colour_codes_and_overwritten_text() {
        let console = ScriptConsole::default();
        console.append_output(&[b'x'; 3 * RETAINED_BYTES]);
        console.append_output(b"\nfirst\n\x1b[1;31mloss\x1b[0m 3\n10%\r20");
        console.append_output(b"%\r");
        assert_eq!(console.get_last_lines(3), ["first", "loss 3", "20%"]);
        assert!(console.0.lock().output.len() < 2 * RETAINED_BYTES);
    }
}
