//! Tuples, calls, control flow and transfers.

use super::{InstructionVerifier, VerifyResult, expect_array, make_array_shape};
use crate::{ComputationId, ElementType, Op, OutputAlias, Shape};

impl InstructionVerifier<'_> {
    pub(super) fn verify_get_tuple_element(&self, index: usize) -> VerifyResult {
        let [tuple] = self.expect_operands()?;
        let element = tuple.as_tuple().and_then(|elements| elements.get(index));
        self.check_result(element.ok_or_else(|| format!("{tuple} has no element {index}"))?)
    }

    pub(super) fn verify_call(&self, callee: ComputationId) -> VerifyResult {
        self.check_result(self.check_arguments(callee, self.operand_shapes())?)
    }

    pub(super) fn verify_while(
        &self,
        condition: ComputationId,
        body: ComputationId,
    ) -> VerifyResult {
        let [carry] = self.expect_operands()?;
        let predicate = self.check_arguments(condition, [carry])?;
        ensure!(
            predicate.is_compatible(&make_array_shape(ElementType::Pred, &[])),
            "its condition returns {predicate}, not pred[]"
        );
        self.check_result(carry)
            .and_then(|()| self.verify_call(body))
    }

    pub(super) fn verify_conditional(&self, branches: &[ComputationId]) -> VerifyResult {
        let mut operands = self.operand_shapes();
        let index = operands
            .next()
            .filter(|_| !branches.is_empty() && operands.len() == branches.len());
        let index = expect_array(index.ok_or("it takes an index and an operand for each branch")?)?;
        let is_valid = index.rank() == 0
            && (index.ty == ElementType::S32
                || index.ty == ElementType::Pred && branches.len() == 2);
        ensure!(
            is_valid,
            "{index} cannot choose among {} branches",
            branches.len()
        );
        branches
            .iter()
            .zip(operands)
            .try_for_each(|(&branch, operand)| {
                self.check_result(self.check_arguments(branch, [operand])?)
            })
    }

    pub(super) fn verify_aliasing(&self, aliasing: &[OutputAlias]) -> VerifyResult {
        aliasing.iter().try_for_each(|entry| {
            let operand = self
                .instruction
                .operands
                .get(entry.operand)
                .map(|&id| &self.module[id].shape);
            check_alias(
                &self.instruction.shape,
                &entry.output,
                operand,
                &entry.operand_index,
            )
        })
    }

    pub(super) fn verify_async_start(&self, callee: ComputationId) -> VerifyResult {
        let result = self.check_arguments(callee, self.operand_shapes())?;
        let mut inferred = vec![
            Shape::Tuple(self.operand_shapes().cloned().collect()),
            result.clone(),
        ];
        inferred.extend(self.instruction.shape.elements().iter().skip(2).cloned());
        self.check_result(&Shape::Tuple(inferred))
    }

    pub(super) fn verify_async_step(&self) -> VerifyResult {
        let [state] = self.expect_operands()?;
        let previous_op = &self.module.get_operand(self.id, 0).op;
        ensure!(
            matches!(previous_op, Op::AsyncStart { .. } | Op::AsyncUpdate),
            "its operand is not an async start"
        );
        self.check_result(if self.instruction.op == Op::AsyncDone {
            &state.elements()[1]
        } else {
            state
        })
    }

    /// Verifies infeed, outfeed, send and receive, whose last operand and last result are tokens.
    pub(super) fn verify_transfer(&self) -> VerifyResult {
        let (operand_count, result_count) = match self.instruction.op {
            Op::Infeed | Op::RecvDone(_) => (1, 2),
            Op::Outfeed => (2, 1),
            Op::Send(_) => (2, 3),
            Op::Recv(_) => (1, 3),
            _ => (1, 1),
        };
        ensure!(
            self.operand_shapes().len() == operand_count,
            "it takes {operand_count} operands, not {}",
            self.operand_shapes().len()
        );
        let last = self.operand_shapes().last().expect("there is an operand");
        let is_done = matches!(self.instruction.op, Op::SendDone(_) | Op::RecvDone(_));
        let token = if is_done {
            last.elements().last()
        } else {
            Some(last)
        };
        ensure!(token == Some(&Shape::Token), "it takes a token, not {last}");
        let shape = &self.instruction.shape;
        let is_valid = shape.elements().len() == result_count
            && shape.elements()[result_count - 1] == Shape::Token;
        ensure!(
            is_valid && (result_count > 1 || *shape == Shape::Token),
            "it must return {result_count} results, the last a token, not {shape}"
        );
        let first = &self.module.get_operand(self.id, 0).shape;
        let data = match self.instruction.op {
            Op::Send(_) => first,
            Op::RecvDone(_) => &first.elements()[0],
            _ => return Ok(()),
        };
        ensure!(
            shape.elements()[0].is_compatible(data),
            "{shape} does not begin with its data, {data}"
        );
        Ok(())
    }
}

/// Checks that the subshape `output` of `result` can alias the subshape `input_index` of `input`.
pub(super) fn check_alias(
    result: &Shape,
    output: &[usize],
    input: Option<&Shape>,
    input_index: &[usize],
) -> VerifyResult {
    let part = |shape: &Shape, path: &[usize]| -> VerifyResult<Vec<usize>> {
        let part = path
            .iter()
            .try_fold(shape, |shape, &index| shape.as_tuple()?.get(index));
        Ok(part
            .ok_or_else(|| format!("{shape} has no subshape {path:?}"))?
            .leaves()
            .map(Shape::byte_size)
            .collect())
    };
    let input = input.ok_or("an alias names an operand that does not exist")?;
    ensure!(
        part(result, output)? == part(input, input_index)?,
        "result {output:?} differs in size from what it aliases in {input}"
    );
    Ok(())
}
