//! Runs a module on hashes instead of arrays, once with value semantics and once through its
//! buffers. The results match only if no live value is overwritten.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use thunkscope_hlo::{Buffers, ComputationId, InstrId, Module, Op, Shape};

const TRIP_COUNT: usize = 3;

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Returns a hash for each leaf of `shape`; tokens and empty arrays get 0.
fn hash_leaves(shape: &Shape, seed: u64) -> Vec<u64> {
    shape
        .leaves()
        .zip(0u64..)
        .map(|(leaf, number)| {
            if leaf.byte_size() == 0 {
                0
            } else {
                compute_hash((seed, number))
            }
        })
        .collect()
}

fn make_arguments(module: &Module) -> Vec<Vec<u64>> {
    module
        .parameters()
        .iter()
        .zip(0..)
        .map(|(&id, number)| hash_leaves(&module[id].shape, number))
        .collect()
}

pub fn evaluate_reference(module: &Module) -> Vec<u64> {
    evaluate_computation(module, module.entry(), &make_arguments(module))
}

fn evaluate_computation(module: &Module, id: ComputationId, arguments: &[Vec<u64>]) -> Vec<u64> {
    let mut values: BTreeMap<InstrId, Vec<u64>> = BTreeMap::new();
    for &id in &module[id].instructions {
        let value = match module[id].op {
            Op::Parameter(number) => arguments[number].clone(),
            _ => evaluate_instruction(
                module,
                id,
                &module[id]
                    .operands
                    .iter()
                    .map(|operand| values[operand].clone())
                    .collect::<Vec<_>>(),
            ),
        };
        values.insert(id, value);
    }
    values[&module[id].root].clone()
}

fn evaluate_instruction(module: &Module, id: InstrId, operands: &[Vec<u64>]) -> Vec<u64> {
    let element = |index| {
        let (subshape, first) = module
            .get_operand(id, 0)
            .shape
            .get_subshape(&[index])
            .unwrap();
        operands[0][first..][..subshape.leaf_count()].to_vec()
    };
    match &module[id].op {
        Op::Tuple => operands.concat(),
        Op::GetTupleElement(index) => element(*index),
        Op::AsyncDone => element(1),
        Op::Copy | Op::Bitcast | Op::OptBarrier | Op::AddDependency => operands[0].clone(),
        Op::Call { computation, .. } | Op::Fusion { computation, .. } => {
            evaluate_computation(module, *computation, operands)
        }
        Op::AsyncStart { computation } => [
            operands.concat(),
            evaluate_computation(module, *computation, operands),
            vec![0],
        ]
        .concat(),
        Op::While { body, .. } => (0..TRIP_COUNT).fold(operands[0].clone(), |carry, _| {
            evaluate_computation(module, *body, &[carry])
        }),
        Op::Conditional { branches } => {
            let branch = operands[0][0] as usize % branches.len();
            evaluate_computation(module, branches[branch], &operands[branch + 1..][..1])
        }
        Op::Constant(data) => hash_leaves(&module[id].shape, compute_hash(data)),
        op => hash_leaves(&module[id].shape, compute_hash((op.name(), operands))),
    }
}

struct BufferInterpreter<'a> {
    module: &'a Module,
    buffers: &'a Buffers,
    /// Maps an allocation and offset to the size and hash of the value stored there.
    memory: BTreeMap<(usize, usize), (usize, u64)>,
}

pub fn evaluate_with_buffers(module: &Module, buffers: &Buffers) -> Vec<u64> {
    let mut interpreter = BufferInterpreter {
        module,
        buffers,
        memory: BTreeMap::new(),
    };
    for id in module
        .instruction_ids()
        .filter(|&id| matches!(module[id].op, Op::Constant(_)))
    {
        interpreter.write_values(id, &evaluate_instruction(module, id, &[]));
    }
    module
        .parameters()
        .iter()
        .zip(make_arguments(module))
        .for_each(|(&id, argument)| interpreter.write_values(id, &argument));
    interpreter.run_computation(module.entry());
    interpreter.read_values(module.root())
}

impl BufferInterpreter<'_> {
    fn read_values(&self, id: InstrId) -> Vec<u64> {
        let panic_overwritten = || panic!("{} was overwritten", self.module[id].name);
        let load = |location| {
            self.memory
                .get(&location)
                .map_or_else(panic_overwritten, |&(_, content)| content)
        };
        self.buffers
            .leaves(id)
            .map(|value| {
                if value.size == 0 {
                    0
                } else {
                    load((value.allocation, value.offset))
                }
            })
            .collect()
    }

    fn write_values(&mut self, id: InstrId, contents: &[u64]) {
        for (value, &content) in self
            .buffers
            .leaves(id)
            .zip(contents)
            .filter(|(value, _)| value.size > 0)
        {
            let end = value.offset + value.size;
            self.memory.retain(|&(allocation, start), &mut (size, _)| {
                allocation != value.allocation || start >= end || start + size <= value.offset
            });
            self.memory
                .insert((value.allocation, value.offset), (value.size, content));
        }
    }

    fn run_computation(&mut self, id: ComputationId) {
        let module = self.module;
        for &id in module[id]
            .instructions
            .iter()
            .filter(|&&id| module[id].op.is_thunk())
        {
            match &module[id].op {
                // An async operation runs as late as it may.
                Op::AsyncStart { .. } => {}
                Op::AsyncDone => {
                    self.run_computation(module[module.find_async_start(id)].op.computations()[0])
                }
                Op::Call { computation, .. } => self.run_computation(*computation),
                Op::While {
                    condition, body, ..
                } => {
                    [*condition, *body]
                        .repeat(TRIP_COUNT)
                        .into_iter()
                        .chain([*condition])
                        .for_each(|callee| self.run_computation(callee));
                }
                Op::Conditional { branches } => self.run_computation(
                    branches[self.read_values(module[id].operands[0])[0] as usize % branches.len()],
                ),
                _ => {
                    let operands: Vec<_> = module[id]
                        .operands
                        .iter()
                        .map(|&operand| self.read_values(operand))
                        .collect();
                    self.write_values(id, &evaluate_instruction(module, id, &operands));
                }
            }
        }
    }
}
