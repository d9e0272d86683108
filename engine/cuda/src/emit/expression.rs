//! Formats the loop IR's primitives as C. Integers are unsigned so that they wrap, and are cast
//! where signedness matters.

use thunkscope_kernels::ir::{Binary, Compare, Element, Type, Unary};

pub fn get_type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "u32",
        Type::I64 => "u64",
        Type::F32 => "f32",
        Type::F64 => "f64",
    }
}

pub fn get_element_name(element: Element) -> &'static str {
    match element {
        Element::U8 => "u8",
        Element::S8 => "s8",
        Element::U16 => "u16",
        Element::S16 => "s16",
        _ => get_type_name(element.ty()),
    }
}

pub fn format_signed(ty: Type, value: &str) -> String {
    match ty {
        Type::I32 | Type::I64 => format!("(s{}){value}", ty.bits()),
        _ => value.to_owned(),
    }
}

fn to_bits(ty: Type, value: &str) -> String {
    match ty {
        Type::F32 => format!("__float_as_uint({value})"),
        Type::F64 => format!("(u64)__double_as_longlong({value})"),
        _ => value.to_owned(),
    }
}

fn from_bits(ty: Type, bits: &str) -> String {
    match ty {
        Type::F32 => format!("__uint_as_float({bits})"),
        Type::F64 => format!("__longlong_as_double((s64)({bits}))"),
        _ => bits.to_owned(),
    }
}

pub fn format_constant(ty: Type, bits: u64) -> String {
    match ty.bits() {
        1 => (bits != 0).to_string(),
        32 => from_bits(ty, &format!("{bits:#x}u")),
        _ => from_bits(ty, &format!("{bits:#x}ull")),
    }
}

/// Formats a call to the C math library function `name` for the type `ty`.
pub fn format_math_call(name: &str, ty: Type, arguments: &str) -> String {
    format!(
        "{name}{}({arguments})",
        if ty == Type::F32 { "f" } else { "" }
    )
}

pub fn format_unary(op: Unary, from: Type, to: Type, a: &str) -> String {
    // Operates on the bits, since the GPU's own negation may change a NaN's payload.
    let modify_sign_bit = |operator| {
        from_bits(
            to,
            &format!(
                "{} {operator}((u{1})1 << {2})",
                to_bits(from, a),
                to.bits(),
                to.bits() - 1
            ),
        )
    };
    match op {
        Unary::Not if from == Type::Bool => format!("!{a}"),
        Unary::Not => format!("~{a}"),
        Unary::Neg => modify_sign_bit("^ "),
        Unary::Abs => modify_sign_bit("& ~"),
        Unary::Sqrt => format_math_call("sqrt", to, a),
        Unary::Floor => format_math_call("floor", to, a),
        Unary::Ceil => format_math_call("ceil", to, a),
        Unary::Trunc => format_math_call("trunc", to, a),
        Unary::RoundEven => format_math_call("rint", to, a),
        // Unlike a cast, these are defined out of range.
        Unary::Convert if from.is_float() && !to.is_float() => {
            let from = if from == Type::F32 { "float" } else { "double" };
            format!(
                "__{from}2{}_rz({a})",
                if to == Type::I32 { "int" } else { "ll" }
            )
        }
        Unary::Convert => format!("({}){}", get_type_name(to), format_signed(from, a)),
        Unary::ZeroExtend => a.to_owned(),
        Unary::Bitcast => from_bits(to, &to_bits(from, a)),
    }
}

pub fn format_binary(op: Binary, ty: Type, a: &str, b: &str) -> String {
    let (signed_a, signed_b) = (format_signed(ty, a), format_signed(ty, b));
    // In C a shift by the width or more is undefined behavior, whereas in the IR only its result is
    // unspecified.
    let amount = format!("({b} & {})", ty.bits() - 1);
    match op {
        Binary::Add => format!("{a} + {b}"),
        Binary::Sub => format!("{a} - {b}"),
        Binary::Mul => format!("{a} * {b}"),
        Binary::Div => format!("{signed_a} / {signed_b}"),
        Binary::DivUnsigned => format!("{a} / {b}"),
        Binary::MulHighUnsigned => format!("__umulhi({a}, {b})"),
        Binary::Min => format!("{signed_a} < {signed_b} ? {a} : {b}"),
        Binary::Max => format!("{signed_a} > {signed_b} ? {a} : {b}"),
        Binary::And => format!("{a} & {b}"),
        Binary::Or => format!("{a} | {b}"),
        Binary::Xor => format!("{a} ^ {b}"),
        Binary::ShiftLeft => format!("{a} << {amount}"),
        Binary::ShiftRightSigned => format!("{signed_a} >> {amount}"),
        Binary::ShiftRightUnsigned => format!("{a} >> {amount}"),
    }
}

pub fn format_compare(op: Compare, ty: Type, a: &str, b: &str) -> String {
    match op {
        Compare::Eq => format!("{a} == {b}"),
        Compare::Ne => format!("{a} != {b}"),
        Compare::Lt => format!("{} < {}", format_signed(ty, a), format_signed(ty, b)),
        Compare::Le => format!("{} <= {}", format_signed(ty, a), format_signed(ty, b)),
        Compare::LtUnsigned => format!("{a} < {b}"),
    }
}
