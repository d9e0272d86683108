//! The IR as human-readable text.

use std::fmt::{self, Display, Formatter};

use crate::ir::{Address, Block, Buffer, Expr, LoopNest, Statement, Type, Value};
use crate::{Kernel, Stage, primitives};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for stage in &self.stages {
            match stage {
                Stage::Loops(nest) => write!(f, "loops\n{nest}")?,
                Stage::Library(library) => writeln!(f, "library {}", library.call.name())?,
                Stage::RngStateUpdate(update) => {
                    writeln!(f, "rng_state_update {}", update.increment)?
                }
                Stage::Exchange(exchange) => writeln!(f, "exchange {} bytes", exchange.send.bytes)?,
            }
        }
        Ok(())
    }
}

impl Display for LoopNest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { nest: self, f };
        printer.write_block(&self.prologue, 1)?;
        for (axis, depth) in self.axes.iter().zip(1..) {
            let kind = if self.is_vector && depth == self.axes.len() {
                "vector"
            } else {
                "parallel"
            };
            let counter = printer.format_value(axis.counter);
            printer.write_line(depth, format_args!("{kind} {counter} < {}", axis.extent))?;
            printer.write_block(&axis.body, depth + 1)?;
        }
        Ok(())
    }
}

struct Printer<'a, 'f> {
    nest: &'a LoopNest,
    f: &'a mut Formatter<'f>,
}

impl Printer<'_, '_> {
    fn write_line(&mut self, depth: usize, text: fmt::Arguments<'_>) -> fmt::Result {
        writeln!(self.f, "{}{text}", "  ".repeat(depth))
    }

    fn format_value(&self, value: Value) -> String {
        match (self.nest.get_constant(value), self.nest.get_type(value)) {
            (None, _) => format!("v{}", value.0),
            (Some(bits), Type::Bool) => (bits == 1).to_string(),
            (Some(bits), Type::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(bits), Type::F64) => format!("{:?}", f64::from_bits(bits)),
            (Some(bits), ty) => primitives::sign_extend(ty, bits).to_string(),
        }
    }

    fn format_access(&self, address: &Address, guard: Option<Value>) -> String {
        let buffer = match address.buffer {
            Buffer::Argument(number) => format!("arg{number}"),
            Buffer::Scratch => "scratch".into(),
            Buffer::Constants => "constants".into(),
        };
        let terms = address
            .terms
            .iter()
            .map(|&(value, stride)| format!(" + {stride}*{}", self.format_value(value)));
        let terms: String = terms.collect();
        let guard = guard
            .map(|guard| format!(" if {}", self.format_value(guard)))
            .unwrap_or_default();
        format!(
            "{buffer}.{:?}[{}{terms}]{guard}",
            address.element, address.offset
        )
    }

    fn format_expression(&self, expr: &Expr) -> String {
        let op = match expr {
            Expr::Load { address, guard } => return self.format_access(address, *guard),
            Expr::Unary(op, ..) => format!("{op:?}"),
            Expr::Binary(op, ..) => format!("{op:?}"),
            Expr::Compare(op, ..) => format!("{op:?}"),
            Expr::Fma(..) => "Fma".into(),
            Expr::Select(..) => "Select".into(),
            Expr::Const(_) | Expr::Bound => format!("{expr:?}"),
        };
        let operands: Vec<_> = expr
            .operands()
            .iter()
            .map(|&v| self.format_value(v))
            .collect();
        format!("{op}({})", operands.join(", "))
    }

    fn write_block(&mut self, block: &Block, depth: usize) -> fmt::Result {
        for statement in block {
            match statement {
                &Statement::Let(value) => {
                    let (name, definition) =
                        (self.format_value(value), self.nest.get_definition(value));
                    let expression = self.format_expression(&definition.expr);
                    self.write_line(
                        depth,
                        format_args!("{name}: {:?} = {expression}", definition.ty),
                    )?;
                }
                Statement::Store {
                    address,
                    value,
                    guard,
                } => {
                    let (access, value) = (
                        self.format_access(address, *guard),
                        self.format_value(*value),
                    );
                    self.write_line(depth, format_args!("{access} <- {value}"))?;
                }
                Statement::Loop(inner) => {
                    let kind = if inner.is_vector { "vector" } else { "serial" };
                    let [counter, trip_count] =
                        [inner.counter, inner.trip_count].map(|v| self.format_value(v));
                    self.write_line(depth, format_args!("{kind} {counter} < {trip_count}"))?;
                    self.write_block(&inner.body, depth + 1)?;
                    for entry in &inner.carried {
                        let [result, current, initial, next] =
                            [entry.result, entry.current, entry.initial, entry.next]
                                .map(|v| self.format_value(v));
                        self.write_line(
                            depth,
                            format_args!("{result} = last {current}, from {initial} by {next}"),
                        )?;
                    }
                }
                Statement::SlowPath(slow) => {
                    let condition = self.format_value(slow.condition);
                    self.write_line(depth, format_args!("slow_path {condition}"))?;
                    self.write_block(&slow.body, depth + 1)?;
                    for entry in &slow.results {
                        let [result, slow, fast] =
                            [entry.result, entry.slow, entry.fast].map(|v| self.format_value(v));
                        self.write_line(
                            depth,
                            format_args!("{result} = then {slow}, else {fast}"),
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
