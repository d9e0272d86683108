//! Instructions on the general-purpose registers and the flags.
//!
//! As everywhere in this back end, a method takes the preferred result register `to`, which may
//! also hold an operand, and returns the register that holds the result.

use iced_x86::{Code, Register};
use thunkscope_kernels::ir::{Binary, Compare};

use super::Emitter;
use super::assembler::{Condition, Operand, Reg, select_size};
use crate::lir::{Op, Ty, Val};

/// The 32-bit forms of an instruction: with a register or memory operand, a 32-bit immediate, and
/// an 8-bit immediate.
type IntegerForms = [Code; 3];

const ADD: IntegerForms = [
    Code::Add_r32_rm32,
    Code::Add_rm32_imm32,
    Code::Add_rm32_imm8,
];
const SUB: IntegerForms = [
    Code::Sub_r32_rm32,
    Code::Sub_rm32_imm32,
    Code::Sub_rm32_imm8,
];
const AND: IntegerForms = [
    Code::And_r32_rm32,
    Code::And_rm32_imm32,
    Code::And_rm32_imm8,
];
const OR: IntegerForms = [Code::Or_r32_rm32, Code::Or_rm32_imm32, Code::Or_rm32_imm8];
const XOR: IntegerForms = [
    Code::Xor_r32_rm32,
    Code::Xor_rm32_imm32,
    Code::Xor_rm32_imm8,
];
const CMP: IntegerForms = [
    Code::Cmp_r32_rm32,
    Code::Cmp_rm32_imm32,
    Code::Cmp_rm32_imm8,
];

impl Emitter<'_> {
    /// Like `get_operand`, but returns an immediate for a constant that fits in 32 bits.
    pub(super) fn get_operand_or_immediate(&mut self, value: Val) -> Operand {
        let ty = self.ty(value);
        match self
            .function
            .get_constant(value)
            .map(|bits| i32::try_from(ty.sign_extend(bits)))
        {
            Some(Ok(immediate)) => Operand::Imm(immediate),
            _ => self.get_operand(value),
        }
    }

    fn emit_arithmetic(
        &mut self,
        [general, long, short]: IntegerForms,
        ty: Ty,
        left: Operand,
        right: Operand,
    ) {
        let code = match right {
            Operand::Imm(-128..=127) => short,
            Operand::Imm(_) => long,
            _ => general,
        };
        self.asm.emit(select_size(code, ty), &[left, right]);
    }

    /// Copies `a` to a register that an instruction may overwrite without clobbering `right`.
    fn prepare_destination(&mut self, to: Reg, a: Val, right: Operand) -> Reg {
        let clobbers_right = right.depends_on(to) && self.get_register(a) != Some(to);
        self.copy_to_register(if clobbers_right { Reg::RAX } else { to }, a)
    }

    pub(super) fn emit_integer_binary(
        &mut self,
        to: Reg,
        op: Binary,
        mut a: Val,
        mut b: Val,
    ) -> Reg {
        use Binary::{Add, And, Max, Min, Mul, Or, Xor};
        let ty = self.ty(a);
        if matches!(op, Add | Mul | And | Or | Xor | Min | Max) && self.get_register(b) == Some(to)
        {
            (a, b) = (b, a);
        }
        let forms = match op {
            Add => ADD,
            Binary::Sub => SUB,
            And => AND,
            Or => OR,
            Xor => XOR,
            Mul => return self.multiply(to, a, b),
            Min | Max => {
                let right = self.get_operand(b);
                let to = self.prepare_destination(to, a, right);
                let replace = if op == Min {
                    Condition::GREATER
                } else {
                    Condition::LESS
                };
                self.emit_arithmetic(CMP, ty, to.to_operand(ty), right);
                self.asm
                    .emit(replace.to_cmovcc(ty), &[to.to_operand(ty), right]);
                return to;
            }
            Binary::Div | Binary::DivUnsigned | Binary::MulHighUnsigned => {
                return self.emit_rax_rdx_binary(op, a, b);
            }
            Binary::ShiftLeft => {
                return self.shift(to, [Code::Shl_rm32_imm8, Code::VEX_Shlx_r32_rm32_r32], a, b);
            }
            Binary::ShiftRightSigned => {
                return self.shift(to, [Code::Sar_rm32_imm8, Code::VEX_Sarx_r32_rm32_r32], a, b);
            }
            Binary::ShiftRightUnsigned => {
                return self.shift(to, [Code::Shr_rm32_imm8, Code::VEX_Shrx_r32_rm32_r32], a, b);
            }
        };
        let right = self.get_operand_or_immediate(b);
        if let (Add, Some(left)) = (op, self.get_register(a).filter(|&left| left != to)) {
            let sum = match (right, self.get_register(b)) {
                (Operand::Imm(offset), _) => Some(Operand::memory(
                    left.to_address_register(),
                    Register::None,
                    1,
                    offset,
                )),
                (_, index) => index.map(|index| {
                    Operand::memory(
                        left.to_address_register(),
                        index.to_address_register(),
                        1,
                        0,
                    )
                }),
            };
            if let Some(sum) = sum {
                self.asm
                    .emit(select_size(Code::Lea_r32_m, ty), &[to.to_operand(ty), sum]);
                return to;
            }
        }
        let to = self.prepare_destination(to, a, right);
        self.emit_arithmetic(forms, ty, to.to_operand(ty), right);
        to
    }

    fn multiply(&mut self, to: Reg, a: Val, b: Val) -> Reg {
        let (ty, right) = (self.ty(a), self.get_operand_or_immediate(b));
        if let Operand::Imm(factor) = right {
            if let (3 | 5 | 9, Some(left)) = (factor, self.get_register(a)) {
                let product = Operand::memory(
                    left.to_address_register(),
                    left.to_address_register(),
                    factor as u8 - 1,
                    0,
                );
                self.asm.emit(
                    select_size(Code::Lea_r32_m, ty),
                    &[to.to_operand(ty), product],
                );
            } else {
                let left = self.get_operand(a);
                self.asm.emit(
                    select_size(Code::Imul_r32_rm32_imm32, ty),
                    &[to.to_operand(ty), left, right],
                );
            }
            return to;
        }
        let to = self.prepare_destination(to, a, right);
        self.asm.emit(
            select_size(Code::Imul_r32_rm32, ty),
            &[to.to_operand(ty), right],
        );
        to
    }

    fn emit_rax_rdx_binary(&mut self, op: Binary, a: Val, b: Val) -> Reg {
        let ty = self.ty(a);
        self.copy_to_register(Reg::RAX, a);
        let right = self.get_operand(b);
        let (code, result) = match op {
            Binary::Div => {
                self.asm
                    .emit(if ty.is_wide() { Code::Cqo } else { Code::Cdq }, &[]);
                (Code::Idiv_rm32, Reg::RAX)
            }
            Binary::DivUnsigned => {
                self.asm.load_immediate(Reg::RDX, 0);
                (Code::Div_rm32, Reg::RAX)
            }
            _ => (Code::Mul_rm32, Reg::RDX),
        };
        self.asm.emit(select_size(code, ty), &[right]);
        result
    }

    fn shift(
        &mut self,
        to: Reg,
        [immediate_form, register_form]: [Code; 2],
        a: Val,
        b: Val,
    ) -> Reg {
        let ty = self.ty(a);
        if let Some(amount) = self.function.get_constant(b) {
            self.copy_to_register(to, a);
            self.asm.emit(
                select_size(immediate_form, ty),
                &[to.to_operand(ty), Operand::Imm(amount as i32 & 63)],
            );
        } else {
            let (amount, left) = (self.ensure_in_register(b, Reg::RDX), self.get_operand(a));
            self.asm.emit(
                select_size(register_form, ty),
                &[to.to_operand(ty), left, amount.to_operand(ty)],
            );
        }
        to
    }

    /// Sets the flags for `user`, and returns the condition code that means `condition` is true.
    pub(super) fn emit_test(&mut self, user: Val, condition: Val) -> Condition {
        let condition_code = match self.flags {
            Some((flags_value, condition_code)) if flags_value == condition => condition_code,
            _ if self.folding.has_fused_compare(user) => self.emit_compare(condition),
            _ => {
                let reg = self.ensure_in_register(condition, Reg::RAX).dword();
                self.asm.emit(Code::Test_rm32_r32, &[reg, reg]);
                Condition::NOT_EQUAL
            }
        };
        self.flags = Some((condition, condition_code));
        condition_code
    }

    fn emit_compare(&mut self, condition: Val) -> Condition {
        let (op, a, b) = match self.function.op(condition) {
            Op::Compare(op, a, b) => (op, a, b),
            Op::Any(mask) => {
                let ty = self.ty(mask);
                let mask = self.ensure_in_register(mask, Reg::V14).to_operand(ty);
                self.asm.emit(
                    select_size(Code::VEX_Vtestps_xmm_xmmm128, ty),
                    &[mask, mask],
                );
                return Condition::NOT_EQUAL;
            }
            op => unreachable!("{op:?} sets no flags"),
        };
        let ty = self.ty(a);
        if ty.scalar.is_float() {
            // "Above" is false for NaN, where "below" would be true.
            let code = if ty.is_wide() {
                Code::VEX_Vucomisd_xmm_xmmm64
            } else {
                Code::VEX_Vucomiss_xmm_xmmm32
            };
            let (left, right) = (self.ensure_in_register(b, Reg::V14), self.get_operand(a));
            self.asm.emit(code, &[left.xmm(), right]);
            return if op == Compare::Lt {
                Condition::ABOVE
            } else {
                Condition::ABOVE_OR_EQUAL
            };
        }
        let swap = self.function.get_constant(a).is_some();
        let (a, b) = if swap { (b, a) } else { (a, b) };
        let (left, right) = (
            self.ensure_in_register(a, Reg::RAX),
            self.get_operand_or_immediate(b),
        );
        self.emit_arithmetic(CMP, ty, left.to_operand(ty), right);
        match (op, swap) {
            (Compare::Eq, _) => Condition::EQUAL,
            (Compare::Ne, _) => Condition::NOT_EQUAL,
            (Compare::Lt, false) => Condition::LESS,
            (Compare::Lt, true) => Condition::GREATER,
            (Compare::Le, false) => Condition::LESS_OR_EQUAL,
            (Compare::Le, true) => Condition::GREATER_OR_EQUAL,
            (Compare::LtUnsigned, false) => Condition::BELOW,
            (Compare::LtUnsigned, true) => Condition::ABOVE,
        }
    }

    /// Materializes a comparison's result as 0 or 1.
    pub(super) fn materialize_boolean(&mut self, to: Reg, inst: Val) -> Reg {
        match self.function.op(inst) {
            Op::Compare(op, a, b) if self.ty(a).scalar.is_float() => {
                let mask = self.emit_compare_mask(Reg::V14, op, a, b);
                self.asm
                    .emit(Code::VEX_Vmovd_rm32_xmm, &[to.dword(), mask.xmm()]);
                self.emit_arithmetic(AND, Ty::I32, to.dword(), Operand::Imm(1));
            }
            _ => {
                let condition_code = self.emit_compare(inst);
                self.asm.emit(condition_code.to_setcc(), &[Reg::RAX.byte()]);
                self.asm
                    .emit(Code::Movzx_r32_rm8, &[to.dword(), Reg::RAX.byte()]);
            }
        }
        to
    }

    pub(super) fn emit_integer_select(
        &mut self,
        to: Reg,
        inst: Val,
        condition: Val,
        on_true: Val,
        on_false: Val,
    ) -> Reg {
        let (ty, condition_code) = (self.ty(inst), self.emit_test(inst, condition));
        let swap = self.get_register(on_true) == Some(to)
            || (self.get_register(on_true).is_none() && self.get_register(on_false) != Some(to));
        let (first, second) = if swap {
            (on_true, on_false)
        } else {
            (on_false, on_true)
        };
        self.copy_to_register(to, first);
        let second = self.get_operand(second);
        self.asm.emit(
            condition_code.negate_if(swap).to_cmovcc(ty),
            &[to.to_operand(ty), second],
        );
        to
    }

    pub(super) fn emit_rdtsc(&mut self, to: Reg) -> Reg {
        self.asm.emit(Code::Rdtsc, &[]);
        self.asm
            .emit(Code::Shl_rm64_imm8, &[Reg::RDX.qword(), Operand::Imm(32)]);
        self.asm.emit(
            Code::Lea_r64_m,
            &[
                to.qword(),
                Operand::memory(Register::RAX, Register::RDX, 1, 0),
            ],
        );
        to
    }
}
