//! The stack frame, calls, jumps and block layout.

use iced_x86::Code;
use smallvec::SmallVec;

use super::allocate::{Allocation, Location};
use super::assembler::{Operand, Reg, VECTOR_BYTES};
use super::folding::Folding;
use super::{Emitter, get_slot_operand};
use crate::lir::{Function, Label, Op, Ty, Val, ValueList};

const PAGE_BYTES: i32 = 4096;

/// From the stack pointer up: spill slots, slots for registers around a call, and the stack pointer
/// from before it was aligned.
pub(super) struct StackFrame {
    /// The total size of the slots, or `None` if the stack pointer is not adjusted.
    slot_bytes: Option<i32>,
    /// Whether the upper halves of the YMM registers must be cleared before other code runs, which
    /// may use SSE.
    needs_vzeroupper: bool,
}

impl StackFrame {
    pub(super) fn new(function: &Function, folding: &Folding, allocation: &Allocation) -> Self {
        let max_saved = allocation.calls.iter().map(|(_, saved)| saved.len()).max();
        let slot_count = allocation.slot_count as usize + max_saved.unwrap_or(0);
        Self {
            slot_bytes: (slot_count > 0 || max_saved.is_some())
                .then_some((slot_count * VECTOR_BYTES) as i32),
            needs_vzeroupper: Emitter::uses_upper_halves(function, &folding.order),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MoveSource {
    Location(Location),
    Constant(Val),
}

/// One move of a parallel move.
#[derive(Clone, Copy)]
struct Move {
    to: Location,
    from: MoveSource,
    ty: Ty,
}

type Moves = SmallVec<Move, 8>;

impl Emitter<'_> {
    pub(super) fn emit_body(&mut self) {
        self.emit_prologue();
        let (mut order, mut cold_order) =
            (Vec::with_capacity(self.folding.order.len()), Vec::new());
        let mut is_cold = false;
        for &inst in &self.folding.order {
            if let Op::Label(label) = self.function.op(inst) {
                is_cold = self.function.get_label(label).is_cold;
            }
            if is_cold { &mut cold_order } else { &mut order }.push(inst);
        }
        order.append(&mut cold_order);

        let function = self.function;
        let op_at = |position: usize| order.get(position).map(|&inst| function.op(inst));
        let mut position = 0;
        while let Some(&inst) = order.get(position) {
            position += 1;
            match function.op(inst) {
                Op::Label(label) => {
                    self.flags = None;
                    self.asm.bind_label(label);
                }
                Op::Jump(label, list) => {
                    self.emit_parallel_move(self.collect_edge_moves(label, list));
                    if op_at(position) != Some(Op::Label(label)) {
                        self.asm.jump(None, label);
                    }
                }
                Op::Branch(condition, taken_if, label) => {
                    let taken = self.emit_test(inst, condition).negate_if(!taken_if);
                    match (op_at(position), op_at(position + 1)) {
                        // A branch over a bare jump is the opposite branch.
                        (Some(Op::Jump(other, list)), Some(Op::Label(next)))
                            if next == label && self.collect_edge_moves(other, list).is_empty() =>
                        {
                            self.asm.jump(Some(taken.negate_if(true)), other);
                            position += 1;
                        }
                        _ => self.asm.jump(Some(taken), label),
                    }
                }
                _ => self.emit_instruction(inst),
            }
        }
    }

    fn emit_prologue(&mut self) {
        for reg in &self.allocation.callee_saved {
            self.asm.emit(Code::Push_r64, &[reg.qword()]);
        }
        if let Some(bytes) = self.frame.slot_bytes {
            // Stack probes: touching each page in order makes an overflow hit the guard page.
            for depth in (PAGE_BYTES..bytes + PAGE_BYTES / 2).step_by(PAGE_BYTES as usize) {
                self.asm.emit(
                    Code::Test_rm32_r32,
                    &[Operand::stack(-depth), Reg::RAX.dword()],
                );
            }
            let stack = Operand::Reg(iced_x86::Register::RSP);
            self.asm
                .emit(Code::Mov_r64_rm64, &[Reg::RAX.qword(), stack]);
            self.asm
                .emit(Code::Sub_rm64_imm32, &[stack, Operand::Imm(bytes + 8)]);
            self.asm.emit(
                Code::And_rm64_imm8,
                &[stack, Operand::Imm(-(VECTOR_BYTES as i32))],
            );
            self.asm.emit(
                Code::Mov_rm64_r64,
                &[Operand::stack(bytes), Reg::RAX.qword()],
            );
        }
        let params = self.function.params.iter().zip(Reg::ARGUMENTS);
        let moves = params.filter_map(|(&param, reg)| {
            Some(Move {
                to: self.get_location(param)?,
                from: MoveSource::Location(Location::Reg(reg)),
                ty: Ty::I64,
            })
        });
        self.emit_parallel_move(moves.collect());
    }

    pub(super) fn emit_epilogue(&mut self, result: Val) {
        self.copy_to_register(Reg::RAX, result);
        self.clear_upper_halves();
        if let Some(bytes) = self.frame.slot_bytes {
            let stack = Operand::Reg(iced_x86::Register::RSP);
            self.asm
                .emit(Code::Mov_r64_rm64, &[stack, Operand::stack(bytes)]);
        }
        for reg in self.allocation.callee_saved.iter().rev() {
            self.asm.emit(Code::Pop_r64, &[reg.qword()]);
        }
        self.asm.emit(Code::Retnq, &[]);
    }

    fn clear_upper_halves(&mut self) {
        if self.frame.needs_vzeroupper {
            self.asm.emit(Code::VEX_Vzeroupper, &[]);
        }
    }

    pub(super) fn call(&mut self, inst: Val, list: ValueList) -> Reg {
        let calls = &self.allocation.calls;
        let call_index = calls.partition_point(|&(call, _)| call < inst);
        let saved = || {
            calls[call_index]
                .1
                .iter()
                .copied()
                .zip(self.allocation.slot_count..)
        };
        let saved: SmallVec<_, 8> = saved()
            .filter_map(|(value, slot_index)| {
                Some((self.get_register(value)?, self.ty(value), slot_index))
            })
            .collect();
        for &(reg, ty, slot_index) in &saved {
            self.move_to_location(Location::Slot(slot_index), reg, ty);
        }
        let targets = std::iter::once(Reg::R11).chain(Reg::ARGUMENTS);
        let values = self.function.get_list(list).iter();
        self.emit_parallel_move(
            values
                .zip(targets)
                .map(|(&value, to)| self.build_move(value, Location::Reg(to)))
                .collect(),
        );
        self.clear_upper_halves();
        self.asm.emit(Code::Call_rm64, &[Reg::R11.qword()]);
        for (reg, ty, slot_index) in saved {
            self.load_register(reg, get_slot_operand(slot_index), ty);
        }
        Reg::RAX
    }

    fn build_move(&self, value: Val, to: Location) -> Move {
        let from = self
            .get_location(value)
            .map_or(MoveSource::Constant(value), MoveSource::Location);
        Move {
            to,
            from,
            ty: self.ty(value),
        }
    }

    fn collect_edge_moves(&self, label: Label, list: ValueList) -> Moves {
        let pairs = self
            .function
            .get_list(list)
            .iter()
            .zip(&self.function.get_label(label).params);
        pairs
            .filter_map(|(&value, &param)| Some(self.build_move(value, self.get_location(param)?)))
            .filter(|pending_move| pending_move.from != MoveSource::Location(pending_move.to))
            .collect()
    }

    fn emit_parallel_move(&mut self, mut moves: Moves) {
        moves.retain(|pending_move| pending_move.from != MoveSource::Location(pending_move.to));
        while let Some(&first) = moves.first() {
            let is_free = |pending_move: &Move| {
                moves
                    .iter()
                    .all(|other| other.from != MoveSource::Location(pending_move.to))
            };
            if let Some(free) = moves.iter().position(is_free) {
                self.emit_move(moves.swap_remove(free));
                continue;
            }
            // Only cycles remain. Break one by moving a source to a scratch register.
            let temporary = Location::Reg(Reg::get_scratch(first.ty));
            self.emit_move(Move {
                to: temporary,
                ..first
            });
            moves[0].from = MoveSource::Location(temporary);
        }
    }

    fn emit_move(&mut self, Move { to, from, ty }: Move) {
        let temporary = match to {
            Location::Reg(reg) => reg,
            Location::Slot(_) if ty.is_gpr() => Reg::R11,
            Location::Slot(_) => Reg::V15,
        };
        let reg = match from {
            MoveSource::Location(Location::Reg(reg)) => reg,
            MoveSource::Location(Location::Slot(slot_index)) => {
                self.load_register(temporary, get_slot_operand(slot_index), ty);
                temporary
            }
            MoveSource::Constant(value) => self.copy_to_register(temporary, value),
        };
        self.move_to_location(to, reg, ty);
    }
}
