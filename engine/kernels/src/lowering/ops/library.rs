//! Lowers an instruction to a library call, with its arrays in the types and layouts that the
//! library requires.

use std::f64::consts::FRAC_2_PI;

use thunkscope_hlo::{BinaryOp, ElementType};
use thunkscope_library::{
    Activation, Epilogue, OperandLayout, PreferredLayout, plan_call_with_layout,
};

use crate::build::math::complex::Complex;
use crate::build::math::exponential;
use crate::lowering::Lowering;
use crate::lowering::ops::InstructionContext;
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::{StridedView, to_signed};
use crate::{LibraryCall, Stage, Target, Unsupported};

fn get_preferred_strides(view: Option<&StridedView>) -> Option<Vec<usize>> {
    let view = view.filter(|view| !view.is_packed && view.element_span() > 0)?;
    Some(view.strides.iter().map(|&stride| stride as usize).collect())
}

fn matches_layout(view: &StridedView, layout: &OperandLayout) -> bool {
    !view.is_packed && view.ty == layout.element && view.has_strides(&to_signed(&layout.strides))
}

impl Lowering<'_> {
    /// The results, or `None` if no library runs this instruction.
    pub(super) fn lower_library_call(
        &mut self,
        context: InstructionContext<'_>,
    ) -> Result<Option<Vec<Tensor>>, Unsupported> {
        let shapes: Vec<_> = context.instruction.shape.arrays().collect();
        let destination = |leaf| {
            context
                .get_destination(leaf)
                .map(|destination| &destination.view)
        };
        let preferred_layout = PreferredLayout {
            operands: context
                .inputs
                .iter()
                .map(|input| get_preferred_strides(input.view.as_ref()))
                .collect(),
            results: (0..shapes.len())
                .map(|leaf| get_preferred_strides(destination(leaf)))
                .collect(),
        };
        let plan = plan_call_with_layout(self.module, context.id, &preferred_layout);
        let Some(plan) =
            plan.map_err(|error| context.make_error(&format!("cannot run: {error}")))?
        else {
            return Ok(None);
        };

        let operands = plan.operands.iter().map(|layout| {
            let input = &context.inputs[layout.index];
            input
                .view
                .clone()
                .filter(|view| matches_layout(view, layout))
                .unwrap_or_else(|| {
                    let view = self.allocate_for_layout(layout);
                    self.write_tensor(&view, &input.convert(layout.element));
                    view
                })
        });
        let operands: Vec<_> = operands.collect();
        let results = plan.results.iter().map(|layout| {
            let is_alias_safe = |view: &StridedView| {
                operands.iter().enumerate().all(|(number, operand)| {
                    let is_disjoint = operand.buffer != view.buffer
                        && self.get_overlap(operand.buffer, view.buffer).is_none();
                    is_disjoint
                        || (layout.may_alias == Some(number)
                            && operand.sizes == view.sizes
                            && self.is_same_memory(operand, view))
                })
            };
            let direct = destination(layout.index).filter(|view| {
                matches_layout(view, layout) && is_alias_safe(view) && plan.epilogue.is_none()
            });
            direct
                .cloned()
                .unwrap_or_else(|| self.allocate_for_layout(layout))
        });
        let results: Vec<_> = results.collect();
        let is_done = results.iter().all(|view| view.element_span() == 0)
            || (self.target == Target::Gpu
                && self.expand_library_call(&plan.call, &operands, &results));
        if !is_done {
            self.push_stage(Stage::Library(LibraryCall {
                call: plan.call,
                operands: operands.iter().map(StridedView::to_buffer_slice).collect(),
                results: results.iter().map(StridedView::to_buffer_slice).collect(),
            }));
        }

        let mut leaves = vec![None; shapes.len()];
        for (layout, view) in plan.results.iter().zip(results) {
            let mut result = Tensor::from_view(view);
            if let Some(epilogue) = &plan.epilogue {
                let sum = apply_epilogue_sum(epilogue, &result, context.inputs);
                result = apply_activation(epilogue.activation, &sum);
                if let Some(leaf) = epilogue.auxiliary {
                    leaves[leaf] = Some(sum);
                }
            }
            leaves[layout.index] = Some(result);
        }
        let leaves = leaves
            .into_iter()
            .zip(shapes)
            .enumerate()
            .map(|(number, (leaf, shape))| match leaf {
                Some(leaf) => leaf.convert(shape.ty),
                None => self.create_uninitialized(context, number, shape),
            });
        Ok(Some(leaves.collect()))
    }

    fn allocate_for_layout(&mut self, layout: &OperandLayout) -> StridedView {
        self.allocate_strided(
            layout.element,
            &to_signed(&layout.dimensions),
            to_signed(&layout.strides),
        )
    }

    /// A result that nothing reads before writing it, such as a workspace.
    pub(super) fn create_uninitialized(
        &self,
        context: InstructionContext<'_>,
        leaf: usize,
        shape: &thunkscope_hlo::ArrayShape,
    ) -> Tensor {
        match context.get_destination(leaf) {
            Some(destination) => Tensor::from_view(destination.view.clone()),
            None => Tensor::splat(shape.ty, &to_signed(&shape.dims), 0.0),
        }
    }
}

/// `scale × result + factor × addend + bias`.
fn apply_epilogue_sum(epilogue: &Epilogue, result: &Tensor, inputs: &[Tensor]) -> Tensor {
    let ty = result.ty;
    let addend = epilogue
        .addend
        .map(|(operand, factor)| (inputs[operand].clone(), factor));
    let bias = epilogue
        .bias
        .map(|(operand, dimension)| (inputs[operand].broadcast(&result.sizes, &[dimension]), 1.0));
    let (terms, factors): (Vec<_>, Vec<_>) = addend.into_iter().chain(bias).unzip();
    let (re, im) = epilogue.scale;
    Tensor::zip(ty, &[vec![result.clone()], terms].concat(), move |b, x| {
        let [re, im] = [re, im].map(|part| Scalar::from_f64(b, ElementType::F64, part).value);
        let scale = Scalar::from_complex(ElementType::C128, Complex { re, im }).convert(ty);
        let terms = x[1..].iter().zip(&factors);
        terms.fold(
            x[0].binary(BinaryOp::Multiply, scale),
            |sum, (term, &factor)| term.convert(ty).fma(Scalar::from_f64(b, ty, factor), sum),
        )
    })
}

fn apply_activation(activation: Activation, input: &Tensor) -> Tensor {
    let ty = input.ty;
    let float = if ty == ElementType::F64 {
        ty
    } else {
        ElementType::F32
    };
    Tensor::zip(ty, std::slice::from_ref(input), move |_, inputs| {
        let x = inputs[0].convert(float).value;
        let result = match activation {
            Activation::Identity => return inputs[0],
            Activation::Relu => x.clamp_min(0.0),
            Activation::Relu6 => x.clamp_min(0.0).clamp_max(6.0),
            Activation::LeakyRelu(slope) => x.gt(0.0).select(x, x * slope),
            Activation::Elu => x.gt(0.0).select(x, exponential::exp_minus_one(x)),
            Activation::Gelu => {
                let inner = (x * x * 0.044715).fma(x, x) * FRAC_2_PI.sqrt();
                exponential::tanh(inner).fma(0.5, 0.5) * x
            }
            Activation::Silu => x * exponential::logistic(x),
        };
        Scalar::new(float, result).convert(ty)
    })
}
