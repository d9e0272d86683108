//! Which value each leaf of each sequenced instruction holds, and which values must share bytes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Allocation, Buffers, Value, ValueId};
use crate::print::format_braced;
use crate::{ComputationId, Error, InstrId, Module, Op, Shape};

pub(super) struct Dataflow {
    /// The values, with no allocation, offset or group yet.
    pub values: Vec<Value>,
    pub leaves: Vec<Vec<ValueId>>,
    /// A union-find forest. At first only control flow joins values.
    parents: Vec<ValueId>,
}

/// An allocation index, and an offset in that allocation.
pub(super) type BufferLocation = (usize, usize);

/// Returns the name that XLA's buffer assignment uses for the subshape at `path` of an
/// instruction's result.
pub(super) fn format_value_name(instruction: &Arc<str>, path: &[usize]) -> Arc<str> {
    if path.is_empty() {
        instruction.clone()
    } else {
        format!("{instruction}{}", format_braced(path)).into()
    }
}

impl Dataflow {
    pub fn new(module: &Module) -> Result<Self, Error> {
        let dataflow = Self {
            values: Vec::new(),
            leaves: vec![Vec::new(); module.instructions.len()],
            parents: Vec::new(),
        };
        let mut builder = DataflowBuilder {
            module,
            dataflow,
            visited: vec![false; module.computations.len()],
            leaf_offsets: FxHashMap::default(),
        };
        builder.visit_computation(module.entry, None)?;
        Ok(builder.dataflow)
    }

    pub fn get_values(&self, id: InstrId) -> &[ValueId] {
        &self.leaves[id.index()]
    }

    pub fn value_ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId::new)
    }

    /// Returns the representative of `value`'s alias group, which is its first value.
    pub fn find_group(&mut self, mut value: ValueId) -> ValueId {
        while self.parents[value.index()] != value {
            let grandparent = self.parents[self.parents[value.index()].index()];
            self.parents[value.index()] = grandparent;
            value = grandparent;
        }
        value
    }

    pub fn union_groups(&mut self, a: ValueId, b: ValueId) {
        let (a, b) = (self.find_group(a), self.find_group(b));
        self.parents[a.max(b).index()] = a.min(b);
    }

    /// Assigns each value the entry of `locations` for its group's representative.
    pub fn into_buffers(
        mut self,
        allocations: Vec<Allocation>,
        locations: &[BufferLocation],
    ) -> Buffers {
        let mut group_count = 0;
        for id in self.value_ids() {
            let representative = self.find_group(id);
            let group = if representative == id {
                group_count
            } else {
                self.values[representative.index()].group
            };
            group_count += u32::from(representative == id);
            let value = &mut self.values[id.index()];
            (value.allocation, value.offset) = locations[representative.index()];
            value.group = group;
        }
        Buffers {
            allocations,
            values: self.values,
            leaves: self.leaves,
        }
    }
}

struct DataflowBuilder<'a> {
    module: &'a Module,
    dataflow: Dataflow,
    visited: Vec<bool>,
    /// Per tuple, the first leaf index of each element. Loops carry thousands of elements, and each
    /// is extracted once.
    leaf_offsets: FxHashMap<InstrId, Vec<usize>>,
}

impl DataflowBuilder<'_> {
    /// Returns the values at the root. Without `arguments`, the parameters define new values.
    fn visit_computation(
        &mut self,
        id: ComputationId,
        arguments: Option<&[InstrId]>,
    ) -> Result<Vec<ValueId>, Error> {
        let computation = &self.module[id];
        if std::mem::replace(&mut self.visited[id.index()], true) {
            return Err(Error::new(format!(
                "`{}` has several callers, so its values have no unique location",
                computation.name
            )));
        }
        for &id in &computation.instructions {
            self.dataflow.leaves[id.index()] = match (&self.module[id].op, arguments) {
                (Op::Parameter(number), Some(arguments)) => {
                    self.dataflow.get_values(arguments[*number]).to_vec()
                }
                _ => self.visit_instruction(id)?,
            };
        }
        Ok(self.dataflow.get_values(computation.root).to_vec())
    }

    fn visit_instruction(&mut self, id: InstrId) -> Result<Vec<ValueId>, Error> {
        let instruction = &self.module[id];
        let operands = &instruction.operands[..];
        let all_operands = |dataflow: &Dataflow| {
            operands
                .iter()
                .flat_map(|&operand| dataflow.get_values(operand))
                .copied()
                .collect::<Vec<_>>()
        };
        Ok(match &instruction.op {
            Op::Tuple => all_operands(&self.dataflow),
            Op::GetTupleElement(index) => self.get_element_values(operands[0], *index),
            Op::AsyncDone => self.get_element_values(operands[0], 1),
            Op::Bitcast | Op::AddDependency | Op::Domain | Op::OptBarrier | Op::AsyncUpdate => {
                self.dataflow.get_values(operands[0]).to_vec()
            }
            // XLA's copy of a tuple copies only its table.
            Op::Copy if instruction.shape.as_tuple().is_some() => {
                self.dataflow.get_values(operands[0]).to_vec()
            }
            Op::Call { computation, .. } => self.visit_computation(*computation, Some(operands))?,
            Op::AsyncStart { computation } => {
                let forwarded = [
                    all_operands(&self.dataflow),
                    self.visit_computation(*computation, Some(operands))?,
                ]
                .concat();
                self.define_values(id, |leaf| forwarded.get(leaf).copied())
            }
            Op::While {
                condition, body, ..
            } => {
                let next = self.visit_computation(*body, None)?;
                let parameter = self.module[*body].parameters[0];
                self.visit_computation(*condition, Some(&[parameter]))?;
                let (initial, carry) = (
                    all_operands(&self.dataflow),
                    self.dataflow.get_values(parameter).to_vec(),
                );
                let last = self.define_values(id, |leaf| {
                    (next[leaf] == carry[leaf]).then_some(initial[leaf])
                });
                self.union_all(&last, &[initial, carry, next]);
                last
            }
            Op::Conditional { branches } => {
                let results = branches
                    .iter()
                    .zip(&operands[1..])
                    .map(|(&branch, &operand)| self.visit_computation(branch, Some(&[operand])));
                let results = results.collect::<Result<Vec<_>, _>>()?;
                let outputs = self.define_values(id, |leaf| {
                    Some(results[0][leaf]).filter(|&first| {
                        results
                            .iter()
                            .all(|branch_values| branch_values[leaf] == first)
                    })
                });
                self.union_all(&outputs, &results);
                outputs
            }
            Op::Send(_) | Op::RecvDone(_) => {
                let data_leaf_count = instruction.shape.elements()[0].leaf_count();
                let operand_values = self.dataflow.get_values(operands[0]).to_vec();
                self.define_values(id, |leaf| {
                    operand_values
                        .get(leaf)
                        .copied()
                        .filter(|_| leaf < data_leaf_count)
                })
            }
            _ => self.define_values(id, |_| None),
        })
    }

    /// Defines a new value for each leaf for which `forwarded` returns `None`.
    fn define_values(
        &mut self,
        id: InstrId,
        forwarded: impl Fn(usize) -> Option<ValueId>,
    ) -> Vec<ValueId> {
        let instruction = &self.module[id];
        let mut create_value = |shape: &Shape, path: &[usize]| {
            let name = format_value_name(&instruction.name, path);
            let value = ValueId::new(self.dataflow.values.len());
            let size = shape.byte_size();
            self.dataflow.values.push(Value {
                name,
                defined_by: id,
                shape: shape.clone(),
                allocation: 0,
                offset: 0,
                size,
                group: 0,
            });
            self.dataflow.parents.push(value);
            value
        };
        let leaves = instruction
            .shape
            .leaves()
            .zip(instruction.shape.leaf_paths())
            .enumerate();
        leaves
            .map(|(leaf, (shape, path))| {
                forwarded(leaf).unwrap_or_else(|| create_value(shape, &path))
            })
            .collect()
    }

    fn get_element_values(&mut self, tuple: InstrId, index: usize) -> Vec<ValueId> {
        let offsets = self.leaf_offsets.entry(tuple).or_insert_with(|| {
            let ends = self.module[tuple]
                .shape
                .elements()
                .iter()
                .scan(0, |end, element| {
                    *end += element.leaf_count();
                    Some(*end)
                });
            [0].into_iter().chain(ends).collect()
        });
        self.dataflow.get_values(tuple)[offsets[index]..offsets[index + 1]].to_vec()
    }

    fn union_all(&mut self, values: &[ValueId], others: &[Vec<ValueId>]) {
        for (&a, &b) in others.iter().flat_map(|other| values.iter().zip(other)) {
            self.dataflow.union_groups(a, b);
        }
    }
}
