//! The matrix product on one thread.

use crate::{C32, C64};

/// `out = beta * out + alpha * lhs * rhs`, over matrices with any strides.
///
/// Strides are in elements, as `[row, column]`.
#[derive(Clone, Copy, Debug)]
pub struct GemmArgs<T> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub out: *mut T,
    pub out_strides: [usize; 2],
    pub lhs: *const T,
    pub lhs_strides: [usize; 2],
    pub rhs: *const T,
    pub rhs_strides: [usize; 2],
    /// Whether to conjugate `lhs` and `rhs`.
    pub conjugate: [bool; 2],
    /// With `None`, `out` is written without being read.
    pub beta: Option<T>,
    pub alpha: T,
}

/// The element types that have a tuned product.
pub trait GemmScalar: Copy {
    /// Computes the product.
    ///
    /// # Safety
    /// The three matrices must lie in valid memory, and `out` must overlap neither operand.
    unsafe fn multiply(product: &GemmArgs<Self>);
}

macro_rules! multiply {
    ($($element:ty),*) => {$(
        impl GemmScalar for $element {
            unsafe fn multiply(p: &GemmArgs<Self>) {
                // SAFETY: the caller guarantees that the three matrices are valid.
                unsafe {
                    gemm::gemm(
                        p.rows,
                        p.columns,
                        p.depth,
                        p.out,
                        p.out_strides[1] as isize,
                        p.out_strides[0] as isize,
                        p.beta.is_some(),
                        p.lhs,
                        p.lhs_strides[1] as isize,
                        p.lhs_strides[0] as isize,
                        p.rhs,
                        p.rhs_strides[1] as isize,
                        p.rhs_strides[0] as isize,
                        p.beta.unwrap_or_default(),
                        p.alpha,
                        false,
                        p.conjugate[0],
                        p.conjugate[1],
                        gemm::Parallelism::None,
                    );
                }
            }
        }
    )*};
}

multiply!(f32, f64, C32, C64);
