//! The checks that keep every access through a [`Buffers`] in bounds.
//!
//! - Each value is within its allocation, and is aligned and large enough for every shape under
//!   which an instruction accesses it.
//! - A value keeps its layout through tuples, calls and loops.
//! - Arguments and constants are in allocations of their kind, and nothing writes a constant
//!   allocation.
//! - A thunk's result overlaps none of its other results, and overlaps an operand only if both
//!   begin at the same offset.

use super::{AllocationKind, Buffers, Value};
use crate::verify::ensure;
use crate::{ComputationId, InstrId, Module, Op, Shape};

pub(super) fn check_buffers(module: &Module, buffers: &Buffers) -> Result<(), String> {
    for value in &buffers.values {
        check_location(module, buffers, value)?;
    }
    for id in module
        .instruction_ids()
        .filter(|&id| !buffers.leaf_ids(id).is_empty())
    {
        let instruction = &module[id];
        for (shape, value) in instruction.shape.leaves().zip(buffers.leaves(id)) {
            let alignment = shape
                .as_array()
                .map_or(1, |array| array.ty.component_type().bytes());
            let fits = shape.byte_size() <= value.size && value.offset % alignment == 0;
            ensure!(
                fits,
                "{shape} of `{}` does not fit {} bytes at offset {}",
                instruction.name,
                value.size,
                value.offset
            );
        }
        ensure!(
            preserves_layouts(module, id),
            "`{}` forwards a value with a different layout",
            instruction.name
        );
        if writes_results(&instruction.op) {
            check_overlaps(module, buffers, id)?;
        }
    }
    Ok(())
}

/// Whether `op` writes its results itself, rather than through a callee.
fn writes_results(op: &Op) -> bool {
    op.is_thunk()
        && op.sequenced_computations().is_empty()
        && !matches!(op, Op::AsyncUpdate | Op::AsyncDone)
}

fn check_location(module: &Module, buffers: &Buffers, value: &Value) -> Result<(), String> {
    let (name, allocation) = (&value.name, buffers.allocations[value.allocation]);
    ensure!(
        value.offset + value.size <= allocation.size,
        "`{name}` ends past the {} bytes of its allocation",
        allocation.size
    );
    let definition = &module[value.defined_by];
    let is_valid_kind = match (&definition.op, allocation.kind) {
        (_, AllocationKind::ThreadLocal) => false,
        _ if value.shape == Shape::Token => true,
        (Op::Constant(_), kind) => kind == AllocationKind::Constant,
        (Op::Parameter(number), kind) if definition.parent == module.entry => {
            kind == AllocationKind::Parameter(*number)
        }
        (op, kind) => kind != AllocationKind::Constant || !writes_results(op),
    };
    ensure!(
        is_valid_kind,
        "`{name}` cannot be assigned to allocation {}, which has the kind {:?}",
        value.allocation,
        allocation.kind
    );
    Ok(())
}

fn preserves_layouts(module: &Module, id: InstrId) -> bool {
    let instruction = &module[id];
    let (shape, operands) = (&instruction.shape, &instruction.operands[..]);
    let parameters_match = |callee: &ComputationId, arguments: &[InstrId]| {
        module[*callee]
            .parameters
            .iter()
            .zip(arguments)
            .all(|(&parameter, &argument)| {
                module[parameter]
                    .shape
                    .has_same_layout(&module[argument].shape)
            })
    };
    let result = |callee: &ComputationId| &module[module[*callee].root].shape;
    let first = || &module[operands[0]].shape;
    match &instruction.op {
        Op::Tuple => shape
            .elements()
            .iter()
            .zip(operands)
            .all(|(element, &operand)| element.has_same_layout(&module[operand].shape)),
        Op::GetTupleElement(index) => shape.has_same_layout(&first().elements()[*index]),
        Op::AsyncDone => shape.has_same_layout(&first().elements()[1]),
        Op::AddDependency | Op::Domain | Op::OptBarrier | Op::AsyncUpdate => {
            shape.has_same_layout(first())
        }
        Op::Copy => shape.as_tuple().is_none() || shape.has_same_layout(first()),
        Op::Call { computation, .. } => {
            parameters_match(computation, operands) && shape.has_same_layout(result(computation))
        }
        Op::AsyncStart { computation } => {
            parameters_match(computation, operands)
                && shape.elements()[1].has_same_layout(result(computation))
        }
        Op::While {
            condition, body, ..
        } => {
            parameters_match(condition, operands)
                && parameters_match(body, operands)
                && shape.has_same_layout(first())
                && shape.has_same_layout(result(body))
        }
        Op::Conditional { branches } => {
            branches
                .iter()
                .zip(&operands[1..])
                .all(|(branch, &operand)| {
                    parameters_match(branch, &[operand]) && shape.has_same_layout(result(branch))
                })
        }
        _ => true,
    }
}

fn check_overlaps(module: &Module, buffers: &Buffers, id: InstrId) -> Result<(), String> {
    let start = |value: &Value| (value.allocation, value.offset);
    let end = |value: &Value| (value.allocation, value.offset + value.size);
    let mut results: Vec<&Value> = buffers
        .leaves(id)
        .filter(|value| value.defined_by == id && value.size > 0)
        .collect();
    results.sort_unstable_by_key(|value| start(value));
    for [first, second] in results.array_windows() {
        ensure!(
            end(first) <= start(second),
            "the results `{}` and `{}` overlap",
            first.name,
            second.name
        );
    }
    for operand in module[id]
        .operands
        .iter()
        .flat_map(|&operand| buffers.leaves(operand))
        .filter(|value| value.size > 0)
    {
        let first = results.partition_point(|result| end(result) <= start(operand));
        for result in results[first..]
            .iter()
            .take_while(|result| start(result) < end(operand))
        {
            ensure!(
                start(result) == start(operand),
                "`{}` overlaps a part of its operand `{}`",
                result.name,
                operand.name
            );
        }
    }
    Ok(())
}
