//! A convolution as the product of its input's patches with its filter.

use thunkscope_hlo::{BinaryOp, WindowDim};
use thunkscope_library::{Axis, Call, Convolution, Dot, SpatialDimension, StridedDimension};

use crate::lowering::Lowering;
use crate::lowering::ops::gpu::make_view;
use crate::lowering::ops::reduce::compute_window_source;
use crate::lowering::schedule::{Combiner, Reduction};
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{StridedView, compute_volume, row_major_order};
use crate::{LibraryCall, Stage};

/// With fewer output features than this, copying the patches costs more than the product saves.
const MIN_OUTPUT_FEATURES: usize = 8;
/// Patches are copied about this many elements at a time, in at most `MAX_CHUNKS` chunks.
const CHUNK_ELEMENTS: i64 = 1 << 26;
const MAX_CHUNKS: i64 = 32;

/// The input elements that each result reads, by group, batch, position, tap and input feature.
fn extract_patches(call: &Convolution, input: &StridedView) -> Tensor {
    let along = |axis: Axis| (axis.size, axis.lhs);
    let spatial = call.spatial.iter().map(|s| (s.lhs.size, s.lhs.stride));
    let dimensions = [
        along(call.groups),
        along(call.batch),
        along(call.input_features),
    ];
    let input = Tensor::from_view(make_view(input, dimensions.into_iter().chain(spatial)));
    let window = call.spatial.iter().map(|s| WindowDim {
        size: s.rhs.size,
        stride: s.stride,
        pad_low: s.padding_low,
        base_dilation: s.lhs_dilation,
        window_dilation: s.rhs_dilation,
        ..WindowDim::default()
    });
    let (window, source_tensor): (Vec<_>, _) = (window.collect(), input.clone());
    let positions = call.spatial.iter().map(|s| s.out.size as i64);
    let taps = call.spatial.iter().map(|s| s.rhs.size as i64);
    let sizes = input.sizes[..2]
        .iter()
        .copied()
        .chain(positions)
        .chain(taps);
    let sizes: Vec<_> = sizes.chain([input.sizes[2]]).collect();
    Tensor::new(input.ty, &sizes, [&input], move |b, point, guard| {
        let (position, rest) = point[2..].split_at(window.len());
        let (tap, feature) = rest.split_at(window.len());
        let (source, is_present) =
            compute_window_source(b, &window, &source_tensor.sizes[3..], position, tap);
        let is_present = [guard, is_present]
            .into_iter()
            .flatten()
            .reduce(|a, b| a & b);
        let element =
            source_tensor.emit_element(b, &[&point[..2], feature, &source].concat(), is_present);
        is_present.map_or(element, |is_present| {
            Scalar::zero(b, source_tensor.ty).replace_if(is_present, element)
        })
    })
}

impl Lowering<'_> {
    pub(super) fn lower_convolution_as_dot(
        &mut self,
        call: &Convolution,
        operands: &[StridedView],
        result: &StridedView,
    ) {
        // The group, then the dimensions that the dot flattens, then the output feature.
        let matrices = |place, stride: fn(Axis) -> usize, flattened: Vec<StridedDimension>| {
            let [groups, outputs] =
                [call.groups, call.output_features].map(|a| (a.size, stride(a)));
            let flattened = flattened
                .into_iter()
                .map(|extent_entry| (extent_entry.size, extent_entry.stride));
            make_view(
                place,
                [groups].into_iter().chain(flattened).chain([outputs]),
            )
        };
        let extent = |size, stride| StridedDimension { size, stride };
        let spatial = |get_extent: fn(&SpatialDimension) -> StridedDimension| {
            call.spatial.iter().map(get_extent)
        };
        let (inputs, batch) = (call.input_features, call.batch);
        let depth = spatial(|s| s.rhs).chain([extent(inputs.size, inputs.rhs)]);
        let rows = [extent(batch.size, batch.out)].into_iter();
        let reversed = (1..).zip(&call.spatial).filter(|(_, s)| s.reversed);
        let filter = Tensor::from_view(matrices(&operands[1], |a| a.rhs, depth.collect()))
            .reverse(&reversed.map(|(d, _)| d).collect::<Vec<_>>());
        let result = matrices(result, |a| a.out, rows.chain(spatial(|s| s.out)).collect());
        let patches = extract_patches(call, &operands[0]);

        let kept_rank = result.sizes.len() - 1;
        if call.output_features.size >= MIN_OUTPUT_FEATURES
            && (1..=CHUNK_ELEMENTS * MAX_CHUNKS).contains(&patches.element_count())
        {
            let product = self.multiply_patches(
                call,
                &patches,
                &filter,
                compute_volume(&result.sizes[1..kept_rank]),
            );
            return self.write_tensor(&result, &product.reshape(&result.sizes));
        }
        self.emit_reduction(&Reduction {
            reduced_sizes: &patches.sizes[kept_rank..],
            terms: &|b, point| {
                let (row, feature, depth) = (
                    &point[..kept_rank],
                    &point[kept_rank..=kept_rank],
                    &point[kept_rank + 1..],
                );
                let input = patches.emit_element(b, &[row, depth].concat(), None);
                let weight = filter.emit_element(b, &[&row[..1], depth, feature].concat(), None);
                (vec![input.binary(BinaryOp::Multiply, weight)], None)
            },
            combiner: &Combiner::Unordered(vec![BinaryOp::Add]),
            initial: &[Tensor::splat(result.ty, &result.sizes, 0.0)],
            results: &[result],
        });
    }

    /// The product of each group's patches with its filter, by group, row and output feature.
    fn multiply_patches(
        &mut self,
        call: &Convolution,
        patches: &Tensor,
        filter: &Tensor,
        row_count: i64,
    ) -> Tensor {
        let (group_count, column_count) =
            (call.groups.size as i64, call.output_features.size as i64);
        let (depth, ty) = (
            patches.element_count() / group_count / row_count,
            patches.ty,
        );
        let patches = patches.reshape(&[group_count, row_count, depth]);
        let chunk_rows = (CHUNK_ELEMENTS / (group_count * depth))
            .max((row_count - 1) / MAX_CHUNKS + 1)
            .min(row_count);
        let [lhs, rhs, out] = [
            [chunk_rows, depth],
            [depth, column_count],
            [row_count, column_count],
        ]
        .map(|[height, width]| {
            self.allocate_dense(ty, &[group_count, height, width], &row_major_order(3))
        });
        self.write_tensor(&rhs, &filter.reshape(&rhs.sizes));
        for first_row in (0..row_count).step_by(chunk_rows as usize) {
            let height = chunk_rows.min(row_count - first_row);
            let part = |view: &StridedView, first_row| StridedView {
                offset: view.offset + first_row * view.strides[1],
                sizes: vec![group_count, height, view.sizes[2]],
                ..view.clone()
            };
            let (lhs, out) = (part(&lhs, 0), part(&out, first_row));
            self.write_tensor(&lhs, &patches.slice_dim(1, first_row, first_row + height));
            let axis = |size: i64, [lhs, rhs, out]: [i64; 3]| Axis {
                size: size as usize,
                lhs: lhs as usize,
                rhs: rhs as usize,
                out: out as usize,
            };
            self.push_stage(Stage::Library(LibraryCall {
                call: Call::Dot(Dot {
                    scalar_type: call.scalar_type,
                    batch: vec![axis(
                        group_count,
                        [&lhs, &rhs, &out].map(|view| view.strides[0]),
                    )],
                    rows: axis(height, [depth, 0, column_count]),
                    columns: axis(column_count, [0, 1, 1]),
                    depth: axis(depth, [1, column_count, 0]),
                }),
                operands: vec![lhs.to_buffer_slice(), rhs.to_buffer_slice()],
                results: vec![out.to_buffer_slice()],
            }));
        }
        Tensor::from_view(out)
    }
}
