//! XLA's thunks for a scheduled module, over the slices of its buffer assignment.

use std::sync::Arc;

use thunkscope_hlo::{self as hlo, Buffers, ComputationId, InstrId, Module, Op, Shape};
use thunkscope_model::{AllocationId, AllocationInfo, AllocationKind, SequenceId, Slice, ValueId};
use thunkscope_recorder::Priority;

use crate::{Action, Error, Parts, Registry, Resource, ResourceUse, Thunk, Value};

/// A custom call whose target is in `registry` becomes that thunk.
pub fn lower_module(
    module: Arc<Module>,
    buffers: &Buffers,
    registry: &Registry,
) -> Result<Parts, Error> {
    let count = |count: usize| {
        u16::try_from(count).map_err(|_| {
            Error::Invalid(format!(
                "{count} replicas or partitions are over the limit of 65535"
            ))
        })
    };
    let parts = Parts {
        schedule_is_inferred: false,
        replicas: count(module.replica_count())?,
        partitions: count(module.partition_count())?,
        allocations: buffers
            .allocations()
            .iter()
            .map(convert_allocation)
            .collect(),
        values: buffers.values().iter().map(convert_value).collect(),
        ..Parts::new(module.name())
    };
    let mut lowering = Lowering {
        module: &module,
        buffers,
        registry,
        has_collective: find_collective_computations(&module),
        parts,
    };
    let thunks = lowering.lower_computation(module.entry())?;
    lowering.parts.sequences[0] = crate::Sequence {
        name: module[module.entry()].name.to_string(),
        thunks,
    };
    let parameters = module
        .parameters()
        .iter()
        .flat_map(|&id| lowering.make_views(id))
        .collect();
    let results = lowering.make_views(module.root());
    let mut parts = lowering.parts;
    let arrays = |ids: Vec<ValueId>| {
        ids.into_iter()
            .filter(|&id| parts.values[id].shape.is_some())
            .collect()
    };
    (parts.parameters, parts.results) = (arrays(parameters), arrays(results));
    Ok(Parts {
        module: Some(module),
        ..parts
    })
}

fn convert_allocation(allocation: &hlo::Allocation) -> AllocationInfo {
    let kind = match allocation.kind {
        hlo::AllocationKind::Parameter(_) => AllocationKind::Parameter,
        hlo::AllocationKind::Constant => AllocationKind::Constant,
        hlo::AllocationKind::Output => AllocationKind::Output,
        hlo::AllocationKind::Temp => AllocationKind::Temporary,
        hlo::AllocationKind::ThreadLocal => return AllocationInfo::default(),
    };
    AllocationInfo {
        size: allocation.size as u64,
        kind,
    }
}

fn convert_value(value: &hlo::Value) -> Value {
    let slice = Slice {
        allocation: AllocationId::new(value.allocation),
        offset: value.offset as u64,
        size: value.size as u64,
    };
    Value {
        name: value.name.to_string(),
        shape: value.shape.as_array().cloned(),
        slice,
        group: value.group,
    }
}

/// By computation, whether there is a collective in it or in anything that it calls.
fn find_collective_computations(module: &Module) -> Vec<bool> {
    let mut found = Vec::new();
    for computation in module.computation_ids() {
        found.push(
            module[computation]
                .instructions
                .iter()
                .any(|&id| contains_collective(&module[id].op, &found)),
        );
    }
    found
}

fn contains_collective(op: &Op, computations: &[bool]) -> bool {
    matches!(op, Op::Collective(_))
        || op
            .computations()
            .iter()
            .any(|callee| computations[callee.index()])
}

struct Lowering<'a> {
    module: &'a Module,
    buffers: &'a Buffers,
    registry: &'a Registry,
    has_collective: Vec<bool>,
    parts: Parts,
}

impl Lowering<'_> {
    fn get_leaves(&self, id: InstrId) -> Vec<ValueId> {
        self.buffers
            .leaf_ids(id)
            .iter()
            .map(|value| ValueId::from_raw(value.0))
            .collect()
    }

    fn get_operand_leaves(&self, id: InstrId) -> Vec<ValueId> {
        self.module[id]
            .operands
            .iter()
            .flat_map(|&operand| self.buffers.leaf_ids(operand))
            .map(|value| ValueId::from_raw(value.0))
            .collect()
    }

    /// An instruction's leaves with the instruction's own shapes, for the host to read. After a
    /// bitcast these differ from the shapes that the values were defined with.
    fn make_views(&mut self, id: InstrId) -> Vec<ValueId> {
        let instruction = &self.module[id];
        let view = |(leaf, shape): (ValueId, &Shape)| {
            let defined = &self.parts.values[leaf];
            if defined.shape.as_ref() == shape.as_array() {
                return leaf;
            }
            let view = Value {
                shape: shape.as_array().cloned(),
                ..defined.clone()
            };
            self.parts.values.push(view)
        };
        self.buffers
            .leaf_ids(id)
            .iter()
            .map(|value| ValueId::from_raw(value.0))
            .zip(instruction.shape.leaves())
            .map(view)
            .collect()
    }

    fn make_operand_views(&mut self, id: InstrId) -> Vec<ValueId> {
        self.module[id]
            .operands
            .iter()
            .flat_map(|&operand| self.make_views(operand))
            .collect()
    }

    fn lower_sequence(&mut self, computation: ComputationId) -> Result<SequenceId, Error> {
        let thunks = self.lower_computation(computation)?;
        Ok(self
            .parts
            .add_sequence(&*self.module[computation].name, thunks))
    }

    fn lower_computation(&mut self, computation: ComputationId) -> Result<Vec<Thunk>, Error> {
        let mut thunks = Vec::new();
        for &id in &self.module[computation].instructions {
            match self.module[id].op {
                Op::Constant(_) => self.parts.constants.extend(
                    self.buffers
                        .leaf_ids(id)
                        .iter()
                        .map(|value| (ValueId::from_raw(value.0), id)),
                ),
                Op::AsyncUpdate => {}
                ref op if op.is_thunk() => self.lower_instruction(id, &mut thunks)?,
                _ => {}
            }
        }
        Ok(thunks)
    }

    fn lower_instruction(&mut self, id: InstrId, thunks: &mut Vec<Thunk>) -> Result<(), Error> {
        let module = self.module;
        let instruction = &module[id];
        let thunk = |action, operands, results| Thunk {
            name: instruction.name.to_string(),
            instruction: Some(id),
            action,
            operands,
            results,
            resources: Vec::new(),
            command_buffer: None,
        };
        let (mut operands, results) = (self.get_operand_leaves(id), self.get_leaves(id));
        let lowered = match &instruction.op {
            Op::Copy
                if instruction
                    .shape
                    .has_same_layout(&module.get_operand(id, 0).shape) =>
            {
                let pairs = operands
                    .into_iter()
                    .zip(results)
                    .filter(|(from, to)| from != to && self.parts.values[*to].shape.is_some());
                thunks.extend(pairs.map(|(from, to)| thunk(Action::Copy, vec![from], vec![to])));
                return Ok(());
            }
            Op::Sort { .. } => {
                let shapes = instruction
                    .operands
                    .iter()
                    .map(|&operand| &module[operand].shape)
                    .zip(instruction.shape.leaves());
                for ((from, &to), (input_shape, sorted)) in
                    operands.iter_mut().zip(&results).zip(shapes)
                {
                    if self.parts.values[*from].slice != self.parts.values[to].slice
                        && input_shape.has_same_layout(sorted)
                    {
                        thunks.push(thunk(
                            Action::Copy,
                            vec![std::mem::replace(from, to)],
                            vec![to],
                        ));
                    }
                }
                thunk(Action::Kernel, operands, results)
            }
            Op::PartitionId => thunk(Action::PartitionId, operands, results),
            Op::ReplicaId => thunk(Action::ReplicaId, operands, results),
            Op::Infeed => thunk(Action::Infeed, operands, results),
            Op::Outfeed => thunk(Action::Outfeed, self.make_operand_views(id), results),
            &Op::Call {
                computation,
                is_small: small,
            } => thunk(
                Action::Call {
                    body: self.lower_sequence(computation)?,
                    small,
                },
                Vec::new(),
                Vec::new(),
            ),
            Op::Conditional { branches } => {
                let branches = branches
                    .iter()
                    .map(|&branch| self.lower_sequence(branch))
                    .collect::<Result<_, _>>()?;
                thunk(
                    Action::Conditional { branches },
                    self.make_views(instruction.operands[0]),
                    Vec::new(),
                )
            }
            &Op::While {
                condition,
                body,
                known_trip_count: trip_count,
            } => {
                let action = Action::While {
                    condition: self.lower_sequence(condition)?,
                    body: self.lower_sequence(body)?,
                    trip_count,
                };
                thunk(action, Vec::new(), self.make_views(module[condition].root))
            }
            &Op::AsyncStart { computation } => {
                let priority = if self.has_collective[computation.index()] {
                    Priority::Highest
                } else {
                    Priority::Default
                };
                let action = Action::AsyncStart {
                    body: self.lower_sequence(computation)?,
                    label: id.0,
                    priority,
                };
                thunk(action, operands, self.get_leaves(module[computation].root))
            }
            Op::AsyncDone => {
                let start = module.find_async_start(id);
                thunk(
                    Action::AsyncDone { label: start.0 },
                    [self.get_operand_leaves(start), results.clone()].concat(),
                    results,
                )
            }
            Op::CustomCall(call)
                if let Some(custom) = self.registry.load(
                    &instruction.name,
                    &call.target,
                    serde_json::Value::Null,
                ) =>
            {
                thunk(
                    Action::Custom(custom?),
                    self.make_operand_views(id),
                    results,
                )
            }
            Op::CustomCall(call)
                if call.target.contains("_python_") && call.target.ends_with("_callback") =>
            {
                // Before XLA's FFI, the first operand was the address of the Python function.
                let skipped_operands = usize::from(call.target.starts_with("xla_python_"));
                thunk(
                    Action::HostCallback,
                    self.make_operand_views(id)
                        .into_iter()
                        .skip(skipped_operands)
                        .collect(),
                    results,
                )
            }
            op => {
                let communicator = contains_collective(op, &self.has_collective)
                    .then_some(ResourceUse::write(Resource::Communicator));
                Thunk {
                    resources: communicator.into_iter().collect(),
                    ..thunk(Action::Kernel, operands, results)
                }
            }
        };
        thunks.push(lowered);
        Ok(())
    }
}
