//! Instructions that move values between lanes.

use iced_x86::Code::*;
use smallvec::SmallVec;

use super::Emitter;
use super::assembler::{Operand, Reg, select_size};
use crate::lir::{MAX_LANES, Ty, Val};

/// The source of one 32-bit word of a shuffle's result: the operand, and the word's index in it.
type WordSource = (Val, u8);

/// Packs fields of `bits` bits into an immediate, the first lowest.
fn pack_immediate(bits: u32, fields: impl DoubleEndedIterator<Item = u8>) -> Operand {
    Operand::Imm(
        fields
            .rev()
            .fold(0, |packed, field| packed << bits | i32::from(field)),
    )
}

/// Whether `word_sources` consists of aligned contiguous runs of `length` words.
fn has_aligned_runs(word_sources: &[WordSource], length: u8) -> bool {
    word_sources.chunks(length.into()).all(|run| {
        let (source, first) = run[0];
        first % length == 0
            && run
                .iter()
                .zip(first..)
                .all(|(&word_source, word_index)| word_source == (source, word_index))
    })
}

impl Emitter<'_> {
    pub(super) fn splat(&mut self, to: Reg, ty: Ty, scalar: Val) -> Reg {
        let mut source = self.get_operand(scalar);
        if self.get_register(scalar).is_some_and(Reg::is_gpr) {
            self.asm.emit(
                if ty.is_wide() {
                    VEX_Vmovq_xmm_rm64
                } else {
                    VEX_Vmovd_xmm_rm32
                },
                &[to.xmm(), source],
            );
            source = to.xmm();
        }
        let code = match (ty.is_wide(), source) {
            (true, Operand::Mem(_)) => VEX_Vbroadcastsd_ymm_m64,
            (true, _) => VEX_Vbroadcastsd_ymm_xmm,
            (false, Operand::Mem(_)) => select_size(VEX_Vbroadcastss_xmm_m32, ty),
            (false, _) => select_size(VEX_Vbroadcastss_xmm_xmm, ty),
        };
        self.asm.emit(code, &[to.to_operand(ty), source]);
        to
    }

    pub(super) fn insert(&mut self, to: Reg, vector: Val, scalar: Val, lane: u8) -> Reg {
        let ty = self.ty(vector);
        let (new, old) = (
            self.splat(Reg::V15, ty, scalar),
            self.ensure_in_register(vector, Reg::V14),
        );
        let lanes = Operand::Imm(if ty.is_wide() {
            3 << (2 * lane)
        } else {
            1 << lane
        });
        self.asm.emit(
            select_size(VEX_Vblendps_xmm_xmm_xmmm128_imm8, ty),
            &[
                to.to_operand(ty),
                old.to_operand(ty),
                new.to_operand(ty),
                lanes,
            ],
        );
        to
    }

    pub(super) fn extract(&mut self, to: Reg, ty: Ty, vector: Val, lane: u8) -> Reg {
        let offset = u32::from(lane) * ty.lane_bytes();
        let Some(mut half) = self.get_register(vector) else {
            let memory = self.get_operand(vector).offset_by(offset);
            self.load_register(to, memory, ty);
            return to;
        };
        if offset >= 16 {
            self.asm.emit(
                VEX_Vextractf128_xmmm128_ymm_imm8,
                &[Reg::V14.xmm(), half.ymm(), Operand::Imm(1)],
            );
            half = Reg::V14;
        }
        let (result, source, word) = (to.to_operand(ty), half.xmm(), offset as i32 % 16 / 4);
        match (ty.is_gpr(), ty.is_wide(), word) {
            (false, _, 0) => return half,
            (false, ..) => self.asm.emit(
                VEX_Vpermilps_xmm_xmmm128_imm8,
                &[result, source, Operand::Imm(word | 3 << 2)],
            ),
            (true, false, 0) => self.asm.emit(VEX_Vmovd_rm32_xmm, &[result, source]),
            (true, true, 0) => self.asm.emit(VEX_Vmovq_rm64_xmm, &[result, source]),
            (true, false, _) => self.asm.emit(
                VEX_Vpextrd_rm32_xmm_imm8,
                &[result, source, Operand::Imm(word)],
            ),
            (true, true, _) => self.asm.emit(
                VEX_Vpextrq_rm64_xmm_imm8,
                &[result, source, Operand::Imm(1)],
            ),
        }
        to
    }

    pub(super) fn shuffle(&mut self, to: Reg, a: Val, b: Val, pattern: &[u8; MAX_LANES]) -> Reg {
        let ty = self.ty(a);
        let words_per_lane = ty.lane_bytes() as u8 / 4;
        let word_sources: SmallVec<WordSource, MAX_LANES> = pattern[..ty.lanes.into()]
            .iter()
            .flat_map(|&lane| {
                (0..words_per_lane).map(move |word| {
                    (
                        if lane < ty.lanes { a } else { b },
                        lane % ty.lanes * words_per_lane + word,
                    )
                })
            })
            .collect();
        let from_b = || {
            word_sources
                .iter()
                .map(|&(source, _)| u8::from(source != a))
        };
        let word_indices = || word_sources.iter().map(|&(_, word_index)| word_index);
        let halves_match =
            word_sources
                .iter()
                .zip(0..)
                .all(|(&(source, word_index), result_index)| {
                    word_index / 4 == result_index / 4
                        && (source, word_index % 4) == word_sources[usize::from(result_index % 4)]
                });
        let blend = select_size(VEX_Vblendps_xmm_xmm_xmmm128_imm8, ty);
        let (code, left, right, control) = match word_sources[..4] {
            _ if word_indices().eq(0..word_sources.len() as u8) => {
                (blend, a, b, Some(pack_immediate(1, from_b())))
            }
            [(x, _), (y, _), (z, _), (w, _)] if halves_match && (x, z) == (y, w) => (
                select_size(VEX_Vshufps_xmm_xmm_xmmm128_imm8, ty),
                x,
                z,
                Some(pack_immediate(2, word_indices().take(4))),
            ),
            [(x, 0), (y, 0), third, fourth]
                if halves_match && [third, fourth] == [(x, 1), (y, 1)] =>
            {
                (select_size(VEX_Vunpcklps_xmm_xmm_xmmm128, ty), x, y, None)
            }
            [(x, 2), (y, 2), third, fourth]
                if halves_match && [third, fourth] == [(x, 3), (y, 3)] =>
            {
                (select_size(VEX_Vunpckhps_xmm_xmm_xmmm128, ty), x, y, None)
            }
            _ if word_sources.len() == 8 && has_aligned_runs(&word_sources, 4) => {
                let halves = from_b()
                    .zip(word_indices())
                    .step_by(4)
                    .map(|(second, word_index)| 2 * second + word_index / 4);
                (
                    VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                    a,
                    b,
                    Some(pack_immediate(4, halves)),
                )
            }
            _ if from_b().all(|second| second == 0) => return self.permute(to, a, &word_sources),
            _ => {
                let (left, right) = (
                    self.permute(Reg::V14, a, &word_sources),
                    self.permute(Reg::V15, b, &word_sources),
                );
                self.asm.emit(
                    blend,
                    &[
                        to.to_operand(ty),
                        left.to_operand(ty),
                        right.to_operand(ty),
                        pack_immediate(1, from_b()),
                    ],
                );
                return to;
            }
        };
        let (left, right) = (
            self.ensure_in_register(left, Reg::V14),
            self.get_operand(right),
        );
        let operands: SmallVec<Operand, 4> = [to.to_operand(ty), left.to_operand(ty), right]
            .into_iter()
            .chain(control)
            .collect();
        self.asm.emit(code, &operands);
        to
    }

    /// Takes every word from `source`, ignoring the operands named in `word_sources`.
    fn permute(&mut self, to: Reg, source: Val, word_sources: &[WordSource]) -> Reg {
        let source = self
            .get_register(source)
            .map_or_else(|| self.get_operand(source), Reg::ymm);
        if has_aligned_runs(word_sources, 2) {
            let pairs = word_sources
                .iter()
                .step_by(2)
                .map(|&(_, word_index)| word_index / 2);
            self.asm.emit(
                VEX_Vpermpd_ymm_ymmm256_imm8,
                &[to.ymm(), source, pack_immediate(2, pairs)],
            );
        } else {
            let word_indices = self.asm.intern_constant(4, |word| {
                word_sources
                    .get(word)
                    .map_or(0, |&(_, word_index)| word_index.into())
            });
            self.asm
                .emit(VEX_Vmovups_ymm_ymmm256, &[Reg::V15.ymm(), word_indices]);
            self.asm.emit(
                VEX_Vpermps_ymm_ymm_ymmm256,
                &[to.ymm(), Reg::V15.ymm(), source],
            );
        }
        to
    }
}
