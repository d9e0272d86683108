//! A slow interpreter of the IR that checks every access, for testing lowering and back ends.

use crate::ir::{Address, Block, Buffer, Element, Expr, LoopNest, Statement, Type, Value};
use crate::primitives;

/// The bytes of each buffer. Arguments that alias are ranges of the same bytes.
pub trait Memory {
    fn get_bytes(&mut self, buffer: Buffer) -> &mut [u8];
}

/// Runs a nest in order, on one thread.
///
/// # Panics
/// If it breaks a rule of the IR: an access out of bounds, or a value used where it is not defined.
pub fn run_nest(nest: &LoopNest, memory: &mut dyn Memory) {
    let constants = (0..nest.values.len() as u32).map(|value| nest.get_constant(Value(value)));
    let values = constants.collect();
    Interpreter {
        nest,
        memory,
        values,
    }
    .run_level(0, &nest.prologue);
}

struct Interpreter<'a> {
    nest: &'a LoopNest,
    memory: &'a mut dyn Memory,
    values: Vec<Option<u64>>,
}

impl Interpreter<'_> {
    fn get(&self, value: Value) -> u64 {
        self.values[value.index()].unwrap_or_else(|| panic!("{value:?} is not defined here"))
    }

    fn set(&mut self, value: Value, bits: u64) {
        self.values[value.index()] = Some(bits);
    }

    fn is_true(&self, guard: Option<Value>) -> bool {
        guard.is_none_or(|guard| self.get(guard) == 1)
    }

    /// Runs `block`, then the axes from `axis_index` inward.
    fn run_level(&mut self, axis_index: usize, block: &Block) {
        self.run_block(block);
        if let Some(axis) = self.nest.axes.get(axis_index) {
            for index in 0..axis.extent {
                self.set(axis.counter, index);
                self.run_level(axis_index + 1, &axis.body);
            }
        }
    }

    fn clear_block_values(&mut self, block: &Block) {
        for statement in block {
            if let Statement::Let(value) = statement {
                self.values[value.index()] = None;
            }
        }
    }

    fn run_block(&mut self, block: &Block) {
        for statement in block {
            match statement {
                &Statement::Let(value) => {
                    let bits = self.evaluate_value(value);
                    self.set(value, bits);
                }
                Statement::Store {
                    address,
                    value,
                    guard,
                } => {
                    if self.is_true(*guard) {
                        let bytes = self.get(*value).to_le_bytes();
                        let element = self.get_element_bytes(address);
                        element.copy_from_slice(&bytes[..element.len()]);
                    }
                }
                Statement::Loop(inner) => {
                    let mut state: Vec<_> = inner
                        .carried
                        .iter()
                        .map(|entry| self.get(entry.initial))
                        .collect();
                    for index in 0..self.get_signed(inner.trip_count) {
                        self.set(inner.counter, index as u64);
                        inner
                            .carried
                            .iter()
                            .zip(state)
                            .for_each(|(entry, bits)| self.set(entry.current, bits));
                        self.run_block(&inner.body);
                        state = inner
                            .carried
                            .iter()
                            .map(|entry| self.get(entry.next))
                            .collect();
                    }
                    self.clear_block_values(&inner.body);
                    inner
                        .carried
                        .iter()
                        .zip(state)
                        .for_each(|(entry, bits)| self.set(entry.result, bits));
                }
                Statement::SlowPath(slow_path) => {
                    // The body always runs, as it would in a lane when another lane takes the slow
                    // path.
                    self.run_block(&slow_path.body);
                    let is_taken = self.is_true(Some(slow_path.condition));
                    for entry in &slow_path.results {
                        self.set(
                            entry.result,
                            self.get(if is_taken { entry.slow } else { entry.fast }),
                        );
                    }
                    self.clear_block_values(&slow_path.body);
                }
            }
        }
    }

    fn get_signed(&self, value: Value) -> i64 {
        primitives::sign_extend(self.nest.get_type(value), self.get(value))
    }

    fn get_element_bytes(&mut self, address: &Address) -> &mut [u8] {
        let terms = address
            .terms
            .iter()
            .map(|&(value, stride)| self.get_signed(value) * stride);
        let size = address.element.bytes() as usize;
        let index = usize::try_from(address.offset + terms.sum::<i64>()).ok();
        let bytes = self.memory.get_bytes(address.buffer);
        let element = index.and_then(|index| bytes.chunks_exact_mut(size).nth(index));
        element.unwrap_or_else(|| panic!("{address:?} is out of bounds"))
    }

    fn evaluate_value(&mut self, value: Value) -> u64 {
        let nest = self.nest;
        let ty = nest.get_type(value);
        match nest.get_definition(value).expr {
            Expr::Const(_) | Expr::Bound => panic!("{value:?} cannot have a statement"),
            Expr::Unary(op, x) => primitives::evaluate_unary(op, nest.get_type(x), ty, self.get(x)),
            Expr::Binary(op, x, y) => primitives::evaluate_binary(op, ty, self.get(x), self.get(y)),
            Expr::Compare(op, x, y) => {
                primitives::evaluate_compare(op, nest.get_type(x), self.get(x), self.get(y)).into()
            }
            Expr::Fma(x, y, z) => {
                primitives::evaluate_fma(ty, self.get(x), self.get(y), self.get(z))
            }
            Expr::Select(condition, x, y) => {
                self.get(if self.is_true(Some(condition)) { x } else { y })
            }
            Expr::Load { guard, .. } if !self.is_true(guard) => 0,
            Expr::Load { ref address, .. } => {
                let mut bytes = [0; 8];
                let element = self.get_element_bytes(address);
                bytes[..element.len()].copy_from_slice(element);
                let bits = u64::from_le_bytes(bytes);
                let extend = |number: i64| {
                    primitives::evaluate_unary(
                        crate::ir::Unary::Convert,
                        Type::I64,
                        ty,
                        number as u64,
                    )
                };
                match address.element {
                    Element::S8 => extend((bits as i8).into()),
                    Element::S16 => extend((bits as i16).into()),
                    _ => bits,
                }
            }
        }
    }
}
