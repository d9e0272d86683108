//! The operations common to the four element types.

use std::ops::Neg;

use thunkscope_linalg::num_traits::NumAssign;
use thunkscope_linalg::{C64, Complex, GemmScalar};

use super::scratch::Pod;

/// A real or complex element. Magnitudes are `f64`, in which those of `f32` cannot overflow.
pub trait Scalar: Pod + GemmScalar + NumAssign + Neg<Output = Self> {
    type Real: Scalar<Real = Self::Real>;
    const IS_COMPLEX: bool;
    /// Half the distance from 1 to the next value, which LAPACK calls epsilon.
    const ROUNDOFF: f64;
    const SMALLEST_NORMAL: f64;

    /// Drops the imaginary part if the type has none.
    fn from_parts(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conj(self) -> Self;
    fn scale(self, factor: Self::Real) -> Self;
    /// Divides by `divisor` without intermediate overflow.
    fn robust_div(self, divisor: Self) -> Self;

    #[inline(always)]
    fn from_real(re: f64) -> Self {
        Self::from_parts(re, 0.0)
    }

    #[inline(always)]
    fn conj_if(self, conjugate: bool) -> Self {
        if conjugate { self.conj() } else { self }
    }

    /// `|re| + |im|`, the magnitude by which LAPACK chooses pivots.
    #[inline(always)]
    fn abs1(self) -> f64 {
        if Self::IS_COMPLEX {
            self.re().abs() + self.im().abs()
        } else {
            self.re().abs()
        }
    }

    fn widen(self) -> C64 {
        C64::new(self.re(), self.im())
    }

    fn narrow(value: C64) -> Self {
        Self::from_parts(value.re, value.im)
    }
}

macro_rules! scalar {
    ($($real:ident),*) => {$(
        impl Scalar for $real {
            type Real = $real;
            const IS_COMPLEX: bool = false;
            const ROUNDOFF: f64 = $real::EPSILON as f64 / 2.0;
            const SMALLEST_NORMAL: f64 = $real::MIN_POSITIVE as f64;

            #[inline(always)]
            fn from_parts(re: f64, _: f64) -> Self {
                re as $real
            }
            #[inline(always)]
            fn re(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn im(self) -> f64 {
                0.0
            }
            #[inline(always)]
            fn conj(self) -> Self {
                self
            }
            #[inline(always)]
            fn scale(self, factor: $real) -> Self {
                self * factor
            }
            #[inline(always)]
            fn robust_div(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            const IS_COMPLEX: bool = true;
            const ROUNDOFF: f64 = <$real>::ROUNDOFF;
            const SMALLEST_NORMAL: f64 = <$real>::SMALLEST_NORMAL;

            #[inline(always)]
            fn from_parts(re: f64, im: f64) -> Self {
                Self::new(re as $real, im as $real)
            }
            #[inline(always)]
            fn re(self) -> f64 {
                self.re.into()
            }
            #[inline(always)]
            fn im(self) -> f64 {
                self.im.into()
            }
            #[inline(always)]
            fn conj(self) -> Self {
                Self::new(self.re, -self.im)
            }
            #[inline(always)]
            fn scale(self, factor: $real) -> Self {
                self * factor
            }
            #[inline]
            fn robust_div(self, divisor: Self) -> Self {
                let size = divisor.re.abs().max(divisor.im.abs());
                self / size / (divisor / size)
            }
        }
    )*};
}

scalar!(f32, f64);
