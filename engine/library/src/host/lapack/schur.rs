//! The Schur form of a square matrix, by Francis's QR iteration.
//!
//! A real matrix stays real, with a 2 by 2 block on its diagonal for each pair of complex values.

use thunkscope_linalg::{C64, Workers};

use super::householder::{
    apply_reflector_left, apply_reflector_right, form_inner_q, generate_reflector,
    reduce_to_hessenberg,
};
use super::rotation::Rotation;
use crate::host::matrix::{Matrix, Vector};
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// Overwrites `a` with T and writes `z`, such that `a` was `Z T Z*`. Returns 0, or 1 on failure.
pub fn compute_schur<T: Scalar>(
    a: Matrix<T>,
    z: Matrix<T>,
    values: &mut [C64],
    workers: &dyn Workers,
) -> usize {
    let (permutation, _) = isolate_eigenvalues(a);
    let info = triangularize(a, z, values, workers);
    let mut rows = Scratch::new(a.rows);
    for column in (0..z.columns).map(|j| z.column(j)) {
        permutation
            .iter()
            .zip(column.iter())
            .for_each(|(&row, x)| rows[row] = x);
        column.combine(Vector::new(&mut rows), |_, x| x);
    }
    info
}

/// Permutes rows and columns symmetrically to isolate eigenvalues. Returns each row's original
/// index, and the range of rows that remain to be reduced.
pub fn isolate_eigenvalues<T: Scalar>(a: Matrix<T>) -> (Vec<usize>, std::ops::Range<usize>) {
    let mut permutation: Vec<_> = (0..a.rows).collect();
    let mut swap = |i, j| {
        a.column(i).swap(a.column(j));
        a.row(i).swap(a.row(j));
        permutation.swap(i, j);
    };
    let is_isolated =
        |a: Matrix<T>, i: usize| (0..a.columns).all(|j| j == i || a.get(i, j) == T::zero());
    let (mut low, mut high) = (0, a.rows);
    while let Some(row) = (0..high).rfind(|&i| is_isolated(a.submatrix(..high, ..high), i)) {
        high -= 1;
        swap(row, high);
    }
    while let Some(column) =
        (0..high - low).find(|&j| is_isolated(a.submatrix(low..high, low..high).transposed(), j))
    {
        swap(low + column, low);
        low += 1;
    }
    (permutation, low..high)
}

/// Like [`compute_schur`], without the initial permutation.
pub fn triangularize<T: Scalar>(
    a: Matrix<T>,
    z: Matrix<T>,
    values: &mut [C64],
    workers: &dyn Workers,
) -> usize {
    let mut taus = Scratch::new(a.rows.saturating_sub(1));
    reduce_to_hessenberg(a, &mut taus);
    form_inner_q(a, &taus, z, workers);
    a.fill(|i, j| if i <= j + 1 { a.get(i, j) } else { T::zero() });
    if !(0..a.columns).all(|j| a.column(j).norm().is_finite()) {
        return 1;
    }
    let (mut end, mut sweep_count) = (a.rows, 0);
    while end > 0 {
        let first = (1..end)
            .rfind(|&i| is_subdiagonal_negligible(a, i))
            .unwrap_or(0);
        if first > 0 {
            a.set(first, first - 1, T::zero());
        }
        match end - first {
            1 => values[first] = a.get(first, first).widen(),
            2 if !T::IS_COMPLEX => {
                values[first..end].copy_from_slice(&standardize_block(a, z, first))
            }
            _ if sweep_count == 30 * a.rows.max(10) => return 1,
            _ => {
                sweep_count += 1;
                run_qr_sweep(a, z, first, end, sweep_count % 10 == 0);
                continue;
            }
        }
        (end, sweep_count) = (first, 0);
    }
    0
}

/// Ahues and Tisseur's test of whether the subdiagonal element in row `i` is negligible.
fn is_subdiagonal_negligible<T: Scalar>(a: Matrix<T>, i: usize) -> bool {
    let (below, above) = (a.get(i, i - 1).abs1(), a.get(i - 1, i).abs1());
    let (corner, gap) = (
        a.get(i, i).abs1(),
        (a.get(i - 1, i - 1) - a.get(i, i)).abs1(),
    );
    let mut scale = corner + a.get(i - 1, i - 1).abs1();
    if scale == 0.0 {
        let neighbours = [i - 1, i + 1]
            .into_iter()
            .filter(|row| (1..a.rows).contains(row));
        scale = neighbours.map(|row| a.get(row, row - 1).abs1()).sum();
    }
    let (ulp, unit) = (2.0 * T::ROUNDOFF, below.max(above) + corner.max(gap));
    let tiny = T::SMALLEST_NORMAL / ulp;
    below <= tiny
        || below <= ulp * scale && below / unit * above <= tiny.max(ulp * (corner / unit) * gap)
}

/// The eigenvalue of the block's last 2 by 2 corner that is nearer its last element.
fn choose_shift<T: Scalar>(block: Matrix<T>, use_exceptional_shift: bool) -> C64 {
    let last = block.rows - 1;
    let at = |i: usize, j: usize| block.get(last - i, last - j).widen();
    if use_exceptional_shift {
        // An exceptional shift breaks a cycle.
        let size = at(0, 1).l1_norm() + if last > 1 { at(1, 2).l1_norm() } else { 0.0 };
        return at(0, 0) + C64::new(0.75, 0.66) * size;
    }
    let half_gap = (at(1, 1) - at(0, 0)) * 0.5;
    let unit = half_gap.l1_norm() + at(0, 1).l1_norm() + at(1, 0).l1_norm();
    let root = ((half_gap / unit).powi(2) + at(0, 1) / unit * (at(1, 0) / unit)).sqrt() * unit;
    at(0, 0) + half_gap
        - if (half_gap / unit * root.conj()).re < 0.0 {
            -root
        } else {
            root
        }
}

/// One step on rows `first..end`, with one shift if `a` is complex and its conjugate too if not.
fn run_qr_sweep<T: Scalar>(
    a: Matrix<T>,
    z: Matrix<T>,
    first: usize,
    end: usize,
    use_exceptional_shift: bool,
) {
    let block = a.submatrix(first..end, first..end);
    let at = |i, j| block.get(i, j).widen();
    let shifted = at(0, 0) - choose_shift(block, use_exceptional_shift);
    let unit = shifted.l1_norm() + at(1, 0).l1_norm();
    let (head, below) = (shifted / unit, at(1, 0) / unit);
    let mut bulge = match T::IS_COMPLEX {
        true => [head, below, C64::default()],
        false => [
            below * at(0, 1) + head * shifted.conj(),
            below * (at(1, 1) - at(0, 0) + 2.0 * shifted.re),
            below * at(2, 1),
        ],
    }
    .map(T::narrow);
    for k in first..end - 1 {
        let rows = k..end.min(k + if T::IS_COMPLEX { 2 } else { 3 });
        let v = if k == first {
            Vector::new(&mut bulge[..rows.len()])
        } else {
            a.column(k - 1).slice(rows.clone())
        };
        let (tau, tail) = (generate_reflector(v), v.slice(1..));
        apply_reflector_left(tail, tau.conj(), a.submatrix(rows.clone(), k..));
        apply_reflector_right(
            tail,
            tau,
            a.submatrix(..end.min(rows.end + 1), rows.clone()),
        );
        apply_reflector_right(tail, tau, z.submatrix(.., rows));
        tail.update(|_| T::zero());
    }
}

/// Rotates the real 2 by 2 block at `i` until it is triangular or has equal diagonal elements, and
/// returns its eigenvalues.
fn standardize_block<T: Scalar>(a: Matrix<T>, z: Matrix<T>, i: usize) -> [C64; 2] {
    let j = i + 1;
    let entries = || [(i, i), (i, j), (j, i), (j, j)].map(|(row, column)| a.get(row, column).re());
    let rotate = |x: f64, y: f64| {
        let rotation = Rotation {
            cos: x / x.hypot(y),
            sin: y / x.hypot(y),
        };
        rotation.apply_to(a.submatrix(.., i..).transposed(), [i, j]);
        rotation.apply_to(a.submatrix(..=j, ..), [i, j]);
        rotation.apply_to(z, [i, j]);
    };
    // Half the gap on the diagonal, and the root of the discriminant if that is real.
    let discriminant = |[p, q, r, s]: [f64; 4]| {
        let half_gap = 0.5 * (p - s);
        let unit = half_gap.abs().max(q.abs()).max(r.abs());
        let square = (half_gap / unit).powi(2) + q / unit * (r / unit);
        (half_gap, (square >= 0.0).then(|| square.sqrt() * unit))
    };
    let [_, above, below, _] = entries();
    if let (half_gap, None) = discriminant(entries())
        && half_gap != 0.0
    {
        let sum = above + below;
        rotate(
            sum.abs() + sum.hypot(2.0 * half_gap),
            -2.0 * half_gap * sum.signum(),
        );
        let middle = T::from_real(0.5 * (a.get(i, i).re() + a.get(j, j).re()));
        a.set(i, i, middle);
        a.set(j, j, middle);
    }
    let [middle, above, below, _] = entries();
    match discriminant(entries()) {
        _ if below == 0.0 => {}
        (_, None) => {
            return [1.0, -1.0]
                .map(|sign| C64::new(middle, sign * above.abs().sqrt() * below.abs().sqrt()));
        }
        _ if above == 0.0 => rotate(0.0, 1.0),
        (half_gap, Some(root)) => rotate(half_gap + root.copysign(half_gap), below),
    }
    a.set(j, i, T::zero());
    [a.get(i, i).widen(), a.get(j, j).widen()]
}
