//! Integer division without the divider, which is slow and has no vector form.

use thunkscope_kernels::ir::{Binary, Type, Unary};

use super::{Builder, Op, Ty, Val};

impl Builder {
    /// Divides the scalar `I64` `a` by the constant `divisor`. The loop IR already does this for 32
    /// bits.
    pub(super) fn divide_by_constant(&mut self, op: Binary, a: Val, divisor: u64) -> Val {
        if op == Binary::Div {
            let sign = self.binary_imm(Binary::ShiftRightSigned, a, 63);
            let magnitude = self.negate_by_sign_mask(sign, a);
            let quotient = self.divide_by_constant(
                Binary::DivUnsigned,
                magnitude,
                (divisor as i64).unsigned_abs(),
            );
            let sign = self.binary_imm(Binary::Xor, sign, divisor as i64 >> 63);
            return self.negate_by_sign_mask(sign, quotient);
        }
        let bits = divisor.ilog2();
        if divisor.is_power_of_two() {
            return self.binary_imm(Binary::ShiftRightUnsigned, a, bits.into());
        }
        // The reciprocal has 65 bits. Its top bit is added separately, in a way that cannot
        // overflow.
        let reciprocal = (((2 << bits) - u128::from(divisor)) << 64) / u128::from(divisor) + 1;
        let reciprocal = self.const_i64(reciprocal as u64);
        let low = self.append_pure(Ty::I64, Op::Binary(Binary::MulHighUnsigned, a, reciprocal));
        let difference = self.binary(Binary::Sub, a, low);
        let difference = self.binary_imm(Binary::ShiftRightUnsigned, difference, 1);
        let sum = self.binary(Binary::Add, low, difference);
        self.binary_imm(Binary::ShiftRightUnsigned, sum, bits.into())
    }

    /// `sign` is zero or all ones.
    fn negate_by_sign_mask(&mut self, sign: Val, value: Val) -> Val {
        let flipped = self.binary(Binary::Xor, value, sign);
        self.binary(Binary::Sub, flipped, sign)
    }

    /// Divides the first `count` lanes only, since division could trap on the others.
    pub(crate) fn divide_lanes(&mut self, op: Binary, a: Val, b: Val, count: u8) -> Val {
        let ty = self.ty(a);
        if ty.is_wide() || !self.target.has_partial_vectors() {
            return self.scalarize_binary(op, a, b, count);
        }
        let half = ty.with_lanes((self.target.vector_bytes() / 8) as u8);
        if ty == half {
            return self.divide_as_doubles(op, a, b);
        }
        let upper = [a, b].map(|x| self.shuffle(x, x, |lane| lane ^ half.lanes));
        let [lower, upper] = [[a, b], upper].map(|operands| {
            let [a, b] = operands.map(|x| self.bitcast(half, x));
            let quotient = self.divide_as_doubles(op, a, b);
            self.bitcast(ty, quotient)
        });
        self.shuffle(lower, upper, |lane| lane + lane / half.lanes * half.lanes)
    }

    /// `F64` has enough precision that the quotient of two `I32`s never rounds up to an integer.
    fn divide_as_doubles(&mut self, op: Binary, a: Val, b: Val) -> Val {
        if op == Binary::Div {
            let [a, b] = [a, b].map(|x| self.convert(Type::F64, x));
            let quotient = self.binary(Binary::Div, a, b);
            return self.convert(Type::I32, quotient);
        }
        // Conversions are signed, so unsigned values are biased by -2^31 around them.
        let bias = self.constant(self.ty(a).with_scalar(Type::F64), 2f64.powi(31).to_bits());
        let [a, b] = [a, b].map(|x| {
            let biased = self.binary_imm(Binary::Xor, x, 1 << 31);
            let biased = self.convert(Type::F64, biased);
            self.binary(Binary::Add, biased, bias)
        });
        let quotient = self.binary(Binary::Div, a, b);
        let quotient = self.unary(Unary::Floor, Type::F64, quotient);
        let biased = self.binary(Binary::Sub, quotient, bias);
        let biased = self.convert(Type::I32, biased);
        self.binary_imm(Binary::Xor, biased, 1 << 31)
    }
}
