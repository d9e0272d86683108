//! Plane rotations, and applying long sequences of them to a matrix.

use thunkscope_linalg::Workers;

use crate::host::matrix::Matrix;
use crate::host::scalar::Scalar;
use crate::host::scratch::Scratch;
use crate::host::{run_parallel, run_vectorized};

/// The number of rows to which a whole sequence of rotations is applied while they are in cache.
const PANEL_ROWS: usize = 64;
const MAX_PENDING: usize = 1 << 14;

/// A Givens rotation, which maps `(a, b)` to `(cos a + sin b, cos b - sin a)`.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub cos: f64,
    pub sin: f64,
}

impl Rotation {
    /// The rotation with a cosine of at least 0 that takes `(a, b)` to `(length, 0)`, and that length.
    pub fn givens(a: f64, b: f64) -> (Self, f64) {
        if b == 0.0 {
            return (Self { cos: 1.0, sin: 0.0 }, a);
        }
        let square = a * a + b * b;
        let length = if (1e-290..1e290).contains(&square) {
            square.sqrt()
        } else {
            a.hypot(b)
        };
        let length = if a < 0.0 { -length } else { length };
        (
            Self {
                cos: a / length,
                sin: b / length,
            },
            length,
        )
    }

    pub fn apply(self, a: f64, b: f64) -> (f64, f64) {
        (self.cos * a + self.sin * b, self.cos * b - self.sin * a)
    }

    /// Rotates the two columns are distinct and in range of `matrix` at once.
    pub fn apply_to<T: Scalar>(self, matrix: Matrix<T>, [a, b]: [usize; 2]) {
        let (a, b) = (matrix.column(a), matrix.column(b));
        let (cos, sin) = (T::Real::from_real(self.cos), T::Real::from_real(self.sin));
        for i in 0..a.len {
            let (x, y) = (a.get(i), b.get(i));
            a.set(i, x.scale(cos) + y.scale(sin));
            b.set(i, y.scale(cos) - x.scale(sin));
        }
    }
}

/// Accumulates an iteration's rotations into a set of vectors.
pub trait RotationAccumulator {
    fn rotate(&mut self, columns: [usize; 2], rotation: Rotation);
}

/// Buffers rotations of a matrix's columns, and applies them no later than when it is dropped.
pub struct ColumnRotator<'a, T: Scalar> {
    matrix: Matrix<'a, T>,
    pending: Vec<([u32; 2], [T::Real; 2])>,
    workers: &'a dyn Workers,
}

impl<'a, T: Scalar> ColumnRotator<'a, T> {
    pub fn new(matrix: Matrix<'a, T>, workers: &'a dyn Workers) -> Self {
        Self {
            matrix,
            pending: Vec::new(),
            workers,
        }
    }

    fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let (matrix, pending) = (self.matrix, &self.pending);
        let work_ns = (pending.len() * matrix.rows / 8) as u64;
        run_parallel(
            self.workers,
            matrix.rows.div_ceil(PANEL_ROWS),
            work_ns,
            |panels, _| {
                let mut copy = Scratch::<[T; PANEL_ROWS]>::new(matrix.columns);
                for first in panels.map(|panel| panel * PANEL_ROWS) {
                    let panel = matrix.submatrix(first..matrix.rows.min(first + PANEL_ROWS), ..);
                    copy.fill([T::zero(); PANEL_ROWS]);
                    Matrix::new(copy.as_flattened_mut(), PANEL_ROWS, panel.columns)
                        .submatrix(..panel.rows, ..)
                        .copy_from(panel);
                    rotate_panel(&mut copy, pending);
                    panel.fill(|i, j| copy[j][i]);
                }
            },
        );
        self.pending.clear();
    }
}

fn rotate_panel<T: Scalar>(panel: &mut [[T; PANEL_ROWS]], rotations: &[([u32; 2], [T::Real; 2])]) {
    run_vectorized(
        #[inline(always)]
        || {
            for &([a, b], [cos, sin]) in rotations {
                let [a, b] = panel
                    .get_disjoint_mut([a as usize, b as usize])
                    .expect("the two columns are distinct and in range");
                let (x, y) = (*a, *b);
                for i in 0..PANEL_ROWS {
                    a[i] = x[i].scale(cos) + y[i].scale(sin);
                    b[i] = y[i].scale(cos) - x[i].scale(sin);
                }
            }
        },
    );
}

impl<T: Scalar> RotationAccumulator for ColumnRotator<'_, T> {
    fn rotate(&mut self, columns: [usize; 2], rotation: Rotation) {
        if self.matrix.rows <= PANEL_ROWS / 4 {
            return rotation.apply_to(self.matrix, columns);
        }
        self.pending.push((
            columns.map(|j| j as u32),
            [rotation.cos, rotation.sin].map(T::Real::from_real),
        ));
        if self.pending.len() == MAX_PENDING {
            self.flush();
        }
    }
}

impl<T: Scalar> Drop for ColumnRotator<'_, T> {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Sorts `values` by `key`, and the columns of each matrix with them.
pub fn sort_columns<T: Scalar>(values: &mut [f64], key: fn(f64) -> f64, matrices: &[Matrix<T>]) {
    for j in 0..values.len() {
        let min_index = (j..values.len()).fold(j, |best, k| {
            if key(values[k]) < key(values[best]) {
                k
            } else {
                best
            }
        });
        if min_index != j {
            values.swap(j, min_index);
            matrices
                .iter()
                .for_each(|matrix| matrix.column(j).swap(matrix.column(min_index)));
        }
    }
}
