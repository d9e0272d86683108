//! Finds the results that can reuse an operand's bytes.

use rustc_hash::FxHashSet;

use super::ValueId;
use super::dataflow::Dataflow;
use crate::{InstrId, Instruction, Module, Op, OutputAlias};

/// A leaf of a result that is an update of a leaf of an operand.
#[derive(Clone, Copy)]
pub(super) struct InPlaceUpdate {
    pub result_leaf: usize,
    pub operand: usize,
    pub operand_leaf: usize,
}

/// Returns the in-place updates that instruction `id` declares or that its opcode implies. No leaf
/// is in two of them.
pub(super) fn find_updates(module: &Module, id: InstrId) -> Vec<InPlaceUpdate> {
    let instruction = &module[id];
    let make_update = |(result_leaf, operand)| InPlaceUpdate {
        result_leaf,
        operand,
        operand_leaf: 0,
    };
    let mut updates: Vec<InPlaceUpdate> = match &instruction.op {
        Op::CustomCall(call) => find_declared_updates(module, instruction, &call.aliasing),
        Op::Fusion {
            computation,
            aliasing,
            ..
        } => {
            let root = module[*computation].root;
            let outputs = if module[root].op == Op::Tuple {
                &module[root].operands[..]
            } else {
                &[root]
            };
            let is_flat = outputs
                .iter()
                .all(|&output| module[output].shape.as_array().is_some());
            let mut updates = find_declared_updates(module, instruction, aliasing);
            let results = outputs
                .iter()
                .zip(instruction.shape.leaves())
                .enumerate()
                .filter(|_| is_flat);
            updates.extend(results.filter_map(|(leaf, (&output, result))| {
                let (parameter, number) = find_updated_parameter(module, output)?;
                let same_layouts = result.has_same_layout(&module[output].shape)
                    && parameter
                        .shape
                        .has_same_layout(&module.get_operand(id, number).shape);
                same_layouts.then(|| make_update((leaf, number)))
            }));
            updates
        }
        Op::DynamicUpdateSlice | Op::Scatter(_) | Op::Sort { .. } => {
            let pairs = instruction
                .shape
                .leaves()
                .zip(&instruction.operands)
                .enumerate();
            pairs
                .filter(|(_, (result, operand))| result.has_same_layout(&module[**operand].shape))
                .map(|(leaf, _)| make_update((leaf, leaf)))
                .collect()
        }
        _ => return Vec::new(),
    };
    let (mut results, mut operands) = (FxHashSet::default(), FxHashSet::default());
    updates.retain(|update| {
        results.insert(update.result_leaf) && operands.insert((update.operand, update.operand_leaf))
    });
    updates
}

/// Each updated value of a module, with the result that updates it.
pub(super) fn find_updated_values(module: &Module, dataflow: &Dataflow) -> Vec<(ValueId, ValueId)> {
    let pairs = |id: InstrId| {
        let pair = move |update: InPlaceUpdate| {
            (
                dataflow.get_values(module[id].operands[update.operand])[update.operand_leaf],
                dataflow.get_values(id)[update.result_leaf],
            )
        };
        find_updates(module, id).into_iter().map(pair)
    };
    module
        .instruction_ids()
        .filter(|&id| !dataflow.get_values(id).is_empty())
        .flat_map(pairs)
        .collect()
}

fn find_declared_updates(
    module: &Module,
    instruction: &Instruction,
    aliasing: &[OutputAlias],
) -> Vec<InPlaceUpdate> {
    let leaves = |alias: &OutputAlias| {
        let (subshape, result) = instruction.shape.get_subshape(&alias.output)?;
        let (_, first) = module[instruction.operands[alias.operand]]
            .shape
            .get_subshape(&alias.operand_index)?;
        let operand = alias.operand;
        Some((0..subshape.leaf_count()).map(move |leaf| InPlaceUpdate {
            result_leaf: result + leaf,
            operand,
            operand_leaf: first + leaf,
        }))
    };
    aliasing.iter().filter_map(leaves).flatten().collect()
}

/// The parameter, and its number, of which a fusion's output is an update.
fn find_updated_parameter(module: &Module, mut id: InstrId) -> Option<(&Instruction, usize)> {
    let mut is_updated = false;
    loop {
        let instruction = &module[id];
        match instruction.op {
            Op::Parameter(number) => return is_updated.then_some((instruction, number)),
            Op::DynamicUpdateSlice | Op::Scatter(_)
                if instruction
                    .shape
                    .has_same_layout(&module.get_operand(id, 0).shape) =>
            {
                is_updated = true
            }
            Op::Bitcast => {}
            _ => return None,
        }
        id = instruction.operands[0];
    }
}

/// Whether each element of `operand` is read only for the result element at the same memory offset,
/// so that the result can overwrite it in place.
pub(super) fn can_overwrite_operand(module: &Module, id: InstrId, operand: usize) -> bool {
    let instruction = &module[id];
    if instruction.shape.as_array().is_none()
        || !instruction
            .shape
            .has_same_layout(&module.get_operand(id, operand).shape)
    {
        return false;
    }
    let Op::Fusion { computation, .. } = instruction.op else {
        return instruction.op.is_elementwise();
    };
    let mut derived = FxHashSet::from_iter([module[computation].parameters[operand]]);
    module[computation].instructions.iter().all(|&inner| {
        let reads_derived = module[inner]
            .operands
            .iter()
            .any(|operand| derived.contains(operand));
        if reads_derived {
            derived.insert(inner);
        }
        !reads_derived || module[inner].op.is_elementwise()
    })
}
