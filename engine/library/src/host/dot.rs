//! Batches of matrix products.

use std::marker::PhantomData;

use thunkscope_linalg::Workers;

use super::matrix::{AccumulateMode, Matrix};
use super::scalar::Scalar;
use super::{CallRunner, SharedBuffers, run_parallel};
use crate::Dot;

pub struct DotRunner<T> {
    dot: Dot,
    batch_size: usize,
    work_ns: u64,
    element: PhantomData<T>,
}

impl<T> DotRunner<T> {
    pub fn new(dot: &Dot, work_ns: u64) -> Self {
        let batch_size = dot.batch.iter().map(|axis| axis.size).product();
        Self {
            dot: dot.clone(),
            batch_size,
            work_ns,
            element: PhantomData,
        }
    }
}

impl<T: Scalar> CallRunner for DotRunner<T> {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let Dot {
            rows,
            columns,
            depth,
            ..
        } = self.dot;
        let buffers = SharedBuffers(buffers);
        // If the batch does not divide evenly among the workers, parallelize within each matrix
        // instead.
        let is_uneven = self.batch_size < 16 && !self.batch_size.is_multiple_of(workers.count());
        let work_ns = if is_uneven && self.work_ns > 1 << 18 {
            0
        } else {
            self.work_ns
        };
        run_parallel(
            workers,
            self.batch_size,
            work_ns,
            |batch_indices, workers| {
                for batch_index in batch_indices {
                    let [lhs, rhs, out] = self.dot.compute_batch_offsets(batch_index);
                    let view = |buffer, offset, rows, columns, strides| {
                        // SAFETY: the buffers cover every batch element, and the elements' results are
                        // disjoint.
                        unsafe {
                            Matrix::<T>::from_raw(
                                buffers.get_pointer(buffer, offset),
                                rows,
                                columns,
                                strides,
                            )
                        }
                    };
                    let lhs = view(0, lhs, rows.size, depth.size, [rows.lhs, depth.lhs]);
                    let rhs = view(1, rhs, depth.size, columns.size, [depth.rhs, columns.rhs]);
                    let out = view(2, out, rows.size, columns.size, [rows.out, columns.out]);
                    out.multiply(AccumulateMode::Store, lhs, rhs, [false; 2], workers);
                }
            },
        );
    }
}
