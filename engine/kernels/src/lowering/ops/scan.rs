//! Loops that carry values along one dimension, and store something at each step.

use thunkscope_hlo::{BinaryOp, ComputationId, ElementType, InstrId, Module, Op, Scan, WindowDim};

use crate::build::{Builder, Index, LoopOrder};
use crate::lowering::Lowering;
use crate::lowering::ops::{InstructionContext, LoweringResult, to_tensors};
use crate::lowering::schedule::open_axes;
use crate::scalar::{Scalar, flatten_scalars, unflatten_scalars};
use crate::tensor::{Tensor, emit_elements};
use crate::view::{StridedView, get_remaining_dims, select_items, to_signed};

/// Up to this length, reducing each window separately is no slower, since it vectorizes.
const MAX_DIRECT_WINDOW: usize = 4;
/// Up to this length XLA adds sequentially, and beyond it in a tree.
const MAX_SEQUENTIAL_SUM: i64 = 32;

/// Maps the input elements and carried values at a point to the output elements and the next
/// carried values.
type StepFn<'a> = dyn for<'b> Fn(&'b Builder, &[Scalar<'b>], &[Index]) -> Vec<Scalar<'b>> + 'a;

#[derive(Clone, Copy)]
pub(super) struct ScanAxis {
    dimension: usize,
    is_reverse: bool,
}

impl ScanAxis {
    /// JAX writes a cumulative reduction as windows that each extend to the array's edge.
    pub fn from_window(window: &[WindowDim], sizes: &[i64]) -> Option<Self> {
        let mut window_dims = (0..window.len()).filter(|&d| window[d] != WindowDim::default());
        let dimension = window_dims
            .next()
            .filter(|_| window_dims.next().is_none())?;
        let (size, padding) = (sizes[dimension] as usize, sizes[dimension] - 1);
        let padded = |pad_low, pad_high| WindowDim {
            size,
            pad_low,
            pad_high,
            ..WindowDim::default()
        };
        let is_reverse = window[dimension] == padded(0, padding);
        (size > MAX_DIRECT_WINDOW && (is_reverse || window[dimension] == padded(padding, 0)))
            .then_some(Self {
                dimension,
                is_reverse,
            })
    }
}

impl Lowering<'_> {
    pub(super) fn lower_cumulative_reduction(
        &mut self,
        context: InstructionContext<'_>,
        axis: ScanAxis,
        to_apply: ComputationId,
    ) -> LoweringResult {
        let results = self.get_destinations(context);
        let (inputs, initial) = context.inputs.split_at(results.len());
        let sizes = select_items(
            &inputs[0].sizes,
            &get_remaining_dims(inputs[0].rank(), &[axis.dimension]),
        );
        let initial: Vec<_> = initial
            .iter()
            .map(|scalar| scalar.broadcast(&sizes, &[]))
            .collect();
        if inputs[0].sizes[axis.dimension] > MAX_SEQUENTIAL_SUM
            && is_float_sum(self.module, to_apply, self.module[to_apply].root)
        {
            self.emit_cumulative_sum(axis, inputs, &initial[0], &results);
        } else {
            let combine = self.lower_function(to_apply)?;
            self.emit_scan_loop(axis, inputs, &initial, &results, &|b, arguments, _| {
                let (next, carried) = arguments.split_at(inputs.len());
                combine.apply(b, &[carried, next].concat()).repeat(2)
            });
        }
        Ok(to_tensors(results))
    }

    pub(super) fn lower_scan(
        &mut self,
        context: InstructionContext<'_>,
        scan: &Scan,
    ) -> LoweringResult {
        let module = self.module;
        let (inputs, initial) = context
            .inputs
            .split_at(context.inputs.len() - scan.num_carries);
        let axis = ScanAxis {
            dimension: scan.dimension,
            is_reverse: scan.is_reverse,
        };
        let sizes = inputs.first().map(|first| {
            select_items(
                &first.sizes,
                &get_remaining_dims(first.rank(), &[scan.dimension]),
            )
        });
        if !sizes.is_some_and(|sizes| is_pointwise(module, scan.to_apply, &sizes)) {
            return Err(context.make_error("needs an input and a body that is elementwise"));
        }
        let results = self.get_destinations(context);
        let root = &module[module[scan.to_apply].root];
        match root.operands[..] {
            [output, carried]
                if scan.is_associative
                    && scan.num_carries == 1
                    && root.op == Op::Tuple
                    && output == carried
                    && is_float_sum(module, scan.to_apply, output) =>
            {
                self.emit_cumulative_sum(axis, inputs, &initial[0], &results);
            }
            _ => {
                let step = self.lower_function(scan.to_apply)?;
                self.emit_scan_loop(axis, inputs, initial, &results, &|b, arguments, point| {
                    step.apply_at(b, arguments, point)
                });
            }
        }
        Ok(to_tensors(results))
    }

    /// XLA adds in a tree. A sequential sum would drift from that, so it accumulates in `f64`.
    fn emit_cumulative_sum(
        &mut self,
        axis: ScanAxis,
        inputs: &[Tensor],
        initial: &Tensor,
        results: &[StridedView],
    ) {
        let [terms, initial] =
            [&inputs[0], initial].map(|tensor| [tensor.convert(ElementType::F64)]);
        self.emit_scan_loop(axis, &terms, &initial, results, &|_, x, _| {
            vec![x[0].binary(BinaryOp::Add, x[1]); 2]
        });
    }

    /// `results` are the outputs, optionally followed by the final carried values.
    fn emit_scan_loop(
        &mut self,
        axis: ScanAxis,
        inputs: &[Tensor],
        initial: &[Tensor],
        results: &[StridedView],
        step: &StepFn<'_>,
    ) {
        let rank = inputs[0].rank();
        let (outputs, final_carries): (Vec<_>, Vec<_>) =
            results.iter().partition(|view| view.sizes.len() == rank);
        let (length, sizes) = (
            inputs[0].sizes[axis.dimension],
            select_items(
                &inputs[0].sizes,
                &get_remaining_dims(rank, &[axis.dimension]),
            ),
        );
        if sizes.contains(&0) {
            return;
        }
        let store = |views: &[&StridedView], point: &[Index], elements: &[Scalar<'_>]| {
            for (view, element) in views.iter().zip(elements) {
                view.store(&view.compute_offset(point), element.convert(view.ty), None);
            }
        };
        let b = self.create_builder();
        let point = open_axes(&b, &sizes);
        let initial = emit_elements(initial, &b, &point, None);
        let carried = b.emit_loop(
            length,
            LoopOrder::Serial,
            &flatten_scalars(&initial),
            |index, carried| {
                let mut full_point = point.clone();
                full_point.insert(
                    axis.dimension,
                    if axis.is_reverse {
                        &index * -1 + (length - 1)
                    } else {
                        index
                    },
                );
                let new = step(
                    &b,
                    &[
                        emit_elements(inputs, &b, &full_point, None),
                        unflatten_scalars(&initial, carried),
                    ]
                    .concat(),
                    &point,
                );
                store(&outputs, &full_point, &new);
                flatten_scalars(&new[outputs.len()..])
            },
        );
        store(
            &final_carries,
            &point,
            &unflatten_scalars(&initial, &carried),
        );
        self.push_nests(b.finish(true));
    }
}

/// Whether an instruction adds its computation's two parameters, and they are real floats.
fn is_float_sum(module: &Module, computation: ComputationId, id: InstrId) -> bool {
    let (sum, parameters) = (&module[id], &module[computation].parameters);
    sum.op == Op::Binary(BinaryOp::Add)
        && sum.array().ty.is_float()
        && parameters.len() == 2
        && parameters
            .iter()
            .all(|parameter| sum.operands.contains(parameter))
}

/// Whether each element of a computation's results depends only on the parameters' at its index.
fn is_pointwise(module: &Module, computation: ComputationId, sizes: &[i64]) -> bool {
    let computation = &module[computation];
    let mut boundary_shapes = computation
        .parameters
        .iter()
        .chain([&computation.root])
        .flat_map(|&id| module[id].shape.arrays());
    boundary_shapes.all(|shape| to_signed(&shape.dims) == sizes)
        && computation
            .instructions
            .iter()
            .all(|&id| match &module[id].op {
                _ if sizes.is_empty() => true,
                Op::Parameter(_)
                | Op::Constant(_)
                | Op::Tuple
                | Op::GetTupleElement(_)
                | Op::Copy => true,
                Op::Broadcast { dimensions } => dimensions.is_empty(),
                op => op.is_elementwise(),
            })
}
