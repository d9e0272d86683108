//! Eigenvalues of a Hermitian matrix: reduction to tridiagonal form, then implicit QL.

use thunkscope_linalg::Workers;

use super::householder::{form_inner_q, generate_reflector};
use super::rotation::{ColumnRotator, Rotation, RotationAccumulator, sort_columns};
use crate::host::matrix::{Matrix, Vector};
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// Reduces one triangle of the square `a` by a similarity, leaving the reflectors' tails in it.
pub fn tridiagonalize<T: Scalar>(
    a: &mut [T],
    lower: bool,
    diagonal: &mut [T::Real],
    off_diagonal: &mut [T::Real],
    taus: &mut [T],
) {
    // Reversing all of a matrix turns its upper triangle into the lower one.
    if !lower {
        a.reverse();
    }
    let matrix = Matrix::new(a, diagonal.len(), diagonal.len());
    reduce_lower(matrix, taus);
    diagonal
        .iter_mut()
        .enumerate()
        .for_each(|(j, d)| *d = T::Real::from_real(matrix.get(j, j).re()));
    off_diagonal
        .iter_mut()
        .enumerate()
        .for_each(|(j, e)| *e = T::Real::from_real(matrix.get(j + 1, j).re()));
    if !lower {
        a.reverse();
        diagonal.reverse();
        off_diagonal.reverse();
        taus.reverse();
    }
}

fn reduce_lower<T: Scalar>(a: Matrix<T>, taus: &mut [T]) {
    let mut weights = Scratch::new(a.rows);
    for (j, slot) in taus.iter_mut().enumerate() {
        let (v, rest) = (a.column(j).slice(j + 1..), a.submatrix(j + 1.., j + 1..));
        let tau = generate_reflector(v);
        *slot = tau;
        if tau == T::zero() {
            continue;
        }
        let beta = v.get(0);
        v.set(0, T::one());
        let w = Vector::new(&mut weights[..v.len]);
        w.update(|_| T::zero());
        for k in 0..v.len {
            let below = rest.column(k).slice(k + 1..);
            w.set(
                k,
                w.get(k)
                    + T::from_real(rest.get(k, k).re()) * v.get(k)
                    + below.dot(v.slice(k + 1..)),
            );
            w.slice(k + 1..).add_scaled(v.get(k), below);
        }
        w.update(move |x| tau * x);
        w.add_scaled(T::from_real(-0.5) * tau * w.dot(v), v);
        for k in 0..v.len {
            let column = rest.column(k).slice(k..);
            column.add_scaled(-w.get(k).conj(), v.slice(k..));
            column.add_scaled(-v.get(k).conj(), w.slice(k..));
        }
        v.set(0, beta);
    }
    (0..a.rows).for_each(|j| a.set(j, j, T::from_real(a.get(j, j).re())));
}

/// Overwrites `a` with its eigenvectors, in ascending order of `values`. Returns 0, or 1 on
/// failure.
pub fn eigh<T: Scalar>(
    a: &mut [T],
    lower: bool,
    values: &mut [T::Real],
    workers: &dyn Workers,
) -> usize {
    let order = values.len();
    let inner = order.saturating_sub(1);
    let (mut tails, mut taus) = (Scratch::from_slice(a), Scratch::new(inner));
    if !lower {
        tails.reverse();
    }
    let tails = Matrix::new(&mut tails, order, order);
    reduce_lower(tails, &mut taus);
    form_inner_q(tails, &taus, Matrix::new(a, order, order), workers);
    let mut bands = Scratch::new(order + inner);
    let (diagonal, off_diagonal) = bands.split_at_mut(order);
    diagonal
        .iter_mut()
        .enumerate()
        .for_each(|(j, d)| *d = tails.get(j, j).re());
    off_diagonal
        .iter_mut()
        .enumerate()
        .for_each(|(j, e)| *e = tails.get(j + 1, j).re());
    if !lower {
        a.reverse();
        diagonal.reverse();
        off_diagonal.reverse();
    }
    let vectors = Matrix::new(a, order, order);
    let converged = diagonal.iter().chain(&*off_diagonal).all(|x| x.is_finite())
        && diagonalize(
            diagonal,
            off_diagonal,
            T::ROUNDOFF,
            &mut ColumnRotator::new(vectors, workers),
        );
    sort_columns(diagonal, |value| value, &[vectors]);
    values
        .iter_mut()
        .zip(diagonal)
        .for_each(|(value, d)| *value = T::Real::from_real(*d));
    usize::from(!converged)
}

/// Returns whether it converged.
fn diagonalize(
    diagonal: &mut [f64],
    off_diagonal: &mut [f64],
    roundoff: f64,
    basis: &mut dyn RotationAccumulator,
) -> bool {
    // Returns the index of the last row of the leading unreduced block.
    let block_end = |d: &[f64], e: &[f64]| {
        let is_negligible = |i: usize| {
            e[i].abs() <= roundoff * d[i].abs().sqrt() * d[i + 1].abs().sqrt() + f64::MIN_POSITIVE
        };
        (0..e.len()).find(|&i| is_negligible(i)).unwrap_or(e.len())
    };
    let mut sweeps_left = 30 * diagonal.len();
    let mut first = 0;
    while first < diagonal.len() {
        let last = first + block_end(&diagonal[first..], &off_diagonal[first..]);
        let (d, e) = (&mut diagonal[first..=last], &mut off_diagonal[first..last]);
        // The small end of a graded matrix must converge first.
        let is_reversed = d[last - first].abs() < d[0].abs();
        let column = |i: usize| if is_reversed { last - i } else { first + i };
        if is_reversed {
            d.reverse();
            e.reverse();
        }
        let mut top = 0;
        while top < e.len() {
            let bottom = top + block_end(&d[top..], &e[top..]);
            if let Some(gap) = e.get_mut(bottom) {
                *gap = 0.0;
            }
            if bottom == top + 1 {
                let [i, j] = if is_reversed {
                    [bottom, top]
                } else {
                    [top, bottom]
                };
                let rotation;
                (d[i], d[j], rotation) = compute_eigen_2x2(d[i], e[top], d[j]);
                basis.rotate([column(i), column(j)], rotation);
            }
            if bottom <= top + 1 {
                top = bottom + 1;
            } else if sweeps_left == 0 {
                return false;
            } else {
                sweeps_left -= 1;
                let rotate =
                    |i, rotation| basis.rotate([column(top + i + 1), column(top + i)], rotation);
                run_ql_sweep(&mut d[top..=bottom], &mut e[top..bottom], rotate);
            }
        }
        if is_reversed {
            d.reverse();
        }
        first = last + 1;
    }
    true
}

/// One QL step with Wilkinson's shift, from the bottom up.
fn run_ql_sweep(d: &mut [f64], e: &mut [f64], mut rotate: impl FnMut(usize, Rotation)) {
    let slope = (d[1] - d[0]) / (2.0 * e[0]);
    let mut pivot = d[e.len()] - d[0] + e[0] / (slope + slope.hypot(1.0).copysign(slope));
    let (mut rotation, mut correction) = (Rotation { cos: 1.0, sin: 1.0 }, 0.0);
    for i in (0..e.len()).rev() {
        let (bulge, scaled_off_diagonal) = (rotation.sin * e[i], rotation.cos * e[i]);
        let length;
        (rotation, length) = Rotation::givens(pivot, bulge);
        if let Some(below) = e.get_mut(i + 1) {
            *below = length;
        }
        let lower = d[i + 1] - correction;
        let mixed = (d[i] - lower) * rotation.sin + 2.0 * rotation.cos * scaled_off_diagonal;
        correction = rotation.sin * mixed;
        d[i + 1] = lower + correction;
        pivot = rotation.cos * mixed - scaled_off_diagonal;
        rotate(i, rotation);
    }
    d[0] -= correction;
    e[0] = pivot;
}

/// The eigenvalues of `[[a, b], [b, c]]`, the larger in magnitude first, and the first's vector.
fn compute_eigen_2x2(a: f64, b: f64, c: f64) -> (f64, f64, Rotation) {
    let (sum, difference) = (a + c, a - c);
    let eigenvalue_gap = difference.hypot(2.0 * b);
    let add_signed_gap = |x: f64| {
        if x < 0.0 {
            x - eigenvalue_gap
        } else {
            x + eigenvalue_gap
        }
    };
    let large = 0.5 * add_signed_gap(sum);
    let (outer, inner) = if a.abs() > c.abs() { (a, c) } else { (c, a) };
    let small = outer / large * inner - b / large * b;
    let (x, y) = (-2.0 * b, add_signed_gap(difference));
    let length = x.hypot(y).copysign(if y.abs() > x.abs() { y } else { x });
    let (cos, sin) = (x / length, y / length);
    let rotation = if (sum < 0.0) == (difference < 0.0) {
        Rotation {
            cos: -sin,
            sin: cos,
        }
    } else {
        Rotation { cos, sin }
    };
    (large, small, rotation)
}
