//! Addresses, loads and stores. No access touches a byte outside its `MemoryRef`.

use iced_x86::Code::*;
use iced_x86::Register;
use thunkscope_kernels::ir::Element;

use super::Emitter;
use super::assembler::{Operand, Reg, select_size};
use crate::lir::{MemoryRef, Pointer, Ty, Val};

/// Splits up to 16 bytes into power-of-two chunks, largest first, as (size, offset).
///
/// A partial vector is loaded in the same chunks as it was stored in, so that store-to-load
/// forwarding applies to each load.
fn split_into_chunks(bytes: u32) -> impl Iterator<Item = (u32, u32)> {
    let sizes = [16, 8, 4, 2, 1]
        .into_iter()
        .filter(move |size| bytes & size != 0);
    sizes.map(move |size| (size, bytes & !(2 * size - 1)))
}

impl Emitter<'_> {
    pub(super) fn emit_address(
        &mut self,
        Pointer {
            base,
            index,
            offset,
        }: Pointer,
    ) -> Operand {
        let Some((index, scale)) = index else {
            return Operand::memory(
                self.ensure_in_register(base, Reg::R11)
                    .to_address_register(),
                Register::None,
                1,
                offset,
            );
        };
        if self
            .get_register(base)
            .or(self.get_register(index))
            .is_some()
        {
            let [base, index] = [base, index].map(|value| {
                self.ensure_in_register(value, Reg::R11)
                    .to_address_register()
            });
            return Operand::memory(base, index, scale, offset);
        }
        let sum = self.copy_to_register(Reg::R11, index).qword();
        self.asm
            .emit(Shl_rm64_imm8, &[sum, Operand::Imm(scale.ilog2() as i32)]);
        let base = self.get_operand(base);
        self.asm.emit(Add_r64_rm64, &[sum, base]);
        Operand::memory(Register::R11, Register::None, 1, offset)
    }

    pub(super) fn load(&mut self, to: Reg, ty: Ty, memory_ref: MemoryRef) -> Reg {
        let mut source = self.emit_address(memory_ref.pointer);
        let (scalar, vector) = match memory_ref.element {
            Element::U8 => (Movzx_r32_rm8, VEX_Vpmovzxbd_xmm_xmmm32),
            Element::S8 => (Movsx_r32_rm8, VEX_Vpmovsxbd_xmm_xmmm32),
            Element::U16 => (Movzx_r32_rm16, VEX_Vpmovzxwd_xmm_xmmm64),
            Element::S16 => (Movsx_r32_rm16, VEX_Vpmovsxwd_xmm_xmmm64),
            _ if memory_ref.count == ty.lanes => {
                self.load_register(to, source, ty);
                return to;
            }
            _ => return self.load_bytes(to, source, memory_ref.bytes()),
        };
        if memory_ref.count < ty.lanes {
            source = self.load_bytes(to, source, memory_ref.bytes()).xmm();
        }
        self.asm.emit(
            if ty.is_vector() {
                select_size(vector, ty)
            } else {
                scalar
            },
            &[to.to_operand(ty), source],
        );
        to
    }

    /// Loads fewer bytes than a whole register, and zeroes the rest.
    fn load_bytes(&mut self, to: Reg, memory: Operand, bytes: u32) -> Reg {
        if bytes > 16 {
            let upper = self.load_bytes(Reg::V15, memory.offset_by(16), bytes - 16);
            self.load_bytes(to, memory, 16);
            self.asm.emit(
                VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
                &[to.ymm(), to.ymm(), upper.xmm(), Operand::Imm(1)],
            );
            return to;
        }
        let reg = to.xmm();
        if bytes < 4 {
            self.asm.emit(VEX_Vxorps_xmm_xmm_xmmm128, &[reg; 3]);
        }
        for (size, offset) in split_into_chunks(bytes) {
            let (chunk, lane) = (
                memory.offset_by(offset),
                Operand::Imm((offset / size) as i32),
            );
            match (size, offset) {
                (16, _) => self.asm.emit(VEX_Vmovups_xmm_xmmm128, &[reg, chunk]),
                (8, _) => self.asm.emit(VEX_Vmovsd_xmm_m64, &[reg, chunk]),
                (4, 0) => self.asm.emit(VEX_Vmovss_xmm_m32, &[reg, chunk]),
                (4, _) => self
                    .asm
                    .emit(VEX_Vpinsrd_xmm_xmm_rm32_imm8, &[reg, reg, chunk, lane]),
                (2, _) => self
                    .asm
                    .emit(VEX_Vpinsrw_xmm_xmm_r32m16_imm8, &[reg, reg, chunk, lane]),
                _ => self
                    .asm
                    .emit(VEX_Vpinsrb_xmm_xmm_r32m8_imm8, &[reg, reg, chunk, lane]),
            }
        }
        to
    }

    pub(super) fn masked_load(&mut self, to: Reg, pointer: Pointer, mask: Val) -> Reg {
        let ty = self.ty(mask);
        let (mask, memory) = (
            self.ensure_in_register(mask, Reg::V15),
            self.emit_address(pointer),
        );
        self.asm.emit(
            select_size(VEX_Vmaskmovps_xmm_xmm_m128, ty),
            &[to.to_operand(ty), mask.to_operand(ty), memory],
        );
        to
    }

    pub(super) fn store(&mut self, memory_ref: MemoryRef, value: Val) {
        let (ty, memory) = (self.ty(value), self.emit_address(memory_ref.pointer));
        if ty.is_gpr() {
            return self.store_integer(memory, memory_ref.bytes(), value);
        }
        let mut reg = self.ensure_in_register(value, Reg::V14);
        if memory_ref.element.bytes() < 4 {
            reg = self.narrow_lanes(reg, ty, memory_ref.element.bytes() as usize);
        }
        match memory_ref.bytes() {
            32 => self.asm.emit(VEX_Vmovups_ymmm256_ymm, &[memory, reg.ymm()]),
            bytes @ 17.. => {
                self.store_bytes(memory, reg, 16);
                self.asm.emit(
                    VEX_Vextractf128_xmmm128_ymm_imm8,
                    &[Reg::V15.xmm(), reg.ymm(), Operand::Imm(1)],
                );
                self.store_bytes(memory.offset_by(16), Reg::V15, bytes - 16);
            }
            bytes => self.store_bytes(memory, reg, bytes),
        }
    }

    fn store_integer(&mut self, memory: Operand, bytes: u32, value: Val) {
        let ty = self.ty(value);
        if let (4.., Some(bits)) = (bytes, self.function.get_constant(value))
            && let Ok(immediate) = i32::try_from(ty.sign_extend(bits))
        {
            return self.asm.emit(
                select_size(Mov_rm32_imm32, ty),
                &[memory, Operand::Imm(immediate)],
            );
        }
        let reg = self.ensure_in_register(value, Reg::RAX);
        match bytes {
            1 => self.asm.emit(Mov_rm8_r8, &[memory, reg.byte()]),
            2 => self.asm.emit(Mov_rm16_r16, &[memory, reg.word()]),
            _ => self
                .asm
                .emit(select_size(Mov_rm32_r32, ty), &[memory, reg.to_operand(ty)]),
        }
    }

    /// Packs the low `size` bytes of each 32-bit lane together.
    pub(super) fn narrow_lanes(&mut self, from: Reg, ty: Ty, size: usize) -> Reg {
        let (to, upper) = (Reg::V14, Reg::V15.xmm());
        let shuffle_control = self
            .asm
            .intern_constant(1, |byte| ((byte % 16 / size * 4 + byte % size) % 16) as u64);
        self.asm.emit(
            select_size(VEX_Vpshufb_xmm_xmm_xmmm128, ty),
            &[to.to_operand(ty), from.to_operand(ty), shuffle_control],
        );
        if ty.lanes == 8 {
            let unpack = if size == 1 {
                VEX_Vpunpckldq_xmm_xmm_xmmm128
            } else {
                VEX_Vpunpcklqdq_xmm_xmm_xmmm128
            };
            self.asm.emit(
                VEX_Vextracti128_xmmm128_ymm_imm8,
                &[upper, to.ymm(), Operand::Imm(1)],
            );
            self.asm.emit(unpack, &[to.xmm(), to.xmm(), upper]);
        }
        to
    }

    /// Stores the low `bytes` bytes of `from`, at most 16.
    fn store_bytes(&mut self, memory: Operand, from: Reg, bytes: u32) {
        let reg = from.xmm();
        for (size, offset) in split_into_chunks(bytes) {
            let (chunk, lane) = (
                memory.offset_by(offset),
                Operand::Imm((offset / size) as i32),
            );
            match (size, offset) {
                (16, _) => self.asm.emit(VEX_Vmovups_xmmm128_xmm, &[chunk, reg]),
                (8, _) => self.asm.emit(VEX_Vmovsd_m64_xmm, &[chunk, reg]),
                (4, 0) => self.asm.emit(VEX_Vmovss_m32_xmm, &[chunk, reg]),
                (4, _) => self
                    .asm
                    .emit(VEX_Vpextrd_rm32_xmm_imm8, &[chunk, reg, lane]),
                (2, _) => self
                    .asm
                    .emit(VEX_Vpextrw_r32m16_xmm_imm8, &[chunk, reg, lane]),
                _ => self
                    .asm
                    .emit(VEX_Vpextrb_r32m8_xmm_imm8, &[chunk, reg, lane]),
            }
        }
    }
}
