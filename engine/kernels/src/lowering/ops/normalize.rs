//! Batch normalization, from sums and elementwise formulas.

use thunkscope_hlo::{BinaryOp, ElementType, Op};

use crate::build::Val;
use crate::lowering::Lowering;
use crate::lowering::ops::InstructionContext;
use crate::lowering::schedule::Combiner;
use crate::scalar::{Scalar, flatten_scalars};
use crate::tensor::Tensor;
use crate::view::get_remaining_dims;

/// Applies a formula to floats of one type.
fn map_floats(
    inputs: &[&Tensor],
    body: impl for<'b> Fn(&[Val<'b>]) -> Val<'b> + 'static,
) -> Tensor {
    let (ty, inputs): (_, Vec<_>) = (inputs[0].ty, inputs.iter().copied().cloned().collect());
    Tensor::zip(ty, &inputs, move |_, x| {
        Scalar::new(ty, body(&flatten_scalars(x)))
    })
}

impl Lowering<'_> {
    pub(super) fn lower_batch_norm(
        &mut self,
        context: InstructionContext<'_>,
        epsilon: f64,
        feature: usize,
    ) -> Vec<Tensor> {
        let ty = if context.inputs[0].ty == ElementType::F64 {
            ElementType::F64
        } else {
            ElementType::F32
        };
        let inputs: Vec<_> = context
            .inputs
            .iter()
            .map(|input| input.convert(ty))
            .collect();
        let (x, scale) = (&inputs[0], &inputs[1]);
        let count = x.element_count() as f64 / x.sizes[feature] as f64;
        let broadcast_feature = |vector: &Tensor| vector.broadcast(&x.sizes, &[feature]);
        let mean = |sum: &Tensor| map_floats(&[sum], move |v| v[0] / count);
        let divide_by_deviation = |x: &Tensor, variance: &Tensor| {
            map_floats(&[x, variance], move |v| v[0] / (v[1] + epsilon).sqrt())
        };
        let centred = |mean: &Tensor| map_floats(&[x, &broadcast_feature(mean)], |v| v[0] - v[1]);
        let normalized = |mean: &Tensor, variance: &Tensor| {
            let factor = broadcast_feature(&divide_by_deviation(scale, variance));
            map_floats(
                &[&centred(mean), &factor, &broadcast_feature(&inputs[2])],
                |v| v[0].fma(v[1], v[2]),
            )
        };
        let mut sum = |terms: &Tensor| {
            let results = [self.allocate_dense(ty, &scale.sizes, &[0])];
            let (add, zero) = (
                Combiner::Unordered(vec![BinaryOp::Add]),
                Tensor::splat(ty, &scale.sizes, 0.0),
            );
            self.reduce_into(
                &results,
                std::slice::from_ref(terms),
                &get_remaining_dims(x.rank(), &[feature]),
                &add,
                &[zero],
            );
            Tensor::from_view(results[0].clone())
        };
        let results = match context.instruction.op {
            Op::BatchNormInference { .. } => vec![normalized(&inputs[3], &inputs[4])],
            Op::BatchNormTraining { .. } => {
                let batch_mean = mean(&sum(x));
                let variance = mean(&sum(&map_floats(&[&centred(&batch_mean)], |v| v[0] * v[0])));
                vec![normalized(&batch_mean, &variance), batch_mean, variance]
            }
            _ => {
                let (variance, gradient) = (&inputs[3], &inputs[4]);
                let standardized =
                    divide_by_deviation(&centred(&inputs[2]), &broadcast_feature(variance));
                let offset_gradient = sum(gradient);
                let scale_gradient = sum(&map_floats(&[gradient, &standardized], |v| v[0] * v[1]));
                let [factor, shift, slope] = [
                    divide_by_deviation(scale, variance),
                    mean(&offset_gradient),
                    mean(&scale_gradient),
                ]
                .map(|vector| broadcast_feature(&vector));
                let input_gradient =
                    map_floats(&[&factor, gradient, &shift, &standardized, &slope], |v| {
                        v[0] * (v[1] - v[2] - v[3] * v[4])
                    });
                vec![input_gradient, scale_gradient, offset_gradient]
            }
        };
        let shapes = context.instruction.shape.arrays();
        results
            .iter()
            .zip(shapes)
            .map(|(result, shape)| result.convert(shape.ty))
            .collect()
    }
}
