//! Estimates an instruction's cost from shapes alone.

use thunkscope_hlo::{BinaryOp, ComputationId, InstrId, Instruction, Module, Op, Shape, UnaryOp};

use crate::Cost;

/// Returns the same values as [`Kernel::cost`](crate::Kernel::cost), without lowering.
pub fn estimate_cost(module: &Module, id: InstrId) -> Cost {
    let instruction = &module[id];
    let operands = instruction
        .operands
        .iter()
        .map(|&operand| count_bytes(&module[operand].shape));
    let (bytes_read, bytes_written) = match instruction.op {
        Op::Fusion { computation, .. } => {
            let read_limits = estimate_bytes_read(module, computation);
            let first = module[computation].instructions[0].index();
            let parameters = module[computation].parameters.iter();
            let read = operands
                .zip(parameters)
                .map(|(full_size, id)| full_size.min(read_limits[id.index() - first]));
            (
                saturating_sum(read),
                estimate_bytes_written(module, module[computation].root),
            )
        }
        _ => {
            let read = operands.enumerate().map(|(operand_index, full_size)| {
                full_size.min(estimate_operand_bytes_read(module, id, operand_index))
            });
            (saturating_sum(read), estimate_bytes_written(module, id))
        }
    };
    Cost {
        bytes_read,
        bytes_written,
        flops: estimate_flops(module, id),
    }
}

/// The cost of moving one byte, and of one operation of a matrix product, in elementwise operations.
const BYTE_COST: f64 = 0.5;
const PRODUCT_FLOP_COST: f64 = 0.25;
const DIVISION_COST: f64 = 4.0;
const TRANSCENDENTAL_COST: f64 = 16.0;

/// The relative cost of each instruction in `fusion` and in the fusions nested in it. Instructions
/// that cost nothing are omitted, and the result is empty if `fusion` is another operation.
pub fn estimate_fused_costs(module: &Module, fusion: InstrId) -> Vec<(InstrId, f64)> {
    let mut costs = Vec::new();
    if let Op::Fusion { computation, .. } = module[fusion].op {
        add_fused_costs(module, computation, BYTE_COST, &mut costs);
    }
    costs
}

/// `byte_cost` applies to the parameters and results, which a nested fusion keeps in registers.
fn add_fused_costs(
    module: &Module,
    computation: ComputationId,
    byte_cost: f64,
    costs: &mut Vec<(InstrId, f64)>,
) {
    let windows = estimate_bytes_read(module, computation);
    let (instructions, root) = (&module[computation].instructions, module[computation].root);
    let first = instructions[0].index();
    // The cost of memory traffic, which views pass on to their first user.
    let mut traffic = vec![0.0; instructions.len()];
    let mut is_result = vec![false; instructions.len()];
    is_result[root.index() - first] = true;
    for &id in instructions.iter().rev() {
        if is_result[id.index() - first] && matches!(module[id].op, Op::Tuple | Op::Bitcast) {
            is_result[id.index() - first] = false;
            (module[id].operands.iter()).for_each(|it| is_result[it.index() - first] = true);
        }
    }
    for (index, &id) in instructions.iter().enumerate() {
        let instruction = &module[id];
        let size = count_bytes(&instruction.shape);
        let used_bytes = size.min(windows[index]) as f64;
        let mut cost: f64 = (instruction.operands.iter())
            .map(|operand| std::mem::take(&mut traffic[operand.index() - first]))
            .sum();
        if is_result[index] {
            cost += estimate_bytes_written(module, id) as f64 * byte_cost;
        }
        match instruction.op {
            Op::Parameter(_) => traffic[index] = used_bytes * byte_cost,
            Op::Bitcast
            | Op::Reshape
            | Op::Broadcast { .. }
            | Op::Tuple
            | Op::GetTupleElement(_)
                if !is_result[index] =>
            {
                traffic[index] = cost;
            }
            Op::Fusion { computation, .. } => {
                let start = costs.len();
                add_fused_costs(module, computation, 0.0, costs);
                let nested_cost: f64 = costs[start..].iter().map(|it| it.1).sum();
                (costs[start..].iter_mut()).for_each(|it| it.1 *= 1.0 + cost / nested_cost);
            }
            _ => {
                cost += estimate_arithmetic(module, id) * used_bytes / size.max(1) as f64;
                costs.extend((cost > 0.0).then_some((id, cost)));
            }
        }
    }
}

/// The cost of computing all elements of `id`, in elementwise operations.
fn estimate_arithmetic(module: &Module, id: InstrId) -> f64 {
    use UnaryOp::*;
    let flop_cost = match &module[id].op {
        Op::Dot(_) | Op::ScaledDot(_) | Op::RaggedDot { .. } | Op::Convolution(_) => {
            PRODUCT_FLOP_COST
        }
        Op::Unary(Sqrt | Rsqrt) | Op::Binary(BinaryOp::Divide | BinaryOp::Remainder) => {
            DIVISION_COST
        }
        Op::Unary(
            Abs | Ceil | Clz | Floor | Imag | IsFinite | Negate | Not | Popcnt | Real
            | RoundNearestAfz | RoundNearestEven | Sign,
        ) => 1.0,
        Op::Unary(_) | Op::Binary(BinaryOp::Power | BinaryOp::Atan2) => TRANSCENDENTAL_COST,
        // These compute an index or a conversion for each element.
        Op::Gather(_)
        | Op::Transpose { .. }
        | Op::Reverse { .. }
        | Op::Concatenate { .. }
        | Op::Pad(_)
        | Op::Convert => return count_elements(&module[id].shape) as f64,
        _ => 1.0,
    };
    estimate_flops(module, id) as f64 * flop_cost
}

fn saturating_sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

fn saturating_product(sizes: impl IntoIterator<Item = usize>) -> u64 {
    sizes
        .into_iter()
        .fold(1, |product, size| product.saturating_mul(size as u64))
}

fn count_bytes(shape: &Shape) -> u64 {
    shape.byte_size() as u64
}

/// The element count of the first array in `shape`.
fn count_elements(shape: &Shape) -> u64 {
    shape
        .arrays()
        .next()
        .map_or(0, |array| array.element_count() as u64)
}

/// The maximum number of bytes that instruction `id` reads from `operand`.
fn estimate_operand_bytes_read(module: &Module, id: InstrId, operand: usize) -> u64 {
    let instruction = &module[id];
    match instruction.op {
        Op::Slice(_) | Op::DynamicSlice | Op::Gather(_) if operand == 0 => {
            count_bytes(&instruction.shape)
        }
        Op::DynamicUpdateSlice if operand == 0 => 0,
        Op::Scatter(_) if operand < instruction.operands.len() / 2 => count_bytes(
            &module
                .get_operand(id, operand + instruction.operands.len() / 2 + 1)
                .shape,
        ),
        _ => u64::MAX,
    }
}

/// For each instruction of `computation`, the maximum number of its result bytes that its users
/// read.
fn estimate_bytes_read(module: &Module, computation: ComputationId) -> Vec<u64> {
    let computation = &module[computation];
    let first = computation.instructions[0].index();
    let mut read_limits = vec![0u64; computation.instructions.len()];
    read_limits[computation.root.index() - first] = u64::MAX;
    for &id in computation.instructions.iter().rev() {
        let Instruction { op, operands, .. } = &module[id];
        let result_bytes_read = read_limits[id.index() - first];
        let is_pass_through = op.is_elementwise()
            || matches!(
                op,
                Op::Bitcast | Op::Reshape | Op::Transpose { .. } | Op::Copy
            );
        for (operand_index, operand) in operands.iter().enumerate() {
            let read = if is_pass_through {
                result_bytes_read
            } else {
                estimate_operand_bytes_read(module, id, operand_index)
            };
            read_limits[operand.index() - first] =
                read_limits[operand.index() - first].saturating_add(read);
        }
    }
    read_limits
}

/// The bytes written to make an instruction's result, if updates are in place.
fn estimate_bytes_written(module: &Module, root: InstrId) -> u64 {
    let (mut pending, mut sum) = (vec![root], 0u64);
    while let Some(id) = pending.pop() {
        let Instruction {
            op,
            operands,
            shape,
            ..
        } = &module[id];
        let operand_bytes = |range: &[InstrId]| {
            saturating_sum(range.iter().map(|&id| count_bytes(&module[id].shape)))
        };
        sum = sum.saturating_add(match op {
            Op::Tuple | Op::Bitcast => {
                pending.extend(operands);
                0
            }
            Op::DynamicUpdateSlice => operand_bytes(&operands[1..2]),
            Op::Scatter(_) => {
                operand_bytes(&operands[operands.len() / 2 + 1..]).min(count_bytes(shape))
            }
            _ => count_bytes(shape),
        });
    }
    sum
}

/// Each elementwise operation counts once for each element, and a multiply-add twice.
fn estimate_flops(module: &Module, id: InstrId) -> u64 {
    let Instruction {
        op,
        shape,
        operands,
        ..
    } = &module[id];
    let operand = |operand_index: usize| &module.get_operand(id, operand_index).shape;
    let dims = |operand_index: usize| {
        operands
            .get(operand_index)
            .and_then(|&id| module[id].shape.as_array())
            .map_or(&[][..], |array| &array.dims)
    };
    let get_last_dim =
        |operand_index: usize| dims(operand_index).last().map_or(1, |&size| size as u64);
    let levels = |length: u64| u64::from(length.max(2).ilog2());
    let flops_per_element = match op {
        Op::Fusion { computation, .. } | Op::Call { computation, .. } => {
            return saturating_sum(
                module[*computation]
                    .instructions
                    .iter()
                    .map(|&id| estimate_flops(module, id)),
            );
        }
        Op::Reduce { .. } | Op::Scan(_) | Op::TopK { .. } if !operands.is_empty() => {
            return count_elements(operand(0));
        }
        Op::Scatter(_) => return count_elements(operand(operands.len() - 1)),
        Op::Convert => 0,
        Op::Fma => 2,
        _ if op.is_elementwise() => 1,
        Op::Dot(dot) | Op::ScaledDot(dot) | Op::RaggedDot { dims: dot, .. } => {
            saturating_product(dot.lhs_contracting.iter().map(|&d| dims(0)[d]).chain([2]))
        }
        Op::Convolution(convolution) => {
            2 * count_elements(operand(1))
                / dims(1)[convolution.dims.kernel_output_feature].max(1) as u64
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            saturating_product(window.iter().map(|d| d.size))
        }
        Op::Sort { dimension, .. } => levels(dims(0)[*dimension] as u64),
        Op::Fft { lengths, .. } => 5 * levels(saturating_product(lengths.iter().copied())),
        Op::Cholesky { .. } => get_last_dim(0).div_ceil(3),
        Op::TriangularSolve(_) => get_last_dim(0),
        Op::BatchNormInference { .. } | Op::BatchNormTraining { .. } | Op::BatchNormGrad { .. } => {
            6
        }
        Op::CustomCall(call) if call.target.starts_with("__cublas") => {
            // The contracted size, from m k × k n = m n × k² with the batch divided out.
            let [lhs, rhs] = [0, 1].map(|operand_index| {
                saturating_product(dims(operand_index).iter().copied()) as f64
            });
            let batch = saturating_product(dims(0).iter().rev().skip(2).copied()) as f64;
            2 * (lhs * rhs / batch / count_elements(shape) as f64)
                .sqrt()
                .round() as u32 as u64
        }
        Op::CustomCall(call)
            if call.target.starts_with("lapack_") || call.target.starts_with("cusolver_") =>
        {
            get_last_dim(0)
        }
        _ => 0,
    };
    count_elements(shape).saturating_mul(flops_per_element)
}
