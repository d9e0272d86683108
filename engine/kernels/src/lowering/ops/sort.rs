//! A stable merge sort under any comparator, for the orderings that the library does not support.

use thunkscope_hlo::{ComputationId, ElementType};

use crate::Target;
use crate::build::{Index, LoopOrder, Val};
use crate::ir::Type;
use crate::lowering::Lowering;
use crate::lowering::ops::shape::iota;
use crate::lowering::ops::{InstructionContext, LoweringResult};
use crate::lowering::schedule::open_axes;
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{get_remaining_dims, invert_permutation, row_major_order, select_items};

impl Lowering<'_> {
    pub(super) fn lower_sort(
        &mut self,
        context: InstructionContext<'_>,
        dimension: usize,
        comparator: ComputationId,
    ) -> LoweringResult {
        let is_less = self.lower_function(comparator)?;
        let rank = context.inputs[0].rank();
        let order = [get_remaining_dims(rank, &[dimension]), vec![dimension]].concat();
        let inputs: Vec<_> = context
            .inputs
            .iter()
            .map(|input| self.materialize(input).transpose(&order))
            .collect();
        let sizes = select_items(&context.inputs[0].sizes, &order);
        let length = sizes[rank - 1];
        if length == 1 || sizes.contains(&0) {
            return Ok(context.inputs.to_vec());
        }
        if self.target == Target::Gpu {
            let sorted = self.merge_sort(&inputs, length, &|builder, a, b| {
                let pairs: Vec<_> = a.iter().zip(b).flat_map(|(&a, &b)| [a, b]).collect();
                is_less.apply(builder, &pairs)[0].value
            });
            let restore = |sorted: &Tensor| sorted.transpose(&invert_permutation(&order));
            return Ok(sorted.iter().map(restore).collect());
        }
        // Indices are merged from one half of this array to the other, and back.
        let b = self.create_builder();
        let ty = if b.index_type() == Type::I32 {
            ElementType::S32
        } else {
            ElementType::S64
        };
        let ping_pong =
            self.allocate_dense(ty, &[&[2], &sizes[..]].concat(), &row_major_order(rank + 1));
        self.write_tensor(&ping_pong.slice_row(0), &iota(ty, &sizes, rank - 1));

        let pass_count = i64::from((length - 1).ilog2()) + 1;
        let row = open_axes(&b, &sizes[..rank - 1]);
        let slot = |half: Val<'_>, index: Index| {
            ping_pong.compute_offset(&[&[Index::from_value(half, 1)], &row[..], &[index]].concat())
        };
        b.emit_for_each(pass_count, LoopOrder::Serial, |pass| {
            let pass = b.emit_index(&pass);
            let (source_half, run_length) = (pass & 1, pass.literal(1) << pass);
            b.emit_loop(
                length,
                LoopOrder::Serial,
                &[pass.literal(0); 2],
                |index, heads| {
                    let target = b.emit_index(&index);
                    let start = target & -(run_length + run_length);
                    let (middle, end) = (
                        (start + run_length).clamp_max(length),
                        (start + run_length + run_length).clamp_max(length),
                    );
                    let is_run_start = target.eq(start);
                    let (left, right) = (
                        heads[0].replace_if(is_run_start, start),
                        heads[1].replace_if(is_run_start, middle),
                    );
                    let [first, second] = [left, right].map(|head| {
                        ping_pong.load_in_order(
                            &b,
                            &slot(
                                source_half,
                                Index::from_value(head.clamp_max(length - 1), length - 1),
                            ),
                            None,
                        )
                    });
                    let element = |input: &Tensor, source: Scalar<'_>| {
                        input.emit_element(
                            &b,
                            &[&row[..], &[Index::from_value(source.value, length - 1)]].concat(),
                            None,
                        )
                    };
                    let pairs: Vec<_> = inputs
                        .iter()
                        .flat_map(|input| [element(input, second), element(input, first)])
                        .collect();
                    let from_right =
                        right.lt(end) & (left.ge(middle) | is_less.apply(&b, &pairs)[0].value);
                    ping_pong.store(
                        &slot(source_half ^ 1, index),
                        first.replace_if(from_right, second),
                        None,
                    );
                    vec![
                        from_right.select(left, left + 1),
                        from_right.select(right + 1, right),
                    ]
                },
            );
        });
        self.push_nests(b.finish(false));

        let sorted = inputs.iter().map(|input| {
            let sources = Tensor::from_view(ping_pong.slice_row(pass_count % 2));
            let sorted = input.reindex(&sizes, move |b, point| {
                let (row, source) = (&point[..rank - 1], sources.emit_element(b, point, None));
                [row, &[source.to_clamped_index(length - 1)]].concat()
            });
            // Reading the sources has no guard, so no pad may read this formula.
            let sorted = self.materialize(&sorted);
            sorted.transpose(&invert_permutation(&order))
        });
        Ok(sorted.collect())
    }
}
