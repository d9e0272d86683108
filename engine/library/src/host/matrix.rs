//! Strided views of matrices and vectors, and the basic operations on them.
//!
//! Views are bounds-checked. Like a `&Cell`, a view can be copied and written through any copy,
//! because a factorisation reads one part of a matrix while it writes another.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use thunkscope_linalg::{GemmArgs, Workers};

use super::scalar::Scalar;
use super::{choose_task_count, run_vectorized};

/// Below this length, dispatching to vectorized code costs more than it saves.
const MIN_VECTORIZED_LENGTH: usize = 16;

#[derive(Clone, Copy)]
pub struct Vector<'a, T> {
    start: *mut T,
    pub len: usize,
    stride: usize,
    memory: PhantomData<&'a mut [T]>,
}

#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    start: *mut T,
    pub rows: usize,
    pub columns: usize,
    strides: [usize; 2],
    memory: PhantomData<&'a mut [T]>,
}

// SAFETY: the tasks that this crate starts write disjoint parts of a matrix.
unsafe impl<T: Sync> Sync for Matrix<'_, T> {}

#[inline(always)]
fn resolve_range(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len);
    start..end
}

impl<'a, T: Scalar> Vector<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self {
            start: values.as_mut_ptr(),
            len: values.len(),
            stride: 1,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn get(self, i: usize) -> T {
        assert!(i < self.len);
        // SAFETY: the element is inside the view.
        unsafe { *self.start.add(i * self.stride) }
    }

    #[inline(always)]
    pub fn set(self, i: usize, value: T) {
        assert!(i < self.len);
        // SAFETY: the element is inside the view.
        unsafe { *self.start.add(i * self.stride) = value }
    }

    #[inline(always)]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let range = resolve_range(range, self.len);
        let start = self.start.wrapping_add(range.start * self.stride);
        Self {
            start,
            len: range.len(),
            ..self
        }
    }

    pub fn iter(self) -> impl Iterator<Item = T> {
        (0..self.len).map(move |i| self.get(i))
    }

    /// Runs `body` on this and `other`, in a form that vectorises if both are contiguous.
    #[inline(always)]
    fn zip_vectorized<R>(self, other: Self, body: impl Fn(Self, Self) -> R) -> R {
        assert!(self.len == other.len);
        let len = self.len;
        if len >= MIN_VECTORIZED_LENGTH && self.stride == 1 && other.stride == 1 {
            run_vectorized(
                #[inline(always)]
                move || {
                    body(
                        Self {
                            len,
                            stride: 1,
                            ..self
                        },
                        Self {
                            len,
                            stride: 1,
                            ..other
                        },
                    )
                },
            )
        } else {
            body(self, other)
        }
    }

    /// Replaces each element by a function of it and the same element of `other`.
    #[inline(always)]
    pub fn combine(self, other: Self, f: impl Fn(T, T) -> T + Copy) {
        self.zip_vectorized(
            other,
            #[inline(always)]
            move |x, y| {
                for i in 0..x.len {
                    x.set(i, f(x.get(i), y.get(i)));
                }
            },
        );
    }

    #[inline(always)]
    pub fn update(self, f: impl Fn(T) -> T + Copy) {
        self.combine(self, move |x, _| f(x));
    }

    #[inline(always)]
    pub fn add_scaled(self, factor: T, other: Self) {
        self.combine(other, move |x, y| x + factor * y);
    }

    /// The inner product, with this vector conjugated.
    #[inline]
    pub fn dot(self, other: Self) -> T {
        const LANES: usize = 16;
        self.zip_vectorized(
            other,
            #[inline(always)]
            |x, y| {
                let full_blocks_end = x.len / LANES * LANES;
                let tail = (full_blocks_end..x.len)
                    .fold(T::zero(), |sum, i| sum + x.get(i).conj() * y.get(i));
                if full_blocks_end == 0 {
                    return tail;
                }
                let mut sums = [T::zero(); LANES];
                for first in (0..full_blocks_end).step_by(LANES) {
                    let (x, y) = (x.slice(first..first + LANES), y.slice(first..first + LANES));
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        *sum += x.get(lane).conj() * y.get(lane);
                    }
                }
                sums.into_iter().fold(tail, |sum, lane| sum + lane)
            },
        )
    }

    /// The Euclidean norm, even where its square is out of range.
    pub fn norm(self) -> f64 {
        let square = self.dot(self).re();
        if square.is_nan() || square.is_finite() && square > T::SMALLEST_NORMAL / T::ROUNDOFF {
            return square.sqrt();
        }
        self.iter()
            .fold(0.0, |norm, x| norm.hypot(x.re()).hypot(x.im()))
    }

    #[inline]
    pub fn swap(self, other: Self) {
        for i in 0..self.len {
            let value = self.get(i);
            self.set(i, other.get(i));
            other.set(i, value);
        }
    }
}

impl<'a, T: Scalar> Matrix<'a, T> {
    /// Views the start of `values` as a column-major matrix.
    pub fn new(values: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows * columns <= values.len());
        // SAFETY: the matrix lies inside the borrowed slice.
        unsafe { Self::from_raw(values.as_mut_ptr(), rows, columns, [1, rows]) }
    }

    /// # Safety
    /// Every element must stay valid while the view lives, and be writable if it is written.
    #[inline(always)]
    pub unsafe fn from_raw(
        start: *mut T,
        rows: usize,
        columns: usize,
        strides: [usize; 2],
    ) -> Self {
        Self {
            start,
            rows,
            columns,
            strides,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        self.column(column).get(row)
    }

    #[inline(always)]
    pub fn set(self, row: usize, column: usize, value: T) {
        self.column(column).set(row, value);
    }

    #[inline(always)]
    pub fn column(self, column: usize) -> Vector<'a, T> {
        assert!(column < self.columns);
        let start = self.start.wrapping_add(column * self.strides[1]);
        Vector {
            start,
            len: self.rows,
            stride: self.strides[0],
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> Vector<'a, T> {
        self.transposed().column(row)
    }

    #[inline(always)]
    pub fn submatrix(
        self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> Self {
        let (rows, columns) = (
            resolve_range(rows, self.rows),
            resolve_range(columns, self.columns),
        );
        let offset = rows.start * self.strides[0] + columns.start * self.strides[1];
        Self {
            start: self.start.wrapping_add(offset),
            rows: rows.len(),
            columns: columns.len(),
            ..self
        }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let [row, column] = self.strides;
        Self {
            rows: self.columns,
            columns: self.rows,
            strides: [column, row],
            ..self
        }
    }

    /// Whether the stride within a column is at most the stride within a row.
    pub fn is_column_major(self) -> bool {
        self.strides[0] <= self.strides[1]
    }

    /// Sets each element to a function of its row and column.
    #[inline]
    pub fn fill(self, value: impl Fn(usize, usize) -> T) {
        for column in 0..self.columns {
            for row in 0..self.rows {
                self.set(row, column, value(row, column));
            }
        }
    }

    pub fn copy_from(self, other: Self) {
        self.fill(|row, column| other.get(row, column));
    }

    pub fn set_identity(self) {
        self.fill(|row, column| if row == column { T::one() } else { T::zero() });
    }

    pub fn conjugate(self) {
        if T::IS_COMPLEX {
            self.fill(|row, column| self.get(row, column).conj());
        }
    }

    /// Stores, adds or subtracts `lhs * rhs`, neither of which may overlap this matrix.
    /// `conjugate` says which of the two to conjugate.
    pub fn multiply(
        self,
        mode: AccumulateMode,
        lhs: Self,
        rhs: Self,
        conjugate: [bool; 2],
        workers: &dyn Workers,
    ) {
        assert!(self.rows == lhs.rows && self.columns == rhs.columns && lhs.columns == rhs.rows);
        let (rows, columns, depth) = (self.rows, self.columns, lhs.columns);
        // A product with a vector is bound by memory, as if it had this many columns.
        let padded = |size: usize| size.max(8) as u64;
        let work_ns = padded(rows) * padded(columns) * depth as u64 * size_of::<T>() as u64 / 128;
        let task_count = choose_task_count(workers, work_ns);
        if task_count == 1 {
            return self.multiply_serial(mode, lhs, rhs, conjugate);
        }
        // Each task packs the operand blocks that it reads, so square tiles minimize redundant
        // packing.
        let column_splits = (1..=task_count)
            .filter(|column_splits| task_count.is_multiple_of(*column_splits))
            .min_by_key(|column_splits| {
                rows * column_splits + columns * (task_count / column_splits)
            })
            .unwrap_or(1);
        let split_range = |size: usize, part_count: usize, part: usize| {
            let step = size.div_ceil(part_count).next_multiple_of(8);
            size.min(part * step)..size.min((part + 1) * step)
        };
        workers.for_each(task_count, &|task| {
            let rows = split_range(rows, task_count / column_splits, task / column_splits);
            let columns = split_range(columns, column_splits, task % column_splits);
            let (lhs, rhs) = (
                lhs.submatrix(rows.clone(), ..),
                rhs.submatrix(.., columns.clone()),
            );
            self.submatrix(rows, columns)
                .multiply_serial(mode, lhs, rhs, conjugate);
        });
    }

    fn multiply_serial(self, mode: AccumulateMode, lhs: Self, rhs: Self, conjugate: [bool; 2]) {
        let product = GemmArgs {
            rows: self.rows,
            columns: self.columns,
            depth: lhs.columns,
            out: self.start,
            out_strides: self.strides,
            lhs: lhs.start,
            lhs_strides: lhs.strides,
            rhs: rhs.start,
            rhs_strides: rhs.strides,
            conjugate: conjugate.map(|conjugate| conjugate && T::IS_COMPLEX),
            beta: (mode != AccumulateMode::Store).then(T::one),
            alpha: if mode == AccumulateMode::Subtract {
                -T::one()
            } else {
                T::one()
            },
        };
        // SAFETY: the views are valid, their sizes agree, and callers keep the result disjoint from
        // the operands.
        unsafe { T::multiply(&product) }
    }
}

/// How a product is combined with the destination matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccumulateMode {
    Store,
    Add,
    Subtract,
}
