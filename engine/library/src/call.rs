//! Library calls as plain data.
//!
//! Sizes and strides are in elements. A call takes its buffers in the order of its plan's operands,
//! then results.

/// The element types that libraries compute in, under XLA's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScalarType {
    F32,
    F64,
    C64,
    C128,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Dot(Dot),
    SparseProduct(SparseProduct),
    Convolution(Convolution),
    Fft(Fft),
    Lapack(Lapack),
    Sort(Sort),
    TopK(TopK),
}

impl Call {
    /// A name for messages and listings.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Dot(_) => "dot",
            Self::SparseProduct(_) => "sparse product",
            Self::Convolution(_) => "convolution",
            Self::Fft(_) => "fft",
            Self::Lapack(_) => "lapack",
            Self::Sort(_) => "sort",
            Self::TopK(_) => "topk",
        }
    }

    /// Arithmetic operations, or comparisons for a sort.
    pub fn count_flops(&self) -> u64 {
        let product = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
        let flops = match self {
            Self::Dot(dot) => {
                let matrix = product(&[dot.rows.size, dot.columns.size, dot.depth.size]);
                (dot.batch.iter()).fold(2.0 * matrix, |total, axis| total * axis.size as f64)
            }
            Self::SparseProduct(sparse) => 2.0 * product(&[sparse.nonzero_count, sparse.columns]),
            Self::Convolution(c) => {
                let point = product(&[
                    c.groups.size,
                    c.batch.size,
                    c.input_features.size,
                    c.output_features.size,
                ]);
                let spatial_work = |s: &SpatialDimension| product(&[s.out.size, s.rhs.size]);
                2.0 * point * c.spatial.iter().map(spatial_work).product::<f64>()
            }
            Self::Fft(fft) => {
                let points = product(&fft.lengths).max(2.0);
                5.0 * fft.batch as f64 * points * points.log2()
            }
            Self::Lapack(l) => {
                let order = match l.routine {
                    Routine::TriangularSolve { left: true, .. } => l.rows,
                    Routine::TriangularSolve { left: false, .. } => l.columns,
                    Routine::TridiagonalSolve { .. } | Routine::PivotsToPermutation => 8,
                    Routine::Eigh { .. } | Routine::Svd { .. } => 10 * l.rows.min(l.columns),
                    Routine::Eig { .. } | Routine::Schur => 25 * l.rows,
                    _ => l.rows.min(l.columns),
                };
                product(&[l.batch, l.rows, l.columns, order])
            }
            Self::Sort(sort) => {
                product(&[sort.outer, sort.length, sort.inner]) * (sort.length as f64).log2()
            }
            Self::TopK(top) => product(&[top.rows, top.length]),
        };
        flops as u64
    }

    /// Estimates the call's duration on one core, in nanoseconds.
    pub fn estimate_work_ns(&self) -> u64 {
        let flops_per_ns = match self {
            Self::Dot(_) => 64,
            Self::Convolution(_) => 32,
            Self::Fft(_) => 16,
            Self::Lapack(_) | Self::SparseProduct(_) => 4,
            Self::Sort(_) | Self::TopK(_) => 1,
        };
        20 + self.count_flops() / flops_per_ns
    }
}

/// One loop of a product or a convolution, with its stride in each array. The stride is 0 in an
/// array that lacks the dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: usize,
    pub lhs: usize,
    pub rhs: usize,
    pub out: usize,
}

/// `out[batch, rows, columns] = sum over depth of lhs[batch, rows, depth] * rhs[batch, depth,
/// columns]`.
///
/// Each matrix is row-major or column-major, as BLAS requires.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    pub scalar_type: ScalarType,
    /// Outermost first.
    pub batch: Vec<Axis>,
    pub rows: Axis,
    pub columns: Axis,
    pub depth: Axis,
}

impl Dot {
    /// Returns the offsets of the matrices for `batch_index` in `lhs`, `rhs` and `out`.
    pub fn compute_batch_offsets(&self, mut batch_index: usize) -> [usize; 3] {
        let [mut lhs, mut rhs, mut out] = [0; 3];
        for axis in self.batch.iter().rev() {
            let index = batch_index % axis.size;
            batch_index /= axis.size;
            lhs += index * axis.lhs;
            rhs += index * axis.rhs;
            out += index * axis.out;
        }
        [lhs, rhs, out]
    }
}

/// A CSR matrix times a row-major one. The buffers are the stored values, the row offsets (`s64`),
/// the column indices (`s64`), the dense matrix and the row-major result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SparseProduct {
    pub scalar_type: ScalarType,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub nonzero_count: usize,
}

/// A convolution of `lhs` with the filter `rhs`. Both kinds of group become the one axis `groups`.
///
/// There is at least one spatial dimension. Input features are contiguous in `lhs`. The spatial
/// dimensions of `rhs` nest in order without gaps, as do the batch and spatial dimensions of `out`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub scalar_type: ScalarType,
    pub groups: Axis,
    pub batch: Axis,
    /// The input features of one group.
    pub input_features: Axis,
    /// The output features of one group.
    pub output_features: Axis,
    pub spatial: Vec<SpatialDimension>,
}

/// One spatial dimension of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpatialDimension {
    pub lhs: StridedDimension,
    pub rhs: StridedDimension,
    pub out: StridedDimension,
    pub stride: usize,
    pub padding_low: i64,
    pub lhs_dilation: usize,
    pub rhs_dilation: usize,
    pub reversed: bool,
}

impl SpatialDimension {
    /// Returns the index in `lhs` that filter index `tap` reads at output index `out`, or `None` if
    /// it falls in padding or a dilation hole.
    #[inline]
    pub fn find_input_index(&self, out: usize, tap: usize) -> Option<usize> {
        let tap = if self.reversed {
            self.rhs.size - 1 - tap
        } else {
            tap
        };
        let dilated = (out * self.stride + tap * self.rhs_dilation) as i64 - self.padding_low;
        let dilated = usize::try_from(dilated).ok()?;
        let index = match self.lhs_dilation {
            1 => dilated,
            dilation if dilated.is_multiple_of(dilation) => dilated / dilation,
            _ => return None,
        };
        (index < self.lhs.size).then_some(index)
    }
}

/// A dimension of one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StridedDimension {
    pub size: usize,
    pub stride: usize,
}

/// A transform over the last dimensions of a row-major array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fft {
    /// Whether the components are `f64` rather than `f32`.
    pub is_double: bool,
    pub is_inverse: bool,
    /// Whether the signal is real, so that half of the last dimension's spectrum is left out.
    pub is_real: bool,
    pub batch: usize,
    /// The signal's dimensions.
    pub lengths: Vec<usize>,
}

/// A LAPACK routine over a batch of column-major `rows` by `columns` matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lapack {
    pub scalar_type: ScalarType,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub routine: Routine,
    /// The batch stride of each buffer, in bytes.
    pub item_bytes: Vec<usize>,
    /// The operand and result of each array that the routine updates in place.
    pub in_place_updates: Vec<(usize, usize)>,
    /// Whether an additional last buffer receives LAPACK's `info`.
    pub has_info: bool,
}

/// Each routine's comment lists its operands, then its results except `info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// `potrf`: a; a. With no `info`, as in HLO, the other triangle is cleared and failure is NaN.
    Cholesky { lower: bool },
    /// `getrf`: a; a, pivots.
    Lu,
    /// `trsm`: a, b, alpha if `has_alpha`; b. The call's dimensions are those of b.
    TriangularSolve {
        left: bool,
        lower: bool,
        transpose: bool,
        conjugate: bool,
        unit_diagonal: bool,
        has_alpha: bool,
    },
    /// `geqrf`: a; a, tau.
    Qr,
    /// `geqp3`: a, pivots; a, pivots, tau.
    PivotedQr,
    /// `orgqr`: a, tau; a.
    FormQ,
    /// `ormqr`: a, tau, c; c. The call's dimensions are those of c.
    ApplyQ { left: bool, adjoint: bool },
    /// `syevd`: a; vectors, values.
    Eigh { lower: bool },
    /// `gesdd`: a; values, and with `vectors` also u and v, the latter as its adjoint unless `plain_v`.
    Svd { vectors: bool, plain_v: bool },
    /// `geev`: a; values (two arrays of parts if a is real), left vectors, right vectors.
    Eig { left: bool, right: bool },
    /// `gees`: a; a, vectors, values (two arrays of parts if a is real), the number selected.
    Schur,
    /// `gehrd`: a; a, tau.
    Hessenberg,
    /// `sytrd`: a; a, diagonal, off-diagonal, tau.
    Tridiagonalize { lower: bool },
    /// `gtsv`: the lower, main and upper diagonal, b; b. The call's dimensions are those of b.
    /// With `perturb`, a pivot that is too small to divide by is made larger instead of reported.
    TridiagonalSolve { perturb: bool },
    /// Zero-based row swaps; the resulting permutation of `rows` rows.
    PivotsToPermutation,
}

/// A stable sort of row-major arrays of dimensions `[outer, length, inner]` along `length`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    /// Most significant first.
    pub keys: Vec<SortKey>,
    /// The bytes in one element of each array.
    pub element_bytes: Vec<usize>,
}

/// The first `count` elements of each row in the key's order, and their `s32` positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    pub rows: usize,
    pub length: usize,
    pub count: usize,
    pub element_bytes: usize,
    pub key: SortKey,
}

/// A sort key: the array `operand` and how its elements are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub operand: usize,
    pub order: KeyOrder,
    pub descending: bool,
}

/// How the bits of a key compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyOrder {
    Unsigned,
    Signed,
    /// IEEE's total order: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN.
    Float {
        /// Whether -0 equals +0.
        merge_zeros: bool,
        /// The CPU takes magnitudes below these bits for +0, as its float comparisons flush
        /// subnormals. A GPU ignores this.
        flush_below: u64,
        /// If set, the bit pattern of infinity. All larger magnitudes compare as one NaN that
        /// follows +inf.
        merge_nans_above: Option<u64>,
    },
}
