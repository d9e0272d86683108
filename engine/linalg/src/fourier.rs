//! Fourier transforms of contiguous rows. None of them is normalised.

use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftPlanner};

use crate::Complex;

/// Transforms complex rows in place.
pub trait ComplexTransform<R>: Send + Sync {
    fn scratch_len(&self) -> usize;

    /// Transforms every row of `rows`, whose length is a multiple of the planned one.
    fn apply(&self, rows: &mut [Complex<R>], scratch: &mut [Complex<R>]);
}

/// Transforms between `n` real values and the first `n / 2 + 1` of their spectrum.
pub trait RealTransform<R>: Send + Sync {
    fn scratch_len(&self) -> usize;

    /// Transforms one row in the planned direction. The source's contents are unspecified
    /// afterwards.
    fn apply(&self, signal: &mut [R], spectrum: &mut [Complex<R>], scratch: &mut [Complex<R>]);
}

/// The real types that have tuned transforms. A length must not be zero.
pub trait FftScalar: Sized {
    fn plan_complex_transform(length: usize, inverse: bool) -> Box<dyn ComplexTransform<Self>>;
    fn plan_real_transform(length: usize, inverse: bool) -> Box<dyn RealTransform<Self>>;
}

macro_rules! fourier {
    ($($real:ty),*) => {$(
        impl FftScalar for $real {
            fn plan_complex_transform(length: usize, inverse: bool) -> Box<dyn ComplexTransform<Self>> {
                let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
                Box::new(FftPlanner::new().plan_fft(length, direction))
            }

            fn plan_real_transform(length: usize, inverse: bool) -> Box<dyn RealTransform<Self>> {
                let mut planner = RealFftPlanner::new();
                if inverse {
                    Box::new(planner.plan_fft_inverse(length))
                } else {
                    Box::new(planner.plan_fft_forward(length))
                }
            }
        }

        impl ComplexTransform<$real> for Arc<dyn Fft<$real>> {
            fn scratch_len(&self) -> usize {
                self.get_inplace_scratch_len()
            }

            fn apply(&self, rows: &mut [Complex<$real>], scratch: &mut [Complex<$real>]) {
                self.process_with_scratch(rows, scratch);
            }
        }

        impl RealTransform<$real> for Arc<dyn RealToComplex<$real>> {
            fn scratch_len(&self) -> usize {
                self.get_scratch_len()
            }

            fn apply(
                &self,
                signal: &mut [$real],
                spectrum: &mut [Complex<$real>],
                scratch: &mut [Complex<$real>],
            ) {
                self.process_with_scratch(signal, spectrum, scratch)
                    .expect("rows have the planned length");
            }
        }

        impl RealTransform<$real> for Arc<dyn ComplexToReal<$real>> {
            fn scratch_len(&self) -> usize {
                self.get_scratch_len()
            }

            fn apply(
                &self,
                signal: &mut [$real],
                spectrum: &mut [Complex<$real>],
                scratch: &mut [Complex<$real>],
            ) {
                // These imaginary parts are zero for any real signal. XLA ignores them, but realfft
                // returns an error.
                spectrum[0].im = 0.0;
                if signal.len().is_multiple_of(2) {
                    spectrum[signal.len() / 2].im = 0.0;
                }
                self.process_with_scratch(spectrum, signal, scratch)
                    .expect("rows have the planned length");
            }
        }
    )*};
}

fourier!(f32, f64);
