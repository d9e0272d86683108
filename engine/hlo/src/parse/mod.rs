//! HLO text: the module here, and its parts in the files beside this one.

mod computation;
pub(crate) mod cursor;
mod devices;
mod frames;
mod groups;
mod header;
mod operation;
mod shapes;
mod windows;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashMap;

use self::cursor::{Cursor, ParseResult, fail_at};
use self::devices::infer_device_counts;
use self::frames::SourceTables;
use self::header::Header;
use crate::limits::{MAX_DEVICES, MAX_FILE_BYTES};
use crate::verify::verify_module;
use crate::{BackendConfig, ComputationId, Error, Module, Shape};

/// Reads and verifies HLO text; `origin` names it in errors.
pub fn parse(text: &str, origin: &str) -> Result<Module, Error> {
    let parser = Parser {
        cursor: Cursor::new(text),
        module: Module::empty(),
        spans: Vec::new(),
        sources: SourceTables::default(),
        computations: FxHashMap::default(),
        configs: FxHashMap::default(),
    };
    parser.parse_module().map_err(|error| match is_stablehlo(text) {
        true => Error::new(format!(
            "{origin} is StableHLO, which XLA has not compiled yet. Get a dump with `thunkscope capture -o dump -- \
             python script.py`, or HLO text with `jax.jit(f).lower(*args).compile().as_text()`"
        )),
        false => Error::from_span(origin, text, error.span, error.message),
    })
}

/// Reads a shape such as `f32[2,3]{0,1}`.
pub fn parse_shape(text: &str) -> Result<Shape, Error> {
    let mut cursor = Cursor::new(text);
    let shape = cursor
        .parse_shape()
        .and_then(|shape| cursor.expect_end().map(|()| shape));
    shape.map_err(|error| Error::from_span("shape", text, error.span, error.message))
}

/// Reads a UTF-8 file that is within the limit on size.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let too_large = || {
        io::Error::other(format!(
            "it is over the limit of {} GiB",
            MAX_FILE_BYTES >> 30
        ))
    };
    let read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let mut text = String::new();
        text.try_reserve_exact(size as usize)?;
        // A pipe has no size to check beforehand.
        let size = file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        if size as u64 > MAX_FILE_BYTES {
            Err(too_large())
        } else {
            Ok(text)
        }
    };
    read().map_err(|error| {
        Error::new(match error.kind() {
            io::ErrorKind::InvalidData => format!(
                "{} is not UTF-8 text; a dump made with --xla_dump_hlo_as_text is",
                path.display()
            ),
            _ => format!("cannot read {}: {error}", path.display()),
        })
    })
}

fn is_stablehlo(text: &str) -> bool {
    !text.contains("HloModule")
        && ["func.func", "stablehlo.", "mhlo."]
            .iter()
            .any(|word| text.contains(word))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    module: Module,
    /// The source span of each instruction, for the verifier's errors.
    spans: Vec<Range<usize>>,
    sources: SourceTables<'a>,
    computations: FxHashMap<&'a str, ComputationId>,
    /// GPU dumps repeat long configurations on every instruction.
    configs: FxHashMap<&'a str, BackendConfig>,
}

impl Parser<'_> {
    fn parse_module(mut self) -> ParseResult<Module> {
        let start = self.cursor.skip_space();
        let has_header = self.cursor.eat_word("HloModule");
        if !has_header && self.cursor.clone().parse_name().is_err() {
            return (self.cursor)
                .fail_expected("HLO text, which starts with `HloModule` or a computation");
        }
        let header = if has_header {
            self.parse_header()?
        } else {
            Header::default()
        };
        let header_span = start..self.cursor.position;
        self.sources.read_tables(&mut self.cursor)?;
        let (mut entry, mut has_sigil) = (None, false);
        while self.module.computations.is_empty() || self.cursor.peek().is_some() {
            let start = self.cursor.skip_space();
            if self.cursor.peek_raw().is_none() {
                return self.cursor.fail_expected("a computation");
            }
            let is_entry = self.cursor.eat_word("ENTRY");
            has_sigil = self.cursor.peek() == Some(b'%');
            let id = self.parse_computation()?;
            if is_entry && entry.replace(id).is_some() {
                return fail_at(
                    start..start + "ENTRY".len(),
                    "the module already has an ENTRY",
                );
            }
            self.module.entry = entry.unwrap_or(id);
        }
        let mut module = self.module;
        if entry.is_none() && header.is_printed_by_xla(&module, has_sigil) {
            return self
                .cursor
                .fail_expected("the ENTRY computation that the header implies")
                .map_err(|mut error| {
                    error.message += "; the file is truncated";
                    error
                });
        }
        header.check_entry_layout(&module, &self.cursor)?;
        if !has_header {
            module.name = module[module.entry].name.to_string();
        }
        module.frames = self.sources.frames;
        (module.replica_count, module.partition_count) =
            infer_device_counts(&module, header.replica_count, header.partition_count);
        if !(1..=MAX_DEVICES).contains(&module.replica_count.saturating_mul(module.partition_count))
        {
            return fail_at(
                header_span,
                format!("replicas times partitions must be from 1 to {MAX_DEVICES}"),
            );
        }
        match verify_module(&module) {
            Ok(()) => Ok(module),
            Err((Some(id), message)) => fail_at(self.spans[id.index()].clone(), message),
            Err((None, message)) => fail_at(header_span, message),
        }
    }
}
