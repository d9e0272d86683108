//! Arithmetic in the vector registers, on vectors and on scalar floats.

use iced_x86::Code::{self, *};
use thunkscope_kernels::ir::{Binary, Compare, Type, Unary};

use super::Emitter;
use super::assembler::{Operand, Reg, select_size};
use crate::lir::{Ty, Val};

/// The forms of an instruction for one `f32`, one `f64`, and 128 bits of each.
type FloatForms = [Code; 4];

/// The 128-bit forms of an instruction for lanes of 32 and of 64 bits.
type LaneForms = [Code; 2];

#[rustfmt::skip]
mod forms {
    use super::*;

    pub const ADD: FloatForms = [VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64, VEX_Vaddps_xmm_xmm_xmmm128, VEX_Vaddpd_xmm_xmm_xmmm128];
    pub const SUB: FloatForms = [VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64, VEX_Vsubps_xmm_xmm_xmmm128, VEX_Vsubpd_xmm_xmm_xmmm128];
    pub const MUL: FloatForms = [VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64, VEX_Vmulps_xmm_xmm_xmmm128, VEX_Vmulpd_xmm_xmm_xmmm128];
    pub const DIV: FloatForms = [VEX_Vdivss_xmm_xmm_xmmm32, VEX_Vdivsd_xmm_xmm_xmmm64, VEX_Vdivps_xmm_xmm_xmmm128, VEX_Vdivpd_xmm_xmm_xmmm128];
    pub const MIN: FloatForms = [VEX_Vminss_xmm_xmm_xmmm32, VEX_Vminsd_xmm_xmm_xmmm64, VEX_Vminps_xmm_xmm_xmmm128, VEX_Vminpd_xmm_xmm_xmmm128];
    pub const MAX: FloatForms = [VEX_Vmaxss_xmm_xmm_xmmm32, VEX_Vmaxsd_xmm_xmm_xmmm64, VEX_Vmaxps_xmm_xmm_xmmm128, VEX_Vmaxpd_xmm_xmm_xmmm128];
    pub const SQRT: FloatForms = [VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64, VEX_Vsqrtps_xmm_xmmm128, VEX_Vsqrtpd_xmm_xmmm128];
    pub const ROUND: FloatForms = [VEX_Vroundss_xmm_xmm_xmmm32_imm8, VEX_Vroundsd_xmm_xmm_xmmm64_imm8, VEX_Vroundps_xmm_xmmm128_imm8, VEX_Vroundpd_xmm_xmmm128_imm8];
    pub const COMPARE: FloatForms = [VEX_Vcmpss_xmm_xmm_xmmm32_imm8, VEX_Vcmpsd_xmm_xmm_xmmm64_imm8, VEX_Vcmpps_xmm_xmm_xmmm128_imm8, VEX_Vcmppd_xmm_xmm_xmmm128_imm8];
    /// `first = first × third + second`
    pub const FMA_132: FloatForms = [VEX_Vfmadd132ss_xmm_xmm_xmmm32, VEX_Vfmadd132sd_xmm_xmm_xmmm64, VEX_Vfmadd132ps_xmm_xmm_xmmm128, VEX_Vfmadd132pd_xmm_xmm_xmmm128];
    /// `first = second × first + third`
    pub const FMA_213: FloatForms = [VEX_Vfmadd213ss_xmm_xmm_xmmm32, VEX_Vfmadd213sd_xmm_xmm_xmmm64, VEX_Vfmadd213ps_xmm_xmm_xmmm128, VEX_Vfmadd213pd_xmm_xmm_xmmm128];
    /// `first = second × third + first`
    pub const FMA_231: FloatForms = [VEX_Vfmadd231ss_xmm_xmm_xmmm32, VEX_Vfmadd231sd_xmm_xmm_xmmm64, VEX_Vfmadd231ps_xmm_xmm_xmmm128, VEX_Vfmadd231pd_xmm_xmm_xmmm128];

    pub const BLEND: LaneForms = [VEX_Vblendvps_xmm_xmm_xmmm128_xmm, VEX_Vblendvpd_xmm_xmm_xmmm128_xmm];
    pub const ADD_LANES: LaneForms = [VEX_Vpaddd_xmm_xmm_xmmm128, VEX_Vpaddq_xmm_xmm_xmmm128];
    pub const SUB_LANES: LaneForms = [VEX_Vpsubd_xmm_xmm_xmmm128, VEX_Vpsubq_xmm_xmm_xmmm128];
    pub const EQUAL: LaneForms = [VEX_Vpcmpeqd_xmm_xmm_xmmm128, VEX_Vpcmpeqq_xmm_xmm_xmmm128];
    pub const GREATER: LaneForms = [VEX_Vpcmpgtd_xmm_xmm_xmmm128, VEX_Vpcmpgtq_xmm_xmm_xmmm128];
    /// The forms that shift by an immediate, then those that shift by a per-lane amount.
    pub const SHIFT_LEFT: [LaneForms; 2] = [[VEX_Vpslld_xmm_xmm_imm8, VEX_Vpsllq_xmm_xmm_imm8], [VEX_Vpsllvd_xmm_xmm_xmmm128, VEX_Vpsllvq_xmm_xmm_xmmm128]];
    pub const SHIFT_RIGHT: [LaneForms; 2] = [[VEX_Vpsrld_xmm_xmm_imm8, VEX_Vpsrlq_xmm_xmm_imm8], [VEX_Vpsrlvd_xmm_xmm_xmmm128, VEX_Vpsrlvq_xmm_xmm_xmmm128]];
    pub const SHIFT_RIGHT_SIGNED: [LaneForms; 2] = [[VEX_Vpsrad_xmm_xmm_imm8, INVALID], [VEX_Vpsravd_xmm_xmm_xmmm128, INVALID]];
}

fn select_float_form(forms: FloatForms, ty: Ty) -> Code {
    select_size(
        forms[2 * usize::from(ty.is_vector()) + usize::from(ty.is_wide())],
        ty,
    )
}

fn select_lane_form(forms: LaneForms, ty: Ty) -> Code {
    select_size(forms[usize::from(ty.is_wide())], ty)
}

impl Emitter<'_> {
    pub(super) fn emit_three_address(
        &mut self,
        code: Code,
        to: Reg,
        a: Val,
        b: Val,
        is_commutative: bool,
    ) -> Reg {
        let ty = self.ty(a);
        let (a, b) = if is_commutative && self.get_register(a).is_none() {
            (b, a)
        } else {
            (a, b)
        };
        let (left, right) = (self.ensure_in_register(a, Reg::V14), self.get_operand(b));
        self.asm
            .emit(code, &[to.to_operand(ty), left.to_operand(ty), right]);
        to
    }

    pub(super) fn emit_vector_binary(&mut self, to: Reg, op: Binary, a: Val, b: Val) -> Reg {
        let ty = self.ty(a);
        let (code, is_commutative) = match (op, ty.scalar.is_float()) {
            (Binary::Add, true) => (select_float_form(forms::ADD, ty), true),
            (Binary::Sub, true) => (select_float_form(forms::SUB, ty), false),
            (Binary::Mul, true) => (select_float_form(forms::MUL, ty), true),
            (Binary::Div, true) => (select_float_form(forms::DIV, ty), false),
            (Binary::Min, true) => (select_float_form(forms::MIN, ty), false),
            (Binary::Max, true) => (select_float_form(forms::MAX, ty), false),
            (Binary::Add, false) => (select_lane_form(forms::ADD_LANES, ty), true),
            (Binary::Sub, false) => (select_lane_form(forms::SUB_LANES, ty), false),
            (Binary::Mul, false) => (select_size(VEX_Vpmulld_xmm_xmm_xmmm128, ty), true),
            (Binary::Min, false) => (select_size(VEX_Vpminsd_xmm_xmm_xmmm128, ty), true),
            (Binary::Max, false) => (select_size(VEX_Vpmaxsd_xmm_xmm_xmmm128, ty), true),
            (Binary::And, _) => (select_size(VEX_Vpand_xmm_xmm_xmmm128, ty), true),
            (Binary::Or, _) => (select_size(VEX_Vpor_xmm_xmm_xmmm128, ty), true),
            (Binary::Xor, _) => (select_size(VEX_Vpxor_xmm_xmm_xmmm128, ty), true),
            (Binary::ShiftLeft, _) => return self.shift_lanes(to, forms::SHIFT_LEFT, a, b),
            (Binary::ShiftRightUnsigned, _) => {
                return self.shift_lanes(to, forms::SHIFT_RIGHT, a, b);
            }
            (Binary::ShiftRightSigned, _) => {
                return self.shift_lanes(to, forms::SHIFT_RIGHT_SIGNED, a, b);
            }
            (Binary::Div | Binary::DivUnsigned | Binary::MulHighUnsigned, _) => {
                unreachable!("AVX2 lacks {op:?}")
            }
        };
        self.emit_three_address(code, to, a, b, is_commutative)
    }

    fn shift_lanes(
        &mut self,
        to: Reg,
        [immediate_form, register_form]: [LaneForms; 2],
        a: Val,
        b: Val,
    ) -> Reg {
        let ty = self.ty(a);
        let Some(amount) = self.function.get_constant(b) else {
            return self.emit_three_address(select_lane_form(register_form, ty), to, a, b, false);
        };
        let left = self.ensure_in_register(a, to);
        self.asm.emit(
            select_lane_form(immediate_form, ty),
            &[
                to.to_operand(ty),
                left.to_operand(ty),
                Operand::Imm(amount as i32 & 63),
            ],
        );
        to
    }

    /// Computes a comparison's result as all ones or zero in each lane.
    pub(super) fn emit_compare_mask(&mut self, to: Reg, op: Compare, a: Val, b: Val) -> Reg {
        let ty = self.ty(a);
        let predicate = match (op, ty.scalar.is_float()) {
            (Compare::Eq, false) => {
                return self.emit_three_address(select_lane_form(forms::EQUAL, ty), to, a, b, true);
            }
            (_, false) => {
                return self.emit_three_address(
                    select_lane_form(forms::GREATER, ty),
                    to,
                    b,
                    a,
                    false,
                );
            }
            (Compare::Eq, true) => [0, 0],
            (Compare::Ne, true) => [4, 4],
            (Compare::Le, true) => [2, 13],
            (Compare::Lt | Compare::LtUnsigned, true) => [1, 14],
        };
        let swap = self.get_register(a).is_none();
        let (a, b) = if swap { (b, a) } else { (a, b) };
        let (left, right) = (self.ensure_in_register(a, Reg::V14), self.get_operand(b));
        let operands = [
            to.to_operand(ty),
            left.to_operand(ty),
            right,
            Operand::Imm(predicate[usize::from(swap)]),
        ];
        self.asm
            .emit(select_float_form(forms::COMPARE, ty), &operands);
        to
    }

    pub(super) fn blend(
        &mut self,
        to: Reg,
        inst: Val,
        condition: Val,
        on_true: Val,
        on_false: Val,
    ) -> Reg {
        let ty = self.ty(inst);
        let mask = match self.function.op(condition) {
            _ if ty.is_vector() => self.ensure_in_register(condition, Reg::V15),
            crate::lir::Op::Compare(op, a, b) if self.folding.has_fused_compare(inst) => {
                self.emit_compare_mask(Reg::V15, op, a, b)
            }
            _ => {
                // A blend looks only at the sign bit.
                let (bit, mask) = (self.get_operand(condition), Reg::V15.xmm());
                self.asm.emit(VEX_Vmovd_xmm_rm32, &[mask, bit]);
                let amount = Operand::Imm(ty.scalar.bits() as i32 - 1);
                self.asm.emit(
                    select_lane_form(forms::SHIFT_LEFT[0], ty),
                    &[mask, mask, amount],
                );
                Reg::V15
            }
        };
        let (on_false, on_true) = (
            self.ensure_in_register(on_false, Reg::V14),
            self.get_operand(on_true),
        );
        self.asm.emit(
            select_lane_form(forms::BLEND, ty),
            &[
                to.to_operand(ty),
                on_false.to_operand(ty),
                on_true,
                mask.to_operand(ty),
            ],
        );
        to
    }

    pub(super) fn fma(&mut self, to: Reg, a: Val, b: Val, c: Val) -> Reg {
        let ty = self.ty(a);
        let [in_a, in_b, in_c] = [a, b, c].map(|operand| self.get_register(operand));
        // The result overwrites one operand, and only the last of the other two may be in memory.
        let overwrites_c = in_c == Some(to)
            || (in_c.is_none() && ![in_a, in_b].contains(&Some(to)) && in_a.and(in_b).is_some());
        let (forms, first, second, third) = if overwrites_c {
            if in_a.is_some() {
                (forms::FMA_231, c, a, b)
            } else {
                (forms::FMA_231, c, b, a)
            }
        } else {
            let overwrites_b = in_b == Some(to) || (in_a != Some(to) && in_b.is_none());
            let (first, other) = if overwrites_b { (b, a) } else { (a, b) };
            if in_c.is_none() {
                (forms::FMA_213, first, other, c)
            } else {
                (forms::FMA_132, first, c, other)
            }
        };
        self.copy_to_register(to, first);
        let (second, third) = (
            self.ensure_in_register(second, Reg::V15),
            self.get_operand(third),
        );
        self.asm.emit(
            select_float_form(forms, ty),
            &[to.to_operand(ty), second.to_operand(ty), third],
        );
        to
    }

    /// Emits the unary operations that preserve a float's type.
    fn emit_float_unary(&mut self, to: Reg, op: Unary, a: Val) -> Reg {
        let ty = self.ty(a);
        let (result, source) = (
            to.to_operand(ty),
            self.ensure_in_register(a, to).to_operand(ty),
        );
        let (forms, rounding) = match op {
            Unary::Neg | Unary::Abs => {
                let (code, bits) = match op {
                    Unary::Neg => (VEX_Vxorps_xmm_xmm_xmmm128, ty.sign_bit()),
                    _ => (VEX_Vandps_xmm_xmm_xmmm128, !ty.sign_bit()),
                };
                let bits = self.asm.intern_constant(ty.lane_bytes(), |_| bits);
                self.asm
                    .emit(select_size(code, ty), &[result, source, bits]);
                return to;
            }
            Unary::Sqrt => (forms::SQRT, None),
            Unary::RoundEven => (forms::ROUND, Some(8)),
            Unary::Floor => (forms::ROUND, Some(9)),
            Unary::Ceil => (forms::ROUND, Some(10)),
            Unary::Trunc => (forms::ROUND, Some(11)),
            Unary::Not | Unary::Convert | Unary::ZeroExtend | Unary::Bitcast => {
                unreachable!("{op:?} is not a type-preserving float operation")
            }
        };
        // A scalar form takes its upper lanes from an extra operand.
        let upper = (!ty.is_vector()).then_some(source);
        let operands = [
            Some(result),
            upper,
            Some(source),
            rounding.map(Operand::Imm),
        ];
        self.asm.emit(
            select_float_form(forms, ty),
            &operands.into_iter().flatten().collect::<Vec<_>>(),
        );
        to
    }

    pub(super) fn emit_vector_unary(&mut self, to: Reg, ty: Ty, op: Unary, a: Val) -> Reg {
        let code = match (op, self.ty(a).scalar, ty.scalar) {
            (Unary::Bitcast, ..) => return self.ensure_in_register(a, to),
            (Unary::ZeroExtend, ..) => VEX_Vpmovzxdq_ymm_xmmm128,
            (Unary::Convert, Type::I32, Type::I64) => VEX_Vpmovsxdq_ymm_xmmm128,
            (Unary::Convert, Type::I32, Type::F32) => select_size(VEX_Vcvtdq2ps_xmm_xmmm128, ty),
            (Unary::Convert, Type::I32, Type::F64) => VEX_Vcvtdq2pd_ymm_xmmm128,
            (Unary::Convert, Type::F32, Type::I32) => select_size(VEX_Vcvttps2dq_xmm_xmmm128, ty),
            (Unary::Convert, Type::F32, Type::F64) => VEX_Vcvtps2pd_ymm_xmmm128,
            (Unary::Convert, Type::F64, Type::I32) => VEX_Vcvttpd2dq_xmm_ymmm256,
            (Unary::Convert, Type::F64, Type::F32) => VEX_Vcvtpd2ps_xmm_ymmm256,
            (Unary::Convert, ..) => {
                let (wide, upper) = (self.ensure_in_register(a, Reg::V14), Reg::V15.xmm());
                self.asm.emit(
                    VEX_Vextractf128_xmmm128_ymm_imm8,
                    &[upper, wide.ymm(), Operand::Imm(1)],
                );
                self.asm.emit(
                    VEX_Vshufps_xmm_xmm_xmmm128_imm8,
                    &[to.xmm(), wide.xmm(), upper, Operand::Imm(0x88)],
                );
                return to;
            }
            _ => return self.emit_float_unary(to, op, a),
        };
        let source = self.get_operand(a);
        self.asm.emit(code, &[to.to_operand(ty), source]);
        to
    }

    pub(super) fn widen_halves(&mut self, to: Reg, a: Val) -> Reg {
        let ty = self.ty(a);
        let packed = if self.folding.is_folded(a) {
            self.get_operand(a)
        } else if ty.is_vector() {
            let lanes = self.ensure_in_register(a, Reg::V14);
            self.narrow_lanes(lanes, ty, 2).xmm()
        } else {
            let bits = self.get_operand(a);
            self.asm.emit(VEX_Vmovd_xmm_rm32, &[Reg::V14.xmm(), bits]);
            Reg::V14.xmm()
        };
        self.asm.emit(
            select_size(VEX_Vcvtph2ps_xmm_xmmm64, ty),
            &[to.to_operand(ty), packed],
        );
        to
    }

    /// Returns the bits of the 16-bit floats or, with `round_trip`, their values as `F32`.
    pub(super) fn narrow_to_halves(&mut self, to: Reg, a: Val, round_trip: bool) -> Reg {
        let (ty, packed) = (self.ty(a), Reg::V14.xmm());
        let (floats, nearest) = (self.ensure_in_register(a, Reg::V14), Operand::Imm(0));
        self.asm.emit(
            select_size(VEX_Vcvtps2ph_xmmm64_xmm_imm8, ty),
            &[packed, floats.to_operand(ty), nearest],
        );
        if round_trip {
            self.asm.emit(
                select_size(VEX_Vcvtph2ps_xmm_xmmm64, ty),
                &[to.to_operand(ty), packed],
            );
        } else if ty.is_vector() {
            self.asm.emit(
                select_size(VEX_Vpmovzxwd_xmm_xmmm64, ty),
                &[to.to_operand(ty), packed],
            );
        } else {
            self.asm.emit(
                VEX_Vpextrw_r32_xmm_imm8,
                &[to.dword(), packed, Operand::Imm(0)],
            );
        }
        to
    }

    pub(super) fn emit_scalar_unary(&mut self, to: Reg, ty: Ty, op: Unary, a: Val) -> Reg {
        let from = self.ty(a);
        let (code, merges_upper_lanes) = match (op, from.scalar, ty.scalar) {
            (Unary::Bitcast, _, Type::F32) => (VEX_Vmovd_xmm_rm32, false),
            (Unary::Bitcast, _, Type::F64) => (VEX_Vmovq_xmm_rm64, false),
            (Unary::Bitcast, ..) => return self.extract(to, ty, a, 0),
            (Unary::ZeroExtend, ..) => {
                let source = self.get_operand(a);
                self.asm.emit(Mov_r32_rm32, &[to.dword(), source]);
                return to;
            }
            // The upper half of a register that holds an `I32` is never read.
            (Unary::Convert, Type::I64, Type::I32) => return self.ensure_in_register(a, to),
            (Unary::Convert, Type::I32, Type::I64) => (Movsxd_r64_rm32, false),
            (Unary::Convert, Type::F32, Type::F64) => (VEX_Vcvtss2sd_xmm_xmm_xmmm32, true),
            (Unary::Convert, Type::F64, Type::F32) => (VEX_Vcvtsd2ss_xmm_xmm_xmmm64, true),
            (Unary::Convert, _, Type::F32) => (select_size(VEX_Vcvtsi2ss_xmm_xmm_rm32, from), true),
            (Unary::Convert, _, Type::F64) => (select_size(VEX_Vcvtsi2sd_xmm_xmm_rm32, from), true),
            (Unary::Convert, Type::F32, _) => (select_size(VEX_Vcvttss2si_r32_xmmm32, ty), false),
            (Unary::Convert, ..) => (select_size(VEX_Vcvttsd2si_r32_xmmm64, ty), false),
            _ => return self.emit_float_unary(to, op, a),
        };
        let source = self.get_operand(a);
        if merges_upper_lanes {
            // Takes the upper lanes from a zeroed register, to avoid a false dependency.
            self.asm
                .emit(VEX_Vxorps_xmm_xmm_xmmm128, &[Reg::V15.xmm(); 3]);
            self.asm
                .emit(code, &[to.to_operand(ty), Reg::V15.xmm(), source]);
        } else {
            self.asm.emit(code, &[to.to_operand(ty), source]);
        }
        to
    }
}
