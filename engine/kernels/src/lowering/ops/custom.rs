//! Custom calls with known semantics.

use thunkscope_hlo::{CustomCall, ElementType};

use crate::build::math::gamma::{digamma, lgamma};
use crate::build::math::rng::threefry;
use crate::lowering::Lowering;
use crate::lowering::ops::{InstructionContext, LoweringResult};
use crate::scalar::Scalar;
use crate::tensor::Tensor;
use crate::view::to_signed;

/// Annotations, and moves between memory spaces that are the same memory here.
const IDENTITY_TARGETS: [&str; 9] = [
    "Sharding",
    "LayoutConstraint",
    "annotate_device_placement",
    "MoveToHost",
    "MoveToDevice",
    "PinToDevice",
    "Pin",
    "Unpin",
    "xla.sdy.FuncResultSharding",
];

/// The name of one of jaxlib's kernels, without its platform.
fn parse_jax_kernel_name(target: &str) -> Option<&str> {
    let (platform, name) = target.strip_suffix("_ffi")?.split_once('_')?;
    matches!(platform, "cpu" | "cu" | "hip").then_some(name)
}

impl Lowering<'_> {
    pub(super) fn lower_custom_call(
        &mut self,
        context: InstructionContext<'_>,
        call: &CustomCall,
    ) -> LoweringResult {
        let shapes: Vec<_> = context.instruction.shape.arrays().collect();
        let inputs = context.inputs;
        let shape_error =
            || context.make_error(&format!("has shapes that do not fit `{}`", call.target));
        let matches_result = |input: &Tensor, leaf: usize| {
            input.ty == shapes[leaf].ty && input.sizes == to_signed(&shapes[leaf].dims)
        };
        match call.target.as_str() {
            target if IDENTITY_TARGETS.contains(&target) => {
                let shapes_match = inputs.len() == shapes.len()
                    && inputs
                        .iter()
                        .zip(0..)
                        .all(|(input, leaf)| matches_result(input, leaf));
                shapes_match
                    .then(|| inputs.to_vec())
                    .ok_or_else(shape_error)
            }
            "AllocateBuffer" | "CreateBuffer" | "NopReturnToken" | "dce_sink" => Ok(shapes
                .iter()
                .zip(0..)
                .map(|(shape, leaf)| self.create_uninitialized(context, leaf, shape))
                .collect()),
            target if matches!(parse_jax_kernel_name(target), Some("lgamma" | "digamma")) => {
                if (inputs.len(), shapes.len()) != (1, 1)
                    || !inputs[0].ty.is_float()
                    || !matches_result(&inputs[0], 0)
                {
                    return Err(shape_error());
                }
                let (ty, function) = (
                    inputs[0].ty,
                    if target.contains("lgamma") {
                        lgamma
                    } else {
                        digamma
                    },
                );
                Ok(vec![Tensor::zip(ty, inputs, move |_, x| {
                    Scalar::from_float(ty, function(x[0].convert(ElementType::F64).value))
                })])
            }
            // XLA's stateful random numbers differ from run to run, so any seed is valid.
            "GetRngSeed" => Ok(shapes
                .iter()
                .map(|shape| Tensor::splat(shape.ty, &to_signed(&shape.dims), 0.0))
                .collect()),
            target if parse_jax_kernel_name(target) == Some("threefry2x32") => {
                let is_word = |input: &Tensor| {
                    input.ty == ElementType::U32
                        && matches_result(input, 0)
                        && matches_result(input, 1)
                };
                if (inputs.len(), shapes.len()) != (4, 2) || !inputs.iter().all(is_word) {
                    return Err(shape_error());
                }
                let word = |word: usize| {
                    Tensor::zip(ElementType::U32, inputs, move |_, x| {
                        Scalar::new(
                            ElementType::U32,
                            threefry([x[0].value, x[1].value], [x[2].value, x[3].value])[word],
                        )
                    })
                };
                Ok(vec![word(0), word(1)])
            }
            target => self
                .lower_library_call(context)?
                .ok_or_else(|| context.make_error(&format!("has the unknown target `{target}`"))),
        }
    }
}
