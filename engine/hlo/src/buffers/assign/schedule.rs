//! Schedules an unscheduled computation: text order without dead instructions, and with each update
//! after the other readers of its operand, so that it needs no copy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::builder::ComputationBuilder;
use crate::{InstrId, Instruction, Module, Op};

/// Returns, per instruction, whether it has a side effect.
pub(super) fn find_side_effects(module: &Module) -> Vec<bool> {
    let mut computation_has_effect = vec![false; module.computations.len()];
    let effects = module.instructions.iter().map(|instruction| {
        let has_effect = match &instruction.op {
            Op::CustomCall(call) => call.has_side_effect,
            Op::Infeed
            | Op::Outfeed
            | Op::Send(_)
            | Op::SendDone(_)
            | Op::Recv(_)
            | Op::RecvDone(_) => true,
            Op::Collective(_)
            | Op::RngGetAndUpdateState { .. }
            | Op::AsyncDone
            | Op::Unknown(_) => true,
            op => op
                .computations()
                .iter()
                .any(|callee| computation_has_effect[callee.index()]),
        };
        computation_has_effect[instruction.parent.index()] |= has_effect;
        has_effect
    });
    effects.collect()
}

/// Returns, per instruction, whether it is in `live_roots` or one of them depends on it.
pub(super) fn find_live(builder: &ComputationBuilder, live_roots: &[InstrId]) -> Vec<bool> {
    let mut is_live = vec![false; builder.instructions.len()];
    live_roots.iter().for_each(|id| is_live[id.index()] = true);
    for id in builder.iter_ids().rev() {
        if is_live[id.index()] {
            builder[id]
                .operands
                .iter()
                .for_each(|operand| is_live[operand.index()] = true);
        }
    }
    is_live
}

/// `live_roots` lists the instructions that must run, in an order that is preserved. Its last entry
/// is the root, which may be scheduled anywhere.
pub(super) fn compute_schedule(
    builder: &ComputationBuilder,
    live_roots: &[InstrId],
) -> Vec<InstrId> {
    let is_live = find_live(builder, live_roots);
    let ids = || builder.iter_ids().filter(|id| is_live[id.index()]);
    let mut successors = vec![Vec::new(); is_live.len()];
    ids().for_each(|id| {
        builder[id]
            .operands
            .iter()
            .for_each(|operand| successors[operand.index()].push(id))
    });
    let mut remaining_readers: Vec<usize> = successors.iter().map(Vec::len).collect();
    live_roots[..live_roots.len() - 1]
        .array_windows()
        .for_each(|&[first, next]| successors[first.index()].push(next));
    let mut in_degrees = vec![0usize; is_live.len()];
    successors
        .iter()
        .flatten()
        .for_each(|successor| in_degrees[successor.index()] += 1);

    // The flag marks an update that was deferred once, and so sorts after all other ready
    // instructions.
    let mut ready: BinaryHeap<_> = ids()
        .filter(|id| in_degrees[id.index()] == 0)
        .map(|id| Reverse((false, id)))
        .collect();
    let mut order = Vec::new();
    while let Some(Reverse((is_deferred, id))) = ready.pop() {
        if !is_deferred
            && get_updated_operands(&builder[id])
                .iter()
                .any(|operand| remaining_readers[operand.index()] > 1)
        {
            ready.push(Reverse((true, id)));
            continue;
        }
        order.push(id);
        builder[id]
            .operands
            .iter()
            .for_each(|operand| remaining_readers[operand.index()] -= 1);
        for &successor in &successors[id.index()] {
            in_degrees[successor.index()] -= 1;
            if in_degrees[successor.index()] == 0 {
                ready.push(Reverse((false, successor)));
            }
        }
    }
    order
}

fn get_updated_operands(instruction: &Instruction) -> &[InstrId] {
    match instruction.op {
        Op::DynamicUpdateSlice | Op::Scatter(_) => {
            &instruction.operands[..instruction.shape.leaf_count()]
        }
        _ => &[],
    }
}
