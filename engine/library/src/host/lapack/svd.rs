//! The singular value decomposition `A = U S V*`, through a bidiagonal form.

use thunkscope_linalg::Workers;

use super::bidiagonal::diagonalize;
use super::householder::{
    apply_q, apply_reflector_right, eliminate_column, factor_qr, form_inner_q, form_q,
    generate_reflector,
};
use super::rotation::{ColumnRotator, Rotation, RotationAccumulator, sort_columns};
use crate::host::matrix::Matrix;
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;

/// `vectors` are U and either V (with `plain_v`) or its adjoint. Their lengths select thin or full.
/// Returns 0, or 1 on failure.
pub fn compute_svd<T: Scalar>(
    a: Matrix<T>,
    values: &mut [T::Real],
    vectors: Option<(&mut [T], &mut [T])>,
    plain_v: bool,
    workers: &dyn Workers,
) -> usize {
    let is_wide = a.rows < a.columns;
    let source = if is_wide { a.transposed() } else { a };
    let mut tall = Scratch::new(a.rows * a.columns);
    let tall = Matrix::new(&mut tall, source.rows, source.columns);
    tall.fill(|i, j| source.get(i, j).conj_if(is_wide));
    let mut singular_values = Scratch::new(values.len());
    let converged = match vectors {
        None => decompose_tall(tall, is_wide, &mut singular_values, None, workers),
        Some((u, v_out)) => {
            let mut v = Scratch::new(v_out.len());
            let (u_columns, v_columns) = (u.len() / a.rows.max(1), v.len() / a.columns.max(1));
            let (u, v) = (
                Matrix::new(u, a.rows, u_columns),
                Matrix::new(&mut v, a.columns, v_columns),
            );
            let converged = decompose_tall(
                tall,
                is_wide,
                &mut singular_values,
                Some(if is_wide { [v, u] } else { [u, v] }),
                workers,
            );
            let v = if plain_v { v } else { v.transposed() };
            Matrix::new(v_out, v.rows, v.columns).fill(|i, j| v.get(i, j).conj_if(!plain_v));
            converged
        }
    };
    values
        .iter_mut()
        .zip(&*singular_values)
        .for_each(|(value, &singular_values)| *value = T::Real::from_real(singular_values));
    usize::from(!converged)
}

/// `a` has at least as many rows as columns. `adjoint` says that it is the adjoint of the caller's
/// matrix, which decides only the vectors' signs.
fn decompose_tall<T: Scalar>(
    a: Matrix<T>,
    adjoint: bool,
    values: &mut [f64],
    vectors: Option<[Matrix<T>; 2]>,
    workers: &dyn Workers,
) -> bool {
    let order = a.columns;
    // The aspect ratio at which LAPACK starts with a QR factorisation.
    if a.rows
        < if T::IS_COMPLEX {
            order * 17 / 9
        } else {
            order * 11 / 6
        }
    {
        return decompose_directly(a, adjoint, values, vectors, workers);
    }
    let (mut taus, mut r) = (Scratch::new(order), Scratch::new(order * order));
    factor_qr(a, &mut taus, workers);
    let r = Matrix::new(&mut r, order, order);
    let upper = if adjoint { r.transposed() } else { r };
    upper.fill(|i, j| {
        if i <= j {
            a.get(i, j).conj_if(adjoint)
        } else {
            T::zero()
        }
    });
    let inner = vectors.map(|[u, v]| {
        u.set_identity();
        if adjoint {
            [v, u.submatrix(..order, ..order)]
        } else {
            [u.submatrix(..order, ..order), v]
        }
    });
    let converged = decompose_directly(r, false, values, inner, workers);
    if let Some([u, _]) = vectors {
        apply_q(a, &taus, false, u, workers);
    }
    converged
}

fn decompose_directly<T: Scalar>(
    a: Matrix<T>,
    adjoint: bool,
    values: &mut [f64],
    vectors: Option<[Matrix<T>; 2]>,
    workers: &dyn Workers,
) -> bool {
    let (order, inner) = (a.columns, a.columns.saturating_sub(1));
    let (mut taus, mut right_tails, mut off_diagonal) = (
        Scratch::new(order + inner),
        Scratch::new(order * inner),
        Scratch::new(inner),
    );
    let (left_taus, right_taus) = taus.split_at_mut(order);
    let right_tails = Matrix::new(&mut right_tails, order, inner);
    for j in 0..order {
        left_taus[j] = eliminate_column(a.submatrix(j.., j..));
        values[j] = a.get(j, j).re();
        if j < inner {
            let row = right_tails.column(j).slice(j + 1..);
            row.combine(a.row(j).slice(j + 1..), |_, x| x.conj());
            right_taus[j] = generate_reflector(row);
            off_diagonal[j] = row.get(0).re();
            apply_reflector_right(row.slice(1..), right_taus[j], a.submatrix(j + 1.., j + 1..));
        }
    }
    if let Some([u, v]) = vectors {
        form_q(a, left_taus, u, workers);
        form_inner_q(right_tails, right_taus, v, workers);
    }
    let [u, v] = vectors.map_or([a.submatrix(..0, ..); 2], |[u, v]| {
        [u.submatrix(.., ..order), v]
    });
    let [left, right] = if adjoint { [v, u] } else { [u, v] };
    let converged = values.iter().chain(&*off_diagonal).all(|x| x.is_finite()) && {
        let (mut left, mut right) = (
            ColumnRotator::new(left, workers),
            ColumnRotator::new(right, workers),
        );
        if adjoint {
            // In the caller's orientation the matrix is lower bidiagonal. These rotations make it
            // upper bidiagonal.
            for j in 0..inner {
                let rotation;
                (rotation, values[j]) = Rotation::givens(values[j], off_diagonal[j]);
                (off_diagonal[j], values[j + 1]) = rotation.apply(0.0, values[j + 1]);
                left.rotate([j, j + 1], rotation);
            }
        }
        diagonalize(
            values,
            &mut off_diagonal,
            T::ROUNDOFF,
            [&mut left, &mut right],
        )
    };
    // The vectors to which LAPACK transfers the sign of a negative value.
    let signed = if order == 1 { left } else { right };
    for (j, value) in values.iter_mut().enumerate() {
        if *value < 0.0 {
            signed.column(j).update(|x| -x);
        }
        *value = value.abs();
    }
    sort_columns(values, |value| -value, &[left, right]);
    converged
}
