//! A stable merge sort in which each output element of a pass finds its source by binary search.

use thunkscope_hlo::{Direction, ElementType};
use thunkscope_library::{KeyOrder, Sort, SortKey, TopK};

use crate::build::{Builder, Index, LoopOrder, Val, and_guard};
use crate::lowering::Lowering;
use crate::lowering::ops::gpu::make_view;
use crate::lowering::ops::shape::iota;
use crate::lowering::schedule::open_axes;
use crate::scalar::Scalar;
use crate::tensor::{Tensor, emit_elements};
use crate::view::{StridedView, row_major_order};

/// Compares two tuples that hold one element of each array, and returns whether the first sorts
/// before the second.
type IsLess<'a> = dyn for<'b> Fn(&'b Builder, &[Scalar<'b>], &[Scalar<'b>]) -> Val<'b> + 'a;

/// Returns the first index in `low..high` for which `is_too_low` is false, or `high`. `high - low`
/// is at most `width`.
pub(super) fn emit_binary_search<'b>(
    [low, high]: [Val<'b>; 2],
    width: i64,
    is_too_low: impl FnOnce(Val<'b>) -> Val<'b>,
) -> Val<'b> {
    let steps = i64::from(width.ilog2()) + 1;
    low.builder
        .emit_loop(steps, LoopOrder::Serial, &[low, high], |_, bounds| {
            let (low, high) = (bounds[0], bounds[1]);
            let probe = low + (high - low).shift_right_signed(1);
            let is_too_low = low.lt(high) & is_too_low(probe);
            vec![
                low.replace_if(is_too_low, probe + 1),
                probe.replace_if(is_too_low, high),
            ]
        })[0]
}

fn is_key_less<'b>(key: &SortKey, a: &[Scalar<'b>], b: &[Scalar<'b>]) -> Val<'b> {
    let canonical = |x: Scalar<'b>| {
        let KeyOrder::Float {
            merge_zeros,
            merge_nans_above,
            ..
        } = key.order
        else {
            return x;
        };
        let [zero, nan] =
            [0.0, f64::NAN].map(|number| Scalar::from_f64(x.value.builder, x.ty, number));
        let enable_if =
            |is_enabled: bool, test: Val<'b>| test & x.value.builder.const_bool(is_enabled);
        x.replace_if(enable_if(merge_zeros, x.to_float().eq(0.0)), zero)
            .replace_if(
                enable_if(merge_nans_above.is_some(), x.to_float().is_nan()),
                nan,
            )
    };
    let direction = match key.descending {
        true => Direction::Gt,
        false => Direction::Lt,
    };
    canonical(a[key.operand]).compare(direction, true, canonical(b[key.operand]))
}

impl Lowering<'_> {
    pub(super) fn lower_sort_by_keys(
        &mut self,
        sort: &Sort,
        operands: &[StridedView],
        results: &[StridedView],
    ) {
        let (outer, length, inner) = (sort.outer, sort.length, sort.inner);
        let rows = |place| {
            make_view(
                place,
                [(outer, length * inner), (inner, 1), (length, inner)],
            )
        };
        let inputs: Vec<_> = operands.iter().map(rows).map(Tensor::from_view).collect();
        let sorted = self.merge_sort(&inputs, length as i64, &|builder, a, b| {
            let keys = sort.keys.iter().rev();
            keys.fold(builder.const_bool(false), |later, key| {
                is_key_less(key, a, b) | (!is_key_less(key, b, a) & later)
            })
        });
        for (place, sorted) in results.iter().zip(&sorted) {
            self.write_tensor(&rows(place), sorted);
        }
    }

    pub(super) fn lower_top_k(
        &mut self,
        top: &TopK,
        operand: &StridedView,
        results: &[StridedView],
    ) {
        let rows = |place, length| make_view(place, [(top.rows, length), (length, 1)]);
        let values = Tensor::from_view(rows(operand, top.length));
        let inputs = [values.clone(), iota(ElementType::S32, &values.sizes, 1)];
        let best = self.merge_sort(&inputs, top.count as i64, &|_, a, b| {
            is_key_less(&top.key, a, b)
        });
        for (place, best) in results.iter().zip(&best) {
            self.write_tensor(&rows(place, top.count), best);
        }
    }

    /// Sorts `inputs` along the last dimension, and returns the first `output_count` elements.
    pub(in crate::lowering::ops) fn merge_sort(
        &mut self,
        inputs: &[Tensor],
        output_count: i64,
        is_less: &IsLess<'_>,
    ) -> Vec<Tensor> {
        let (sizes, last) = (&inputs[0].sizes, inputs[0].rank() - 1);
        let ping_pong_buffers = [(); 2].map(|()| {
            let scratch =
                |input: &Tensor| self.allocate_dense(input.ty, sizes, &row_major_order(last + 1));
            inputs.iter().map(scratch).collect::<Vec<_>>()
        });
        let mut arrays = inputs.to_vec();
        let run_lengths = (0..).map(|pass| 1 << pass);
        for (run_length, outputs) in (run_lengths
            .take_while(|&run_length| run_length < sizes[last]))
        .zip(ping_pong_buffers.iter().cycle())
        {
            self.merge_runs(&arrays, outputs, run_length, output_count, is_less);
            arrays = outputs.iter().cloned().map(Tensor::from_view).collect();
        }
        let first = |array: &Tensor| array.slice_dim(last, 0, output_count);
        arrays.iter().map(first).collect()
    }

    /// Merges each pair of adjacent runs. Only the first `output_count` elements of any run are
    /// valid.
    fn merge_runs(
        &mut self,
        inputs: &[Tensor],
        outputs: &[StridedView],
        run_length: i64,
        output_count: i64,
        is_less: &IsLess,
    ) {
        let (&length, leading) = inputs[0].sizes.split_last().expect("it has a dimension");
        let b = self.create_builder();
        let row = open_axes(&b, leading);
        let start = &b.open_axis((length - 1) / (2 * run_length) + 1) * (2 * run_length);
        let offset = b.open_axis(output_count.min(2 * run_length));
        let (target, output_offset) = (start.clone().add_scaled(&offset, 1), b.emit_index(&offset));
        let [left, right] = [0, run_length].map(|skip| b.emit_index(&(start.clone() + skip)));
        let [left_count, right_count] = [left, right].map(|first| {
            (-first + length)
                .clamp_min(0)
                .clamp_max(run_length.min(output_count))
        });
        let read_at = |index: Val<'_>| {
            let index = Index::from_value(index.clamp_min(0).clamp_max(length - 1), length - 1);
            emit_elements(inputs, &b, &[&row[..], &[index]].concat(), None)
        };
        // How many of the earlier elements of the merged run come from the left one.
        let search_range = [
            (output_offset - right_count).clamp_min(0),
            output_offset.clamp_max(left_count),
        ];
        let left_taken =
            emit_binary_search(search_range, run_length.min(output_count), |left_taken| {
                !is_less(
                    &b,
                    &read_at(right + (output_offset - left_taken - 1)),
                    &read_at(left + left_taken),
                )
            });
        let (next_left, next_right) = (
            read_at(left + left_taken),
            read_at(right + (output_offset - left_taken)),
        );
        let from_right = (output_offset - left_taken).lt(right_count)
            & (left_taken.ge(left_count) | is_less(&b, &next_right, &next_left));
        let in_bounds = and_guard(None, b.emit_bounds_check(&target, length));
        let target = [&row[..], &[target]].concat();
        for (view, (left, right)) in outputs.iter().zip(next_left.into_iter().zip(next_right)) {
            view.store(
                &view.compute_offset(&target),
                left.replace_if(from_right, right),
                in_bounds,
            );
        }
        self.push_nests(b.finish(true));
    }
}
