//! Folds a general dot into a batch of matrix products, copying as little as it can.

use thunkscope_hlo::{Dims, DotDims, ElementType};

use super::{
    OperandLayout, Plan, PlanError, PlanRequest, Result, epilogue, is_inexact, require_dimensions,
    require_distinct,
};
use crate::{Axis, Call, Dot, ScalarType, SparseProduct};

/// Row or column loops that cannot be coalesced become a batch if each matrix side is still at
/// least this long.
const MIN_MATRIX_SIDE: usize = 64;

const UNIT_AXIS: Axis = Axis {
    size: 1,
    lhs: 1,
    rhs: 1,
    out: 1,
};

pub fn plan_dot(request: &PlanRequest, dims: &DotDims) -> Result<Option<Plan>> {
    let arrays = get_arrays(request)?;
    let scalar_type = match is_inexact(arrays[2]) {
        true => Some(ScalarType::find_common(&arrays)),
        false => find_exact_type(arrays, dims),
    };
    scalar_type
        .map(|scalar_type| plan_product(arrays, dims, scalar_type))
        .transpose()
}

fn get_arrays<'a>(request: &'a PlanRequest) -> Result<[&'a OperandLayout; 3]> {
    Ok([
        request.get_operand(0)?,
        request.get_operand(1)?,
        request.get_result(0)?,
    ])
}

/// Returns a float type that holds every partial sum of a product of narrow integers exactly, if
/// the result type does too.
fn find_exact_type([lhs, rhs, out]: [&OperandLayout; 3], dims: &DotDims) -> Option<ScalarType> {
    let magnitude = |layout: &OperandLayout| {
        let bits = layout.element.bits() as i32 - i32::from(layout.element.is_signed());
        layout.element.is_integer().then(|| 2f64.powi(bits))
    };
    let depth = dims.lhs_contracting.iter();
    let depth: Option<f64> = depth
        .map(|&d| Some(*lhs.dimensions.get(d)? as f64))
        .product();
    let largest = magnitude(lhs)? * magnitude(rhs)? * depth?;
    let fits = out.element.is_signed() && largest < magnitude(out)?;
    [
        (ScalarType::F32, f32::MANTISSA_DIGITS),
        (ScalarType::F64, f64::MANTISSA_DIGITS),
    ]
    .into_iter()
    .find(|&(_, digits)| fits && largest <= 2f64.powi(digits as i32))
    .map(|(scalar_type, _)| scalar_type)
}

pub fn plan_cublas(request: &PlanRequest) -> Result<Plan> {
    let config = request.config.strip_wrapper("gemm_backend_config");
    let dimensions = |name| -> Dims {
        let list = config.get_integers(&["dot_dimension_numbers", name]);
        list.unwrap_or_default()
            .into_iter()
            .map(|dimension| dimension as usize)
            .collect()
    };
    require!(
        config.get(&["dot_dimension_numbers"]).is_some(),
        "backend_config has no dot_dimension_numbers"
    );
    let dims = DotDims {
        lhs_batch: dimensions("lhs_batch_dimensions"),
        lhs_contracting: dimensions("lhs_contracting_dimensions"),
        rhs_batch: dimensions("rhs_batch_dimensions"),
        rhs_contracting: dimensions("rhs_contracting_dimensions"),
    };
    let arrays = get_arrays(request)?;
    Ok(Plan {
        epilogue: epilogue::parse_cublas(request, &config)?,
        ..plan_product(arrays, &dims, ScalarType::find_common(&arrays))?
    })
}

/// Plans JAX's product of a CSR matrix with a vector or a matrix.
pub fn plan_sparse(request: &PlanRequest) -> Result<Plan> {
    let (values, row_offsets, column_indices) = (
        request.get_operand(0)?,
        request.get_operand(1)?,
        request.get_operand(2)?,
    );
    let (dense, out) = (request.get_operand(3)?, request.get_result(0)?);
    let (&[nonzero_count], &[rows, ref rest @ ..], &[depth, ..]) = (
        &values.dimensions[..],
        &out.dimensions[..],
        &dense.dimensions[..],
    ) else {
        return Err(PlanError(
            "the values must be a vector, and neither matrix a scalar".into(),
        ));
    };
    require_dimensions("operand", row_offsets, &[rows + 1])?;
    require_dimensions("operand", column_indices, &[nonzero_count])?;
    require_dimensions("operand", dense, &[&[depth], rest].concat())?;
    require!(
        is_inexact(out),
        "a product of type {} is not supported",
        out.element
    );
    let scalar_type = ScalarType::find_common(&[values, dense, out]);
    let [values, dense, out] = [values, dense, out].map(|layout| {
        layout
            .with_element_type(scalar_type.to_element_type())
            .to_row_major()
    });
    let [row_offsets, column_indices] = [row_offsets, column_indices]
        .map(|layout| layout.with_element_type(ElementType::S64).to_row_major());
    let call = SparseProduct {
        scalar_type,
        rows,
        depth,
        columns: rest.iter().product(),
        nonzero_count,
    };
    Ok(Plan::new(
        Call::SparseProduct(call),
        vec![values, row_offsets, column_indices, dense],
        vec![out],
    ))
}

fn plan_product(
    arrays: [&OperandLayout; 3],
    dims: &DotDims,
    scalar_type: ScalarType,
) -> Result<Plan> {
    let loops = DotLoops::new(dims, arrays)?;
    let preferred = arrays.map(|layout| layout.with_element_type(scalar_type.to_element_type()));
    let row_major = loops.build_row_major_layouts(&preferred);
    let choices = (0..8usize).filter_map(|copied| {
        let is_copied = |array: usize| {
            copied >> array & 1 == 1 || arrays[array].element != scalar_type.to_element_type()
        };
        let layouts = [0, 1, 2].map(|array| {
            if is_copied(array) {
                &row_major[array]
            } else {
                &preferred[array]
            }
        });
        let cost: usize = (0..3)
            .filter(|&array| is_copied(array))
            .map(|array| row_major[array].compute_span())
            .sum();
        Some((cost, loops.fold_into_dot(scalar_type, layouts)?, layouts))
    });
    let (_, dot, [lhs, rhs, out]) = choices
        .min_by_key(|choice| choice.0)
        .expect("row-major layouts always fold");
    Ok(Plan::new(
        Call::Dot(dot),
        vec![lhs.clone(), rhs.clone()],
        vec![out.clone()],
    ))
}

/// A loop of the dot: its dimension number in the two operands and the result, where they have it.
type LoopDimensions = [Option<usize>; 3];

struct DotLoops {
    batch: Vec<LoopDimensions>,
    rows: Vec<LoopDimensions>,
    columns: Vec<LoopDimensions>,
    depth: Vec<LoopDimensions>,
}

impl DotLoops {
    fn new(dims: &DotDims, [lhs, rhs, out]: [&OperandLayout; 3]) -> Result<Self> {
        let batch_and_contracting = [
            [&dims.lhs_batch[..], &dims.lhs_contracting].concat(),
            [&dims.rhs_batch[..], &dims.rhs_contracting].concat(),
        ];
        require_distinct(lhs, &batch_and_contracting[0])?;
        require_distinct(rhs, &batch_and_contracting[1])?;
        let sizes = |layout: &OperandLayout, dimensions: &[usize]| -> Vec<usize> {
            dimensions
                .iter()
                .map(|&dimension| layout.dimensions[dimension])
                .collect()
        };
        require!(
            dims.lhs_batch.len() == dims.rhs_batch.len()
                && sizes(lhs, &batch_and_contracting[0]) == sizes(rhs, &batch_and_contracting[1]),
            "the operands' batch and contracting dimensions differ"
        );
        let free = |layout: &OperandLayout, batch_and_contracting: &[usize]| -> Vec<usize> {
            (0..layout.rank())
                .filter(|dimension| !batch_and_contracting.contains(dimension))
                .collect()
        };
        let (rows, columns) = (
            free(lhs, &batch_and_contracting[0]),
            free(rhs, &batch_and_contracting[1]),
        );
        let expected = [
            sizes(lhs, &dims.lhs_batch),
            sizes(lhs, &rows),
            sizes(rhs, &columns),
        ]
        .concat();
        require_dimensions("result", out, &expected)?;
        let mut next = 0..;
        let batch = dims.lhs_batch.iter().zip(&dims.rhs_batch);
        let depth = dims.lhs_contracting.iter().zip(&dims.rhs_contracting);
        Ok(Self {
            batch: batch
                .map(|(&l, &r)| [Some(l), Some(r), next.next()])
                .collect(),
            rows: rows.iter().map(|&l| [Some(l), None, next.next()]).collect(),
            columns: columns
                .iter()
                .map(|&r| [None, Some(r), next.next()])
                .collect(),
            depth: depth.map(|(&l, &r)| [Some(l), Some(r), None]).collect(),
        })
    }

    /// Returns `layouts` as batches of row-major matrices.
    fn build_row_major_layouts(&self, layouts: &[OperandLayout; 3]) -> [OperandLayout; 3] {
        let order = [&self.batch, &self.rows, &self.depth, &self.columns];
        [0, 1, 2].map(|array| {
            layouts[array]
                .with_dimension_order(order.into_iter().flatten().filter_map(|l| l[array]))
        })
    }

    fn fold_into_dot(&self, scalar_type: ScalarType, layouts: [&OperandLayout; 3]) -> Option<Dot> {
        let mut batch = coalesce_loops(&self.batch, layouts);
        let mut side = |loops: &[LoopDimensions]| {
            let mut axes = coalesce_loops(loops, layouts);
            let inner = axes.pop().unwrap_or(UNIT_AXIS);
            let is_large_enough = axes.is_empty() || inner.size >= MIN_MATRIX_SIDE;
            batch.extend(axes);
            is_large_enough.then_some(inner)
        };
        let (rows, columns) = (side(&self.rows)?, side(&self.columns)?);
        let depth = match coalesce_loops(&self.depth, layouts)[..] {
            [] => UNIT_AXIS,
            [depth] => depth,
            _ => return None,
        };
        let fits = is_blas_matrix((rows.size, rows.lhs), (depth.size, depth.lhs))
            && is_blas_matrix((depth.size, depth.rhs), (columns.size, columns.rhs))
            && is_blas_matrix((rows.size, rows.out), (columns.size, columns.out));
        fits.then_some(Dot {
            scalar_type,
            batch,
            rows,
            columns,
            depth,
        })
    }
}

/// Returns the fewest axes that iterate over the same elements as `loops`, outermost first.
fn coalesce_loops(loops: &[LoopDimensions], layouts: [&OperandLayout; 3]) -> Vec<Axis> {
    let axis = |dimensions: &LoopDimensions| {
        let [lhs, rhs, out] =
            [0, 1, 2].map(|array| dimensions[array].map_or(0, |n| layouts[array].strides[n]));
        let size = (0..3).find_map(|array| Some(layouts[array].dimensions[dimensions[array]?]));
        Axis {
            size: size.unwrap_or(1),
            lhs,
            rhs,
            out,
        }
    };
    let mut axes: Vec<_> = loops
        .iter()
        .map(axis)
        .filter(|axis| axis.size != 1)
        .collect();
    if axes.iter().any(|axis| axis.size == 0) {
        return vec![Axis {
            size: 0,
            ..UNIT_AXIS
        }];
    }
    axes.sort_by_key(|axis| std::cmp::Reverse((axis.lhs, axis.rhs)));
    axes.dedup_by(|inner, outer| {
        let is_contiguous = [outer.lhs, outer.rhs, outer.out]
            == [inner.lhs, inner.rhs, inner.out].map(|s| s * inner.size);
        if is_contiguous {
            *outer = Axis {
                size: outer.size * inner.size,
                ..*inner
            };
        }
        is_contiguous
    });
    axes
}

/// Whether two dimensions, each a size and a stride, make a matrix that BLAS can address.
fn is_blas_matrix(a: (usize, usize), b: (usize, usize)) -> bool {
    let nested = |(size, stride): (usize, usize), (outer, leading): (usize, usize)| {
        (size == 1 || stride == 1) && (outer == 1 || leading >= size)
    };
    a.0 == 0 || b.0 == 0 || nested(a, b) || nested(b, a)
}
