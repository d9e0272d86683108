//! Operations that only move elements.

use thunkscope_hlo::{Op, PadDim, SliceDim};

use crate::build::{Builder, Guard, Index, and_guard};
use crate::lowering::Lowering;
use crate::lowering::ops::{InstructionContext, bitcast, indexing};
use crate::lowering::schedule::open_axes;
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{
    StridedView, compute_row_major_strides, compute_volume, get_memory_order, invert_permutation,
    row_major_order, select_items,
};

/// A formula of this many statements is worth computing once if a broadcast would repeat it.
const MIN_COSTLY_STATEMENTS: i64 = 12;

impl Lowering<'_> {
    pub(super) fn lower_data_movement(
        &mut self,
        context: InstructionContext<'_>,
    ) -> Option<Tensor> {
        let shape = context.instruction.shape.as_array()?;
        let (inputs, sizes) = (context.inputs, context.result_sizes());
        Some(match &context.instruction.op {
            &Op::Iota { dimension } => iota(shape.ty, &sizes, dimension),
            Op::Bitcast => bitcast::bitcast(
                &inputs[0],
                self.module.get_operand(context.id, 0).array(),
                shape,
            ),
            Op::BitcastConvert => bitcast::bitcast_convert(&inputs[0], shape.ty, &sizes),
            Op::Reshape => inputs[0].reshape(&sizes),
            Op::Transpose { dimensions } => inputs[0].transpose(dimensions),
            Op::Broadcast { dimensions } => {
                // Along any other dimension, the repeated work is hoisted out of the inner loop
                // anyway.
                let minor = get_memory_order(shape)
                    .into_iter()
                    .rfind(|&dimension| sizes[dimension] > 1);
                let is_repeated = minor.is_some_and(|minor| dimensions.contains(&minor))
                    && compute_volume(&sizes) / 8 >= inputs[0].element_count();
                match is_repeated && self.is_costly(&inputs[0]) {
                    true => self.materialize(&inputs[0]).broadcast(&sizes, dimensions),
                    false => inputs[0].broadcast(&sizes, dimensions),
                }
            }
            Op::Reverse { dimensions } => inputs[0].reverse(dimensions),
            Op::Slice(ranges) => inputs[0].slice(ranges),
            &Op::Concatenate { dimension } => concatenate(inputs, dimension),
            Op::Pad(padding) => pad(&inputs[0], &inputs[1], padding, &sizes),
            Op::DynamicSlice => indexing::dynamic_slice(&inputs[0], &inputs[1..], &sizes),
            Op::Gather(gather) => indexing::gather(&inputs[0], &inputs[1], gather, &sizes),
            &Op::GetDimensionSize { dimension } => {
                Tensor::splat(shape.ty, &[], inputs[0].sizes[dimension] as f64)
            }
            _ => return None,
        })
    }

    /// Whether a tensor that is read many times should be materialized first.
    pub(super) fn is_costly(&self, tensor: &Tensor) -> bool {
        if self.is_in_function || tensor.view.is_some() || tensor.element_count() <= 1 {
            return false;
        }
        let b = self.create_builder();
        let element = tensor.emit_element(&b, &open_axes(&b, &tensor.sizes), None);
        b.analyze_body(&element.parts().collect::<Vec<_>>())
            .0
            .variant_count
            >= MIN_COSTLY_STATEMENTS
    }
}

pub(super) fn iota(ty: thunkscope_hlo::ElementType, sizes: &[i64], dimension: usize) -> Tensor {
    Tensor::new(ty, sizes, [], move |b, point, _| {
        Scalar::from_index(b, ty, &point[dimension])
    })
}

impl Tensor {
    pub(super) fn reshape(&self, sizes: &[i64]) -> Self {
        if self.sizes == sizes {
            return self.clone();
        }
        if let Some(view) = self
            .view
            .as_ref()
            .and_then(|source_view| source_view.reshaped(sizes))
        {
            return Self::from_view(view);
        }
        let (strides, source_sizes) = (compute_row_major_strides(sizes), self.sizes.clone());
        self.reindex(sizes, move |b, point| {
            b.delinearize(Index::dot(point, &strides), &source_sizes)
        })
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Self {
        match &self.view {
            _ if permutation.is_sorted() => self.clone(),
            Some(view) => Self::from_view(view.transposed(permutation)),
            None => self.broadcast(
                &select_items(&self.sizes, permutation),
                &invert_permutation(permutation),
            ),
        }
    }

    /// `dimensions` maps each of this tensor's dimensions to a result dimension.
    pub(super) fn broadcast(&self, sizes: &[i64], dimensions: &[usize]) -> Self {
        let dimensions = dimensions.to_vec();
        self.reindex(sizes, move |_, point| select_items(point, &dimensions))
    }

    pub(super) fn reverse(&self, dimensions: &[usize]) -> Self {
        let lasts: Vec<_> = dimensions.iter().map(|&d| (d, self.sizes[d] - 1)).collect();
        self.reindex(&self.sizes, move |_, point| {
            let mut point = point.to_vec();
            for &(dimension, last) in &lasts {
                point[dimension] = &point[dimension] * -1 + last;
            }
            point
        })
    }

    fn slice(&self, ranges: &[SliceDim]) -> Self {
        let sizes: Vec<_> = ranges
            .iter()
            .map(|range| (range.limit - range.start).div_ceil(range.stride) as i64)
            .collect();
        let starts: Vec<_> = ranges.iter().map(|range| range.start as i64).collect();
        let steps: Vec<_> = ranges
            .iter()
            .zip(&sizes)
            .map(|(range, &size)| if size > 1 { range.stride as i64 } else { 1 })
            .collect();
        if let Some(view) = self.view.as_ref().filter(|_| !sizes.contains(&0)) {
            let scaled = |by: &[i64]| -> Vec<i64> {
                view.strides
                    .iter()
                    .zip(by)
                    .map(|(stride, by)| stride * by)
                    .collect()
            };
            return Self::from_view(StridedView {
                offset: view.offset + scaled(&starts).iter().sum::<i64>(),
                strides: scaled(&steps),
                sizes,
                ..*view
            });
        }
        self.reindex(&sizes, move |_, point| {
            (0..point.len())
                .map(|d| &point[d] * steps[d] + starts[d])
                .collect()
        })
    }

    /// Returns the slice `start..end` along `dimension`.
    pub(super) fn slice_dim(&self, dimension: usize, start: i64, end: i64) -> Self {
        let ranges = row_major_order(self.rank()).into_iter().map(|d| {
            let (start, limit) = if d == dimension {
                (start, end)
            } else {
                (0, self.sizes[d])
            };
            SliceDim {
                start: start as usize,
                limit: limit as usize,
                stride: 1,
            }
        });
        self.slice(&ranges.collect::<Vec<_>>())
    }

    /// Returns the slice at `index` of the first dimension, without that dimension.
    pub(super) fn slice_row(&self, index: i64) -> Self {
        self.slice_dim(0, index, index + 1)
            .reshape(&self.sizes[1..])
    }
}

pub(super) fn concatenate(inputs: &[Tensor], dimension: usize) -> Tensor {
    let mut sizes = inputs[0].sizes.clone();
    sizes[dimension] = 0;
    let mut pieces = Vec::new();
    for input in inputs.iter().filter(|input| input.sizes[dimension] > 0) {
        pieces.push((sizes[dimension], input.clone()));
        sizes[dimension] += input.sizes[dimension];
    }
    Tensor::new(inputs[0].ty, &sizes, inputs, move |b, point, guard| {
        let (low, high) = point[dimension].compute_range();
        let find_piece = |index| pieces.partition_point(|&(start, _)| start <= index).max(1) - 1;
        let reachable = &pieces[find_piece(low)..=find_piece(high)];
        let mut result: Option<Scalar<'_>> = None;
        for (start, input) in reachable {
            let mut point = point.to_vec();
            point[dimension] = point[dimension].clone() + -start;
            let in_bounds = match reachable.len() {
                1 => b.const_bool(true),
                _ => b.emit_bounds_check(&point[dimension], input.sizes[dimension]),
            };
            let element = input.emit_element(b, &point, and_guard(guard, in_bounds));
            result = Some(result.map_or(element, |result| result.replace_if(in_bounds, element)));
        }
        result.expect("a tensor that is read has a piece")
    })
}

/// For `size` elements that are `dilation` apart, returns the element at `index` and a guard that
/// is false if there is none.
pub(super) fn undilate<'b>(
    b: &'b Builder,
    index: &Index,
    size: i64,
    dilation: usize,
    guard: Guard<'b>,
) -> (Index, Guard<'b>) {
    let (element, remainder) = match size {
        ..=1 => (index.clone(), Index::ZERO),
        _ => b.div_rem(index, dilation as i64),
    };
    let is_present = b.emit_bounds_check(&element, size) & b.emit_bounds_check(&remainder, 1);
    (element, and_guard(guard, is_present))
}

fn pad(input: &Tensor, fill: &Tensor, padding: &[PadDim], sizes: &[i64]) -> Tensor {
    let (captured, filler, padding) = (input.clone(), fill.clone(), padding.to_vec());
    Tensor::new(input.ty, sizes, [input, fill], move |b, point, guard| {
        let (mut source, mut is_present) = (Vec::new(), None);
        for ((index, edges), &size) in point.iter().zip(&padding).zip(&captured.sizes) {
            let coordinate;
            (coordinate, is_present) = undilate(
                b,
                &(index.clone() + -edges.low),
                size,
                edges.interior + 1,
                is_present,
            );
            source.push(coordinate);
        }
        match is_present {
            None => captured.emit_element(b, &source, guard),
            Some(is_present) => filler.emit_scalar(b).replace_if(
                is_present,
                captured.emit_element(b, &source, and_guard(guard, is_present)),
            ),
        }
    })
}
