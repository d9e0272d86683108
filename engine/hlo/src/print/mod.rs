//! HLO text that [`parse`](crate::parse) reads back to the same module.

mod attributes;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

use crate::shape::Joined;
use crate::{ComputationId, InstrId, Instruction, Module, Op};

/// A constant with more elements is elided from the text of one instruction, as XLA does.
const MAX_PRINTED_ELEMENTS: usize = 10;

impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "HloModule {}, is_scheduled={}",
            self.name, self.is_scheduled
        )?;
        write!(
            f,
            ", replica_count={}, num_partitions={}",
            self.replica_count, self.partition_count
        )?;
        if !self.aliases.is_empty() {
            let aliases = self
                .aliases
                .iter()
                .map(|alias| format_alias(&alias.output, alias.parameter, &alias.parameter_index));
            write!(f, ", input_output_alias={}", format_braced(aliases))?;
        }
        f.write_str("\n")?;
        self.write_frames(f)?;
        let mut printer = Printer {
            module: self,
            out: f,
            is_lossless: true,
        };
        self.computation_ids()
            .try_for_each(|id| printer.write_computation(id))
    }
}

impl Module {
    /// Formats instruction `id` for display, without metadata or large constants. The computations
    /// that it applies, such as a fusion's body, follow it, but not those that it runs as thunks.
    pub fn format_instruction(&self, id: InstrId) -> String {
        let op = &self[id].op;
        let mut pending = if op.sequenced_computations().is_empty() {
            op.computations().into_vec()
        } else {
            Vec::new()
        };
        let mut printed = BTreeSet::new();
        while let Some(callee) = pending.pop() {
            if printed.insert(callee) {
                pending.extend(
                    self[callee]
                        .instructions
                        .iter()
                        .flat_map(|&inner| self[inner].op.computations()),
                );
            }
        }
        let mut text = String::new();
        let mut printer = Printer {
            module: self,
            out: &mut text,
            is_lossless: false,
        };
        let written = printer.write_instruction(&self[id]).and_then(|()| {
            printed
                .iter()
                .rev()
                .try_for_each(|&id| printer.write_computation(id))
        });
        written.expect("writing to a string cannot fail");
        text.truncate(text.trim_end().len());
        text
    }

    /// Writes XLA's tables, with a location for each frame.
    fn write_frames(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.frames.is_empty() {
            return Ok(());
        }
        let mut write_table = |title: &str, names: BTreeSet<&'_ str>| {
            writeln!(f, "\n{title}")?;
            names.iter().zip(1..).try_for_each(|(name, row)| {
                writeln!(f, "{row} {}", quote_bytes(name.as_bytes()))
            })?;
            Ok(names.into_iter().map(str::to_owned).collect::<Vec<_>>())
        };
        let files = write_table(
            "FileNames",
            self.frames.iter().map(|frame| &*frame.file).collect(),
        )?;
        let functions = write_table(
            "FunctionNames",
            self.frames.iter().map(|frame| &*frame.function).collect(),
        )?;
        let find_row =
            |names: &[String], name: &str| names.partition_point(|other| other.as_str() <= name);
        writeln!(f, "\nFileLocations")?;
        for (frame, row) in self.frames.iter().zip(1..) {
            let (file, function) = (
                find_row(&files, &frame.file),
                find_row(&functions, &frame.function),
            );
            writeln!(
                f,
                "{row} {{file_name_id={file} function_name_id={function} line={} column={}}}",
                frame.line, frame.column
            )?;
        }
        writeln!(f, "\nStackFrames")?;
        for (frame, row) in self.frames.iter().zip(1..) {
            let parent = frame.caller.map_or(1, |caller| caller.index() + 2);
            writeln!(
                f,
                "{row} {{file_location_id={row} parent_frame_id={parent}}}"
            )?;
        }
        Ok(())
    }
}

struct Printer<'a> {
    module: &'a Module,
    out: &'a mut dyn Write,
    /// Whether metadata, large constants and backend configs are all printed.
    is_lossless: bool,
}

impl Printer<'_> {
    fn write_computation(&mut self, id: ComputationId) -> fmt::Result {
        let computation = &self.module[id];
        let entry = if id == self.module.entry {
            "ENTRY "
        } else {
            ""
        };
        writeln!(self.out, "\n{entry}%{} {{", computation.name)?;
        for &id in &computation.instructions {
            self.out.write_str(if id == computation.root {
                "  ROOT "
            } else {
                "  "
            })?;
            self.write_instruction(&self.module[id])?;
        }
        self.out.write_str("}\n")
    }

    fn write_instruction(&mut self, instruction: &Instruction) -> fmt::Result {
        let module = self.module;
        let name = |id: &InstrId| format!("%{}", module[*id].name);
        write!(
            self.out,
            "%{} = {:#} {}(",
            instruction.name,
            instruction.shape,
            instruction.op.name()
        )?;
        match &instruction.op {
            Op::Parameter(number) => write!(self.out, "{number}")?,
            Op::Constant(Some(data))
                if self.is_lossless || data.element_count() <= MAX_PRINTED_ELEMENTS =>
            {
                write!(self.out, "{data}")?
            }
            Op::Constant(_) => self.out.write_str("{...}")?,
            _ => self
                .out
                .write_str(&join_items(instruction.operands.iter().map(name), ", "))?,
        }
        self.out.write_str(")")?;
        self.write_attributes(instruction)?;
        if !instruction.control_predecessors.is_empty() {
            self.write_attribute(
                "control-predecessors",
                format_braced(instruction.control_predecessors.iter().map(name)),
            )?;
        }
        let metadata = &instruction.metadata;
        if self.is_lossless && *metadata != Default::default() {
            let op_name = metadata
                .op_name
                .iter()
                .map(|name| format!("op_name={}", quote_bytes(name.as_bytes())));
            let frame = metadata
                .frame
                .map(|frame| format!("stack_frame_id={}", frame.index() + 1));
            self.write_attribute(
                "metadata",
                format_args!("{{{}}}", join_items(op_name.chain(frame), " ")),
            )?;
        }
        match &instruction.backend_config.0 {
            Some(config) if self.is_lossless => {
                self.write_attribute("backend_config", quote_bytes(config))?
            }
            Some(config)
                if matches!(instruction.op, Op::CustomCall(_)) && config.starts_with(b"{") =>
            {
                self.write_attribute("backend_config", String::from_utf8_lossy(config))?;
            }
            _ => {}
        }
        self.out.write_str("\n")
    }

    fn write_attribute(&mut self, name: &str, value: impl Display) -> fmt::Result {
        write!(self.out, ", {name}={value}")
    }
}

fn join_items<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    Joined(&items.into_iter().collect::<Vec<_>>(), separator).to_string()
}

pub(crate) fn format_braced<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{{}}}", join_items(items, ","))
}

fn format_alias(output: &[usize], operand: usize, index: &[usize]) -> String {
    format!(
        "{}: ({operand}, {})",
        format_braced(output),
        format_braced(index)
    )
}

/// Formats `bytes` as a quoted string with C escapes.
fn quote_bytes(bytes: &[u8]) -> impl Display {
    fmt::from_fn(|f| write!(f, "\"{}\"", bytes.escape_ascii()))
}
