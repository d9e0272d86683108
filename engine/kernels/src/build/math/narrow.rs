//! Floats narrower than 32 bits. They are held as their bits in an `I32`, and computed as `F32`.

use thunkscope_hlo::{FloatFormat, SpecialValues};

use crate::build::math::real::round_mantissa;
use crate::build::math::{exponent_bias, mantissa_bits, pow2};
use crate::build::{MemoKey, Val};
use crate::ir::{Conversion, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NarrowFloat {
    pub exponent_bits: i64,
    pub mantissa_bits: i64,
    pub bias: i64,
    pub specials: SpecialValues,
}

impl From<FloatFormat> for NarrowFloat {
    fn from(format: FloatFormat) -> Self {
        Self {
            exponent_bits: format.exponent_bits.into(),
            mantissa_bits: format.mantissa_bits.into(),
            bias: format.bias.into(),
            specials: format.specials,
        }
    }
}

impl NarrowFloat {
    /// The position of the sign bit.
    pub fn sign_position(self) -> i64 {
        self.exponent_bits + self.mantissa_bits
    }

    fn magnitude_mask(self) -> i64 {
        (1 << self.sign_position()) - 1
    }

    /// The bits of the largest finite value.
    fn max_finite_bits(self) -> i64 {
        self.magnitude_mask()
            - match self.specials {
                SpecialValues::Ieee => 1 << self.mantissa_bits,
                SpecialValues::AllOnesNan | SpecialValues::PowerOfTwo => 1,
                SpecialValues::NegativeZeroNan | SpecialValues::Finite => 0,
            }
    }

    fn max_finite(self) -> f64 {
        let (bits, unit) = (self.max_finite_bits(), 1 << self.mantissa_bits);
        (unit + bits % unit) as f64 * pow2(bits / unit - self.bias - self.mantissa_bits)
    }

    fn min_normal(self) -> f64 {
        pow2(1 - self.bias)
    }

    /// Whether this is an `F32` with its low bits cut off.
    fn is_truncated_single(self) -> bool {
        self.exponent_bits == 8 && self.specials == SpecialValues::Ieee
    }

    fn is_half(self) -> bool {
        (self.exponent_bits, self.mantissa_bits) == (5, 10)
    }

    /// Returns the `F32` that `bits` encodes.
    pub fn widen(self, bits: Val<'_>) -> Val<'_> {
        bits.builder.memoize(MemoKey::Widened(bits.id, self), || {
            let float = self.decode(bits);
            if self.is_half() {
                bits.builder
                    .add_native_conversion(float, Conversion::FromHalf, bits);
            }
            [float].into()
        })[0]
    }

    /// The bits of the value nearest to an `F32` or `F64`.
    pub fn narrow(self, x: Val<'_>) -> Val<'_> {
        let rounded = self.round(x).convert(Type::F32);
        let bits = self.encode(rounded);
        if self.is_half() && x.ty() == Type::F32 {
            x.builder.add_native_conversion(bits, Conversion::ToHalf, x);
        } else {
            // A chain of operations then only rounds, and never packs and unpacks.
            x.builder
                .memoize(MemoKey::Widened(bits.id, self), || [rounded].into());
        }
        bits
    }

    fn decode(self, bits: Val<'_>) -> Val<'_> {
        let shift = 23 - self.mantissa_bits;
        if self.is_truncated_single() {
            return (bits << shift).bitcast();
        }
        let magnitude = bits & self.magnitude_mask();
        let normal = ((magnitude << shift) + ((127 - self.bias) << 23)).bitcast();
        let is_special = magnitude.gt(self.max_finite_bits());
        if self.specials == SpecialValues::PowerOfTwo {
            return normal
                .replace_if(bits.eq(0), pow2(-self.bias))
                .replace_if(is_special, f64::NAN);
        }
        let subnormal = magnitude.convert(Type::F32) * pow2(1 - self.bias - self.mantissa_bits);
        let abs_value = normal.replace_if(magnitude.lt(1 << self.mantissa_bits), subnormal);
        let sign = (bits << (31 - self.sign_position())).bitcast();
        match self.specials {
            SpecialValues::Ieee => {
                abs_value.replace_if(is_special, ((magnitude << shift) | 0x7f80_0000).bitcast())
            }
            SpecialValues::AllOnesNan => abs_value.replace_if(is_special, f64::NAN),
            SpecialValues::NegativeZeroNan => {
                abs_value.replace_if(bits.eq(1 << self.sign_position()), f64::NAN)
            }
            SpecialValues::Finite | SpecialValues::PowerOfTwo => abs_value,
        }
        .mul_sign(sign)
    }

    /// The nearest value of the format, as an `F32` or `F64`.
    fn round(self, x: Val<'_>) -> Val<'_> {
        if self.is_truncated_single() && x.ty() == Type::F32 {
            let quiet = (x.bitcast() | 1 << 22) & (-1 << (23 - self.mantissa_bits));
            return round_mantissa(x, self.mantissa_bits).replace_if(x.is_nan(), quiet.bitcast());
        }
        if self.specials == SpecialValues::PowerOfTwo {
            // As a double, even the smallest of these is a normal number.
            let x = x.convert(Type::F64);
            let power = ((x.bitcast() + (1 << 51)) & (-1 << 52)).bitcast();
            let is_valid = x.gt(0.0) & x.is_finite() & power.le(self.max_finite());
            return is_valid.select(power.clamp_min(pow2(-self.bias)), f64::NAN);
        }
        // Adding a power of two whose last place is the format's last place does the rounding.
        let abs_value = x.abs().clamp_max(2.0 * self.max_finite());
        let exponent_mask = (2 * exponent_bias(x) + 1) << mantissa_bits(x);
        let power = (abs_value.bitcast() & exponent_mask).bitcast();
        let shifter =
            power.clamp_min(self.min_normal()) * pow2(mantissa_bits(x) - self.mantissa_bits);
        let abs_value = (abs_value + shifter) - shifter;
        let overflow = match self.specials {
            SpecialValues::Ieee => f64::INFINITY,
            SpecialValues::Finite => self.max_finite(),
            _ => f64::NAN,
        };
        let rounded = abs_value.replace_if(abs_value.gt(self.max_finite()), overflow);
        let signed = rounded.abs().mul_sign(x);
        match self.specials {
            SpecialValues::NegativeZeroNan => signed.replace_if(abs_value.eq(0.0), 0.0),
            SpecialValues::Finite => signed.replace_if(x.is_nan(), -0.0),
            _ => signed,
        }
    }

    /// The bits of an `F32` that the format holds exactly.
    fn encode(self, x: Val<'_>) -> Val<'_> {
        let shift = 23 - self.mantissa_bits;
        if self.is_truncated_single() {
            return x.bitcast() >> shift;
        }
        let abs_value = x.abs();
        let normal = (abs_value.bitcast() >> shift) - ((127 - self.bias) << self.mantissa_bits);
        if self.specials == SpecialValues::PowerOfTwo {
            return normal;
        }
        let subnormal = (abs_value * pow2(self.bias + self.mantissa_bits - 1)).convert(Type::I32);
        let magnitude = normal.replace_if(abs_value.lt(self.min_normal()), subnormal);
        let sign = x.sign_bit() >> (31 - self.sign_position());
        let overflow_bits = self.max_finite_bits() + 1;
        match self.specials {
            SpecialValues::Ieee => {
                let nan = overflow_bits | 1 << (self.mantissa_bits - 1);
                magnitude
                    .clamp_max(overflow_bits)
                    .replace_if(x.is_nan(), nan)
                    | sign
            }
            SpecialValues::NegativeZeroNan => {
                (magnitude | sign).replace_if(x.is_nan(), overflow_bits)
            }
            _ => magnitude.clamp_max(overflow_bits) | sign,
        }
    }
}
