//! Adds to the element that each window selects, as in the gradient of pooling.

use thunkscope_hlo::{ComputationId, WindowDim};

use crate::build::Index;
use crate::lowering::Lowering;
use crate::lowering::ops::reduce::compute_window_source;
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::{emit_nested_loops, open_axes};
use crate::scalar::{Scalar, flatten_scalars, unflatten_scalars};
use crate::view::{invert_permutation, select_items};

impl Lowering<'_> {
    pub(super) fn lower_select_and_scatter(
        &mut self,
        context: InstructionContext<'_>,
        window: &[WindowDim],
        select: ComputationId,
        scatter: ComputationId,
    ) -> LoweringResult {
        let (select, scatter) = (self.lower_function(select)?, self.lower_function(scatter)?);
        let [input, source, initial] = [0, 1, 2].map(|number| &context.inputs[number]);
        let result = self.get_destinations(context).remove(0);
        self.write_tensor(&result, &initial.broadcast(&input.sizes, &[]));
        if source.element_count() == 0 || input.element_count() == 0 {
            return Ok(to_tensors(vec![result]));
        }
        let is_disjoint = |&d: &usize| {
            let extent = (window[d].size - 1).saturating_mul(window[d].window_dilation);
            extent < window[d].stride
        };
        let (disjoint, overlapping): (Vec<_>, Vec<_>) =
            result.get_memory_order().into_iter().partition(is_disjoint);
        let order = invert_permutation(&[&disjoint[..], &overlapping].concat());
        let window_sizes: Vec<_> = window
            .iter()
            .map(|dimension| dimension.size as i64)
            .collect();

        let b = self.create_builder();
        let outer = open_axes(&b, &select_items(&source.sizes, &disjoint));
        emit_nested_loops(
            &b,
            &outer,
            &select_items(&source.sizes, &overlapping),
            &[],
            &|indices, _| {
                let point = select_items(indices, &order);
                let placeholder = [Scalar::zero(&b, input.ty)];
                // The best element so far, then its offset, which is negative until one is found.
                let start = [
                    flatten_scalars(&placeholder),
                    vec![b.const_int(b.index_type(), -1)],
                ]
                .concat();
                let best =
                    emit_nested_loops(&b, &[], &window_sizes, &start, &|offsets, carried| {
                        let (coordinates, is_present) =
                            compute_window_source(&b, window, &input.sizes, &point, offsets);
                        let (best, next) = (
                            unflatten_scalars(&placeholder, carried)[0],
                            input.emit_element(&b, &coordinates, is_present),
                        );
                        let offset = carried[carried.len() - 1];
                        let is_better = offset.lt(0) | !select.apply(&b, &[best, next])[0].value;
                        let is_better =
                            is_present.map_or(is_better, |is_present| is_present & is_better);
                        let offset = offset.replace_if(
                            is_better,
                            b.emit_index(&result.compute_offset(&coordinates)),
                        );
                        best.replace_if(is_better, next)
                            .parts()
                            .chain([offset])
                            .collect()
                    });
                let offset = best[best.len() - 1];
                let (found, offset) = (
                    Some(offset.ge(0)),
                    Index::from_value(offset, result.element_span() - 1),
                );
                let arguments = [
                    result.load_in_order(&b, &offset, found),
                    source.emit_element(&b, &point, None),
                ];
                result.store(&offset, scatter.apply(&b, &arguments)[0], found);
                Vec::new()
            },
        );
        self.push_nests(b.finish(true));
        Ok(to_tensors(vec![result]))
    }
}
