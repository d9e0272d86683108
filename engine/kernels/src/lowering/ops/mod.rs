//! The lowering of each operation.
//!
//! A value is the list of its array leaves. Most operations only build formulas. Those that have
//! their own loops, such as reductions, add stages immediately and return tensors that are in
//! memory.

mod bitcast;
mod collective;
mod computation;
mod contract;
mod custom;
mod gpu;
mod indexing;
mod library;
mod normalize;
mod random;
mod reduce;
mod scan;
mod scatter;
mod select_and_scatter;
mod shape;
mod sort;

use std::sync::Arc;

use thunkscope_hlo::{BinaryOp, ElementType, InstrId, Instruction, Literal, Op};

use crate::Unsupported;
use crate::ir::Buffer;
use crate::lowering::{Lowering, require_static};
use crate::scalar::Scalar;
use crate::tensor::{Tensor, emit_elements};
use crate::view::{StridedView, to_signed};

pub(crate) use crate::lowering::ops::bitcast::pack_write;
pub(crate) use crate::lowering::ops::computation::OutputDestination;

type LoweringResult = Result<Vec<Tensor>, Unsupported>;

/// An instruction, with its operands' leaves and the destinations of its result leaves.
#[derive(Clone, Copy)]
struct InstructionContext<'a> {
    id: InstrId,
    instruction: &'a Instruction,
    inputs: &'a [Tensor],
    destinations: &'a [Option<OutputDestination>],
}

impl InstructionContext<'_> {
    fn result_type(&self) -> ElementType {
        self.instruction.array().ty
    }

    fn result_sizes(&self) -> Vec<i64> {
        to_signed(&self.instruction.array().dims)
    }

    fn get_destination(&self, leaf: usize) -> Option<&OutputDestination> {
        self.destinations.get(leaf)?.as_ref()
    }

    fn make_error(&self, reason: &str) -> Unsupported {
        let Instruction { name, op, .. } = self.instruction;
        Unsupported(format!("`{}` ({name}) {reason}", op.name()))
    }
}

fn to_tensors(views: Vec<StridedView>) -> Vec<Tensor> {
    views.into_iter().map(Tensor::from_view).collect()
}

impl Lowering<'_> {
    /// Lowers instruction `id`. `is_fusible_product` marks the operands that are multiplications
    /// with no other user.
    pub fn lower_instruction(
        &mut self,
        id: InstrId,
        operands: &[Vec<Tensor>],
        destinations: &[Option<OutputDestination>],
        is_fusible_product: &[bool],
    ) -> LoweringResult {
        let instruction = &self.module[id];
        if let Op::GetTupleElement(index) = instruction.op {
            return Ok(operands[0]
                [computation::get_leaf_range(&self.module.get_operand(id, 0).shape, index)]
            .to_vec());
        }
        require_static(&instruction.shape)?;
        let inputs = operands.concat();
        let context = InstructionContext {
            id,
            instruction,
            inputs: &inputs,
            destinations,
        };
        if let Some(tensor) = lower_elementwise(context, is_fusible_product)
            .or_else(|| self.lower_data_movement(context))
        {
            return Ok(vec![tensor]);
        }
        match &instruction.op {
            Op::Constant(Some(literal)) => Ok(vec![self.lower_constant(literal)]),
            Op::Constant(None) => {
                Err(context.make_error("was left out of the dump; add --xla_dump_large_constants"))
            }
            Op::Tuple | Op::Copy | Op::Domain | Op::OptBarrier | Op::AddDependency => Ok(inputs),
            Op::AfterAll => Ok(Vec::new()),
            Op::Fusion { computation, .. } | Op::Call { computation, .. } => {
                self.lower_computation(*computation, operands, destinations)
            }
            Op::Conditional { branches } => self.lower_conditional(branches, operands),
            Op::Map { to_apply } => {
                let function = self.lower_function(*to_apply)?;
                Ok(vec![Tensor::zip(
                    context.result_type(),
                    &inputs,
                    move |b, x| function.apply(b, x)[0],
                )])
            }
            Op::DynamicUpdateSlice => Ok(vec![self.lower_update_slice(context)]),
            _ if self.is_in_function => {
                Err(context.make_error("cannot be part of a reducer or a comparator"))
            }
            _ => self.lower_staged_op(context),
        }
    }

    /// Lowers the operations that have their own stages.
    fn lower_staged_op(&mut self, context: InstructionContext<'_>) -> LoweringResult {
        match &context.instruction.op {
            Op::Reduce {
                dimensions,
                to_apply,
            } => self.lower_reduce(context, dimensions, *to_apply),
            Op::ReduceWindow { window, to_apply } => {
                self.lower_reduce_window(context, window, *to_apply)
            }
            Op::SelectAndScatter {
                window,
                select,
                scatter,
            } => self.lower_select_and_scatter(context, window, *select, *scatter),
            Op::Scan(scan) => self.lower_scan(context, scan),
            Op::Scatter(scatter) => self.lower_scatter(context, scatter),
            Op::Sort {
                dimension,
                comparator,
                ..
            } => match self.lower_library_call(context)? {
                Some(results) => Ok(results),
                None => self.lower_sort(context, *dimension, *comparator),
            },
            Op::Dot(dims) => self.lower_dot(context, dims),
            Op::RaggedDot {
                dims,
                lhs_ragged_dim,
                rhs_group_dim,
            } => self.lower_ragged_dot(context, dims, *lhs_ragged_dim, *rhs_group_dim),
            Op::ScaledDot(dims) => self.lower_scaled_dot(context, dims),
            Op::Convolution(convolution) => self.lower_convolution(context, convolution),
            Op::TopK { .. } | Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve(_) => self
                .lower_library_call(context)?
                .ok_or_else(|| context.make_error("is not supported for these types")),
            Op::CustomCall(call) => self.lower_custom_call(context, call),
            Op::BatchNormInference {
                epsilon_bits,
                feature_index,
            }
            | Op::BatchNormTraining {
                epsilon_bits,
                feature_index,
            }
            | Op::BatchNormGrad {
                epsilon_bits,
                feature_index,
            } => Ok(self.lower_batch_norm(
                context,
                f32::from_bits(*epsilon_bits).into(),
                *feature_index,
            )),
            Op::RngBitGenerator(algorithm) => self.lower_rng_bit_generator(context, *algorithm),
            Op::Rng(distribution) => self.lower_rng(context, *distribution),
            Op::RngGetAndUpdateState { delta } => {
                self.lower_rng_get_and_update_state(context, *delta)
            }
            Op::Collective(collective) => self.lower_collective(context, collective),
            Op::PartitionId | Op::ReplicaId => Ok(vec![self.lower_device_id(context)]),
            _ => Err(context.make_error("is not supported")),
        }
    }

    /// Returns the destination view of each result leaf.
    fn get_destinations(&mut self, context: InstructionContext<'_>) -> Vec<StridedView> {
        let leaves = context.instruction.shape.arrays().enumerate();
        leaves
            .map(|(leaf, shape)| self.get_destination(shape, context.get_destination(leaf)))
            .collect()
    }

    pub fn lower_constant(&self, literal: &Arc<Literal>) -> Tensor {
        let (ty, bytes) = (literal.ty(), literal.bytes());
        let mut elements = bytes.chunks_exact(ty.bytes());
        let first = elements.next().unwrap_or_default().to_vec();
        if elements.all(|element| element == first) {
            return Tensor::new(ty, &to_signed(literal.dims()), [], move |b, _, _| {
                Scalar::from_le_bytes(b, ty, &first)
            });
        }
        Tensor::from_view(StridedView {
            offset: (self.kernel_state.borrow_mut().intern_constant(bytes) / ty.bytes() as u64)
                as i64,
            ..StridedView::from_shape(Buffer::Constants, &literal.shape())
        })
    }

    /// Inside a kernel, every branch is computed and one result is selected.
    fn lower_conditional(
        &mut self,
        branches: &[thunkscope_hlo::ComputationId],
        operands: &[Vec<Tensor>],
    ) -> LoweringResult {
        let arguments = operands[1..].chunks(1);
        let results = branches
            .iter()
            .zip(arguments)
            .map(|(&branch, argument)| self.lower_without_stages(branch, argument));
        let results = results.collect::<Result<Vec<_>, _>>()?;
        let leaves = (0..results[0].len()).map(|leaf| {
            let choices: Vec<_> = results.iter().map(|result| result[leaf].clone()).collect();
            let (selector, captured) = (operands[0][0].clone(), choices.clone());
            Tensor::new(
                choices[0].ty,
                &choices[0].sizes,
                choices.iter().chain(&operands[0]),
                move |b, point, guard| {
                    let (selector, choices) = (
                        selector.emit_scalar(b),
                        emit_elements(&captured, b, point, guard),
                    );
                    let (&last, earlier) = choices.split_last().expect("there is a branch");
                    earlier
                        .iter()
                        .zip(0..)
                        .fold(last, |selected, (&choice, number)| match selector.ty {
                            ElementType::Pred => selected.replace_if(selector.value, choice),
                            _ => selected.replace_if(selector.value.eq(number), choice),
                        })
                },
            )
        });
        Ok(leaves.collect())
    }
}

fn lower_elementwise(
    context: InstructionContext<'_>,
    is_fusible_product: &[bool],
) -> Option<Tensor> {
    let (ty, inputs) = (context.instruction.shape.as_array()?.ty, context.inputs);
    Some(match context.instruction.op {
        Op::Unary(op) => Tensor::zip(ty, inputs, move |_, x| x[0].unary(op)),
        Op::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract))
            if matches!(ty, ElementType::F32 | ElementType::F64)
                && is_fusible_product.contains(&true) =>
        {
            // XLA's compiler fuses these too, which saves a rounding.
            let is_left_product = is_fusible_product[0];
            Tensor::zip(ty, inputs, move |_, x| {
                let (a, b) = (x[0].value, x[1].value);
                let signed = |x| {
                    if op == BinaryOp::Add {
                        x
                    } else {
                        std::ops::Neg::neg(x)
                    }
                };
                let fused = match is_left_product {
                    true => a.as_product().map(|(p, q)| p.fma(q, signed(b))),
                    false => b.as_product().map(|(p, q)| p.fma(signed(q), a)),
                };
                fused.map_or_else(|| x[0].binary(op, x[1]), |sum| Scalar::new(ty, sum))
            })
        }
        Op::Binary(op) => Tensor::zip(ty, inputs, move |_, x| x[0].binary(op, x[1])),
        Op::Compare {
            direction,
            total_order,
        } => Tensor::zip(ty, inputs, move |_, x| {
            Scalar::from_pred(x[0].compare(direction, total_order, x[1]))
        }),
        Op::Select => Tensor::zip(ty, inputs, |_, x| x[2].replace_if(x[0].value, x[1])),
        Op::Clamp => Tensor::zip(ty, inputs, |_, x| {
            x[1].binary(BinaryOp::Maximum, x[0])
                .binary(BinaryOp::Minimum, x[2])
        }),
        Op::Fma => Tensor::zip(ty, inputs, |_, x| x[0].fma(x[1], x[2])),
        Op::Convert => inputs[0].convert(ty),
        Op::StochasticConvert => Tensor::zip(ty, inputs, move |_, x| {
            x[0].convert_stochastically(x[1], ty)
        }),
        Op::ReducePrecision {
            exponent_bits,
            mantissa_bits,
        } => Tensor::zip(ty, inputs, move |_, x| {
            x[0].reduce_precision(exponent_bits, mantissa_bits)
        }),
        _ => return None,
    })
}
