//! Tests of whether two arrays are equal up to a choice that the program leaves unspecified.

use std::collections::{HashMap, HashSet};

use thunkscope_hlo::Literal;

use super::tolerance::{Precision, get_error};

/// The error of an eigenvector grows as its eigenvalue approaches another, and is spread over all
/// of its elements. So vectors are compared by norm, at this multiple of the relative tolerance.
const VECTOR_TOLERANCE_FACTOR: f64 = 4.0;

/// Whether each vector of `actual` along one of the last two axes equals that of `expected` times
/// a factor of magnitude 1, and at least one factor is not 1.
pub(super) fn is_equal_up_to_signs(
    actual: &Literal,
    expected: &Literal,
    precision: Precision,
) -> bool {
    let dims = expected.dims();
    let tolerance = VECTOR_TOLERANCE_FACTOR * precision.get_relative_tolerance();
    let mut axes = (dims.len().saturating_sub(2)..dims.len()).filter(|&axis| dims[axis] > 1);
    axes.any(|axis| {
        let (length, stride) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
        let mut has_flipped_vector = false;
        let is_equal = (0..expected.element_count() / length).all(|vector| {
            let start = vector / stride * length * stride + vector % stride;
            let indices = (start..).step_by(stride).take(length);
            if indices
                .clone()
                .all(|index| get_error(actual, expected, index) == 0.0)
            {
                return true;
            }
            // The squared norms, and the inner product of `expected` with `actual`.
            let (mut actual_norm, mut expected_norm, mut real, mut imaginary) =
                (0.0, 0.0, 0.0, 0.0);
            for index in indices {
                let (a, b) = (actual.get_complex(index), expected.get_complex(index));
                actual_norm += a.0 * a.0 + a.1 * a.1;
                expected_norm += b.0 * b.0 + b.1 * b.1;
                real += a.0 * b.0 + a.1 * b.1;
                imaginary += a.1 * b.0 - a.0 * b.1;
            }
            let is_close = |product: f64| {
                actual_norm + expected_norm - 2.0 * product <= tolerance * tolerance * expected_norm
            };
            has_flipped_vector |= !is_close(real);
            expected_norm.is_finite() && is_close(f64::hypot(real, imaginary))
        });
        is_equal && has_flipped_vector
    })
}

/// The runs of equal keys in the output of a sort.
pub(super) struct Ties {
    /// The results of the sort that are not keys.
    payloads: Vec<Literal>,
    dims: Vec<usize>,
    axis: usize,
    /// For each row-major index, the index of the first element of its run.
    run_starts: Vec<usize>,
}

impl Ties {
    /// `sorted` are the results of a sort along `axis`; `key_indices` has at least one index into it.
    pub(super) fn new(sorted: &[Literal], key_indices: &[usize], axis: usize) -> Self {
        let keys = Vec::from_iter(key_indices.iter().map(|&index| &sorted[index]));
        let payloads = (0..sorted.len()).filter(|index| !key_indices.contains(index));
        let payloads = payloads.map(|index| sorted[index].clone()).collect();
        let dims = keys[0].dims().to_vec();
        let stride: usize = dims[axis + 1..].iter().product();
        let mut run_starts = Vec::with_capacity(keys[0].element_count());
        for index in 0..keys[0].element_count() {
            let equals_previous = |key: &&Literal| {
                let (a, b) = (key.get_f64(index - stride), key.get_f64(index));
                key.element(index - stride) == key.element(index)
                    || key.ty().is_float() && (a == b || a.is_nan() && b.is_nan())
            };
            let is_tie =
                !(index / stride).is_multiple_of(dims[axis]) && keys.iter().all(equals_previous);
            run_starts.push(if is_tie {
                run_starts[index - stride]
            } else {
                index
            });
        }
        Self {
            payloads,
            dims,
            axis,
            run_starts,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.run_starts.iter().copied().eq(0..self.run_starts.len())
    }

    /// Whether the arrays differ only in the order of elements with equal keys.
    pub(super) fn is_equal_up_to_order(&self, actual: &Literal, expected: &Literal) -> bool {
        let has_sort_dims = expected.dims().starts_with(&self.dims);
        (has_sort_dims && self.is_permutation(actual, expected))
            || (self.payloads.iter())
                .any(|payload| self.has_tied_elements(payload, actual, expected))
    }

    /// For a slice or reversal of `payload` along the sorted axis, such as the first indices of an
    /// argsort: whether unequal elements of `actual` and `expected` come from one run.
    fn has_tied_elements(&self, payload: &Literal, actual: &Literal, expected: &Literal) -> bool {
        let (dims, axis) = (expected.dims(), self.axis);
        let has_same_rows = dims.len() == self.dims.len()
            && (0..dims.len()).all(|other| other == axis || dims[other] == self.dims[other]);
        if !has_same_rows || payload.ty() != expected.ty() {
            return false;
        }
        let stride: usize = dims[axis + 1..].iter().product();
        let get_row = |index: usize, length: usize| (index / stride / length, index % stride);
        let mut runs = HashMap::new();
        for (index, start) in self.run_starts.iter().enumerate() {
            let value = (get_row(index, self.dims[axis]), payload.element(index));
            // A repeated value does not identify its run.
            if runs.insert(value, start).is_some() {
                return false;
            }
        }
        let mut seen = HashSet::new();
        (0..expected.element_count()).all(|index| {
            let row = get_row(index, dims[axis]);
            let [a, b] = [actual, expected].map(|array| (row, array.element(index)));
            let is_new = seen.insert((true, a)) && seen.insert((false, b));
            is_new && runs.contains_key(&a) && runs.get(&a) == runs.get(&b)
        })
    }

    /// Whether `actual` is `expected` permuted within the runs. Dimensions after those of the sort
    /// move together, as the rows of a gather do.
    fn is_permutation(&self, actual: &Literal, expected: &Literal) -> bool {
        let row_bytes = expected.bytes().len() / self.run_starts.len();
        let [actual, expected] = [actual, expected].map(|array| {
            let mut rows =
                Vec::from_iter(self.run_starts.iter().zip(array.bytes().chunks(row_bytes)));
            rows.sort_unstable();
            rows
        });
        actual == expected
    }
}
