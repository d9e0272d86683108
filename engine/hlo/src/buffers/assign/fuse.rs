//! Fuses cheap producers into their consumers, so that unoptimized HLO does not write every
//! intermediate and every broadcast to memory. No arithmetic is ever done twice.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::builder::{ComputationBuilder, ModuleRewriter};
use super::schedule::find_live;
use crate::{FusionKind, InstrId, Instruction, Op};

/// Bounds the time to compile one kernel.
const MAX_MEMBERS: usize = 48;

/// Where an instruction's users are.
#[derive(Clone, Copy, PartialEq)]
enum UserLocation {
    None,
    /// All in the fusion with this root, and all reading it at one index for each index of the
    /// root. `is_same_index` is set if that is the root's own index.
    InFusion {
        root: InstrId,
        is_same_index: bool,
    },
    External,
}

/// Replaces the root of each fusion, and leaves its other members in `builder` as dead code.
pub(super) fn fuse_producers(
    builder: &mut ComputationBuilder,
    live_roots: &[InstrId],
    rewriter: &mut ModuleRewriter,
) {
    let is_live = find_live(builder, live_roots);
    let mut users = vec![UserLocation::None; is_live.len()];
    live_roots
        .iter()
        .for_each(|id| users[id.index()] = UserLocation::External);
    let mut members: Vec<Vec<InstrId>> = vec![Vec::new(); is_live.len()];
    for id in builder.iter_ids().rev().filter(|id| is_live[id.index()]) {
        let instruction = &builder[id];
        let (root, is_same_index) = match users[id.index()] {
            UserLocation::InFusion {
                root,
                is_same_index,
            } if is_fusible_producer(instruction) && members[root.index()].len() < MAX_MEMBERS => {
                (root, is_same_index)
            }
            _ => (id, true),
        };
        let is_member = !is_cheap_to_duplicate(instruction)
            && (is_fusible_producer(instruction) || matches!(instruction.op, Op::Reduce { .. }));
        if is_member {
            members[root.index()].push(id);
        }
        // A reduction at the root reads its input in a different order, but in only one order.
        let is_same_index = is_same_index
            && (instruction.op.is_elementwise()
                || root == id && instruction.shape.as_array().is_some());
        for (number, operand) in instruction.operands.iter().enumerate() {
            let is_repeated = instruction.op == Op::DynamicSlice && number > 0
                || builder[*operand]
                    .shape
                    .arrays()
                    .zip(instruction.shape.arrays())
                    .any(|(from, to)| from.element_count() < to.element_count());
            let user = if is_member && !is_repeated {
                UserLocation::InFusion {
                    root,
                    is_same_index,
                }
            } else {
                UserLocation::External
            };
            let previous = &mut users[operand.index()];
            *previous = if *previous == UserLocation::None || *previous == user && is_same_index {
                user
            } else {
                UserLocation::External
            };
        }
    }
    let fusions = members
        .into_iter()
        .filter_map(|members| Some((*members.first()?, build_fusion(builder, members, rewriter)?)));
    for (root, fusion) in fusions.collect::<Vec<_>>() {
        builder.instructions[root.index()] = fusion;
    }
}

/// Whether one result element costs a few operations on as many operand elements.
fn is_fusible_producer(instruction: &Instruction) -> bool {
    let moves_data = matches!(
        instruction.op,
        Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) | Op::DynamicSlice
    );
    moves_data || instruction.op.is_elementwise() && instruction.op.computations().is_empty()
}

/// Whether the instruction is cheap enough to duplicate into every fusion that reads it.
fn is_cheap_to_duplicate(instruction: &Instruction) -> bool {
    match instruction.op {
        Op::Broadcast { .. } | Op::Iota { .. } => true,
        Op::Constant(_) => instruction.array().rank() == 0,
        _ => false,
    }
}

/// Builds the fusion of `members`, root first. Returns `None` if all but the root are constants.
fn build_fusion(
    builder: &ComputationBuilder,
    mut members: Vec<InstrId>,
    rewriter: &mut ModuleRewriter,
) -> Option<Instruction> {
    let root = &builder[members[0]];
    let mut member_set: FxHashSet<InstrId> = members.iter().copied().collect();
    let mut next = 0;
    while let Some(&member) = members.get(next).filter(|_| next < 4 * MAX_MEMBERS) {
        members.extend(builder[member].operands.iter().filter(|&&operand| {
            is_cheap_to_duplicate(&builder[operand]) && member_set.insert(operand)
        }));
        next += 1;
    }
    if members[1..]
        .iter()
        .all(|&member| matches!(builder[member].op, Op::Constant(_)))
    {
        return None;
    }
    members.sort_unstable();
    let (mut body, mut operands) = (ComputationBuilder::default(), SmallVec::new());
    let mut new_ids: FxHashMap<InstrId, InstrId> = FxHashMap::default();
    for &member in &members {
        let mut instruction = builder[member].clone();
        for operand in &mut instruction.operands {
            let outer = *operand;
            *operand = *new_ids.entry(outer).or_insert_with(|| {
                operands.push(outer);
                let parameter = Op::Parameter(operands.len() - 1);
                body.push(Instruction::new(
                    builder[outer].name.clone(),
                    builder[outer].shape.clone(),
                    parameter,
                    SmallVec::new(),
                ))
            });
        }
        new_ids.insert(member, body.push(instruction));
    }
    let last = InstrId::new(body.instructions.len() - 1);
    let computation = rewriter.add_computation(&format!("fused.{}", root.name).into(), body, last);
    Some(Instruction {
        op: Op::Fusion {
            kind: FusionKind::Loop,
            computation,
            aliasing: Vec::new(),
        },
        operands,
        ..root.clone()
    })
}
