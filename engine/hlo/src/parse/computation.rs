//! Computations and their instructions.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Parser;
use super::cursor::{Cursor, ParseResult, fail_at, unescape};
use super::operation::{AttributeParser, AttributeSpans};
use crate::{BackendConfig, ComputationId, InstrId, Instruction, Op, Shape};

/// A computation being parsed. Its ids start at 0 until it is added to the module, because the
/// computations that its async operations wrap must be added first.
#[derive(Default)]
struct ComputationBody<'a> {
    instructions: Vec<Instruction>,
    spans: Vec<Range<usize>>,
    names: FxHashMap<&'a str, InstrId>,
    root: Option<InstrId>,
}

impl<'a> ComputationBody<'a> {
    fn push(&mut self, instruction: Instruction, span: Range<usize>) -> InstrId {
        self.instructions.push(instruction);
        self.spans.push(span);
        InstrId::new(self.instructions.len() - 1)
    }

    fn get_shape(&self, id: InstrId) -> &Shape {
        &self.instructions[id.index()].shape
    }

    /// Parses an operand name. The first use of `t#0#1` creates a get-tuple-element for each index.
    fn parse_operand(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<InstrId> {
        let name = cursor.parse_name()?;
        if let Some(&id) = self.names.get(name) {
            return Ok(id);
        }
        let span = cursor.get_span(name);
        let mut steps = name.split('#');
        let base = steps.next().unwrap_or_default();
        let Some(mut id) = self.names.get(base).copied() else {
            return fail_at(
                span,
                format!("no instruction `{base}` is defined before this in its computation"),
            );
        };
        let mut length = base.len();
        for step in steps {
            length += 1 + step.len();
            let name = &name[..length];
            if let Some(&existing_id) = self.names.get(name) {
                id = existing_id;
                continue;
            }
            let element =
                |index: usize| Some((index, self.get_shape(id).as_tuple()?.get(index)?.clone()));
            let Some((index, shape)) = step.parse().ok().and_then(element) else {
                return fail_at(
                    span,
                    format!("{} has no element {step}", self.get_shape(id)),
                );
            };
            id = self.push(
                Instruction::new(name, shape, Op::GetTupleElement(index), [id].into()),
                span.clone(),
            );
            self.names.insert(name, id);
        }
        Ok(id)
    }

    /// Parses a constant's value. The elements of a tuple become separate constants, named
    /// `NAME.elementN`.
    fn parse_constant(
        &mut self,
        cursor: &mut Cursor<'a>,
        constant: &mut Instruction,
    ) -> ParseResult<()> {
        let start = cursor.skip_space();
        match &constant.shape {
            Shape::Array(array) => {
                constant.op = Op::Constant(cursor.parse_literal(array)?.map(Arc::new))
            }
            Shape::Token => return fail_at(start..start + 1, "a constant cannot be a token"),
            Shape::Tuple(elements) => {
                cursor.expect(b'(')?;
                for (index, shape) in elements.iter().enumerate() {
                    let name = format!("{}.element{index}", constant.name);
                    let mut element =
                        Instruction::new(name, shape.clone(), Op::Tuple, SmallVec::new());
                    self.parse_constant(cursor, &mut element)?;
                    constant
                        .operands
                        .push(self.push(element, start..cursor.position));
                    cursor.eat(b',');
                }
                cursor.expect(b')')?;
            }
        }
        Ok(())
    }
}

impl<'a> Parser<'a> {
    /// `name (signature) -> shape { instructions }, attributes`
    pub(super) fn parse_computation(&mut self) -> ParseResult<ComputationId> {
        let name = self.cursor.parse_name()?;
        if self.cursor.peek() == Some(b'(') {
            self.cursor.parse_delimited(b"()", |cursor| {
                cursor.parse_name()?;
                cursor.expect(b':')?;
                cursor.parse_shape().map(drop)
            })?;
            self.cursor.expect(b'-')?;
            self.cursor.expect(b'>')?;
            self.cursor.parse_shape()?;
        }
        self.cursor.expect(b'{')?;
        let mut body = ComputationBody::default();
        while body.instructions.is_empty() || !self.cursor.eat(b'}') {
            self.parse_instruction(&mut body)?;
        }
        while self.cursor.eat(b',') {
            self.cursor.parse_attribute_name()?;
            self.cursor.parse_raw_value()?;
        }
        let id = self.finish_computation(name, body);
        if self.computations.insert(name, id).is_some() {
            return fail_at(
                self.cursor.get_span(name),
                format!("there is already a computation `{name}`"),
            );
        }
        Ok(id)
    }

    fn finish_computation(&mut self, name: &str, body: ComputationBody) -> ComputationId {
        self.spans.extend(body.spans);
        let root = body
            .root
            .unwrap_or(InstrId::new(body.instructions.len() - 1));
        self.module
            .push_computation(name.into(), body.instructions, root)
    }

    fn parse_instruction(&mut self, body: &mut ComputationBody<'a>) -> ParseResult<()> {
        let cursor = &mut self.cursor;
        let mut name = cursor.parse_name()?;
        let is_root = name == "ROOT" && cursor.peek() != Some(b'=');
        if is_root {
            name = cursor.parse_name()?;
        }
        cursor.expect(b'=')?;
        let mut instruction =
            Instruction::new(name, cursor.parse_shape()?, Op::Tuple, SmallVec::new());
        let opcode = cursor.read_word();
        match opcode {
            "" => return cursor.fail_expected("an opcode"),
            "parameter" | "constant" => {
                cursor.expect(b'(')?;
                match opcode {
                    "parameter" => instruction.op = Op::Parameter(cursor.parse_unsigned()?),
                    _ => body.parse_constant(cursor, &mut instruction)?,
                }
                cursor.expect(b')')?;
            }
            _ => cursor.parse_delimited(b"()", |cursor| {
                if cursor.is_at_shape() {
                    cursor.parse_shape()?;
                }
                body.parse_operand(cursor)
                    .map(|operand| instruction.operands.push(operand))
            })?,
        }
        let values = self.parse_attributes(body, &mut instruction)?;
        let span = self.cursor.get_span(name).start..self.cursor.get_span(opcode).end;
        if !matches!(opcode, "parameter" | "constant") {
            let attributes = AttributeParser {
                cursor: self.cursor.clone(),
                opcode,
                values,
                config: &instruction.backend_config,
                computations: &self.computations,
            };
            if let Some(op) = attributes.parse_op(opcode)? {
                instruction.op = op;
            } else if let Some(inner) = opcode
                .strip_suffix("-start")
                .filter(|inner| !inner.is_empty())
            {
                instruction.op = attributes
                    .parse_op(inner)?
                    .unwrap_or_else(|| Op::Unknown(inner.to_owned()));
                self.wrap_async_start(body, &mut instruction, &span)?;
            } else {
                instruction.op = resolve_async_op(body, &mut instruction, opcode);
            }
        }
        let id = body.push(instruction, span.clone());
        if body.names.insert(name, id).is_some() {
            return fail_at(
                self.cursor.get_span(name),
                format!("there is already an instruction `{name}`"),
            );
        }
        if is_root && body.root.replace(id).is_some() {
            return fail_at(span, "the computation already has a ROOT");
        }
        Ok(())
    }

    /// Parses the attributes that any instruction may have, and records the spans of the others.
    fn parse_attributes(
        &mut self,
        body: &mut ComputationBody<'a>,
        instruction: &mut Instruction,
    ) -> ParseResult<AttributeSpans<'a>> {
        let cursor = &mut self.cursor;
        let mut values = SmallVec::new();
        while cursor.eat(b',') {
            let name = cursor.parse_attribute_name()?;
            let start = cursor.skip_space();
            match name {
                "metadata" => instruction.metadata = self.sources.read_metadata(cursor)?,
                "control-predecessors" => {
                    instruction.control_predecessors =
                        cursor.parse_list(b"{}", |cursor| body.parse_operand(cursor))?
                }
                "backend_config" => {
                    let text = cursor.parse_raw_value()?;
                    let unquoted = || match text.strip_circumfix('"', '"') {
                        Some(raw) => BackendConfig(Some(unescape(raw).into())),
                        None => BackendConfig(Some(text.as_bytes().into())),
                    };
                    instruction.backend_config =
                        self.configs.entry(text).or_insert_with(unquoted).clone();
                }
                // These two values contain spaces and commas outside brackets.
                "replica_groups" => drop(cursor.parse_replica_groups()?),
                "literal" => {
                    if !cursor.parse_raw_value()?.starts_with('(') {
                        cursor.parse_raw_value()?;
                    }
                }
                _ => drop(cursor.parse_raw_value()?),
            }
            values.push((name, start..cursor.position));
        }
        Ok(values)
    }

    /// Turns an `X-start`, which holds `X` as its operation so far, into an async start around `X`.
    fn wrap_async_start(
        &mut self,
        body: &ComputationBody,
        start: &mut Instruction,
        span: &Range<usize>,
    ) -> ParseResult<()> {
        let elements = start.shape.as_tuple().unwrap_or_default();
        let result = match start.op.name() {
            "all-reduce" => Some(&start.shape),
            "copy" => elements.first(),
            _ => elements.get(1),
        };
        let Some(result) = result.cloned() else {
            return fail_at(
                span.clone(),
                "the shape of an async start must be a tuple that holds its result",
            );
        };
        let mut inner = ComputationBody::default();
        let shapes: Vec<Shape> = start
            .operands
            .iter()
            .map(|&operand| body.get_shape(operand).clone())
            .collect();
        let mut wrapped = Instruction {
            name: format!("{}.wrapped", start.name).into(),
            shape: result.clone(),
            control_predecessors: Vec::new(),
            ..start.clone()
        };
        for (number, shape) in shapes.iter().enumerate() {
            let name = format!("{}.operand{number}", start.name);
            let parameter =
                Instruction::new(name, shape.clone(), Op::Parameter(number), SmallVec::new());
            wrapped.operands[number] = inner.push(parameter, span.clone());
        }
        inner.push(wrapped, span.clone());
        let name = format!(
            "{}.computation{}",
            start.name,
            self.module.computations.len()
        );
        start.op = Op::AsyncStart {
            computation: self.finish_computation(&name, inner),
        };
        start.shape = Shape::Tuple(vec![Shape::Tuple(shapes), result]);
        Ok(())
    }
}

/// Returns the update or done operation of an `X-start`, or else an unknown operation.
fn resolve_async_op(body: &ComputationBody, instruction: &mut Instruction, opcode: &str) -> Op {
    let previous = instruction
        .operands
        .first()
        .map(|operand| &body.instructions[operand.index()]);
    match previous.filter(|previous| matches!(previous.op, Op::AsyncStart { .. } | Op::AsyncUpdate))
    {
        Some(_) if opcode.ends_with("-done") => Op::AsyncDone,
        Some(previous) if opcode.ends_with("-update") => {
            instruction.shape = previous.shape.clone();
            Op::AsyncUpdate
        }
        _ => Op::Unknown(opcode.to_owned()),
    }
}

impl<'a> Cursor<'a> {
    /// `name=`
    pub(super) fn parse_attribute_name(&mut self) -> ParseResult<&'a str> {
        let name = self.read_word();
        if name.is_empty() {
            return self.fail_expected("an attribute");
        }
        self.expect(b'=').map(|()| name)
    }
}
