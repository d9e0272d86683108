//! Triangular solves, Cholesky and LU. Each splits its matrix recursively until an unblocked loop
//! is fastest.

use thunkscope_linalg::Workers;

use crate::host::matrix::{AccumulateMode, Matrix};
use crate::host::run_parallel;
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// The largest order that the unblocked loops handle.
const MAX_LEAF_ORDER: usize = 12;
/// The number of right-hand sides that the unblocked loops process at once.
const COLUMN_BLOCK: usize = 32;

/// Returns a split point near `order / 2` such that the first part fills whole vectors.
fn choose_split(order: usize) -> usize {
    (order / 2).next_multiple_of(8)
}

#[derive(Clone, Copy)]
pub struct TriangularMatrix<'a, T> {
    pub matrix: Matrix<'a, T>,
    pub is_lower: bool,
    pub conjugate: bool,
    pub unit_diagonal: bool,
}

impl<T: Scalar> TriangularMatrix<'_, T> {
    #[inline]
    pub fn transposed(self) -> Self {
        Self {
            matrix: self.matrix.transposed(),
            is_lower: !self.is_lower,
            ..self
        }
    }

    /// Solves `self * x = b`, overwriting `b` with `x`.
    #[inline]
    pub fn solve(self, b: Matrix<T>, workers: &dyn Workers) {
        if b.rows <= MAX_LEAF_ORDER && b.columns <= COLUMN_BLOCK {
            return self.substitute(b);
        }
        let work_ns = (b.rows * b.rows * b.columns / 16) as u64;
        let tasks = b.columns.div_ceil(COLUMN_BLOCK).min(workers.count());
        let width = b.columns.div_ceil(tasks.max(1));
        run_parallel(workers, tasks, work_ns, |tasks, workers| {
            let columns = b.columns.min(tasks.start * width)..b.columns.min(tasks.end * width);
            self.solve_recursive(b.submatrix(.., columns), workers);
        });
    }

    fn solve_recursive(self, b: Matrix<T>, workers: &dyn Workers) {
        if b.rows <= MAX_LEAF_ORDER {
            if !b.is_column_major() {
                return self.substitute(b);
            }
            // Rows that are contiguous are eliminated with whole vectors.
            let mut rows = [T::zero(); MAX_LEAF_ORDER * COLUMN_BLOCK];
            for first in (0..b.columns).step_by(COLUMN_BLOCK) {
                let b = b.submatrix(.., first..b.columns.min(first + COLUMN_BLOCK));
                let rows = Matrix::new(&mut rows, b.columns, b.rows).transposed();
                rows.copy_from(b);
                self.substitute(rows);
                b.copy_from(rows);
            }
            return;
        }
        let (top, bottom) = (0..choose_split(b.rows), choose_split(b.rows)..b.rows);
        let (first, second) = if self.is_lower {
            (top, bottom)
        } else {
            (bottom, top)
        };
        let [solved, trailing] = [&first, &second].map(|rows| b.submatrix(rows.clone(), ..));
        let [start, end] = [&first, &second].map(|rows| Self {
            matrix: self.matrix.submatrix(rows.clone(), rows.clone()),
            ..self
        });
        start.solve_recursive(solved, workers);
        trailing.multiply(
            AccumulateMode::Subtract,
            self.matrix.submatrix(second, first),
            solved,
            [self.conjugate, false],
            workers,
        );
        end.solve_recursive(trailing, workers);
    }

    #[inline]
    fn substitute(self, b: Matrix<T>) {
        let entry = |i, j| self.matrix.get(i, j).conj_if(self.conjugate);
        for step in 0..b.rows {
            let (i, solved) = if self.is_lower {
                (step, 0..step)
            } else {
                (b.rows - 1 - step, b.rows - step..b.rows)
            };
            for j in solved {
                b.row(i).add_scaled(-entry(i, j), b.row(j));
            }
            if !self.unit_diagonal {
                let diagonal = entry(i, i);
                b.row(i).update(move |x| x.robust_div(diagonal));
            }
        }
    }
}

/// Factors the lower triangle in place. Returns 0, or the order of the first minor that is not
/// positive definite.
pub fn factor_cholesky<T: Scalar>(a: Matrix<T>, workers: &dyn Workers) -> usize {
    if a.rows <= MAX_LEAF_ORDER {
        for j in 0..a.rows {
            let square = a.get(j, j).re();
            if square.is_nan() || square <= 0.0 {
                return j + 1;
            }
            let root = T::from_real(square.sqrt());
            a.set(j, j, root);
            for i in j + 1..a.rows {
                let factor = a.get(i, j).robust_div(root);
                a.set(i, j, factor);
                for k in j + 1..=i {
                    a.set(i, k, a.get(i, k) - factor * a.get(k, j).conj());
                }
            }
        }
        return 0;
    }
    let split_index = choose_split(a.rows);
    let (leading, panel, trailing) = (
        a.submatrix(..split_index, ..split_index),
        a.submatrix(split_index.., ..split_index),
        a.submatrix(split_index.., split_index..),
    );
    let info = factor_cholesky(leading, workers);
    if info != 0 {
        return info;
    }
    TriangularMatrix {
        matrix: leading,
        is_lower: true,
        conjugate: true,
        unit_diagonal: false,
    }
    .solve(panel.transposed(), workers);
    subtract_gram_matrix(trailing, panel, workers);
    match factor_cholesky(trailing, workers) {
        0 => 0,
        info => split_index + info,
    }
}

/// Subtracts `panel` times its adjoint from the lower triangle of `a`. The upper triangle is
/// unchanged.
fn subtract_gram_matrix<T: Scalar>(a: Matrix<T>, panel: Matrix<T>, workers: &dyn Workers) {
    if a.rows <= 48 {
        let mut square = Scratch::new(a.rows * a.rows);
        let square = Matrix::new(&mut square, a.rows, a.rows);
        square.multiply(
            AccumulateMode::Store,
            panel,
            panel.transposed(),
            [false, true],
            workers,
        );
        for j in 0..a.rows {
            a.column(j)
                .slice(j..)
                .combine(square.column(j).slice(j..), |x, y| x - y);
        }
        return;
    }
    let split_index = choose_split(a.rows);
    let (top, bottom) = (
        panel.submatrix(..split_index, ..),
        panel.submatrix(split_index.., ..),
    );
    subtract_gram_matrix(a.submatrix(..split_index, ..split_index), top, workers);
    a.submatrix(split_index.., ..split_index).multiply(
        AccumulateMode::Subtract,
        bottom,
        top.transposed(),
        [false, true],
        workers,
    );
    subtract_gram_matrix(a.submatrix(split_index.., split_index..), bottom, workers);
}

/// Factors `a` in place, with one-based row swaps in `pivots`. Returns 0, or the one-based index of
/// the first zero pivot.
pub fn factor_lu<T: Scalar>(a: Matrix<T>, pivots: &mut [i32], workers: &dyn Workers) -> usize {
    if pivots.len() <= MAX_LEAF_ORDER {
        return factor_lu_unblocked(a, pivots);
    }
    let split_index = choose_split(pivots.len());
    let (first, second) = pivots.split_at_mut(split_index);
    let info = factor_lu(a.submatrix(.., ..split_index), first, workers);
    swap_rows(a.submatrix(.., split_index..), first);
    let (panel, solved, trailing) = (
        a.submatrix(split_index.., ..split_index),
        a.submatrix(..split_index, split_index..),
        a.submatrix(split_index.., split_index..),
    );
    TriangularMatrix {
        matrix: a.submatrix(..split_index, ..split_index),
        is_lower: true,
        conjugate: false,
        unit_diagonal: true,
    }
    .solve(solved, workers);
    trailing.multiply(AccumulateMode::Subtract, panel, solved, [false; 2], workers);
    let second_info = factor_lu(trailing, second, workers);
    swap_rows(panel, second);
    second
        .iter_mut()
        .for_each(|pivot| *pivot += split_index as i32);
    if info == 0 && second_info != 0 {
        split_index + second_info
    } else {
        info
    }
}

#[inline]
fn factor_lu_unblocked<T: Scalar>(a: Matrix<T>, pivots: &mut [i32]) -> usize {
    let mut info = 0;
    for (j, pivot) in pivots.iter_mut().enumerate() {
        let (mut row, mut largest) = (j, a.get(j, j).abs1());
        for i in j + 1..a.rows {
            if a.get(i, j).abs1() > largest {
                (row, largest) = (i, a.get(i, j).abs1());
            }
        }
        *pivot = row as i32 + 1;
        if largest == 0.0 {
            info = if info == 0 { j + 1 } else { info };
            continue;
        }
        if row != j {
            a.row(j).swap(a.row(row));
        }
        let (diagonal, below) = (a.get(j, j), a.column(j).slice(j + 1..));
        below.update(move |x| x.robust_div(diagonal));
        for k in j + 1..a.columns {
            a.column(k).slice(j + 1..).add_scaled(-a.get(j, k), below);
        }
    }
    info
}

fn swap_rows<T: Scalar>(a: Matrix<T>, pivots: &[i32]) {
    for column in (0..a.columns).map(|j| a.column(j)) {
        for (i, &pivot) in pivots.iter().enumerate() {
            let value = column.get(i);
            column.set(i, column.get(pivot as usize - 1));
            column.set(pivot as usize - 1, value);
        }
    }
}

/// Applies the zero-based row `swaps` to the identity permutation, skipping any that is out of
/// range.
pub fn pivots_to_permutation(swaps: &[i32], rows: &mut [i32]) {
    rows.iter_mut()
        .zip(0..)
        .for_each(|(row, index)| *row = index);
    for (i, &swap) in swaps.iter().enumerate().take(rows.len()) {
        if (swap as usize) < rows.len() {
            rows.swap(i, swap as usize);
        }
    }
}

/// Solves with partial pivoting. The first element of `lower` and the last of `upper` are padding.
/// Returns 0, or the one-based index of the first zero pivot.
pub fn solve_tridiagonal<T: Scalar>(
    lower: &[T],
    diagonal: &[T],
    upper: &[T],
    b: Matrix<T>,
    perturb: bool,
) -> usize {
    // Each row of the triangular factor, from its diagonal on.
    let mut factor = Scratch::<[T; 3]>::new(b.rows);
    for (i, row) in factor.iter_mut().enumerate() {
        *row = [
            diagonal[i],
            if i + 1 < b.rows { upper[i] } else { T::zero() },
            T::zero(),
        ];
    }
    for i in 1..b.rows {
        let (mut pivot, mut next) = (factor[i - 1], [lower[i], factor[i][0], factor[i][1]]);
        if next[0].abs1() > pivot[0].abs1() {
            std::mem::swap(&mut pivot, &mut next);
            b.row(i - 1).swap(b.row(i));
        }
        let ratio = if next[0] == T::zero() {
            T::zero()
        } else {
            next[0].robust_div(pivot[0])
        };
        factor[i - 1] = pivot;
        factor[i] = [
            next[1] - ratio * pivot[1],
            next[2] - ratio * pivot[2],
            T::zero(),
        ];
        b.row(i).add_scaled(-ratio, b.row(i - 1));
    }
    if !perturb && let Some(i) = factor.iter().position(|row| row[0] == T::zero()) {
        return i + 1;
    }
    let largest = factor
        .as_flattened()
        .iter()
        .fold(0.0, |largest, x| x.abs1().max(largest));
    let perturbation = (2.0 * T::ROUNDOFF * largest).max(T::SMALLEST_NORMAL);
    for (i, &[mut diagonal, first, second]) in factor.iter().enumerate().rev() {
        for (j, entry) in (i + 1..b.rows).zip([first, second]) {
            b.row(i).add_scaled(-entry, b.row(j));
        }
        let overflows = |x: T| diagonal.abs1() <= x.abs1() * T::SMALLEST_NORMAL;
        if perturb && b.row(i).iter().any(overflows) {
            diagonal += T::from_real(perturbation.copysign(diagonal.re()));
        }
        b.row(i).update(move |x| x.robust_div(diagonal));
    }
    0
}
