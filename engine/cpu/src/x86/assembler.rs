//! Registers, operands, labels and constants, over iced-x86's encoder.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, Register};
use rustc_hash::FxHashMap;

use crate::lir::{Label, Ty};
use crate::machine_code::MachineCode;

/// The size of a vector register, of a stack slot and of a constant.
pub(super) const VECTOR_BYTES: usize = 32;

/// A general register by its hardware number, or 16 plus that of a vector register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reg(pub u8);

impl Reg {
    pub(super) const COUNT: usize = 32;
    pub(super) const RAX: Self = Self(0);
    pub(super) const RDX: Self = Self(2);
    /// Scratch register for addresses, so that a memory operand does not clobber `RAX` or `RDX`.
    pub(super) const R11: Self = Self(11);
    /// Vector scratch registers. A spilled result is computed in `V14`.
    pub(super) const V14: Self = Self(30);
    pub(super) const V15: Self = Self(31);
    pub(super) const ARGUMENTS: [Self; 6] = [Self(7), Self(6), Self(2), Self(1), Self(8), Self(9)];

    pub(super) fn is_gpr(self) -> bool {
        self.0 < 16
    }

    /// Returns the register in which a value of type `ty` is computed or loaded if it has no
    /// register of its own.
    pub(super) fn get_scratch(ty: Ty) -> Self {
        if ty.is_gpr() { Self::RAX } else { Self::V14 }
    }

    fn to_register_in_class(self, first: Register) -> Register {
        first + u32::from(self.0 % 16)
    }

    pub(super) fn byte(self) -> Operand {
        // The four high-byte registers are numbered before SPL.
        Operand::Reg(self.to_register_in_class(Register::AL) + if self.0 < 4 { 0u32 } else { 4 })
    }

    pub(super) fn word(self) -> Operand {
        Operand::Reg(self.to_register_in_class(Register::AX))
    }

    pub(super) fn dword(self) -> Operand {
        Operand::Reg(self.to_register_in_class(Register::EAX))
    }

    pub(super) fn qword(self) -> Operand {
        Operand::Reg(self.to_address_register())
    }

    pub(super) fn to_address_register(self) -> Register {
        self.to_register_in_class(Register::RAX)
    }

    pub(super) fn xmm(self) -> Operand {
        Operand::Reg(self.to_register_in_class(Register::XMM0))
    }

    pub(super) fn ymm(self) -> Operand {
        Operand::Reg(self.to_register_in_class(Register::YMM0))
    }

    /// Returns the subregister that holds a value of type `ty`.
    pub(super) fn to_operand(self, ty: Ty) -> Operand {
        match (self.is_gpr(), is_large(ty)) {
            (true, false) => self.dword(),
            (true, true) => self.qword(),
            (false, false) => self.xmm(),
            (false, true) => self.ymm(),
        }
    }
}

/// Whether a type takes the larger of an instruction's two sizes.
pub(super) fn is_large(ty: Ty) -> bool {
    if ty.is_gpr() {
        ty.is_wide()
    } else {
        ty.bytes() as usize == VECTOR_BYTES
    }
}

/// The form of a 32-bit or 128-bit instruction that suits `ty`. iced-x86 numbers the 64-bit or
/// 256-bit form right after it.
pub(super) fn select_size(small: Code, ty: Ty) -> Code {
    let code = Code::try_from(small as usize + usize::from(is_large(ty))).unwrap_or_default();
    debug_assert_eq!(code.mnemonic(), small.mnemonic());
    code
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Reg(Register),
    Mem(MemoryOperand),
    Imm(i32),
}

impl Operand {
    pub(super) fn memory(base: Register, index: Register, scale: u8, offset: i32) -> Self {
        let offset_size = u32::from(offset != 0);
        Self::Mem(MemoryOperand::with_base_index_scale_displ_size(
            base,
            index,
            scale.into(),
            offset.into(),
            offset_size,
        ))
    }

    pub(super) fn stack(offset: i32) -> Self {
        Self::memory(Register::RSP, Register::None, 1, offset)
    }

    /// Returns this memory operand with `bytes` added to its displacement.
    pub(super) fn offset_by(self, bytes: u32) -> Self {
        let Self::Mem(mut memory) = self else {
            unreachable!("{self:?} is not in memory")
        };
        memory.displacement += i64::from(bytes);
        memory.displ_size = u32::from(memory.displacement != 0);
        Self::Mem(memory)
    }

    /// Whether writing `reg` would change this operand.
    pub(super) fn depends_on(self, reg: Reg) -> bool {
        match self {
            Self::Reg(_) => self == reg.dword() || self == reg.qword(),
            Self::Mem(memory) => [memory.base, memory.index].contains(&reg.to_address_register()),
            Self::Imm(_) => false,
        }
    }
}

/// A condition code in the processor's encoding, in which the lowest bit negates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Condition(u8);

impl Condition {
    pub(super) const BELOW: Self = Self(2);
    pub(super) const ABOVE_OR_EQUAL: Self = Self(3);
    pub(super) const EQUAL: Self = Self(4);
    pub(super) const NOT_EQUAL: Self = Self(5);
    pub(super) const ABOVE: Self = Self(7);
    pub(super) const LESS: Self = Self(12);
    pub(super) const GREATER_OR_EQUAL: Self = Self(13);
    pub(super) const LESS_OR_EQUAL: Self = Self(14);
    pub(super) const GREATER: Self = Self(15);

    pub(super) fn negate_if(self, negate: bool) -> Self {
        Self(self.0 ^ u8::from(negate))
    }

    /// Selects this condition's opcode in an instruction family, given the family's first two:
    /// overflow and no overflow.
    fn select_opcode(self, [first, second]: [Code; 2]) -> Code {
        let number = first as usize + usize::from(self.0) * (second as usize - first as usize);
        Code::try_from(number).unwrap_or_default()
    }

    pub(super) fn to_setcc(self) -> Code {
        self.select_opcode([Code::Seto_rm8, Code::Setno_rm8])
    }

    pub(super) fn to_cmovcc(self, ty: Ty) -> Code {
        select_size(
            self.select_opcode([Code::Cmovo_r32_rm32, Code::Cmovno_r32_rm32]),
            ty,
        )
    }
}

/// The nominal address of the first instruction. Constants lie below it.
const ORIGIN: u64 = 1 << 30;

pub(super) struct Assembler {
    encoder: Encoder,
    length: usize,
    label_offsets: Vec<Option<usize>>,
    /// The end offset and target of each jump whose 32-bit displacement is still to be patched.
    forward_jumps: Vec<(usize, Label)>,
    constants: FxHashMap<[u8; VECTOR_BYTES], usize>,
}

impl Assembler {
    pub(super) fn new(label_count: usize) -> Self {
        Self {
            encoder: Encoder::new(64),
            length: 0,
            label_offsets: vec![None; label_count],
            forward_jumps: Vec::new(),
            constants: FxHashMap::default(),
        }
    }

    fn encode(&mut self, instruction: Result<Instruction, iced_x86::IcedError>, code: Code) {
        let address = ORIGIN + self.length as u64;
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, address)) {
            Ok(length) => self.length += length,
            Err(error) => unreachable!("{code:?} does not take its operands: {error}"),
        }
    }

    pub(super) fn emit(&mut self, code: Code, operands: &[Operand]) {
        use Operand::{Imm, Mem, Reg};
        let instruction = match *operands {
            [] => Ok(Instruction::with(code)),
            [Reg(a)] => Instruction::with1(code, a),
            [Mem(a)] => Instruction::with1(code, a),
            [Reg(a), Reg(b)] => Instruction::with2(code, a, b),
            [Reg(a), Mem(b)] => Instruction::with2(code, a, b),
            [Reg(a), Imm(b)] => Instruction::with2(code, a, b),
            [Mem(a), Reg(b)] => Instruction::with2(code, a, b),
            [Mem(a), Imm(b)] => Instruction::with2(code, a, b),
            [Reg(a), Reg(b), Reg(c)] => Instruction::with3(code, a, b, c),
            [Reg(a), Reg(b), Mem(c)] => Instruction::with3(code, a, b, c),
            [Reg(a), Reg(b), Imm(c)] => Instruction::with3(code, a, b, c),
            [Reg(a), Mem(b), Reg(c)] => Instruction::with3(code, a, b, c),
            [Reg(a), Mem(b), Imm(c)] => Instruction::with3(code, a, b, c),
            [Mem(a), Reg(b), Reg(c)] => Instruction::with3(code, a, b, c),
            [Mem(a), Reg(b), Imm(c)] => Instruction::with3(code, a, b, c),
            [Reg(a), Reg(b), Reg(c), Reg(d)] => Instruction::with4(code, a, b, c, d),
            [Reg(a), Reg(b), Mem(c), Reg(d)] => Instruction::with4(code, a, b, c, d),
            [Reg(a), Reg(b), Reg(c), Imm(d)] => Instruction::with4(code, a, b, c, d),
            [Reg(a), Reg(b), Mem(c), Imm(d)] => Instruction::with4(code, a, b, c, d),
            _ => unreachable!("{code:?} does not take {operands:?}"),
        };
        self.encode(instruction, code);
    }

    /// Preserves the flags.
    pub(super) fn load_immediate(&mut self, to: Reg, bits: u64) {
        match (u32::try_from(bits), i32::try_from(bits as i64)) {
            (Ok(bits), _) => self.emit(
                Code::Mov_r32_imm32,
                &[to.dword(), Operand::Imm(bits as i32)],
            ),
            (_, Ok(bits)) => self.emit(Code::Mov_rm64_imm32, &[to.qword(), Operand::Imm(bits)]),
            _ => self.encode(
                Instruction::with2(Code::Mov_r64_imm64, to.to_address_register(), bits),
                Code::Mov_r64_imm64,
            ),
        }
    }

    /// Adds a full vector with lanes of `size` bytes to the constant pool, and returns its memory
    /// operand.
    pub(super) fn intern_constant(&mut self, size: u32, lane: impl Fn(usize) -> u64) -> Operand {
        let mut bytes = [0; VECTOR_BYTES];
        for (lane_index, chunk) in bytes.chunks_mut(size as usize).enumerate() {
            chunk.copy_from_slice(&lane(lane_index).to_le_bytes()[..size as usize]);
        }
        let next = (self.constants.len() + 1) * VECTOR_BYTES;
        let pool_offset = *self.constants.entry(bytes).or_insert(next);
        Operand::Mem(MemoryOperand::with_base_displ(
            Register::RIP,
            ORIGIN as i64 - pool_offset as i64,
        ))
    }

    pub(super) fn bind_label(&mut self, label: Label) {
        self.label_offsets[label.index()] = Some(self.length);
    }

    /// Emits a jump to `label`, which is unconditional if `condition` is `None`.
    pub(super) fn jump(&mut self, condition: Option<Condition>, label: Label) {
        let target = self.label_offsets[label.index()];
        let is_short = target.is_some_and(|target| self.length - target < 126);
        let code = match (condition, is_short) {
            (None, true) => Code::Jmp_rel8_64,
            (None, false) => Code::Jmp_rel32_64,
            (Some(condition), true) => {
                condition.select_opcode([Code::Jo_rel8_64, Code::Jno_rel8_64])
            }
            (Some(condition), false) => {
                condition.select_opcode([Code::Jo_rel32_64, Code::Jno_rel32_64])
            }
        };
        self.encode(
            Instruction::with_branch(code, ORIGIN + target.unwrap_or(0) as u64),
            code,
        );
        if target.is_none() {
            self.forward_jumps.push((self.length, label));
        }
    }

    pub(super) fn finish(mut self) -> MachineCode {
        let entry = (self.constants.len() * VECTOR_BYTES).next_multiple_of(2 * VECTOR_BYTES);
        let mut bytes = vec![0; entry];
        for (constant, pool_offset) in self.constants {
            bytes[entry - pool_offset..][..VECTOR_BYTES].copy_from_slice(&constant);
        }
        bytes.append(&mut self.encoder.take_buffer());
        for (end, label) in self.forward_jumps {
            let target = self.label_offsets[label.index()].expect("every label is bound");
            bytes[entry + end - 4..][..4].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        MachineCode {
            bytes,
            entry,
            relocations: Vec::new(),
        }
    }
}
