//! The two back ends, and the operations that each supports natively.

use thunkscope_kernels::ir::{Binary, Type};

/// Set to `portable` to use Cranelift on a processor that has a faster path.
const TARGET_ENV_VAR: &str = "THUNKSCOPE_CPU";

/// A code generation back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Cranelift, with 128-bit vectors.
    Portable,
    /// x86-64 with AVX2, FMA, F16C and BMI2, with 256-bit vectors.
    Avx2,
}

impl Target {
    /// Returns the targets that this processor supports, fastest first.
    pub fn list_available() -> &'static [Self] {
        #[cfg(all(target_arch = "x86_64", unix))]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("bmi2")
        {
            return &[Self::Avx2, Self::Portable];
        }
        &[Self::Portable]
    }

    /// Returns the fastest available target, unless `THUNKSCOPE_CPU` selects the portable one.
    pub fn detect() -> Self {
        match std::env::var_os(TARGET_ENV_VAR) {
            Some(name) if name == "portable" => Self::Portable,
            _ => Self::list_available()[0],
        }
    }

    pub fn vector_bytes(self) -> u32 {
        match self {
            Self::Portable => 16,
            Self::Avx2 => 32,
        }
    }

    /// Whether a vector may fill only a part of a register, in memory or as a value. That allows
    /// lanes of different widths in one loop, and narrow, partial and masked accesses.
    pub(crate) fn has_partial_vectors(self) -> bool {
        self == Self::Avx2
    }

    pub(crate) fn has_clock_instruction(self) -> bool {
        self == Self::Avx2
    }

    pub(crate) fn has_half_floats(self) -> bool {
        self == Self::Avx2
    }

    /// Whether the target multiplies the low halves of 64-bit lanes, from which wider products are
    /// built.
    pub(crate) fn has_half_multiply(self) -> bool {
        self == Self::Avx2
    }

    pub(crate) fn has_vector_binary(self, op: Binary, ty: Type, constant_right: bool) -> bool {
        match op {
            _ if ty.is_float() => true,
            Binary::Div | Binary::DivUnsigned | Binary::MulHighUnsigned => false,
            Binary::Mul | Binary::Min | Binary::Max => ty == Type::I32,
            Binary::ShiftRightSigned if ty == Type::I64 => false,
            Binary::ShiftLeft | Binary::ShiftRightSigned | Binary::ShiftRightUnsigned => {
                constant_right || self == Self::Avx2
            }
            Binary::Add | Binary::Sub | Binary::And | Binary::Or | Binary::Xor => true,
        }
    }
}
