//! The checks that the executor and generated code rely on.
//!
//! After them: every id is in range; every slice lies in its allocation, is aligned for its
//! elements and holds its shape; each action has the operands and results that it uses; and every
//! async done has one start. That sequences form a tree is checked while they are numbered, and a
//! kernel's arguments are checked against the lowered kernel.

use rustc_hash::FxHashSet;
use thunkscope_hlo::limits::MAX_DEVICES;
use thunkscope_hlo::{ElementType, InstrId, Op};
use thunkscope_model::ValueId;

use crate::{Action, Error, Parts, Thunk, Value};

const MAX_ALLOCATION_BYTES: u64 = 1 << 50;

type ValidationResult = Result<(), String>;

fn require(condition: bool, message: &str) -> ValidationResult {
    condition.ok_or_else(|| message.to_owned())
}

pub(crate) fn verify_parts(parts: &Parts) -> Result<(), Error> {
    let with_context = |item_kind: &str, name: &str, result: ValidationResult| {
        result.map_err(|reason| Error::Invalid(format!("{item_kind} {name}: {reason}")))
    };
    with_context("program", &parts.name, verify_program(parts))?;
    for value in &parts.values {
        with_context("value", &value.name, verify_value_slice(parts, value))?;
    }
    let thunks = || parts.sequences.iter().flat_map(|sequence| &sequence.thunks);
    let mut labels = FxHashSet::default();
    for thunk in thunks() {
        with_context("thunk", &thunk.name, verify_thunk(parts, thunk))?;
        if let Action::AsyncStart { label, .. } = thunk.action {
            with_context(
                "thunk",
                &thunk.name,
                require(labels.insert(label), "another start has its label"),
            )?;
        }
    }
    for thunk in thunks() {
        if let Action::AsyncDone { label } = thunk.action {
            with_context(
                "thunk",
                &thunk.name,
                require(labels.contains(&label), "no start has its label"),
            )?;
        }
    }
    Ok(())
}

fn get_value(parts: &Parts, id: ValueId) -> Result<&Value, String> {
    parts
        .values
        .get(id)
        .ok_or_else(|| format!("there is no value {id}"))
}

fn get_instruction(parts: &Parts, id: InstrId) -> Result<&thunkscope_hlo::Instruction, String> {
    let module = parts
        .module
        .as_ref()
        .filter(|module| id.index() < module.instruction_ids().len());
    module
        .map(|module| &module[id])
        .ok_or_else(|| "its instruction is not in the module".to_owned())
}

fn verify_program(parts: &Parts) -> ValidationResult {
    let devices = usize::from(parts.replicas) * usize::from(parts.partitions);
    require(
        (1..=MAX_DEVICES).contains(&devices),
        "it must run on 1 to 65535 devices",
    )?;
    if let Some(module) = &parts.module {
        let counts = (usize::from(parts.replicas), usize::from(parts.partitions));
        require(
            (module.replica_count(), module.partition_count()) == counts,
            "its module is for another number of devices",
        )?;
    }
    require(!parts.sequences.is_empty(), "it has no entry sequence")?;
    require(
        parts
            .allocations
            .iter()
            .all(|allocation| allocation.size <= MAX_ALLOCATION_BYTES),
        "an allocation is over the limit of 1 PiB",
    )?;
    for &id in parts.parameters.iter().chain(&parts.results) {
        require(
            get_value(parts, id)?.shape.is_some(),
            "a parameter or result is a token",
        )?;
    }
    for &(id, constant) in &parts.constants {
        let (value, constant) = (get_value(parts, id)?, get_instruction(parts, constant)?);
        let is_matching_constant = matches!(constant.op, Op::Constant(_))
            && value
                .shape
                .as_ref()
                .is_some_and(|shape| shape.is_compatible(constant.array()));
        require(
            is_matching_constant,
            &format!(
                "{} is not a constant of the shape of {}",
                constant.name, value.name
            ),
        )?;
    }
    Ok(())
}

fn verify_value_slice(parts: &Parts, value: &Value) -> ValidationResult {
    let slice = value.slice;
    let allocation = parts
        .allocations
        .get(slice.allocation)
        .ok_or_else(|| format!("there is no allocation {}", slice.allocation))?;
    if slice.end() > allocation.size {
        return Err(format!(
            "bytes {} to {} are outside allocation {} of {} bytes",
            slice.offset,
            slice.end(),
            slice.allocation,
            allocation.size
        ));
    }
    let Some(shape) = &value.shape else {
        return Ok(());
    };
    shape.validate()?;
    if value.byte_size() > slice.size {
        return Err(format!(
            "{shape} takes {} bytes, and its slice has {}",
            value.byte_size(),
            slice.size
        ));
    }
    let alignment = (shape.element_bits() as u64 / 8).clamp(1, 8);
    require(
        value.byte_size() == 0 || slice.offset.is_multiple_of(alignment),
        "its offset is not a multiple of its element's size",
    )
}

fn verify_thunk(parts: &Parts, thunk: &Thunk) -> ValidationResult {
    let values = |ids: &[ValueId]| {
        ids.iter()
            .map(|&id| get_value(parts, id))
            .collect::<Result<Vec<_>, _>>()
    };
    let (operands, results) = (values(&thunk.operands)?, values(&thunk.results)?);
    thunk
        .instruction
        .map(|id| get_instruction(parts, id))
        .transpose()?;
    let is_scalar = |values: &[&Value], ty| matches!(values, [Value { shape: Some(shape), .. }] if shape.rank() == 0 && shape.ty == ty);
    match &thunk.action {
        Action::Kernel => require(thunk.instruction.is_some(), "a kernel needs an instruction"),
        Action::Copy => require(
            matches!((&operands[..], &results[..]), ([from], [to]) if from.shape.is_some() && to.shape.is_some() && from.byte_size() == to.byte_size()),
            "a copy needs one operand and one result of the same size",
        ),
        Action::PartitionId | Action::ReplicaId => require(
            operands.is_empty() && is_scalar(&results, ElementType::U32),
            "its one result must be a u32[]",
        ),
        Action::Conditional { branches } => require(
            (is_scalar(&operands, ElementType::Pred) && branches.len() == 2)
                || (is_scalar(&operands, ElementType::S32) && !branches.is_empty()),
            "a conditional needs a pred[] and two branches, or an s32[] and at least one",
        ),
        Action::While { .. } => require(
            operands.is_empty() && is_scalar(&results, ElementType::Pred),
            "a while's one result must be its pred[]",
        ),
        _ => Ok(()),
    }
}
