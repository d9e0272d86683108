//! Integer operations with XLA's rules where C has none.
//!
//! A value narrower than its IR type is kept extended: by its sign if it has one, else by zeros.

use crate::build::Val;
use crate::ir::{Binary, Type};

/// An integer type of HLO.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntegerType {
    pub bits: i64,
    pub is_signed: bool,
}

fn get_bit_width(x: Val<'_>) -> i64 {
    x.ty().bits().into()
}

/// `x / divisor` for `0 ≤ x ≤ max`, where an `I32` is at most 2³¹.
pub(crate) fn divide_non_negative(x: Val<'_>, divisor: i64, max: i64) -> Val<'_> {
    if divisor.count_ones() == 1 {
        return x >> i64::from(divisor.trailing_zeros());
    }
    if x.ty() == Type::I64 {
        return x.binary(Binary::DivUnsigned, divisor);
    }
    // The reciprocal, rounded up, is exact enough once it has the bits of both numbers.
    let bits = |n: i64| i64::from(n.max(1).ilog2()) + 1;
    let reciprocal = |shift: i64| (1 << shift) / divisor + 1;
    if max < 1 << 15 && divisor <= max {
        let shift = bits(max) + bits(divisor);
        return (x * reciprocal(shift)) >> shift;
    }
    x.binary(Binary::MulHighUnsigned, reciprocal(31 + bits(divisor))) >> (bits(divisor) - 1)
}

impl IntegerType {
    pub fn ty(self) -> Type {
        if self.bits > 32 { Type::I64 } else { Type::I32 }
    }

    pub fn with_sign(self, is_signed: bool) -> Self {
        Self { is_signed, ..self }
    }

    /// The bits of the type's minimum and maximum value.
    pub fn get_limits(self) -> (i64, i64) {
        match self.is_signed {
            true => (-1 << (self.bits - 1), !(-1 << (self.bits - 1))),
            false => (0, (u64::MAX >> (64 - self.bits)) as i64),
        }
    }

    /// Whether a signed comparison of two values gives their order.
    pub fn orders_as_signed(self) -> bool {
        self.is_signed || self.bits < 32
    }

    /// Drops the bits that the type lacks, and extends the rest.
    pub fn wrap(self, x: Val<'_>) -> Val<'_> {
        let unused_bits = get_bit_width(x) - self.bits;
        match self.is_signed {
            true => (x << unused_bits).shift_right_signed(unused_bits),
            false => x & self.get_limits().1,
        }
    }

    pub fn less_than<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        match self.orders_as_signed() {
            true => x.lt(y),
            false => x.lt_unsigned(y),
        }
    }

    /// The minimum or the maximum, selected by `op`.
    pub fn min_or_max<'b>(self, op: Binary, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        match (self.orders_as_signed(), op) {
            (true, _) => x.binary(op, y),
            (false, Binary::Min) => x.lt_unsigned(y).select(x, y),
            (false, _) => x.lt_unsigned(y).select(y, x),
        }
    }

    /// Division by zero gives all ones, and the one quotient that overflows wraps.
    pub fn divide<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        if let Some(divisor @ 1..) = y.as_int_constant() {
            return self.divide_by_constant(x, divisor);
        }
        let zero = y.eq(0);
        let quotient = if self.is_signed {
            let is_minus_one = y.eq(-1);
            (x / y.replace_if(zero | is_minus_one, 1)).replace_if(is_minus_one, -x)
        } else {
            x.binary(Binary::DivUnsigned, y.replace_if(zero, 1))
        };
        self.wrap(quotient.replace_if(zero, -1))
    }

    fn divide_by_constant(self, x: Val<'_>, divisor: i64) -> Val<'_> {
        let shift = i64::from(divisor.trailing_zeros());
        match (self.is_signed, divisor.count_ones() == 1, x.ty()) {
            _ if divisor == 1 => x,
            (true, true, _) => {
                let toward_zero =
                    x.shift_right_signed(get_bit_width(x) - 1) >> (get_bit_width(x) - shift);
                (x + toward_zero).shift_right_signed(shift)
            }
            (true, false, Type::I64) => x / divisor,
            (true, false, _) => {
                let sign = x.shift_right_signed(31);
                (divide_non_negative((x ^ sign) - sign, divisor, 1 << 31) ^ sign) - sign
            }
            (false, false, Type::I32) if self.bits == 32 => {
                // The reciprocal needs 33 bits, so its top bit is added separately.
                let bits = i64::from(divisor.ilog2()) + 1;
                let reciprocal = (((1 << bits) - divisor) << 32) / divisor + 1;
                let high = x.binary(Binary::MulHighUnsigned, reciprocal);
                (((x - high) >> 1) + high) >> (bits - 1)
            }
            (false, ..) => divide_non_negative(x, divisor, self.get_limits().1),
        }
    }

    /// Has the sign of `x`, and is `x` for a divisor of zero.
    pub fn remainder<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        self.wrap(x - self.divide(x, y) * y)
    }

    /// Shifting by the width or more, or by a negative amount, shifts everything out.
    pub fn shift<'b>(self, op: Binary, x: Val<'b>, amount: Val<'b>) -> Val<'b> {
        let fits = amount.lt_unsigned(self.bits);
        self.wrap(match op {
            Binary::ShiftRightSigned => {
                let amount = fits.select(amount, self.bits - 1);
                self.with_sign(true).wrap(x).binary(op, amount)
            }
            _ => fits.select(self.with_sign(false).wrap(x).binary(op, amount), 0),
        })
    }

    /// A negative exponent gives 0, unless the base is 1 or -1.
    pub fn power<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        let bit = |bit_index: i64| ((y >> bit_index) & 1).ne(0);
        let (mut power, mut square) = (x.literal(1), x);
        // XLA looks at six bits, since any higher power of 2 or more overflows.
        for bit_index in 0..6.min(self.bits) {
            power = power.replace_if(bit(bit_index), power * square);
            square = square * square;
        }
        let is_zero_result = match self.is_signed {
            true => y.lt(0) & x.abs().ne(1),
            false => x.builder.const_bool(false),
        };
        self.wrap(power.replace_if(is_zero_result | (x.eq(0) & y.ne(0)), 0))
    }

    pub fn sign(self, x: Val<'_>) -> Val<'_> {
        match self.is_signed {
            true => x.clamp_max(1).clamp_min(-1),
            false => x.ne(0).convert(x.ty()),
        }
    }

    pub fn count_ones(self, x: Val<'_>) -> Val<'_> {
        let x = self.with_sign(false).wrap(x);
        let pairs = x - ((x >> 1) & 0x5555_5555_5555_5555);
        let nibbles = (pairs & 0x3333_3333_3333_3333) + ((pairs >> 2) & 0x3333_3333_3333_3333);
        let bytes = (nibbles + (nibbles >> 4)) & 0x0f0f_0f0f_0f0f_0f0f;
        self.wrap((bytes * 0x0101_0101_0101_0101) >> (get_bit_width(x) - 8))
    }

    pub fn leading_zeros(self, x: Val<'_>) -> Val<'_> {
        let shifts = (0..self.bits.ilog2()).map(|power| 1i64 << power);
        let unsigned = self.with_sign(false).wrap(x);
        self.count_ones(!shifts.fold(unsigned, |x, shift| x | (x >> shift)))
    }

    /// The high half of the product.
    pub fn multiply_high<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        let unsigned = match self.bits {
            ..32 => return self.wrap((x * y) >> self.bits),
            32 => x.binary(Binary::MulHighUnsigned, y),
            _ => {
                let halves = |v: Val<'b>| (v & 0xffff_ffff, v >> 32);
                let ((x_low, x_high), (y_low, y_high)) = (halves(x), halves(y));
                let (middle_low, middle_high) = halves(x_high * y_low + ((x_low * y_low) >> 32));
                x_high * y_high + middle_high + ((x_low * y_high + middle_low) >> 32)
            }
        };
        match self.is_signed {
            true => unsigned - x.lt(0).select(y, 0) - y.lt(0).select(x, 0),
            false => unsigned,
        }
    }

    /// The same number, wrapped, in another integer type.
    pub fn convert(self, x: Val<'_>, to: Self) -> Val<'_> {
        let resized = match self.is_signed {
            true => x.convert(to.ty()),
            false => x.zero_extend(to.ty()),
        };
        let fits = self.bits < to.bits && (to.is_signed || !self.is_signed);
        if fits { resized } else { to.wrap(resized) }
    }

    /// The nearest float.
    pub fn to_float(self, x: Val<'_>, float: Type) -> Val<'_> {
        if self.orders_as_signed() {
            return x.convert(float);
        }
        if (self.bits, float) == (64, Type::F32) {
            // Halving keeps the dropped bit as a sticky bit, so that the single rounding still sees
            // it.
            let halved = ((x >> 1) | (x & 1)).convert(float);
            return x.lt(0).select(halved + halved, x.convert(float));
        }
        let half = self.bits / 2;
        let (high, low) = (x >> half, x & ((1 << half) - 1));
        high.convert(float)
            .fma((1i64 << half) as f64, low.convert(float))
    }

    /// Truncates a float, saturating, with 0 for NaN.
    pub fn saturate(self, x: Val<'_>) -> Val<'_> {
        let (min, max) = self.get_limits();
        let overflow_threshold = 2f64.powi((self.bits - i64::from(self.is_signed)) as i32);
        let bounded = x.clamp_min(min as f64);
        let truncated = if self.orders_as_signed() {
            bounded.convert(self.ty())
        } else {
            let upper = bounded.ge(overflow_threshold / 2.0);
            let lower = bounded
                .replace_if(upper, bounded - overflow_threshold / 2.0)
                .convert(self.ty());
            lower.replace_if(upper, lower | (1 << (self.bits - 1)))
        };
        truncated
            .replace_if(x.ge(overflow_threshold), max)
            .replace_if(x.is_nan(), 0)
    }
}
