//! Simplifies a comparison that depends on only a few bits, by enumerating their values.
//!
//! XLA expands a remainder or a floor division by a power of two into a dozen selects on the sign
//! and the low bit. In a scalar loop they would all be on the critical path.

use smallvec::SmallVec;
use thunkscope_kernels::ir::{Binary, Compare};
use thunkscope_kernels::primitives;

use super::{Builder, Op, Ty, Val};

const MAX_BITS: usize = 3;

/// The maximum search depth, in operations.
const MAX_DEPTH: u32 = 7;

/// Values that are 0 or 1.
type InputBits = SmallVec<Val, MAX_BITS>;

/// A value under each assignment of the input bits. Bit `n` of the index is the `n`th input.
type TruthTable = [u64; 1 << MAX_BITS];

impl Builder {
    /// Returns a value that has the same lowest bit as `value` and is computed no later.
    pub(super) fn find_parity_source(&self, value: Val) -> Val {
        let strip_negation = |value: Val| match self.op(value) {
            Op::Binary(Binary::Sub, zero, x) if self.get_constant(zero) == Some(0) => x,
            _ => value,
        };
        match self.op(value) {
            Op::Select(_, a, b) | Op::Binary(Binary::Max, a, b)
                if strip_negation(a) == strip_negation(b) =>
            {
                strip_negation(a)
            }
            _ => strip_negation(value),
        }
    }

    /// Reduces a comparison of two scalar integers to a constant or a single-bit test, if possible.
    pub(super) fn simplify_compare_by_truth_table(
        &mut self,
        op: Compare,
        a: Val,
        b: Val,
    ) -> Option<Val> {
        let mut bits = InputBits::new();
        let truth_table = self.tabulate_op(Op::Compare(op, a, b), &mut bits, MAX_DEPTH)?;
        let affects_result = |&bit: &usize| {
            (0..truth_table.len()).any(|case| truth_table[case] != truth_table[case ^ 1 << bit])
        };
        let mut relevant_bits = (0..bits.len()).filter(affects_result);
        let is_set = match (relevant_bits.next(), relevant_bits.next()) {
            (None, _) => return Some(self.constant(Ty::BOOL, truth_table[0])),
            (Some(bit), None) => bits[bit],
            _ => return None,
        };
        let is_set = match self.ty(is_set) {
            Ty::BOOL => is_set,
            ty => {
                let zero = self.constant(ty, 0);
                self.append_pure(Ty::BOOL, Op::Compare(Compare::Ne, is_set, zero))
            }
        };
        Some(if truth_table[0] == 0 {
            is_set
        } else {
            self.not(is_set)
        })
    }

    fn tabulate_value(&self, value: Val, bits: &mut InputBits, depth: u32) -> Option<TruthTable> {
        let (op, bit_count) = (self.op(value), bits.len());
        if let Some(table) = self.tabulate_op(op, bits, depth) {
            return Some(table);
        }
        bits.truncate(bit_count);
        let is_bit = self.ty(value) == Ty::BOOL
            || matches!(op, Op::Binary(Binary::And, _, mask) if self.get_constant(mask) == Some(1));
        let position = bits
            .iter()
            .position(|&bit| bit == value)
            .unwrap_or(bit_count);
        if !is_bit || position == MAX_BITS {
            return None;
        }
        if position == bit_count {
            bits.push(value);
        }
        Some(std::array::from_fn(|case| (case >> position & 1) as u64))
    }

    fn tabulate_op(&self, op: Op, bits: &mut InputBits, depth: u32) -> Option<TruthTable> {
        let mut tabulate = |value: Val| match self.get_constant(value) {
            Some(constant) => Some([constant; 1 << MAX_BITS]),
            None if self.ty(value).is_gpr() => {
                self.tabulate_value(value, bits, depth.checked_sub(1)?)
            }
            None => None,
        };
        Some(match op {
            // The loop IR does not define this operation for 64 bits.
            Op::Binary(Binary::MulHighUnsigned, ..) => return None,
            Op::Binary(op, a, b) => {
                let (ty, a, b) = (self.ty(a).scalar, tabulate(a)?, tabulate(b)?);
                std::array::from_fn(|case| primitives::evaluate_binary(op, ty, a[case], b[case]))
            }
            Op::Compare(op, a, b) => {
                let (ty, a, b) = (self.ty(a).scalar, tabulate(a)?, tabulate(b)?);
                std::array::from_fn(|case| {
                    primitives::evaluate_compare(op, ty, a[case], b[case]).into()
                })
            }
            Op::Select(condition, on_true, on_false) => {
                let (on_true, on_false, condition) = (
                    tabulate(on_true)?,
                    tabulate(on_false)?,
                    tabulate(condition)?,
                );
                std::array::from_fn(|case| {
                    if condition[case] == 1 {
                        on_true[case]
                    } else {
                        on_false[case]
                    }
                })
            }
            _ => return None,
        })
    }
}
