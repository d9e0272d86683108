//! Gives each sequenced computation one caller, and each value one layout wherever it is passed.

use super::builder::{ComputationBuilder, ModuleRewriter, set_callees};
use super::{fuse, schedule};
use crate::{ComputationId, InstrId, Module, Op, Shape};

/// Custom call targets that only annotate their operand for the compiler.
const ANNOTATION_TARGETS: [&str; 5] = [
    "Sharding",
    "LayoutConstraint",
    "annotate_device_placement",
    "MoveToHost",
    "MoveToDevice",
];

pub(super) fn flatten_module(module: &Module) -> Module {
    let mut flattener = Flattener {
        module,
        rewriter: ModuleRewriter::new(module),
        side_effects: schedule::find_side_effects(module),
    };
    let entry = flattener.rewrite_computation(module.entry, None, &module[module.root()].shape);
    flattener.rewriter.finish(entry)
}

struct Flattener<'a> {
    module: &'a Module,
    rewriter: ModuleRewriter<'a>,
    /// Per instruction of the old module, whether it must run even if its result is not used.
    side_effects: Vec<bool>,
}

/// A computation builder, and its instructions that must run.
struct SequenceBuilder {
    builder: ComputationBuilder,
    live_roots: Vec<InstrId>,
}

impl Flattener<'_> {
    /// Rewrites computation `id` to take and return its caller's layouts: `arguments` and `result`.
    fn rewrite_computation(
        &mut self,
        id: ComputationId,
        arguments: Option<&[Shape]>,
        result: &Shape,
    ) -> ComputationId {
        let computation = &self.module[id];
        let mut sequence = SequenceBuilder {
            builder: ComputationBuilder::with_capacity_for(computation),
            live_roots: Vec::new(),
        };
        for (number, &parameter) in computation.parameters.iter().enumerate() {
            let mut parameter = self.module[parameter].clone();
            if let Some(arguments) = arguments {
                parameter.shape = arguments[number].clone();
            }
            sequence.live_roots.push(sequence.builder.push(parameter));
        }
        let parameters = sequence.live_roots.clone();
        let root = self.inline_computation(id, &parameters, &mut sequence);
        let SequenceBuilder {
            mut builder,
            mut live_roots,
        } = sequence;
        let mut root = builder.convert_layout(root, result);
        self.rewriter.uniquify_names(&mut builder);
        if !self.module.is_scheduled {
            live_roots.push(root);
            fuse::fuse_producers(&mut builder, &live_roots, &mut self.rewriter);
            root = builder
                .reorder_instructions(&schedule::compute_schedule(&builder, &live_roots), root);
        }
        self.rewriter
            .add_computation(&computation.name, builder, root)
    }

    /// Inlines the instructions of computation `id` into `sequence`, and returns its result.
    fn inline_computation(
        &mut self,
        id: ComputationId,
        arguments: &[InstrId],
        sequence: &mut SequenceBuilder,
    ) -> InstrId {
        let computation = &self.module[id];
        let to_local_index = |id: InstrId| (id.0 - computation.instructions[0].0) as usize;
        let mut new_ids: Vec<InstrId> = Vec::with_capacity(computation.instructions.len());
        for &id in &computation.instructions {
            let old = &self.module[id];
            let operands: Vec<InstrId> = old
                .operands
                .iter()
                .map(|&operand| new_ids[to_local_index(operand)])
                .collect();
            let forwarded = match &old.op {
                Op::Parameter(number) => Some(arguments[*number]),
                Op::GetTupleElement(index) => {
                    Some(sequence.builder.get_tuple_element(operands[0], *index))
                }
                Op::Domain | Op::OptBarrier | Op::AsyncUpdate => Some(operands[0]),
                Op::Copy if old.shape.as_array().is_none() => Some(operands[0]),
                Op::Call {
                    computation,
                    is_small: false,
                } if !self.module.is_scheduled => {
                    Some(self.inline_computation(*computation, &operands, sequence))
                }
                Op::CustomCall(call) if ANNOTATION_TARGETS.contains(&call.target.as_str()) => {
                    operands.first().copied().filter(|&operand| {
                        sequence.builder[operand].shape.is_compatible(&old.shape)
                    })
                }
                _ => None,
            };
            let new =
                forwarded.unwrap_or_else(|| self.rewrite_instruction(id, &operands, sequence));
            let is_async_state = matches!(old.op, Op::AsyncStart { .. } | Op::AsyncUpdate);
            new_ids.push(if is_async_state {
                new
            } else {
                sequence.builder.convert_layout(new, &old.shape)
            });
        }
        new_ids[to_local_index(computation.root)]
    }

    fn rewrite_instruction(
        &mut self,
        id: InstrId,
        operands: &[InstrId],
        sequence: &mut SequenceBuilder,
    ) -> InstrId {
        let mut new = self.rewriter.clone_instruction(id, |operand| operand);
        new.operands = operands.into();
        let shapes = || {
            operands
                .iter()
                .map(|&operand| sequence.builder[operand].shape.clone())
                .collect::<Vec<_>>()
        };
        // An instruction that forwards values takes their layouts; its layout is converted
        // afterwards.
        match (&new.op, &mut new.shape) {
            (Op::Tuple, shape) => *shape = Shape::Tuple(shapes()),
            (Op::While { .. } | Op::AddDependency, shape) => *shape = shapes().swap_remove(0),
            (Op::AsyncStart { .. }, Shape::Tuple(state)) => state[0] = Shape::Tuple(shapes()),
            (Op::AsyncDone, shape) => {
                *shape = sequence.builder[operands[0]].shape.elements()[1].clone()
            }
            _ => {}
        }
        let callees = match &new.op {
            Op::Call { computation, .. } => {
                vec![self.rewrite_computation(*computation, Some(&shapes()), &new.shape)]
            }
            Op::AsyncStart { computation } => {
                vec![self.rewrite_computation(
                    *computation,
                    Some(&shapes()),
                    &new.shape.elements()[1],
                )]
            }
            Op::While {
                condition, body, ..
            } => {
                let predicate = &self.module[self.module[*condition].root].shape;
                vec![
                    self.rewrite_computation(*condition, Some(&shapes()), predicate),
                    self.rewrite_computation(*body, Some(&shapes()), &new.shape),
                ]
            }
            Op::Conditional { branches } => {
                let pairs = branches.iter().zip(shapes().split_off(1));
                pairs
                    .map(|(&branch, argument)| {
                        self.rewrite_computation(branch, Some(&[argument]), &new.shape)
                    })
                    .collect()
            }
            _ => Vec::new(),
        };
        set_callees(&mut new.op, callees);
        let new = sequence.builder.push(new);
        if self.side_effects[id.index()] {
            sequence.live_roots.push(new);
        }
        new
    }
}
