//! Users' text, source locations and thunk names, as every view shows them.

use core::fmt::NumBuffer;
use std::borrow::Cow;

use thunkscope_model::{Frame, ProgramInfo, ThunkId};

/// Makes users' text safe for one line of a terminal: white space becomes a space, and every other
/// character that moves the cursor or reorders text becomes U+FFFD.
pub fn sanitize(text: &str) -> Cow<'_, str> {
    fn is_terminal_control(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    text.chars()
        .map(|c| match c {
            '\t' | '\n' | '\r' => ' ',
            c if is_terminal_control(c) => char::REPLACEMENT_CHARACTER,
            c => c,
        })
        .collect()
}

/// `train.py:12`.
pub fn format_short_location(frame: &Frame) -> String {
    let name = frame.file.rsplit(['/', '\\']).next().unwrap_or_default();
    [name, ":", frame.line.format_into(&mut NumBuffer::new())].concat()
}

/// The Python line that a thunk comes from.
pub fn get_thunk_frame(program: &ProgramInfo, thunk: ThunkId) -> Option<&Frame> {
    let frame = program.thunks.get(thunk)?.source?;
    program.frames.get(frame)
}

/// `/home/me/train.py:12`.
pub fn format_full_location(program: &ProgramInfo, thunk: ThunkId) -> Option<String> {
    let frame = get_thunk_frame(program, thunk)?;
    Some(
        [
            &frame.file,
            ":",
            frame.line.format_into(&mut NumBuffer::new()),
        ]
        .concat(),
    )
}

/// `dot.3 (train.py:12)`, or the name alone.
pub fn format_thunk(program: &ProgramInfo, thunk: ThunkId) -> String {
    let Some(info) = program.thunks.get(thunk) else {
        return format!("thunk {thunk}");
    };
    match get_thunk_frame(program, thunk) {
        Some(frame) => format!("{} ({})", info.name, format_short_location(frame)),
        None => info.name.clone(),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub fn format_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sanitize_replaces_terminal_control_characters() {
        assert_eq!(
            sanitize("a\x1b[2J\u{9b}\u{202e}b\nc"),
            "a\u{fffd}[2J\u{fffd}\u{fffd}b c"
        );
        assert_eq!(sanitize("größe 名前"), "größe 名前");
    }
}
