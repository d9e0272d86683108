//! Source locations: the header's tables and each instruction's `metadata`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, ParseResult, fail_at};
use crate::{Frame, FrameId, Metadata};

#[derive(Default)]
pub(super) struct SourceTables<'a> {
    pub frames: Vec<Frame>,
    /// The number of frames from the header. The rest represent an older dump's files and lines.
    header_frame_count: usize,
    frames_by_line: FxHashMap<(Arc<str>, u32), FrameId>,
    strings: FxHashMap<&'a str, Arc<str>>,
}

/// Reads a table with rows numbered from 1, if it comes next.
fn parse_table<'a, T>(
    cursor: &mut Cursor<'a>,
    title: &str,
    mut parse_row: impl FnMut(&mut Cursor<'a>) -> ParseResult<T>,
) -> ParseResult<Vec<T>> {
    let mut rows = Vec::new();
    if cursor.eat_word(title) {
        while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            let start = cursor.position;
            if cursor.parse_unsigned()? != rows.len() + 1 {
                return fail_at(
                    start..cursor.position,
                    format!("expected row {} of {title}", rows.len() + 1),
                );
            }
            rows.push(parse_row(cursor)?);
        }
    }
    Ok(rows)
}

/// Parses a row number and returns that row of `rows`.
fn parse_row_reference<T: Clone>(cursor: &mut Cursor, rows: &[T]) -> ParseResult<T> {
    let start = cursor.skip_space();
    let row = rows.get(cursor.parse_unsigned()?.wrapping_sub(1));
    row.cloned().map_or_else(
        || fail_at(start..cursor.position, "the table has no such row"),
        Ok,
    )
}

/// A line or a column, where 0 stands for unknown.
fn parse_line_or_column(cursor: &mut Cursor) -> ParseResult<u32> {
    Ok(cursor.parse_integer()?.try_into().unwrap_or(0))
}

impl<'a> SourceTables<'a> {
    fn parse_interned_string(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<Arc<str>> {
        let mut start = cursor.clone();
        let raw = cursor.parse_raw_string()?;
        if let Some(string) = self.strings.get(raw) {
            return Ok(string.clone());
        }
        let string: Arc<str> = start.parse_string()?.into();
        self.strings.insert(raw, string.clone());
        Ok(string)
    }

    pub fn read_tables(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<()> {
        let files = parse_table(cursor, "FileNames", |cursor| {
            self.parse_interned_string(cursor)
        })?;
        let functions = parse_table(cursor, "FunctionNames", |cursor| {
            self.parse_interned_string(cursor)
        })?;
        let unknown = Frame {
            file: "".into(),
            function: "".into(),
            line: 0,
            column: 0,
            caller: None,
        };
        let locations = parse_table(cursor, "FileLocations", |cursor| {
            let mut frame = unknown.clone();
            cursor.parse_fields(|key, cursor| {
                match key {
                    "file_name_id" => frame.file = parse_row_reference(cursor, &files)?,
                    "function_name_id" => frame.function = parse_row_reference(cursor, &functions)?,
                    "line" => frame.line = parse_line_or_column(cursor)?,
                    "column" => frame.column = parse_line_or_column(cursor)?,
                    _ => drop(cursor.parse_raw_value()?),
                }
                Ok(())
            })?;
            Ok(frame)
        })?;
        // XLA prints parent ids one too high. The first frame has no parent, so its id gives the
        // offset.
        let (mut no_parent_id, mut frame_count) = (None, 0);
        self.frames = parse_table(cursor, "StackFrames", |cursor| {
            let (mut frame, mut parent) = (unknown.clone(), 0);
            cursor.parse_fields(|key, cursor| {
                match key {
                    "file_location_id" => frame = parse_row_reference(cursor, &locations)?,
                    "parent_frame_id" => parent = cursor.parse_unsigned()?,
                    _ => drop(cursor.parse_raw_value()?),
                }
                Ok(())
            })?;
            let caller = parent.checked_sub(*no_parent_id.get_or_insert(parent) + 1);
            frame.caller = caller
                .filter(|&caller| caller < frame_count)
                .map(FrameId::new);
            frame_count += 1;
            Ok(frame)
        })?;
        self.header_frame_count = frame_count;
        Ok(())
    }

    pub fn read_metadata(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<Metadata> {
        let (mut metadata, mut file, mut line) = (Metadata::default(), None, 0);
        cursor.parse_fields(|key, cursor| {
            match key {
                "op_name" => metadata.op_name = Some(self.parse_interned_string(cursor)?),
                "source_file" => file = Some(self.parse_interned_string(cursor)?),
                "source_line" => line = parse_line_or_column(cursor)?,
                // Text is often pasted without the header's tables.
                "stack_frame_id" => {
                    let index = cursor.parse_unsigned()?.wrapping_sub(1);
                    metadata.frame = (index < self.header_frame_count).then(|| FrameId::new(index));
                }
                _ => drop(cursor.parse_raw_value()?),
            }
            Ok(())
        })?;
        if let (None, Some(file)) = (metadata.frame, file) {
            metadata.frame = Some(
                *self
                    .frames_by_line
                    .entry((file.clone(), line))
                    .or_insert_with(|| {
                        self.frames.push(Frame {
                            file,
                            function: "".into(),
                            line,
                            column: 0,
                            caller: None,
                        });
                        FrameId::new(self.frames.len() - 1)
                    }),
            );
        }
        Ok(metadata)
    }
}
