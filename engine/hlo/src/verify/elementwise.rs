//! Operations on one element at a time.

use super::{
    InstructionVerifier, VerifyResult, check_compatible, check_same_dims, make_array_shape,
    make_scalar_shapes,
};
use crate::{BinaryOp, ComputationId, ElementType, UnaryOp};

impl InstructionVerifier<'_> {
    pub(super) fn verify_unary(&self, op: UnaryOp) -> VerifyResult {
        use UnaryOp::*;
        let operand = self.expect_matching_operands::<1>()?;
        let ty = operand.ty;
        let is_inexact = ty.is_float() || ty.is_complex();
        let (is_allowed, result) = match op {
            Abs => (ty != ElementType::Pred, ty.component_type()),
            Real | Imag => (is_inexact, ty.component_type()),
            Negate | Sign => (ty != ElementType::Pred, ty),
            Not => (!is_inexact, ty),
            Clz | Popcnt => (ty.is_integer(), ty),
            IsFinite => (ty.is_float(), ElementType::Pred),
            Ceil | Floor | RoundNearestAfz | RoundNearestEven | Erf => (ty.is_float(), ty),
            _ => (is_inexact, ty),
        };
        ensure!(is_allowed, "it is not defined for {ty}");
        self.check_array_result(result, &operand.dims)
    }

    pub(super) fn verify_binary(&self, op: BinaryOp) -> VerifyResult {
        use BinaryOp::*;
        let operand = self.expect_matching_operands::<2>()?;
        let ty = operand.ty;
        let (is_allowed, result) = match op {
            And | Or | Xor => (ty.integer_range().is_some(), ty),
            ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | Mulhi => (ty.is_integer(), ty),
            Atan2 => (ty.integer_range().is_none(), ty),
            Remainder => (!ty.is_complex(), ty),
            Complex if ty == ElementType::F64 => (true, ElementType::C128),
            Complex => (ty == ElementType::F32, ElementType::C64),
            Add | Subtract | Multiply | Divide | Maximum | Minimum | Power => (true, ty),
        };
        ensure!(is_allowed, "it is not defined for {ty}");
        self.check_array_result(result, &operand.dims)
    }

    pub(super) fn verify_select(&self) -> VerifyResult {
        let [predicate, on_true, on_false] = self.expect_array_operands()?;
        let is_valid = predicate.ty == ElementType::Pred
            && (predicate.rank() == 0 || predicate.dims == on_true.dims);
        ensure!(
            is_valid,
            "{predicate} cannot choose among elements of {on_true}"
        );
        check_compatible(on_true, on_false)?;
        self.check_result_matches(on_true)
    }

    pub(super) fn verify_clamp(&self) -> VerifyResult {
        let [min, operand, max] = self.expect_array_operands()?;
        for bound in [min, max] {
            ensure!(
                bound.ty == operand.ty && (bound.rank() == 0 || bound.dims == operand.dims),
                "{bound} cannot bound {operand}"
            );
        }
        self.check_result_matches(operand)
    }

    pub(super) fn verify_bitcast_convert(&self) -> VerifyResult {
        let (operand, result) = (
            self.expect_matching_operands::<1>()?,
            self.expect_array_result()?,
        );
        let (wide, narrow) = if operand.ty.bits() >= result.ty.bits() {
            (operand, result)
        } else {
            (result, operand)
        };
        let mut dims = wide.dims.clone();
        if wide.ty.bits() != narrow.ty.bits() {
            dims.push(wide.ty.bits() / narrow.ty.bits());
        }
        ensure!(
            dims == narrow.dims && wide.ty.bits() % narrow.ty.bits() == 0,
            "{operand} cannot be bitcast to {result}"
        );
        Ok(())
    }

    pub(super) fn verify_stochastic_convert(&self) -> VerifyResult {
        let [operand, random] = self.expect_array_operands()?;
        let is_valid = operand.ty.is_float()
            && random.ty.is_unsigned()
            && random.ty.bits() == operand.ty.bits();
        ensure!(
            is_valid,
            "it takes floats and unsigned integers of one width, not {operand} and {random}"
        );
        check_same_dims(&[operand, random, self.expect_array_result()?])
    }

    pub(super) fn verify_reduce_precision(&self, exponent_bits: u32) -> VerifyResult {
        let operand = self.expect_matching_operands::<1>()?;
        ensure!(
            operand.ty.is_float(),
            "it is not defined for {}",
            operand.ty
        );
        ensure!(exponent_bits >= 1, "it needs at least one exponent bit");
        self.check_result_matches(operand)
    }

    pub(super) fn verify_map(&self, to_apply: ComputationId) -> VerifyResult {
        let (operands, ty) = (
            self.expect_variadic_arrays(1)?,
            self.expect_array_result()?.ty,
        );
        check_same_dims(&operands)?;
        self.check_signature(
            to_apply,
            &make_scalar_shapes(&operands),
            &[make_array_shape(ty, &[])],
        )?;
        self.check_array_result(ty, &operands[0].dims)
    }
}
