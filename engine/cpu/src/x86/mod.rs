//! The back end for x86-64 with AVX2, using the System V calling convention.
//!
//! It exists because Cranelift is limited to 128-bit vectors and cannot read the clock. It makes
//! three passes, each linear: [`folding`], [`allocate`], and encoding one instruction at a time.

mod allocate;
mod assembler;
mod control;
mod folding;
mod integer;
mod memory;
mod shuffle;
mod vector;

use iced_x86::Code;
use thunkscope_kernels::ir::{Conversion, Element};

use crate::lir::{Function, MemoryRef, Op, Ty, Val};
use crate::machine_code::MachineCode;
use allocate::{Allocation, Location};
use assembler::{Assembler, Operand, Reg, VECTOR_BYTES, is_large, select_size};
use folding::Folding;

pub(crate) fn compile(function: &Function) -> MachineCode {
    let folding = Folding::compute(function);
    let allocation = allocate::allocate_registers(function, &folding);
    let mut emitter = Emitter {
        function,
        folding: &folding,
        allocation: &allocation,
        asm: Assembler::new(function.labels.len()),
        frame: control::StackFrame::new(function, &folding, &allocation),
        flags: None,
    };
    emitter.emit_body();
    emitter.asm.finish()
}

struct Emitter<'a> {
    function: &'a Function,
    folding: &'a Folding,
    allocation: &'a Allocation,
    asm: Assembler,
    frame: control::StackFrame,
    /// The `Bool` that the flags currently represent, and its condition code.
    flags: Option<(Val, assembler::Condition)>,
}

fn get_slot_operand(slot_index: u32) -> Operand {
    Operand::stack(slot_index as i32 * VECTOR_BYTES as i32)
}

impl Emitter<'_> {
    /// Emits any instruction except a label, a jump or a branch.
    fn emit_instruction(&mut self, inst: Val) {
        let (op, ty) = (self.function.op(inst), self.ty(inst));
        if !matches!(op, Op::Select(..)) {
            self.flags = None;
        }
        let to = self.get_register(inst).unwrap_or(Reg::get_scratch(ty));
        let result = match op {
            Op::Store(memory_ref, value) => return self.store(memory_ref, value),
            Op::StoreRelease(pointer, value) => {
                return self.store(MemoryRef::scalar(pointer, Element::I64), value);
            }
            Op::Return(value) => return self.emit_epilogue(value),
            Op::Call(list) => self.call(inst, list),
            Op::Load(memory_ref) => self.load(to, ty, memory_ref),
            Op::AtomicLoad(pointer) => self.load(to, ty, MemoryRef::scalar(pointer, Element::I64)),
            Op::MaskedLoad(pointer, mask) => self.masked_load(to, pointer, mask),
            Op::Clock => self.emit_rdtsc(to),
            Op::Extract(vector, lane) => self.extract(to, ty, vector, lane),
            Op::Splat(scalar) => self.splat(to, ty, scalar),
            Op::Insert(vector, scalar, lane) => self.insert(to, vector, scalar, lane),
            Op::Shuffle(a, b, pattern) => self.shuffle(to, a, b, &pattern),
            Op::Unary(op, a) if ty.is_vector() || self.ty(a).is_vector() => {
                self.emit_vector_unary(to, ty, op, a)
            }
            Op::Unary(op, a) => self.emit_scalar_unary(to, ty, op, a),
            Op::Binary(op, a, b) if ty.is_gpr() => self.emit_integer_binary(to, op, a, b),
            Op::Binary(op, a, b) => self.emit_vector_binary(to, op, a, b),
            Op::Compare(op, a, b) if ty.is_vector() => self.emit_compare_mask(to, op, a, b),
            Op::Compare(..) | Op::Any(_) => self.materialize_boolean(to, inst),
            Op::Select(condition, on_true, on_false) if ty.is_gpr() => {
                self.emit_integer_select(to, inst, condition, on_true, on_false)
            }
            Op::Select(condition, on_true, on_false) => {
                self.blend(to, inst, condition, on_true, on_false)
            }
            Op::ConvertHalf(Conversion::FromHalf, a) => self.widen_halves(to, a),
            Op::ConvertHalf(Conversion::ToHalf, a) => self.narrow_to_halves(to, a, false),
            Op::RoundToHalf(a) => self.narrow_to_halves(to, a, true),
            Op::Fma(a, b, c) => self.fma(to, a, b, c),
            Op::MulHalves(a, b) => self.emit_three_address(
                select_size(Code::VEX_Vpmuludq_xmm_xmm_xmmm128, ty),
                to,
                a,
                b,
                true,
            ),
            Op::Const(_)
            | Op::LaneConstants(_)
            | Op::Param
            | Op::Label(_)
            | Op::Jump(..)
            | Op::Branch(..) => {
                unreachable!("{op:?} is not a plain instruction")
            }
        };
        if let Some(location) = self.get_location(inst) {
            self.move_to_location(location, result, ty);
        }
    }

    fn ty(&self, value: Val) -> Ty {
        self.function.ty(value)
    }

    fn get_location(&self, value: Val) -> Option<Location> {
        self.allocation.locations[value.index()]
    }

    fn get_register(&self, value: Val) -> Option<Reg> {
        match self.get_location(value) {
            Some(Location::Reg(reg)) => Some(reg),
            _ => None,
        }
    }

    /// Returns `value` as a register or memory operand. A folded load's address is valid until the
    /// next address is computed.
    fn get_operand(&mut self, value: Val) -> Operand {
        let ty = self.ty(value);
        match (self.get_location(value), self.function.op(value)) {
            (Some(Location::Reg(reg)), _) => reg.to_operand(ty),
            (Some(Location::Slot(slot_index)), _) => get_slot_operand(slot_index),
            (None, Op::Const(bits)) => self.asm.intern_constant(ty.lane_bytes(), |_| bits),
            (None, Op::LaneConstants(table)) => self
                .asm
                .intern_constant(ty.lane_bytes(), |lane| table[lane] as u64),
            (None, Op::Load(memory_ref)) => self.emit_address(memory_ref.pointer),
            (None, op) => unreachable!("{op:?} has no location"),
        }
    }

    /// Returns the register of `value`, or loads it into `scratch` if it has none.
    fn ensure_in_register(&mut self, value: Val, scratch: Reg) -> Reg {
        self.get_register(value)
            .unwrap_or_else(|| self.copy_to_register(scratch, value))
    }

    /// Preserves the flags, unless `value` is a folded load.
    fn copy_to_register(&mut self, to: Reg, value: Val) -> Reg {
        let ty = self.ty(value);
        match (self.get_register(value), self.function.get_constant(value)) {
            (Some(from), _) => self.move_to_location(Location::Reg(to), from, ty),
            (_, Some(bits)) if to.is_gpr() => self.asm.load_immediate(to, bits),
            (_, Some(0)) => self
                .asm
                .emit(Code::VEX_Vxorps_xmm_xmm_xmmm128, &[to.xmm(); 3]),
            _ => {
                let memory = self.get_operand(value);
                self.load_register(to, memory, ty);
            }
        }
        to
    }

    /// Reads exactly the bytes of `ty`.
    fn load_register(&mut self, to: Reg, memory: Operand, ty: Ty) {
        let code = match ty.bytes() {
            _ if ty.is_gpr() => select_size(Code::Mov_r32_rm32, ty),
            4 => Code::VEX_Vmovss_xmm_m32,
            8 => Code::VEX_Vmovsd_xmm_m64,
            _ => select_size(Code::VEX_Vmovups_xmm_xmmm128, ty),
        };
        self.asm.emit(code, &[to.to_operand(ty), memory]);
    }

    /// Writes the whole register to a slot, so that an instruction may read past the value's size.
    fn move_to_location(&mut self, to: Location, from: Reg, ty: Ty) {
        let ty = if from.is_gpr() { Ty::I64 } else { ty };
        let target = match to {
            Location::Reg(reg) if reg == from => return,
            Location::Reg(reg) => reg.to_operand(ty),
            Location::Slot(slot_index) => get_slot_operand(slot_index),
        };
        let code = if from.is_gpr() {
            Code::Mov_rm64_r64
        } else {
            select_size(Code::VEX_Vmovaps_xmmm128_xmm, ty)
        };
        self.asm.emit(code, &[target, from.to_operand(ty)]);
    }

    /// Whether the upper halves of the vector registers are ever written.
    fn uses_upper_halves(function: &Function, order: &[Val]) -> bool {
        order.iter().any(|&inst| {
            let ty = match function.op(inst) {
                Op::Store(_, value) => function.ty(value),
                _ => function.ty(inst),
            };
            !ty.is_gpr() && (is_large(ty) || matches!(function.op(inst), Op::Shuffle(..)))
        })
    }
}
