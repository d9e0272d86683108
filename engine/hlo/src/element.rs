//! Element types and the encodings of their values.

keywords! {
    /// XLA's primitive array types.
    ElementType {
        Pred = "pred",
        S1 = "s1", S2 = "s2", S4 = "s4", S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64",
        U1 = "u1", U2 = "u2", U4 = "u4", U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64",
        F16 = "f16", BF16 = "bf16", F32 = "f32", F64 = "f64",
        C64 = "c64", C128 = "c128",
        F8E5M2 = "f8e5m2", F8E4M3 = "f8e4m3", F8E4M3FN = "f8e4m3fn", F8E3M4 = "f8e3m4",
        F8E4M3B11FNUZ = "f8e4m3b11fnuz", F8E5M2FNUZ = "f8e5m2fnuz", F8E4M3FNUZ = "f8e4m3fnuz",
        F8E8M0FNU = "f8e8m0fnu", F6E3M2FN = "f6e3m2fn", F6E2M3FN = "f6e2m3fn", F4E2M1FN = "f4e2m1fn",
    }
}

impl ElementType {
    /// Significant bits: 4 for `s4`, but 8 for `pred`.
    pub fn bits(self) -> usize {
        use ElementType::*;
        match self {
            S1 | U1 => 1,
            S2 | U2 => 2,
            S4 | U4 | F4E2M1FN => 4,
            F6E3M2FN | F6E2M3FN => 6,
            S16 | U16 | F16 | BF16 => 16,
            S32 | U32 | F32 => 32,
            S64 | U64 | F64 | C64 => 64,
            C128 => 128,
            _ => 8,
        }
    }

    /// Bytes of one element that is not packed.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        use ElementType::*;
        matches!(self, S1 | S2 | S4 | S8 | S16 | S32 | S64)
    }

    pub fn is_unsigned(self) -> bool {
        use ElementType::*;
        matches!(self, U1 | U2 | U4 | U8 | U16 | U32 | U64)
    }

    /// Signed or unsigned; `pred` is neither.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// A real floating-point type of any width.
    pub fn is_float(self) -> bool {
        self.float_format().is_some()
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The component type of a complex type; any other type returns itself.
    pub fn component_type(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The minimum and maximum value of an integer type or `pred`.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self {
            Self::Pred => Some((0, 1)),
            _ if self.is_signed() => {
                Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1))
            }
            _ if self.is_unsigned() => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }

    pub fn float_format(self) -> Option<FloatFormat> {
        use {ElementType::*, SpecialValues::*};
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            F64 => (11, 52, 1023, Ieee),
            F32 => (8, 23, 127, Ieee),
            F16 => (5, 10, 15, Ieee),
            BF16 => (8, 7, 127, Ieee),
            F8E5M2 => (5, 2, 15, Ieee),
            F8E4M3 => (4, 3, 7, Ieee),
            F8E3M4 => (3, 4, 3, Ieee),
            F8E4M3FN => (4, 3, 7, AllOnesNan),
            F8E4M3B11FNUZ => (4, 3, 11, NegativeZeroNan),
            F8E5M2FNUZ => (5, 2, 16, NegativeZeroNan),
            F8E4M3FNUZ => (4, 3, 8, NegativeZeroNan),
            F8E8M0FNU => (8, 0, 127, PowerOfTwo),
            F6E3M2FN => (3, 2, 3, Finite),
            F6E2M3FN => (2, 3, 1, Finite),
            F4E2M1FN => (2, 1, 1, Finite),
            _ => return None,
        };
        Some(FloatFormat {
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
        })
    }
}

/// How a floating-point format encodes non-finite values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpecialValues {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// No infinity; exponent and mantissa all ones is NaN, and overflow gives it.
    AllOnesNan,
    /// No infinity and one zero; the sign bit alone is NaN, and overflow gives it.
    NegativeZeroNan,
    /// No infinity or NaN; overflow saturates.
    Finite,
    /// An exponent alone: no sign, zero or infinity, and all ones is NaN.
    PowerOfTwo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: SpecialValues,
}

impl FloatFormat {
    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn infinity_bits(self) -> u64 {
        self.sign_bit() - (1 << self.mantissa_bits)
    }

    /// Decodes the bit pattern `code`. Bits above the format's width are ignored.
    pub fn decode(self, code: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(code);
        }
        let magnitude = code & (self.sign_bit() - 1);
        let is_negative = code & self.sign_bit() != 0;
        let all_ones = magnitude == self.sign_bit() - 1;
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let mantissa = magnitude & ((1 << self.mantissa_bits) - 1);
        let scale = |exponent: i32| power_of_two(exponent - self.bias - self.mantissa_bits as i32);
        let value = match self.specials {
            SpecialValues::PowerOfTwo if all_ones => return f64::NAN,
            SpecialValues::PowerOfTwo => return scale(exponent),
            SpecialValues::NegativeZeroNan if is_negative && magnitude == 0 => return f64::NAN,
            SpecialValues::AllOnesNan if all_ones => f64::NAN,
            SpecialValues::Ieee if magnitude > self.infinity_bits() => f64::NAN,
            SpecialValues::Ieee if magnitude == self.infinity_bits() => f64::INFINITY,
            _ if exponent == 0 => mantissa as f64 * scale(1),
            _ => (mantissa | 1 << self.mantissa_bits) as f64 * scale(exponent),
        };
        if is_negative { -value } else { value }
    }

    /// Returns the bit pattern nearest to `value`, with ties to even.
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let all_ones = self.sign_bit() - 1;
        let sign = if value.is_sign_negative() {
            self.sign_bit()
        } else {
            0
        };
        let magnitude = self.round_magnitude(value.abs());
        match self.specials {
            SpecialValues::Ieee if value.is_nan() => {
                sign | self.infinity_bits() | 1 << (self.mantissa_bits - 1)
            }
            SpecialValues::Ieee => sign | magnitude.min(self.infinity_bits()),
            SpecialValues::Finite if value.is_nan() => self.sign_bit(),
            SpecialValues::AllOnesNan | SpecialValues::Finite => sign | magnitude.min(all_ones),
            SpecialValues::NegativeZeroNan if magnitude > all_ones => self.sign_bit(),
            SpecialValues::NegativeZeroNan if magnitude == 0 => 0,
            SpecialValues::NegativeZeroNan => sign | magnitude,
            SpecialValues::PowerOfTwo if value > 0.0 => {
                let nearest = ((value.to_bits() + (1 << 51)) >> 52) as i64 - 1023;
                (nearest + i64::from(self.bias)).clamp(0, all_ones as i64) as u64
            }
            SpecialValues::PowerOfTwo => all_ones,
        }
    }

    /// Returns the bit pattern of `magnitude` as if the exponent had no upper bound.
    fn round_magnitude(self, magnitude: f64) -> u64 {
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(1 - self.bias);
        if exponent > 512 {
            return u64::MAX;
        }
        let steps = magnitude * power_of_two(self.mantissa_bits as i32 - exponent);
        // The leading one of a normal number carries into the exponent field.
        (((exponent + self.bias - 1) as u64) << self.mantissa_bits) + steps.round_ties_even() as u64
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_float_encodings_round_trip() {
        for ty in ElementType::ALL
            .iter()
            .filter(|ty| ty.is_float() && ty.bits() <= 16)
        {
            let format = ty.float_format().unwrap();
            for code in 0..1 << ty.bits() {
                let value = format.decode(code);
                let reencoded = format.encode(value);
                assert!(
                    reencoded == code || value.is_nan() && format.decode(reencoded).is_nan(),
                    "{ty} {code}"
                );
            }
        }
    }

    #[test]
    fn rounding_agrees_with_the_hardware() {
        let format = ElementType::F32.float_format().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = (rng.f64() - 0.5) * 2f64.powi(rng.i32(-160..140));
            assert_eq!(format.encode(value), u64::from((value as f32).to_bits()));
        }
    }

    #[test]
    fn overflow_follows_each_format() {
        let round_trip = |ty: ElementType, value| {
            let format = ty.float_format().unwrap();
            format.decode(format.encode(value))
        };
        assert_eq!(round_trip(ElementType::F8E4M3FN, 464.0), 448.0);
        assert!(round_trip(ElementType::F8E4M3FN, 465.0).is_nan());
        assert_eq!(round_trip(ElementType::F8E5M2, 1e6), f64::INFINITY);
        assert_eq!(round_trip(ElementType::F4E2M1FN, -100.0), -6.0);
    }
}
