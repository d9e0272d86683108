//! Eigenvalues and eigenvectors of any square matrix, from its Schur form.

use std::ops::Range;

use thunkscope_linalg::{C64, Workers};

use super::schur::{isolate_eigenvalues, triangularize};
use crate::host::matrix::{AccumulateMode, Matrix, Vector};
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// Each eigenvector has norm 1 and a real largest element. Returns 0, or 1 on failure.
pub fn eig<T: Scalar, V: Scalar>(
    a: Matrix<T>,
    values: &mut [C64],
    left: Option<Matrix<V>>,
    right: Option<Matrix<V>>,
    workers: &dyn Workers,
) -> usize {
    let order = a.rows;
    let [mut t, mut z] = [(); 2].map(|()| Scratch::new(order * order));
    let (t, z) = (
        Matrix::new(&mut t, order, order),
        Matrix::new(&mut z, order, order),
    );
    t.copy_from(a);
    let (permutation, active) = isolate_eigenvalues(t);
    let scales = balance(t, active);
    if triangularize(t, z, values, workers) != 0 {
        return 1;
    }
    for (out, is_left) in [(left, true), (right, false)] {
        let Some(out) = out else { continue };
        let mut memory = [(); 3].map(|()| Scratch::<C64>::new(order * order));
        let [form, solved, vectors] = memory
            .each_mut()
            .map(|memory| Matrix::new(memory, order, order));
        // Left vectors are the right ones of the adjoint, which is upper triangular in reverse.
        let map_index = |i: usize| if is_left { order - 1 - i } else { i };
        form.fill(|i, j| {
            if is_left {
                t.get(map_index(j), map_index(i)).conj()
            } else {
                t.get(i, j)
            }
            .widen()
        });
        for j in 0..order {
            back_substitute(
                form,
                j,
                values[map_index(j)].conj_if(is_left),
                2.0 * T::ROUNDOFF,
                solved.column(map_index(j)),
            );
        }
        form.fill(|i, j| {
            z.get(i, map_index(j)).widen()
                * if is_left {
                    scales[i].recip()
                } else {
                    scales[i]
                }
        });
        vectors.multiply(AccumulateMode::Store, form, solved, [false; 2], workers);
        for (j, value) in values.iter().enumerate() {
            let is_second = !T::IS_COMPLEX && value.im < 0.0;
            let vector = vectors.column(j - usize::from(is_second));
            let factor = compute_normalization(vector, T::IS_COMPLEX);
            for (&row, x) in permutation.iter().zip(vector.iter()) {
                out.set(row, j, V::narrow((x * factor).conj_if(is_second)));
            }
        }
    }
    0
}

/// Scales rows and columns by powers of two until their norms are similar, and returns the factors.
fn balance<T: Scalar>(a: Matrix<T>, active: Range<usize>) -> Vec<f64> {
    let mut scales = vec![1.0; a.rows];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for i in active.clone() {
            let [column, row] =
                [a.column(i), a.row(i)].map(|line| line.slice(active.clone()).norm());
            let factor = (0.5 * (row.log2() - column.log2())).round().exp2();
            let in_range = (scales[i] * factor).log2().abs() < -0.5 * T::SMALLEST_NORMAL.log2();
            if in_range && column * factor + row / factor < 0.95 * (column + row) {
                a.column(i).update(|x| x * T::from_real(factor));
                a.row(i).update(|x| x * T::from_real(factor.recip()));
                scales[i] *= factor;
                changed = true;
            }
        }
    }
    scales
}

/// Writes to `x` the eigenvector of `t` for the eigenvalue in row `row`.
fn back_substitute(t: Matrix<C64>, row: usize, value: C64, ulp: f64, x: Vector<C64>) {
    let zero = C64::default();
    let find_block = |i: usize| match i {
        _ if i > 0 && t.get(i, i - 1) != zero => i - 1..i + 1,
        _ if i + 1 < t.rows && t.get(i + 1, i) != zero => i..i + 2,
        _ => i..i + 1,
    };
    // A repeated eigenvalue would otherwise divide by zero.
    let min_divisor = (ulp * value.l1_norm()).max(1e-100);
    let divisor = |d: C64| {
        if d.l1_norm() < min_divisor {
            min_divisor.into()
        } else {
            d
        }
    };
    let mut block = find_block(row);
    let (i, j) = (block.start, block.end - 1);
    x.update(|_| zero);
    x.set(i, C64::ONE);
    if i != j && t.get(i, j).abs1() >= t.get(j, i).abs1() {
        x.set(j, C64::I * value.im / t.get(i, j).re);
    } else if i != j {
        x.set(i, (-value.im / t.get(j, i).re).into());
        x.set(j, C64::I);
    }
    while block.start > 0 {
        for j in block.clone() {
            x.slice(..block.start)
                .add_scaled(-x.get(j), t.column(j).slice(..block.start));
        }
        block = find_block(block.start - 1);
        let (i, j) = (block.start, block.end - 1);
        let (top, bottom) = (t.get(i, i) - value, t.get(j, j) - value);
        if i == j {
            x.set(i, x.get(i).robust_div(divisor(top)));
        } else {
            let (above, below, p, q) = (t.get(i, j), t.get(j, i), x.get(i), x.get(j));
            let scale = top.abs1().max(above.abs1()).max(below.abs1());
            let determinant = divisor(top / scale * bottom - above / scale * below);
            x.set(
                i,
                (bottom / scale * p - above / scale * q).robust_div(determinant),
            );
            x.set(
                j,
                (top / scale * q - below / scale * p).robust_div(determinant),
            );
        }
        let size = x.get(i).abs1().max(x.get(j).abs1());
        if size > 1e50 {
            x.update(move |x| x / size);
        }
    }
}

/// Returns the factor that gives `vector` norm 1 and makes its largest element real: positive if
/// `positive`, otherwise with the sign of its real part.
fn compute_normalization(vector: Vector<C64>, positive: bool) -> C64 {
    let largest = vector.iter().fold(C64::default(), |best, x| {
        if x.norm() > best.norm() { x } else { best }
    });
    let sign = if positive || largest.re >= 0.0 {
        1.0
    } else {
        -1.0
    };
    largest.conj() / largest.norm() * (sign / vector.norm())
}
