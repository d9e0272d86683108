//! Complex numbers as pairs of floats.

use std::f64::consts::{FRAC_PI_2, LOG2_E};
use std::ops;

use crate::build::math::exponential;
use crate::build::math::exponential::{cosh, sinh};
use crate::build::math::real::hypot;
use crate::build::math::trigonometric::{atan2, cos, sin};
use crate::build::{Operand, Val};

#[derive(Clone, Copy)]
pub(crate) struct Complex<'b> {
    pub re: Val<'b>,
    pub im: Val<'b>,
}

fn make_complex<'b>(re: Val<'b>, im: Val<'b>) -> Complex<'b> {
    Complex { re, im }
}

impl<'b> Complex<'b> {
    fn literal(self, re: f64, im: f64) -> Self {
        make_complex(self.re.literal(re), self.re.literal(im))
    }

    fn replace_if(self, condition: Val<'b>, other: Self) -> Self {
        make_complex(
            self.re.replace_if(condition, other.re),
            self.im.replace_if(condition, other.im),
        )
    }

    fn is_zero(self) -> Val<'b> {
        self.re.eq(0.0) & self.im.eq(0.0)
    }

    fn add_real(self, real: f64) -> Self {
        make_complex(self.re + real, self.im)
    }

    pub fn scale(self, factor: impl Operand<'b>) -> Self {
        make_complex(self.re * factor, self.im * factor)
    }

    fn mul_i(self) -> Self {
        make_complex(-self.im, self.re)
    }

    fn div_i(self) -> Self {
        make_complex(self.im, -self.re)
    }

    pub fn abs(self) -> Val<'b> {
        hypot(self.re, self.im)
    }

    pub fn sign(self) -> Self {
        let magnitude = self.abs();
        make_complex(self.re / magnitude, self.im / magnitude)
            .replace_if(magnitude.eq(0.0), self.literal(0.0, 0.0))
    }

    pub fn exp(self) -> Self {
        // The product may be finite although the exponential is not.
        let (exp_re, root) = (exponential::exp(self.re), exponential::exp(self.re * 0.5));
        let scale = |x: Val<'b>| (exp_re * x).replace_if(exp_re.is_infinite(), root * x * root);
        make_complex(
            scale(cos(self.im)),
            scale(sin(self.im)).replace_if(self.im.eq(0.0), self.im),
        )
    }

    pub fn exp_minus_one(self) -> Self {
        let half = sin(self.im * 0.5);
        let re = exponential::exp_minus_one(self.re).fma(cos(self.im), half * half * -2.0);
        make_complex(re, self.exp().im)
    }

    pub fn log(self) -> Self {
        // Near the unit circle, the logarithm of a rounded modulus would lose precision.
        let (x, y) = (self.re.abs(), self.im.abs());
        let (large, small) = (x.clamp_min(y), y.clamp_max(x));
        let excess = small.fma(small, large.fma(large, -1.0));
        make_complex(self.log_abs(excess), atan2(self.im, self.re))
    }

    pub fn log2(self) -> Self {
        let log = self.log().scale(LOG2_E);
        log.replace_if(log.im.is_nan(), self.literal(f64::NAN, f64::NAN))
    }

    /// `ln |z|`, given `|z|² - 1`.
    fn log_abs(self, excess: Val<'b>) -> Val<'b> {
        let near = exponential::log_plus_one(excess) * 0.5;
        excess
            .abs()
            .lt(0.75)
            .select(near, exponential::log(self.abs()))
    }

    pub fn log_plus_one(self) -> Self {
        let sum = self.add_real(1.0);
        let excess = self.re.fma(self.re, self.im.fma(self.im, self.re * 2.0));
        make_complex(sum.log_abs(excess), atan2(sum.im, sum.re))
    }

    pub fn sqrt(self) -> Self {
        let large = (self.abs() * 0.5 + self.re.abs() * 0.5).sqrt();
        let small = (self.im.abs() / (large * 2.0)).replace_if(large.eq(0.0), 0.0);
        let is_left_half_plane = self.re.lt(0.0);
        let root = make_complex(
            is_left_half_plane.select(small, large),
            is_left_half_plane.select(large, small).mul_sign(self.im),
        );
        root.replace_if(self.im.is_infinite(), make_complex(self.im.abs(), self.im))
    }

    pub fn rsqrt(self) -> Self {
        let (root, magnitude) = (self.sqrt(), self.abs());
        make_complex(root.re / magnitude, -root.im / magnitude)
            .replace_if(magnitude.is_infinite(), self.literal(0.0, 0.0))
            .replace_if(magnitude.eq(0.0), self.literal(f64::INFINITY, f64::NAN))
    }

    pub fn cbrt(self) -> Self {
        self.pow(self.literal(1.0 / 3.0, 0.0))
    }

    pub fn pow(self, exponent: Self) -> Self {
        let (magnitude, angle) = (self.abs(), atan2(self.im, self.re));
        let scale =
            exponential::pow(magnitude, exponent.re) * exponential::exp(-exponent.im * angle);
        let phase = exponent
            .re
            .fma(angle, exponent.im * exponential::log(magnitude));
        let is_real = self.im.eq(0.0) & exponent.im.eq(0.0);
        let is_infinity = is_real & self.re.eq(f64::INFINITY);
        let is_zero_result = (self.is_zero() & exponent.re.gt(0.0) & exponent.im.eq(0.0))
            | (is_infinity & exponent.re.lt(0.0));
        let is_one = self.re.eq(1.0) & self.im.eq(0.0);
        make_complex(scale * cos(phase), scale * sin(phase))
            .replace_if(is_zero_result, self.literal(0.0, 0.0))
            .replace_if(
                is_infinity & exponent.re.gt(0.0),
                self.literal(f64::INFINITY, 0.0),
            )
            .replace_if(exponent.is_zero() | is_one, self.literal(1.0, 0.0))
    }

    pub fn logistic(self) -> Self {
        self.literal(1.0, 0.0) / (-self).exp().add_real(1.0)
    }

    pub fn sinh(self) -> Self {
        make_complex(sinh(self.re) * cos(self.im), cosh(self.re) * sin(self.im))
    }

    pub fn cosh(self) -> Self {
        make_complex(cosh(self.re) * cos(self.im), sinh(self.re) * sin(self.im))
    }

    pub fn tanh(self) -> Self {
        let (sinh_re, cos, sin) = (sinh(self.re), cos(self.im), sin(self.im));
        let divisor = sinh_re.fma(sinh_re, cos * cos);
        let re = (sinh_re * cosh(self.re) / divisor).replace_if(
            self.re.is_infinite() | (self.re.abs().gt(20.0) & self.im.is_finite()),
            self.re.literal(1.0).mul_sign(self.re),
        );
        let is_real = self.re.is_infinite() | self.im.eq(0.0);
        let zero = self.im.literal(0.0).mul_sign(self.im);
        make_complex(re, (sin * cos / divisor).replace_if(is_real, zero))
    }

    pub fn sin(self) -> Self {
        self.mul_i().sinh().div_i()
    }

    pub fn cos(self) -> Self {
        self.mul_i().cosh()
    }

    pub fn tan(self) -> Self {
        self.mul_i().tanh().div_i()
    }

    /// `√(1 - z)` and `√(1 + z)`, which give the inverse functions their correct branch cuts.
    fn compute_branch_roots(self) -> (Self, Self) {
        ((-self).add_real(1.0).sqrt(), self.add_real(1.0).sqrt())
    }

    pub fn asin(self) -> Self {
        let (a, b) = self.compute_branch_roots();
        let im = exponential::asinh(a.re * b.im - a.im * b.re);
        make_complex(atan2(self.re, a.re * b.re - a.im * b.im), im)
    }

    pub fn acos(self) -> Self {
        let (a, b) = self.compute_branch_roots();
        make_complex(atan2(a.re, b.re) * 2.0, -self.asin().im)
    }

    pub fn asinh(self) -> Self {
        self.mul_i().asin().div_i()
    }

    pub fn acosh(self) -> Self {
        let angle = self.acos();
        make_complex(angle.im.abs(), angle.re.mul_sign(self.im))
    }

    pub fn atanh(self) -> Self {
        let twice = self.log_plus_one() - (-self).log_plus_one();
        let infinite_result = make_complex(
            self.re.literal(0.0),
            self.re.literal(FRAC_PI_2).mul_sign(self.im),
        );
        twice
            .scale(0.5)
            .replace_if(self.abs().is_infinite(), infinite_result)
    }

    pub fn atan(self) -> Self {
        self.mul_i().atanh().div_i()
    }

    /// The angle of the point `(x, self)`.
    pub fn atan2(self, x: Self) -> Self {
        ((x + self.mul_i()) / (x * x + self * self).sqrt())
            .log()
            .div_i()
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        make_complex(-self.re, -self.im)
    }
}

impl ops::Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        make_complex(self.re + other.re, self.im + other.im)
    }
}

impl ops::Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        make_complex(self.re - other.re, self.im - other.im)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        make_complex(
            self.re * other.re - self.im * other.im,
            self.re * other.im + self.im * other.re,
        )
    }
}

impl<'b> ops::Div for Complex<'b> {
    type Output = Self;

    /// Smith's method, which scales by the divisor's larger part, with C's rules for infinities.
    fn div(self, other: Self) -> Self {
        let is_imaginary_larger = other.re.abs().lt(other.im.abs());
        let (x, y) = (
            self.replace_if(is_imaginary_larger, self.div_i()),
            other.replace_if(is_imaginary_larger, other.div_i()),
        );
        let ratio = y.im / y.re;
        let divisor = y.im.fma(ratio, y.re);
        let quotient = make_complex(
            x.im.fma(ratio, x.re) / divisor,
            (-x.re).fma(ratio, x.im) / divisor,
        );

        let is_nan_result = quotient.re.is_nan() & quotient.im.is_nan();
        let [re, im] =
            self.re
                .builder
                .emit_slow_path(is_nan_result, [quotient.re, quotient.im], || {
                    let direction = |z: Self| {
                        let part = |v: Val<'b>| v.is_infinite().convert(v.ty()).mul_sign(v);
                        make_complex(part(z.re), part(z.im))
                    };
                    let infinite = |z: Self| z.re.is_infinite() | z.im.is_infinite();
                    let finite = |z: Self| z.re.is_finite() & z.im.is_finite();
                    let conjugate = |z: Self| make_complex(z.re, -z.im);

                    let infinity = self.re.literal(f64::INFINITY);
                    let special = quotient
                        .replace_if(
                            finite(self) & infinite(other),
                            (self * conjugate(direction(other))).scale(0.0),
                        )
                        .replace_if(
                            infinite(self) & finite(other),
                            (direction(self) * conjugate(other)).scale(infinity),
                        )
                        .replace_if(other.is_zero(), self.scale(infinity.mul_sign(other.re)));
                    [special.re, special.im]
                });
        make_complex(re, im)
    }
}
