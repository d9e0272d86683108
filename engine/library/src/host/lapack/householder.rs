//! Householder reflectors `I - tau v v*`, and the factorisations that are made of them.
//!
//! The first element of `v` is 1 and is not stored; the rest is called its tail.

use thunkscope_linalg::{C64, Workers};

use crate::host::matrix::{AccumulateMode, Matrix, Vector};
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// How many reflectors are applied together, as matrix products.
const BLOCK_SIZE: usize = 32;

/// Finds the reflector whose adjoint takes `x` to a real multiple of the first axis. Leaves that
/// multiple and the tail in `x`, and returns tau.
pub fn generate_reflector<T: Scalar>(x: Vector<T>) -> T {
    let (first, tail) = (x.get(0).widen(), x.slice(1..));
    let tail_norm = tail.norm();
    if tail_norm == 0.0 && first.im == 0.0 {
        return T::zero();
    }
    let beta = -first.norm().hypot(tail_norm).copysign(first.re);
    let divisor = T::narrow(first - beta);
    tail.update(move |x| x.robust_div(divisor));
    x.set(0, T::from_real(beta));
    T::narrow((C64::from(beta) - first) / beta)
}

/// Multiplies `c` by a reflector from the left.
pub fn apply_reflector_left<T: Scalar>(tail: Vector<T>, tau: T, c: Matrix<T>) {
    if tau == T::zero() {
        return;
    }
    for column in (0..c.columns).map(|j| c.column(j)) {
        let weight = tau * (column.get(0) + tail.dot(column.slice(1..)));
        column.set(0, column.get(0) - weight);
        column.slice(1..).add_scaled(-weight, tail);
    }
}

/// Multiplies `c` by a reflector from the right.
pub fn apply_reflector_right<T: Scalar>(tail: Vector<T>, tau: T, c: Matrix<T>) {
    if tau == T::zero() {
        return;
    }
    let mut weights = Scratch::new(c.rows);
    let weights = Vector::new(&mut weights);
    weights.combine(c.column(0), |_, x| x);
    for j in 0..tail.len {
        weights.add_scaled(tail.get(j), c.column(j + 1));
    }
    c.column(0).add_scaled(-tau, weights);
    for j in 0..tail.len {
        c.column(j + 1)
            .add_scaled(-tau * tail.get(j).conj(), weights);
    }
}

/// Zeroes the first column of `a` below its first element, and returns the reflector's tau.
pub fn eliminate_column<T: Scalar>(a: Matrix<T>) -> T {
    let tau = generate_reflector(a.column(0));
    apply_reflector_left(a.column(0).slice(1..), tau.conj(), a.submatrix(.., 1..));
    tau
}

/// Multiplies `c` by the product of a few reflectors, or by its adjoint.
fn apply_block_reflector<T: Scalar>(
    tails: Matrix<T>,
    taus: &[T],
    adjoint: bool,
    c: Matrix<T>,
    workers: &dyn Workers,
) {
    let count = taus.len();
    if c.columns < BLOCK_SIZE / 2 || c.rows < BLOCK_SIZE {
        for step in 0..count {
            let j = if adjoint { step } else { count - 1 - step };
            apply_reflector_left(
                tails.column(j).slice(j + 1..),
                taus[j].conj_if(adjoint),
                c.submatrix(j.., ..),
            );
        }
        return;
    }
    // The product is I - V T V* for a triangular T.
    let (mut v, mut t) = (Scratch::new(c.rows * count), Scratch::new(count * count));
    let (v, t) = (
        Matrix::new(&mut v, c.rows, count),
        Matrix::new(&mut t, count, count),
    );
    v.fill(|i, j| {
        if i > j {
            tails.get(i, j)
        } else {
            T::from_real(f64::from(i == j))
        }
    });
    t.multiply(
        AccumulateMode::Store,
        v.transposed(),
        v,
        [true, false],
        workers,
    );
    for (j, &tau) in taus.iter().enumerate() {
        for i in 0..j {
            t.set(
                i,
                j,
                -tau * (i..j).fold(T::zero(), |sum, k| sum + t.get(i, k) * t.get(k, j)),
            );
        }
        t.set(j, j, tau);
        t.column(j).slice(j + 1..).update(|_| T::zero());
    }
    let mut weights = Scratch::new(2 * count * c.columns);
    let weights = Matrix::new(&mut weights, count, 2 * c.columns);
    let (projected, weights) = (
        weights.submatrix(.., ..c.columns),
        weights.submatrix(.., c.columns..),
    );
    projected.multiply(
        AccumulateMode::Store,
        v.transposed(),
        c,
        [true, false],
        workers,
    );
    weights.multiply(
        AccumulateMode::Store,
        if adjoint { t.transposed() } else { t },
        projected,
        [adjoint, false],
        workers,
    );
    c.multiply(AccumulateMode::Subtract, v, weights, [false; 2], workers);
}

/// Leaves R in the upper triangle and Q's tails below it.
pub fn factor_qr<T: Scalar>(a: Matrix<T>, taus: &mut [T], workers: &dyn Workers) {
    for (block, taus) in taus.chunks_mut(BLOCK_SIZE).enumerate() {
        let a = a.submatrix(block * BLOCK_SIZE.., block * BLOCK_SIZE..);
        let panel = a.submatrix(.., ..taus.len());
        for (j, tau) in taus.iter_mut().enumerate() {
            *tau = eliminate_column(panel.submatrix(j.., j..));
        }
        apply_block_reflector(panel, taus, true, a.submatrix(.., taus.len()..), workers);
    }
}

/// Multiplies `c` from the left by the Q of [`factor_qr`], or by its adjoint.
pub fn apply_q<T: Scalar>(
    tails: Matrix<T>,
    taus: &[T],
    adjoint: bool,
    c: Matrix<T>,
    workers: &dyn Workers,
) {
    let block_count = taus.len().div_ceil(BLOCK_SIZE);
    for step in 0..block_count {
        let first = BLOCK_SIZE
            * if adjoint {
                step
            } else {
                block_count - 1 - step
            };
        let taus = &taus[first..taus.len().min(first + BLOCK_SIZE)];
        apply_block_reflector(
            tails.submatrix(first.., first..),
            taus,
            adjoint,
            c.submatrix(first.., ..),
            workers,
        );
    }
}

/// Writes the first columns of the Q of [`factor_qr`].
pub fn form_q<T: Scalar>(tails: Matrix<T>, taus: &[T], q: Matrix<T>, workers: &dyn Workers) {
    q.set_identity();
    for (block, taus) in taus.chunks(BLOCK_SIZE).enumerate().rev() {
        let first = block * BLOCK_SIZE;
        apply_block_reflector(
            tails.submatrix(first.., first..),
            taus,
            false,
            q.submatrix(first.., first..),
            workers,
        );
    }
}

/// Writes the square Q whose reflectors start one row below the diagonal.
pub fn form_inner_q<T: Scalar>(tails: Matrix<T>, taus: &[T], q: Matrix<T>, workers: &dyn Workers) {
    q.set_identity();
    if q.rows > 0 {
        form_q(
            tails.submatrix(1.., ..),
            taus,
            q.submatrix(1.., 1..),
            workers,
        );
    }
}

/// Like [`factor_qr`], pivoting on the column with the largest norm. Columns whose entry in
/// `pivots` is nonzero on entry are moved to the front.
pub fn factor_pivoted_qr<T: Scalar>(a: Matrix<T>, pivots: &mut [i32], taus: &mut [T]) {
    let mut fixed_count = 0;
    for j in 0..pivots.len() {
        if std::mem::replace(&mut pivots[j], j as i32 + 1) != 0 {
            a.column(j).swap(a.column(fixed_count));
            pivots.swap(j, fixed_count);
            fixed_count += 1;
        }
    }
    for (j, tau) in taus.iter_mut().enumerate() {
        if j >= fixed_count {
            let norms = (j..a.columns).map(|k| (k, a.column(k).slice(j..).norm()));
            let (pivot_column, _) = norms.fold(
                (j, 0.0),
                |best, next| if next.1 > best.1 { next } else { best },
            );
            a.column(j).swap(a.column(pivot_column));
            pivots.swap(j, pivot_column);
        }
        *tau = eliminate_column(a.submatrix(j.., j..));
    }
}

/// Reduces to upper Hessenberg form by a similarity, with the tails below the subdiagonal.
pub fn reduce_to_hessenberg<T: Scalar>(a: Matrix<T>, taus: &mut [T]) {
    for (j, tau) in taus.iter_mut().enumerate() {
        *tau = eliminate_column(a.submatrix(j + 1.., j..));
        apply_reflector_right(a.column(j).slice(j + 2..), *tau, a.submatrix(.., j + 1..));
    }
}
