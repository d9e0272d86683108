//! Integer range analysis, which removes sign checks, clamps and 64-bit lanes around indices.

use super::BuilderState;
use crate::ir::{Binary, Element, Expr, Type, Unary, Value};

impl BuilderState {
    /// Returns an upper bound of the integer `expr`, if it is also known to be non-negative.
    pub(super) fn compute_upper_bound(&self, ty: Type, expr: &Expr) -> Option<i64> {
        let get_bound = |value: Value| self.bounds[value.index()];
        let get_shift_amount = |value: Value| match self.values[value.index()].expr {
            Expr::Const(bits) if bits < ty.bits().into() => Some(bits as u32),
            _ => None,
        };
        let bound = match *expr {
            _ if !matches!(ty, Type::I32 | Type::I64) => return None,
            Expr::Const(bits) => i64::try_from(bits).ok()?,
            Expr::Unary(Unary::Convert | Unary::ZeroExtend, x) => get_bound(x)?,
            Expr::Binary(Binary::Add, x, y) => get_bound(x)?.checked_add(get_bound(y)?)?,
            Expr::Binary(Binary::Mul, x, y) => get_bound(x)?.checked_mul(get_bound(y)?)?,
            Expr::Binary(Binary::ShiftLeft, x, y) => {
                get_bound(x)?.checked_mul(2i64.checked_pow(get_shift_amount(y)?)?)?
            }
            Expr::Binary(Binary::ShiftRightUnsigned | Binary::ShiftRightSigned, x, y) => {
                get_bound(x)? >> get_shift_amount(y)?
            }
            Expr::Binary(Binary::And, x, y) => {
                get_bound(x).into_iter().chain(get_bound(y)).min()?
            }
            Expr::Binary(Binary::Min, x, y) => get_bound(x)?.min(get_bound(y)?),
            Expr::Binary(Binary::Max, x, y) | Expr::Select(_, x, y) => {
                get_bound(x)?.max(get_bound(y)?)
            }
            Expr::Load { ref address, .. } if address.element == Element::U8 => u8::MAX.into(),
            Expr::Load { ref address, .. } if address.element == Element::U16 => u16::MAX.into(),
            _ => return None,
        };
        (bound >> (ty.bits() - 1) == 0).then_some(bound)
    }
}
