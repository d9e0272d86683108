//! A position in HLO text, and the parsers for keywords, numbers and strings.

use std::borrow::Cow;
use std::ops::Range;

use crate::Dims;
use crate::error::LINE_ENDS;
use crate::limits::MAX_ARRAY_BYTES;

/// A parse error that has no file name yet.
#[derive(Debug)]
pub(crate) struct ParseError {
    pub span: Range<usize>,
    pub message: String,
}

pub(crate) type ParseResult<T> = Result<T, Box<ParseError>>;

#[cold]
pub(crate) fn fail_at<T>(span: Range<usize>, message: impl Into<String>) -> ParseResult<T> {
    Err(Box::new(ParseError {
        span,
        message: message.into(),
    }))
}

/// Every method skips the space and comments before what it reads, and stops at an ASCII
/// character, so the position is always at a character boundary.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    pub position: usize,
}

fn is_word_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.' | b'-' | b'#' | b'+')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            position: text.len() - text.trim_prefix('\u{feff}').len(),
        }
    }

    /// Returns a cursor that is restricted to `span`.
    pub fn with_span(&self, span: Range<usize>) -> Self {
        Self {
            text: &self.text[..span.end],
            position: span.start,
        }
    }

    /// Returns the span of `substring`, which this cursor must have returned.
    pub fn get_span(&self, substring: &str) -> Range<usize> {
        let span = self.text.substr_range(substring);
        span.expect("the string is a part of the text").into()
    }

    pub fn remaining_text(&self) -> &'a str {
        &self.text[self.position..]
    }

    /// Returns the next byte without skipping whitespace.
    pub fn peek_raw(&self) -> Option<u8> {
        self.text.as_bytes().get(self.position).copied()
    }

    /// Skips whitespace and comments, and returns the position of the next token.
    #[inline]
    pub fn skip_space(&mut self) -> usize {
        match self.peek_raw() {
            Some(b'!'..=b'.' | b'0'..=b'~') => self.position,
            _ => self.skip_space_slow(),
        }
    }

    fn skip_space_slow(&mut self) -> usize {
        loop {
            match self.text.as_bytes()[self.position..] {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => self.position += 1,
                // Text pasted from a web page is indented with no-break spaces.
                [0xc2, 0xa0, ..] => self.position += 2,
                [b'/', b'*', ..] => self.skip_past("*/"),
                [b'/', b'/', ..] => {
                    self.position += self
                        .remaining_text()
                        .find(LINE_ENDS)
                        .unwrap_or(self.remaining_text().len())
                }
                _ => return self.position,
            }
        }
    }

    pub fn skip_past(&mut self, end: &str) {
        self.position = self
            .remaining_text()
            .find(end)
            .map_or(self.text.len(), |found| self.position + found + end.len());
    }

    pub fn peek(&mut self) -> Option<u8> {
        self.skip_space();
        self.peek_raw()
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.position += usize::from(found);
        found
    }

    pub fn eat_str(&mut self, text: &str) -> bool {
        self.skip_space();
        let found = self.remaining_text().starts_with(text);
        self.position += if found { text.len() } else { 0 };
        found
    }

    /// Consumes `word` only if it is a whole token, not the prefix of a longer one.
    pub fn eat_word(&mut self, word: &str) -> bool {
        let start = self.skip_space();
        let found = self.remaining_text().starts_with(word) && self.read_word() == word;
        self.position = if found { self.position } else { start };
        found
    }

    pub fn expect(&mut self, byte: u8) -> ParseResult<()> {
        if self.eat(byte) {
            Ok(())
        } else {
            self.fail_expected(&format!("`{}`", byte as char))
        }
    }

    pub fn expect_end(&mut self) -> ParseResult<()> {
        if self.peek().is_none() {
            Ok(())
        } else {
            self.fail_expected("the end of the text")
        }
    }

    #[cold]
    pub fn fail_expected<T>(&mut self, description: &str) -> ParseResult<T> {
        let start = self.skip_space();
        if self.peek_raw().is_none() {
            let end = self.text.trim_end().len();
            return fail_at(
                end..end,
                format!("expected {description}, but the text ends"),
            );
        }
        let length = self.read_word().len().max(1);
        fail_at(start..start + length, format!("expected {description}"))
    }

    pub fn take_while(&mut self, predicate: impl Fn(u8) -> bool) -> &'a str {
        let start = self.skip_space();
        let bytes = self.text.as_bytes();
        while self.position < bytes.len() && predicate(bytes[self.position]) {
            self.position += 1;
        }
        &self.text[start..self.position]
    }

    /// A keyword, name or number; empty if there is none.
    pub fn read_word(&mut self) -> &'a str {
        self.take_while(is_word_byte)
    }

    /// The name of an instruction or a computation, without its `%`.
    pub fn parse_name(&mut self) -> ParseResult<&'a str> {
        self.eat(b'%');
        let name = self.read_word();
        if name.is_empty() {
            self.fail_expected("a name")
        } else {
            Ok(name)
        }
    }

    /// Parses a word that `lookup` recognizes.
    pub fn parse_keyword<T>(
        &mut self,
        description: &str,
        lookup: impl Fn(&str) -> Option<T>,
    ) -> ParseResult<T> {
        let start = self.skip_space();
        lookup(self.read_word()).map_or_else(
            || {
                self.position = start;
                self.fail_expected(description)
            },
            Ok,
        )
    }

    pub fn parse_bool(&mut self) -> ParseResult<bool> {
        self.parse_keyword("`true` or `false`", |word| {
            word.to_ascii_lowercase().parse().ok()
        })
    }

    /// A number small enough that shape arithmetic on it cannot overflow.
    pub fn parse_integer(&mut self) -> ParseResult<i64> {
        let start = self.skip_space();
        let sign = if self.eat(b'-') { -1 } else { 1 };
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        match digits.parse::<i64>() {
            Ok(value) if value <= MAX_ARRAY_BYTES as i64 => Ok(sign * value),
            _ if digits.is_empty() => self.fail_expected("a number"),
            _ => fail_at(start..self.position, "this number is too large"),
        }
    }

    pub fn parse_unsigned(&mut self) -> ParseResult<usize> {
        let start = self.skip_space();
        usize::try_from(self.parse_integer()?)
            .or_else(|_| fail_at(start..self.position, "this number cannot be negative"))
    }

    /// Parses comma-separated items between brackets.
    pub fn parse_delimited(
        &mut self,
        [open, close]: &[u8; 2],
        mut parse_item: impl FnMut(&mut Self) -> ParseResult<()>,
    ) -> ParseResult<()> {
        self.expect(*open)?;
        while !self.eat(*close) {
            parse_item(self)?;
            if !self.eat(b',') && self.peek() != Some(*close) {
                return self.fail_expected(&format!("`,` or `{}`", *close as char));
            }
        }
        Ok(())
    }

    pub fn parse_list<T>(
        &mut self,
        brackets: &[u8; 2],
        mut parse_item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = Vec::new();
        self.parse_delimited(brackets, |cursor| {
            parse_item(cursor).map(|value| items.push(value))
        })?;
        Ok(items)
    }

    /// `{1,0}`
    pub fn parse_dims(&mut self) -> ParseResult<Dims> {
        let mut dims = Dims::new();
        self.parse_delimited(b"{}", |cursor| {
            cursor.parse_unsigned().map(|dim| dims.push(dim))
        })?;
        Ok(dims)
    }

    /// `{key=value key=value}`; `parse_field` parses each value.
    pub fn parse_fields(
        &mut self,
        mut parse_field: impl FnMut(&'a str, &mut Self) -> ParseResult<()>,
    ) -> ParseResult<()> {
        self.expect(b'{')?;
        while !self.eat(b'}') {
            let key = self.parse_name()?;
            self.expect(b'=')?;
            parse_field(key, self)?;
            self.eat(b',');
        }
        Ok(())
    }

    /// Returns the text between double quotes, with escapes undecoded.
    pub fn parse_raw_string(&mut self) -> ParseResult<&'a str> {
        self.expect(b'"')?;
        let start = self.position;
        while let Some(found) = self.remaining_text().find('"') {
            let content = &self.text[start..self.position + found];
            self.position += found + 1;
            if content
                .bytes()
                .rev()
                .take_while(|&byte| byte == b'\\')
                .count()
                % 2
                == 0
            {
                return Ok(content);
            }
        }
        fail_at(start - 1..start, "this string is not terminated")
    }

    pub fn parse_string(&mut self) -> ParseResult<Cow<'a, str>> {
        let raw = self.parse_raw_string()?;
        Ok(if raw.contains('\\') {
            String::from_utf8_lossy_owned(unescape(raw)).into()
        } else {
            raw.into()
        })
    }

    /// Any value: everything up to a space or a comma that is outside brackets and strings.
    pub fn parse_raw_value(&mut self) -> ParseResult<&'a str> {
        let start = self.skip_space();
        let bytes = self.text.as_bytes();
        let mut depth = 0usize;
        while self.position < bytes.len() {
            match bytes[self.position] {
                b'"' => {
                    self.parse_raw_string()?;
                    continue;
                }
                b'/' if matches!(bytes.get(self.position + 1), Some(b'*' | b'/')) => {
                    if depth == 0 {
                        break;
                    }
                    self.skip_space();
                    continue;
                }
                b'{' | b'[' | b'(' => depth += 1,
                b'}' | b']' | b')' if depth > 0 => depth -= 1,
                b'}' | b']' | b')' | b',' | b' ' | b'\t' | b'\r' | b'\n' | 0xc2 if depth == 0 => {
                    break;
                }
                _ => {}
            }
            self.position += 1;
        }
        match depth {
            0 if self.position == start => self.fail_expected("a value"),
            0 => Ok(&self.text[start..self.position]),
            _ => fail_at(start..start + 1, "a bracket in this value is never closed"),
        }
    }
}

/// Decodes C escapes, which XLA uses for every byte that is not printable ASCII.
pub(crate) fn unescape(raw: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(raw.len());
    let mut input = raw.bytes().peekable();
    while let Some(byte) = input.next() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        let escape = input.next().unwrap_or(b'\\');
        let mut digits = |first: u8, radix: u8| {
            let digit = |byte: &u8| char::from(*byte).to_digit(radix.into());
            (0..2)
                .map_while(|_| input.next_if(|byte| digit(byte).is_some()))
                .fold(first, |value, byte| {
                    value.wrapping_mul(radix) | digit(&byte).unwrap_or(0) as u8
                })
        };
        match escape {
            b'n' => bytes.push(b'\n'),
            b'r' => bytes.push(b'\r'),
            b't' => bytes.push(b'\t'),
            b'x' => bytes.push(digits(0, 16)),
            b'0'..=b'7' => bytes.push(digits(escape - b'0', 8)),
            b'"' | b'\'' | b'\\' => bytes.push(escape),
            other => bytes.extend([b'\\', other]),
        }
    }
    bytes
}
