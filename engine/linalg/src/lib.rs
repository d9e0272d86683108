//! Matrix products and Fourier transforms on host memory.
//!
//! The libraries behind them are generic and slow to compile. This crate instantiates each once
//! and depends on nothing else in the workspace, so that it is seldom rebuilt.

mod fourier;
mod product;
mod workers;

pub use fourier::{ComplexTransform, FftScalar, RealTransform};
pub use product::{GemmArgs, GemmScalar};
pub use rustfft::num_complex::{Complex, ComplexFloat};
pub use rustfft::num_traits;
pub use workers::{SerialWorkers, Workers};

/// A complex number of two `f32`, which XLA calls `c64`.
pub type C32 = Complex<f32>;
/// A complex number of two `f64`, which XLA calls `c128`.
pub type C64 = Complex<f64>;
