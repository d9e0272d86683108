//! Constant folding, and identities that hold for every input.

use super::{Builder, MemoKey, Val};
use crate::ir::{Binary, Compare, Expr, Type, Unary};
use crate::primitives;

/// A simpler value that equals `expr`, if there is one.
pub(super) fn simplify_expr<'b>(b: &'b Builder, ty: Type, expr: &Expr) -> Option<Val<'b>> {
    match *expr {
        Expr::Const(_) | Expr::Bound => None,
        Expr::Unary(op, x) => simplify_unary(op, ty, b.get_val(x)),
        Expr::Binary(op, x, y) => simplify_binary(op, ty, b.get_val(x), b.get_val(y)),
        Expr::Compare(op, x, y) => simplify_compare(op, b.get_val(x), b.get_val(y)),
        Expr::Fma(x, y, z) => {
            let [x, y, z] = [x, y, z].map(|id| b.get_val(id).as_constant());
            Some(b.const_bits(ty, primitives::evaluate_fma(ty, x?, y?, z?)))
        }
        Expr::Select(condition, x, y) => {
            simplify_select(b.get_val(condition), b.get_val(x), b.get_val(y))
        }
        Expr::Load { ref address, guard } => match b.get_val(guard?).as_constant()? {
            0 => Some(b.const_bits(ty, 0)),
            _ => Some(b.load(address.clone(), None)),
        },
    }
}

fn simplify_unary(op: Unary, ty: Type, x: Val<'_>) -> Option<Val<'_>> {
    if let Some(bits) = x.as_constant() {
        return Some(
            x.builder
                .const_bits(ty, primitives::evaluate_unary(op, x.ty(), ty, bits)),
        );
    }
    if let (
        Unary::Convert,
        Type::I32,
        Some(..=0x7fff_ffff),
        Expr::Binary(op @ (Binary::Add | Binary::Mul | Binary::ShiftLeft), left, right),
    ) = (op, ty, x.get_upper_bound(), x.expr())
    {
        let [left, right] = [left, right].map(|id| x.builder.get_val(id));
        // The bound of the result does not bound the shift amount when zero is shifted.
        if op != Binary::ShiftLeft || right.get_upper_bound() < Some(32) {
            return Some(
                x.builder.memoize(MemoKey::LowHalf(x.id), || {
                    [left.convert(ty).binary(op, right.convert(ty))].into()
                })[0],
            );
        }
    }
    let Expr::Unary(inner_op, inner) = x.expr() else {
        return None;
    };
    let inner = x.builder.get_val(inner);
    match (op, inner_op) {
        (Unary::Not, Unary::Not) | (Unary::Neg, Unary::Neg) | (Unary::Bitcast, Unary::Bitcast) => {
            Some(inner)
        }
        (Unary::Abs, Unary::Abs | Unary::Neg) => Some(inner.abs()),
        (Unary::Convert, Unary::Convert | Unary::ZeroExtend) if inner.ty() == ty => {
            let widened = matches!(
                (ty, x.ty()),
                (Type::I32, Type::I64) | (Type::F32, Type::F64)
            );
            widened.then_some(inner)
        }
        _ => None,
    }
}

fn simplify_binary<'b>(op: Binary, ty: Type, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    use Binary::*;
    let is_commutative =
        matches!(op, Add | Mul | And | Or | Xor) || (matches!(op, Min | Max) && !ty.is_float());
    let bits = match (x.as_constant(), y.as_constant()) {
        (Some(a), Some(c)) => {
            return Some(
                x.builder
                    .const_bits(ty, primitives::evaluate_binary(op, ty, a, c)),
            );
        }
        // A canonical operand order lets value numbering find equal values, and puts a constant
        // last.
        (Some(_), None) if is_commutative => return Some(y.binary(op, x)),
        (None, None) if is_commutative && y.id < x.id => return Some(y.binary(op, x)),
        (_, None) => return (x.id == y.id && matches!(op, And | Or | Min | Max)).then_some(x),
        (None, Some(bits)) => bits,
    };
    if let Some(constant) = y.as_float_constant() {
        let mantissa = constant.to_bits() << 12;
        let has_exact_inverse = mantissa == 0 && (1e-30..1e30).contains(&constant.abs());
        return match op {
            Mul if constant == 1.0 => Some(x),
            Div if has_exact_inverse => Some(x * constant.recip()),
            _ => None,
        };
    }
    let (ones, bound) = (u64::MAX >> (64 - ty.bits()), x.get_upper_bound());
    match (op, bits) {
        (Add | Sub | Or | Xor | ShiftLeft | ShiftRightSigned | ShiftRightUnsigned, 0) => Some(x),
        (Mul | And, 0) => Some(y),
        (ShiftRightSigned | ShiftRightUnsigned, ..64)
            if bound.is_some_and(|bound| bound >> bits == 0) =>
        {
            Some(x.literal(0))
        }
        (And, _)
            if (bits & bits.wrapping_add(1)) == 0
                && bound.is_some_and(|bound| bound as u64 <= bits) =>
        {
            Some(x)
        }
        (Min, _) if bound.is_some() && bound <= y.as_int_constant() => Some(x),
        (Max, 0) if bound.is_some() => Some(x),
        (Mul | Div | DivUnsigned, 1) => Some(x),
        (And, _) if bits == ones => Some(x),
        (Or, _) if bits == ones => Some(y),
        (Xor, _) if bits == ones => Some(!x),
        (Mul, _) if bits == ones => Some(-x),
        (Mul, _) if bits.is_power_of_two() => Some(x << i64::from(bits.ilog2())),
        _ => None,
    }
}

fn simplify_compare<'b>(op: Compare, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    let (b, ty) = (x.builder, x.ty());
    if x.id == y.id && !ty.is_float() {
        return Some(b.const_bool(matches!(op, Compare::Eq | Compare::Le)));
    }
    let limit = y.as_constant()?;
    match (op, x.get_upper_bound(), y.as_int_constant()) {
        (Compare::Lt, Some(_), Some(..=0)) => return Some(b.const_bool(false)),
        (Compare::Lt | Compare::Le | Compare::LtUnsigned, Some(bound), Some(limit))
            if bound < limit =>
        {
            return Some(b.const_bool(true));
        }
        _ => {}
    }
    let fold_compare = |x: Val<'b>| {
        Some(b.const_bool(primitives::evaluate_compare(
            op,
            ty,
            x.as_constant()?,
            limit,
        )))
    };
    match x.expr() {
        Expr::Select(condition, then, otherwise) => {
            let (then, otherwise) = (
                fold_compare(b.get_val(then))?,
                fold_compare(b.get_val(otherwise))?,
            );
            Some(b.get_val(condition).select(then, otherwise))
        }
        _ => fold_compare(x),
    }
}

fn simplify_select<'b>(condition: Val<'b>, x: Val<'b>, y: Val<'b>) -> Option<Val<'b>> {
    if let Some(condition_bits) = condition.as_constant() {
        return Some(if condition_bits == 1 { x } else { y });
    }
    if x.id == y.id {
        return Some(x);
    }
    if x.ty() == Type::Bool {
        return Some((condition & x) | (!condition & y));
    }
    match (condition.expr(), x.expr()) {
        (Expr::Unary(Unary::Not, inner), _) => Some(x.builder.get_val(inner).select(y, x)),
        (_, Expr::Load { guard, .. }) if guard == Some(condition.id) => {
            (y.as_constant() == Some(0)).then_some(x)
        }
        (_, Expr::Binary(Binary::Add, base, _)) if base == y.id => {
            simplify_floor_division(condition, x, y)
        }
        _ => None,
    }
}

/// Python's `x % 2ᵏ` and `x // 2ᵏ` are a mask and a shift. They arrive as a dozen operations: XLA
/// truncates through the magnitude, and JAX then corrects the result for a negative `x`.
///
/// Equal values have equal ids, so the pattern is matched by building it.
fn simplify_floor_division<'b>(
    condition: Val<'b>,
    corrected: Val<'b>,
    truncated: Val<'b>,
) -> Option<Val<'b>> {
    let b = condition.builder;
    let Expr::Select(negative, _, magnitude) = truncated.expr() else {
        return None;
    };
    let (Expr::Compare(Compare::Lt, x, _), Expr::Binary(op, _, constant)) =
        (b.get_val(negative).expr(), b.get_val(magnitude).expr())
    else {
        return None;
    };
    let (x, constant) = (b.get_val(x), b.get_val(constant).as_int_constant()?);
    let shift = match op {
        Binary::And => constant.trailing_ones().into(),
        _ => constant,
    };
    if x.ty() != truncated.ty() || !(1..31).contains(&shift) {
        return None;
    }
    let apply_sign = |magnitude_value: Val<'b>| x.lt(0).select(-magnitude_value, magnitude_value);
    let mask = (1i64 << shift) - 1;
    let (quotient, remainder) = (
        apply_sign(apply_sign(x) >> shift),
        apply_sign(apply_sign(x) & mask),
    );
    let matches_pattern = |expected: [Val<'b>; 3]| {
        expected.map(|v| v.id) == [condition.id, corrected.id, truncated.id]
    };
    if matches_pattern([
        remainder.lt(0) & remainder.ne(0),
        remainder + (mask + 1),
        remainder,
    ]) {
        return Some(x & mask);
    }
    let not_positive = x.clamp_max(1).clamp_min(-1).ne(1);
    matches_pattern([not_positive & remainder.ne(0), quotient + -1, quotient])
        .then(|| x.shift_right_signed(shift))
}
