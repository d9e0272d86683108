//! Finds the values that need no register, because they become a part of the instruction that uses
//! them: loads as memory operands, and comparisons as the flags for a branch or a select.

use smallvec::SmallVec;
use thunkscope_kernels::ir::{Compare, Conversion, Unary};

use crate::lir::{Function, Op, Val};

/// The maximum distance, in instructions, at which a comparison is rematerialized at its user.
const MAX_REMATERIALIZE_DISTANCE: u32 = 64;

pub(super) struct Folding {
    /// The instructions that remain, in order.
    pub order: Vec<Val>,
    /// For each instruction, whether it recomputes its own condition.
    fused_compares: Vec<bool>,
    /// For each load, whether it is folded into its user.
    folded_loads: Vec<bool>,
}

impl Folding {
    pub(super) fn compute(function: &Function) -> Self {
        let value_count = function.insts.len();
        let mut folding = Self {
            order: Vec::new(),
            fused_compares: vec![false; value_count],
            folded_loads: vec![false; value_count],
        };
        // Each instruction's position, and the number of effects before it.
        let mut positions = vec![(0, 0); value_count];
        let mut effect_count = 0u32;
        for (&inst, position) in function.order.iter().zip(0u32..) {
            let op = function.op(inst);
            positions[inst.index()] = (position, effect_count);
            effect_count += u32::from(op.has_effect());
            if let Op::Branch(condition, ..) | Op::Select(condition, ..) = op {
                folding.fused_compares[inst.index()] = position - positions[condition.index()].0
                    <= MAX_REMATERIALIZE_DISTANCE
                    && can_fuse_compare(function, condition, inst);
            }
        }
        let mut use_counts = vec![0u32; value_count];
        for &inst in function.order.iter().rev() {
            if use_counts[inst.index()] > 0 || function.op(inst).has_effect() {
                folding.order.push(inst);
                for input in folding.get_inputs(function, inst) {
                    use_counts[input.index()] += 1;
                }
            }
        }
        for &inst in &folding.order {
            let is_foldable = |&load: &Val| {
                use_counts[load.index()] == 1
                    && positions[load.index()].1 == positions[inst.index()].1
                    && can_fold_load(function, load, inst)
            };
            if let Some(load) = get_foldable_operands(function, inst)
                .into_iter()
                .rfind(is_foldable)
            {
                folding.folded_loads[load.index()] = true;
            }
        }
        folding
            .order
            .retain(|inst| !folding.folded_loads[inst.index()]);
        folding.order.reverse();
        folding
    }

    pub(super) fn is_folded(&self, load: Val) -> bool {
        self.folded_loads[load.index()]
    }

    pub(super) fn has_fused_compare(&self, user: Val) -> bool {
        self.fused_compares[user.index()]
    }

    /// The values that the machine code of `inst` reads.
    pub(super) fn get_inputs(&self, function: &Function, inst: Val) -> SmallVec<Val, 4> {
        let mut inputs = SmallVec::new();
        for (position, operand) in function
            .get_operands(function.op(inst))
            .into_iter()
            .enumerate()
        {
            if self.is_folded(operand) || (position == 0 && self.has_fused_compare(inst)) {
                inputs.extend(function.get_operands(function.op(operand)));
            } else {
                inputs.push(operand);
            }
        }
        inputs
    }
}

/// Whether `user` can test `condition` without having it in a register.
fn can_fuse_compare(function: &Function, condition: Val, user: Val) -> bool {
    let result = function.ty(user);
    match function.op(condition) {
        Op::Any(_) => result.is_gpr(),
        Op::Compare(..) if result.is_vector() => false,
        Op::Compare(_, a, _) if result.scalar.is_float() => function.ty(a) == result,
        // Equality of floats takes two flags.
        Op::Compare(op, a, _) => function.ty(a).is_gpr() || matches!(op, Compare::Lt | Compare::Le),
        _ => false,
    }
}

/// Whether `value` is a load whose memory layout matches what `user` expects of a memory operand.
fn can_fold_load(function: &Function, value: Val, user: Val) -> bool {
    let (Op::Load(memory_ref), ty) = (function.op(value), function.ty(value)) else {
        return false;
    };
    match function.op(user) {
        Op::ConvertHalf(..) => {
            ty.is_vector() && 2 * memory_ref.bytes() == ty.bytes() && memory_ref.count == ty.lanes
        }
        _ => memory_ref.bytes() == ty.bytes(),
    }
}

/// Returns the operands that, as memory operands, are not read beyond their size.
fn get_foldable_operands(function: &Function, inst: Val) -> SmallVec<Val, 4> {
    match function.op(inst) {
        op @ (Op::Binary(..) | Op::Fma(..) | Op::Splat(_) | Op::Insert(..)) => {
            function.get_operands(op)
        }
        op @ Op::Unary(Unary::Convert | Unary::ZeroExtend | Unary::Bitcast, _) => {
            function.get_operands(op)
        }
        op @ Op::ConvertHalf(Conversion::FromHalf, _) => function.get_operands(op),
        op @ Op::Compare(..) if function.ty(inst).is_vector() => function.get_operands(op),
        _ => SmallVec::new(),
    }
}
