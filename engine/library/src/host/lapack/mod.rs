//! LAPACK's routines, built on the matrix product.
//!
//! A factorisation is unique only up to pivots, signs and order, and programs can observe all
//! three. The Rust libraries choose them differently from LAPACK, so these routines follow LAPACK's
//! algorithms and delegate most of the arithmetic to the tuned product.

mod bidiagonal;
mod eigenvectors;
mod elimination;
mod householder;
mod rotation;
mod schur;
mod svd;
mod symmetric;

use std::marker::PhantomData;

use thunkscope_linalg::{C64, Complex, Workers};

use super::matrix::Matrix;
use super::scalar::Scalar;
use super::scratch::{Pod, Scratch};
use super::{CallRunner, SharedBuffers, run_parallel};
use crate::{Lapack, Routine};
use elimination::TriangularMatrix;

pub struct LapackRunner<T> {
    call: Lapack,
    work_ns: u64,
    element: PhantomData<T>,
}

impl<T> LapackRunner<T> {
    pub fn new(call: &Lapack, work_ns: u64) -> Self {
        Self {
            call: call.clone(),
            work_ns,
            element: PhantomData,
        }
    }
}

impl<T: Scalar> CallRunner for LapackRunner<T>
where
    Complex<T::Real>: Scalar,
{
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let (call, buffers) = (&self.call, SharedBuffers(buffers));
        run_parallel(
            workers,
            call.batch,
            self.work_ns,
            |batch_indices, workers| {
                for index in batch_indices {
                    let batch_element = BatchElement {
                        call,
                        buffers,
                        index,
                    };
                    for &(operand, result) in &call.in_place_updates {
                        let (from, to) = (
                            batch_element.get_pointer(operand),
                            batch_element.get_pointer(result),
                        );
                        if from != to {
                            // SAFETY: the two buffers have the same shape, and this task has exclusive
                            // access to the batch element.
                            unsafe { to.copy_from_nonoverlapping(from, call.item_bytes[result]) };
                        }
                    }
                    let info = batch_element.run_routine::<T>(workers);
                    if call.has_info {
                        batch_element.get_slice_mut::<i32>(call.item_bytes.len() - 1)[0] =
                            info as i32;
                    }
                }
            },
        );
    }
}

/// One element of a batch. Its arrays are indexed as [`Routine`] lists them. The routines borrow
/// each once and write only results.
#[derive(Clone, Copy)]
struct BatchElement<'a> {
    call: &'a Lapack,
    buffers: SharedBuffers<'a>,
    index: usize,
}

impl<'a> BatchElement<'a> {
    #[inline]
    fn get_pointer(self, buffer: usize) -> *mut u8 {
        self.buffers
            .get_pointer(buffer, self.index * self.call.item_bytes[buffer])
    }

    #[inline]
    fn len<E>(self, buffer: usize) -> usize {
        self.call.item_bytes[buffer] / size_of::<E>()
    }

    fn get_slice<E: Pod>(self, buffer: usize) -> &'a [E] {
        // SAFETY: the buffer covers the batch, and no result that is written aliases this operand.
        unsafe {
            std::slice::from_raw_parts(self.get_pointer(buffer).cast(), self.len::<E>(buffer))
        }
    }

    #[inline]
    fn get_slice_mut<E: Pod>(self, buffer: usize) -> &'a mut [E] {
        // SAFETY: the buffer covers the batch, and this task has exclusive access to the batch
        // element.
        unsafe {
            std::slice::from_raw_parts_mut(self.get_pointer(buffer).cast(), self.len::<E>(buffer))
        }
    }

    #[inline]
    fn get_matrix<E: Scalar>(self, buffer: usize, rows: usize, columns: usize) -> Matrix<'a, E> {
        assert!(rows * columns <= self.len::<E>(buffer));
        // SAFETY: as for `get_slice_mut`, and the matrix fits.
        unsafe { Matrix::from_raw(self.get_pointer(buffer).cast(), rows, columns, [1, rows]) }
    }

    /// Runs the routine and returns LAPACK's `info`.
    #[inline]
    fn run_routine<T: Scalar>(self, workers: &dyn Workers) -> usize
    where
        Complex<T::Real>: Scalar,
    {
        let Lapack {
            rows,
            columns,
            routine,
            has_info: reports,
            ..
        } = *self.call;
        let main_matrix = |buffer| self.get_matrix::<T>(buffer, rows, columns);
        match routine {
            Routine::Cholesky { lower } => {
                let a = if lower {
                    main_matrix(1)
                } else {
                    main_matrix(1).transposed()
                };
                let info = elimination::factor_cholesky(a, workers);
                if !reports {
                    let nan = T::from_parts(f64::NAN, f64::NAN);
                    a.fill(|i, j| {
                        if i < j {
                            T::zero()
                        } else if info == 0 {
                            a.get(i, j)
                        } else {
                            nan
                        }
                    });
                }
                info
            }
            Routine::Lu => elimination::factor_lu(main_matrix(1), self.get_slice_mut(2), workers),
            Routine::TriangularSolve {
                left,
                lower,
                transpose,
                conjugate,
                unit_diagonal,
                has_alpha: scaled,
            } => {
                let b = main_matrix(2 + usize::from(scaled));
                if scaled
                    && let alpha = self.get_slice::<T>(2)[0]
                    && alpha != T::one()
                {
                    b.fill(|i, j| alpha * b.get(i, j));
                }
                let b = if left { b } else { b.transposed() };
                let triangle = TriangularMatrix {
                    matrix: self.get_matrix(0, b.rows, b.rows),
                    is_lower: lower,
                    conjugate,
                    unit_diagonal,
                };
                let triangle = if transpose == left {
                    triangle.transposed()
                } else {
                    triangle
                };
                triangle.solve(b, workers);
                0
            }
            _ => self.run_decomposition::<T>(workers),
        }
    }

    /// Runs the routines for which dispatch overhead is negligible.
    #[inline(never)]
    fn run_decomposition<T: Scalar>(self, workers: &dyn Workers) -> usize
    where
        Complex<T::Real>: Scalar,
    {
        let Lapack {
            rows,
            columns,
            routine,
            ..
        } = *self.call;
        let main_matrix = |buffer| self.get_matrix::<T>(buffer, rows, columns);
        match routine {
            Routine::Cholesky { .. } | Routine::Lu | Routine::TriangularSolve { .. } => {
                unreachable!("handled by run_routine")
            }
            Routine::Qr => householder::factor_qr(main_matrix(1), self.get_slice_mut(2), workers),
            Routine::PivotedQr => householder::factor_pivoted_qr(
                main_matrix(2),
                self.get_slice_mut(3),
                self.get_slice_mut(4),
            ),
            Routine::FormQ => {
                let mut reflectors = Scratch::from_slice(self.get_slice(2));
                householder::form_q(
                    Matrix::new(&mut reflectors, rows, columns),
                    self.get_slice(1),
                    main_matrix(2),
                    workers,
                );
            }
            Routine::ApplyQ { left, adjoint } => {
                let (c, taus) = (
                    if left {
                        main_matrix(3)
                    } else {
                        main_matrix(3).transposed()
                    },
                    self.get_slice(1),
                );
                // c Q is the adjoint of Q's adjoint times c's.
                let conjugate_if_right = || (!left).then(|| c.conjugate());
                conjugate_if_right();
                householder::apply_q(
                    self.get_matrix(0, c.rows, taus.len()),
                    taus,
                    adjoint == left,
                    c,
                    workers,
                );
                conjugate_if_right();
            }
            Routine::Hessenberg => {
                householder::reduce_to_hessenberg(main_matrix(1), self.get_slice_mut(2))
            }
            Routine::Tridiagonalize { lower } => {
                symmetric::tridiagonalize::<T>(
                    self.get_slice_mut(1),
                    lower,
                    self.get_slice_mut(2),
                    self.get_slice_mut(3),
                    self.get_slice_mut(4),
                );
            }
            Routine::Eigh { lower } => {
                return symmetric::eigh::<T>(
                    self.get_slice_mut(1),
                    lower,
                    self.get_slice_mut(2),
                    workers,
                );
            }
            Routine::Svd { vectors, plain_v } => {
                let vectors = vectors.then(|| (self.get_slice_mut(2), self.get_slice_mut(3)));
                return svd::compute_svd(
                    main_matrix(0),
                    self.get_slice_mut(1),
                    vectors,
                    plain_v,
                    workers,
                );
            }
            Routine::Schur => {
                let mut values = Scratch::new(rows);
                let info =
                    schur::compute_schur(main_matrix(1), main_matrix(2), &mut values, workers);
                let selected = self.store_eigenvalues::<T>(3, &values);
                self.get_slice_mut::<i32>(selected)[0] = 0;
                return info;
            }
            Routine::Eig { left, right } => {
                let mut values = Scratch::new(rows);
                let first = if T::IS_COMPLEX { 2 } else { 3 };
                let vectors = |is_requested: bool, buffer| {
                    is_requested.then(|| self.get_matrix::<Complex<T::Real>>(buffer, rows, rows))
                };
                let info = eigenvectors::eig(
                    main_matrix(0),
                    &mut values,
                    vectors(left, first),
                    vectors(right, first + 1),
                    workers,
                );
                self.store_eigenvalues::<T>(1, &values);
                return info;
            }
            Routine::TridiagonalSolve { perturb } => {
                return elimination::solve_tridiagonal(
                    self.get_slice(0),
                    self.get_slice(1),
                    self.get_slice(2),
                    main_matrix(4),
                    perturb,
                );
            }
            Routine::PivotsToPermutation => {
                elimination::pivots_to_permutation(self.get_slice(0), self.get_slice_mut(1))
            }
        }
        0
    }

    /// Fills one complex array or two real ones, and returns the index of the next buffer.
    fn store_eigenvalues<T: Scalar>(self, first: usize, values: &[C64]) -> usize {
        self.get_slice_mut(first)
            .iter_mut()
            .zip(values)
            .for_each(|(to, &value)| *to = T::narrow(value));
        if T::IS_COMPLEX {
            return first + 1;
        }
        self.get_slice_mut(first + 1)
            .iter_mut()
            .zip(values)
            .for_each(|(to, value)| *to = T::from_real(value.im));
        first + 2
    }
}
