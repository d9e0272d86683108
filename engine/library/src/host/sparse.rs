//! The product of a CSR matrix and a dense one.

use std::marker::PhantomData;
use std::slice::from_raw_parts;

use thunkscope_linalg::Workers;

use super::matrix::Matrix;
use super::scalar::Scalar;
use super::{CallRunner, SharedBuffers, run_parallel};
use crate::SparseProduct;

pub struct SparseRunner<T> {
    call: SparseProduct,
    work_ns: u64,
    element: PhantomData<T>,
}

impl<T> SparseRunner<T> {
    pub fn new(call: &SparseProduct, work_ns: u64) -> Self {
        Self {
            call: call.clone(),
            work_ns,
            element: PhantomData,
        }
    }
}

impl<T: Scalar> CallRunner for SparseRunner<T> {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let SparseProduct {
            rows,
            depth,
            columns,
            nonzero_count: stored,
            ..
        } = self.call;
        let buffers = SharedBuffers(buffers);
        // SAFETY: the buffers have these sizes, and each task writes only its own rows of the
        // result.
        let (values, row_offsets, column_indices, dense, out) = unsafe {
            (
                from_raw_parts(buffers.get_pointer::<T>(0, 0), stored),
                from_raw_parts(buffers.get_pointer::<i64>(1, 0), rows + 1),
                from_raw_parts(buffers.get_pointer::<i64>(2, 0), stored),
                Matrix::<T>::from_raw(buffers.get_pointer(3, 0), depth, columns, [columns, 1]),
                Matrix::<T>::from_raw(buffers.get_pointer(4, 0), rows, columns, [columns, 1]),
            )
        };
        run_parallel(workers, rows, self.work_ns, |rows, _| {
            for row in rows {
                out.row(row).update(|_| T::zero());
                // The indices are runtime data, so any that is out of range is skipped.
                let [start, end] =
                    [row, row + 1].map(|row| row_offsets[row].clamp(0, stored as i64) as usize);
                for entry in
                    (start..end).filter(|&entry| (0..depth as i64).contains(&column_indices[entry]))
                {
                    out.row(row)
                        .add_scaled(values[entry], dense.row(column_indices[entry] as usize));
                }
            }
        });
    }
}
