//! Arithmetic, simplified as it is built.
//!
//! The loop IR is already optimized. The remaining folding opportunities come from unrolling,
//! address arithmetic and inlining several kernels into one function.

use thunkscope_kernels::ir::{Binary, Compare, Conversion, Type, Unary};
use thunkscope_kernels::primitives;

use super::{Builder, Op, Ty, Val};

impl Builder {
    /// Splits the 64-bit integer `value` into an optional variable part and a constant.
    pub(crate) fn split_constant(&self, value: Val) -> (Option<Val>, i64) {
        match self.op(value) {
            Op::Const(bits) => (None, bits as i64),
            Op::Binary(Binary::Add, a, b) => match self.get_constant(b) {
                Some(bits) => (Some(a), bits as i64),
                None => (Some(value), 0),
            },
            _ => (Some(value), 0),
        }
    }

    /// Returns `condition` (a `Bool` or a mask) without its negation, and whether it was negated.
    pub(super) fn strip_negation(&self, condition: Val) -> (Val, bool) {
        match self.op(condition) {
            Op::Binary(Binary::Xor, a, b)
                if self.get_constant(b) == Some(self.ty(b).all_ones_mask()) =>
            {
                (a, true)
            }
            _ => (condition, false),
        }
    }

    pub(crate) fn not(&mut self, a: Val) -> Val {
        self.binary_imm(Binary::Xor, a, -1)
    }

    pub(crate) fn unary(&mut self, op: Unary, to: Type, a: Val) -> Val {
        let from = self.ty(a);
        let ty = from.with_scalar(to);
        if op == Unary::Not {
            return self.not(a);
        }
        if let Some(bits) = self.get_constant(a) {
            return self.constant(ty, primitives::evaluate_unary(op, from.scalar, to, bits));
        }
        match (op, self.op(a)) {
            (Unary::Convert | Unary::Bitcast, _) if ty == from => a,
            (Unary::Bitcast, Op::Unary(Unary::Bitcast, inner)) if self.ty(inner) == ty => inner,
            (Unary::Convert, Op::Unary(Unary::Convert | Unary::ZeroExtend, inner))
                if (from.scalar, to) == (Type::I64, Type::I32) && self.ty(inner) == ty =>
            {
                inner
            }
            _ if ty.is_vector() => self.legalize_vector_unary(op, ty, a),
            _ => self.append_pure(ty, Op::Unary(op, a)),
        }
    }

    pub(crate) fn convert(&mut self, to: Type, a: Val) -> Val {
        self.unary(Unary::Convert, to, a)
    }

    pub(crate) fn convert_half(&mut self, conversion: Conversion, a: Val) -> Val {
        if let (Conversion::FromHalf, Op::ConvertHalf(Conversion::ToHalf, float)) =
            (conversion, self.op(a))
        {
            return self.append_pure(self.ty(float), Op::RoundToHalf(float));
        }
        let to = if conversion == Conversion::ToHalf {
            Type::I32
        } else {
            Type::F32
        };
        self.append_pure(self.ty(a).with_scalar(to), Op::ConvertHalf(conversion, a))
    }

    /// Reinterprets the bits of `a` as the type `to`, which has the same size.
    pub(crate) fn bitcast(&mut self, to: Ty, a: Val) -> Val {
        if to.lanes == self.ty(a).lanes {
            self.unary(Unary::Bitcast, to.scalar, a)
        } else {
            self.append_pure(to, Op::Unary(Unary::Bitcast, a))
        }
    }

    /// Like [`Self::binary`], with the immediate `b` as the right operand.
    pub(crate) fn binary_imm(&mut self, op: Binary, a: Val, b: i64) -> Val {
        let b = self.constant(self.ty(a), b as u64);
        self.binary(op, a, b)
    }

    pub(crate) fn binary(&mut self, op: Binary, a: Val, mut b: Val) -> Val {
        let ty = self.ty(a);
        if self.ty(b) != ty {
            // Masks from comparisons of different widths.
            b = self.convert(ty.scalar, b);
        }
        let is_commutative = matches!(
            op,
            Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor
        );
        match (self.get_constant(a), self.get_constant(b)) {
            (Some(a), Some(b)) => {
                return self.constant(ty, primitives::evaluate_binary(op, ty.scalar, a, b));
            }
            (Some(_), None) if is_commutative => return self.binary(op, b, a),
            (None, Some(bits)) if !ty.scalar.is_float() => {
                if let Some(simplified) = self.simplify_constant_operand(op, a, b, bits) {
                    return simplified;
                }
            }
            _ => {}
        }
        if ty.is_vector() {
            self.legalize_vector_binary(op, a, b)
        } else {
            self.append_pure(ty, Op::Binary(op, a, b))
        }
    }

    /// Applies integer identities, where `b` is the constant `bits`.
    fn simplify_constant_operand(&mut self, op: Binary, a: Val, b: Val, bits: u64) -> Option<Val> {
        use Binary::{
            Add, And, Mul, Or, ShiftLeft, ShiftRightSigned, ShiftRightUnsigned, Sub, Xor,
        };
        let ty = self.ty(a);
        if let Op::Select(condition, on_true, on_false) = self.op(a)
            && self
                .get_constant(on_true)
                .and(self.get_constant(on_false))
                .is_some()
        {
            let [on_true, on_false] = [on_true, on_false].map(|arm| self.binary(op, arm, b));
            return Some(self.select(condition, on_true, on_false));
        }
        Some(match (op, bits) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRightSigned | ShiftRightUnsigned, 0) => a,
            (Mul, 1) => a,
            (Mul | And, 0) => b,
            (And, _) if bits == ty.all_ones_mask() => a,
            (Or, _) if bits == ty.all_ones_mask() => b,
            (And, 1) if self.find_parity_source(a) != a => {
                self.binary(And, self.find_parity_source(a), b)
            }
            (Binary::Div | Binary::DivUnsigned, 1..) if ty == Ty::I64 => {
                self.divide_by_constant(op, a, bits)
            }
            (Sub, _) => self.binary_imm(Add, a, (bits as i64).wrapping_neg()),
            (Mul, _) if bits.is_power_of_two() => {
                self.binary_imm(ShiftLeft, a, bits.ilog2().into())
            }
            (Add | Xor, _) => match self.op(a) {
                Op::Binary(inner, x, c) if inner == op && self.get_constant(c).is_some() => {
                    let combined = self.binary(op, b, c);
                    self.binary(op, x, combined)
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    pub(crate) fn compare_imm(&mut self, op: Compare, a: Val, b: i64) -> Val {
        let b = self.constant(self.ty(a), b as u64);
        self.compare(op, a, b)
    }

    /// Returns a `Bool` for scalars and a mask for vectors.
    pub(crate) fn compare(&mut self, op: Compare, a: Val, b: Val) -> Val {
        let operand = self.ty(a);
        let ty = if operand.is_vector() {
            operand.to_integer()
        } else {
            Ty::BOOL
        };
        if let (Some(a), Some(b)) = (self.get_constant(a), self.get_constant(b)) {
            let is_true = primitives::evaluate_compare(op, operand.scalar, a, b);
            return self.constant(ty, if is_true { u64::MAX } else { 0 });
        }
        // Recovers a predicate that was stored to memory as an integer.
        if let Op::Select(condition, on_true, on_false) = self.op(a)
            && let [Some(on_true), Some(on_false), Some(b)] =
                [on_true, on_false, b].map(|value| self.get_constant(value))
        {
            return match [on_true, on_false]
                .map(|value| primitives::evaluate_compare(op, operand.scalar, value, b))
            {
                [true, false] => condition,
                [false, true] => self.not(condition),
                [is_true, _] => self.constant(ty, if is_true { u64::MAX } else { 0 }),
            };
        }
        if operand.is_gpr()
            && let Some(simplified) = self.simplify_compare_by_truth_table(op, a, b)
        {
            simplified
        } else if operand.is_vector() && !operand.scalar.is_float() {
            self.compare_integer_vectors(op, a, b)
        } else {
            self.append_pure(ty, Op::Compare(op, a, b))
        }
    }

    pub(crate) fn fma(&mut self, a: Val, b: Val, c: Val) -> Val {
        self.append_pure(self.ty(a), Op::Fma(a, b, c))
    }

    pub(crate) fn select(&mut self, condition: Val, on_true: Val, on_false: Val) -> Val {
        let ty = self.ty(on_true);
        match (self.get_constant(condition), self.strip_negation(condition)) {
            (Some(0), _) => on_false,
            (Some(_), _) => on_true,
            _ if on_true == on_false => on_true,
            (None, (inner, true)) => self.select(inner, on_false, on_true),
            _ if ty.is_vector() => self.legalize_vector_select(condition, on_true, on_false),
            _ => self.append_pure(ty, Op::Select(condition, on_true, on_false)),
        }
    }
}
