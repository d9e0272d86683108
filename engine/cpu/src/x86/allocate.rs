//! Linear-scan register allocation: each value gets one register or one stack slot for its whole
//! live range.
//!
//! Live ranges are never split, so the only moves are those to a label's parameters. That costs
//! little here, since nearly every instruction accepts a spilled value as a memory operand.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::assembler::Reg;
use super::folding::Folding;
use crate::lir::{Function, Op, Val};

const fn make_register_set(numbers: &[u8]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | make_register_set(rest),
    }
}

const CALLER_SAVED: u32 = make_register_set(&[1, 6, 7, 8, 9, 10]);
const CALLEE_SAVED: u32 = make_register_set(&[3, 5, 12, 13, 14, 15]);
const VECTOR_REGISTERS: u32 = 0x3fff << 16;

/// The assumed execution frequency of a loop body relative to the enclosing code.
const LOOP_WEIGHT: f32 = 16.0;

/// A value that lives across more calls than this is cheaper on the stack than saved around each.
const MAX_SAVES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Reg(Reg),
    Slot(u32),
}

pub(super) struct Allocation {
    /// Indexed by value. `None` for constants and folded values.
    pub locations: Vec<Option<Location>>,
    pub slot_count: u32,
    /// The registers that the function must restore before it returns.
    pub callee_saved: Vec<Reg>,
    /// Each call, in order, with the values whose registers it clobbers.
    pub calls: Vec<(Val, Vec<Val>)>,
}

/// The range from a value's definition to its last use.
#[derive(Clone, Copy, Default)]
struct LiveRange {
    start: u32,
    end: u32,
    /// The estimated frequency of reads and writes of the value.
    weight: f32,
    /// The label parameter that the value is passed to. Sharing its register saves a move.
    passed_to: Option<Val>,
}

struct CallSite {
    inst: Val,
    position: u32,
    is_cold: bool,
}

struct Liveness {
    /// Indexed by value.
    ranges: Vec<LiveRange>,
    /// The values that need a location, sorted by the start of their live range.
    defined: Vec<Val>,
    calls: Vec<CallSite>,
}

impl Liveness {
    fn compute(function: &Function, folding: &Folding) -> Self {
        let positions = || folding.order.iter().copied().zip(1u32..);
        let mut last_jump = vec![0; function.labels.len()];
        for (inst, position) in positions() {
            if let Op::Jump(label, _) = function.op(inst) {
                last_jump[label.index()] = position;
            }
        }
        let mut ranges = vec![LiveRange::default(); function.insts.len()];
        let (mut defined, mut calls) = (function.params.clone(), Vec::new());
        // The start and the end of each loop around the position.
        let mut loops: Vec<(u32, u32)> = Vec::new();
        let mut is_cold = false;
        for (inst, position) in positions() {
            loops.retain(|&(_, end)| end >= position);
            let op = function.op(inst);
            if let Op::Label(label) = op {
                is_cold = function.get_label(label).is_cold;
                if last_jump[label.index()] > position {
                    loops.push((position, last_jump[label.index()]));
                }
            }
            let weight = if is_cold {
                0.0
            } else {
                LOOP_WEIGHT.powi(loops.len().min(12) as i32)
            };
            for input in folding.get_inputs(function, inst) {
                let range = &mut ranges[input.index()];
                let enclosing_loop = loops.iter().find(|&&(start, _)| start > range.start);
                range.end = range
                    .end
                    .max(enclosing_loop.map_or(position, |&(_, end)| end));
                range.weight += weight;
            }
            let results = match op {
                Op::Label(label) => &function.get_label(label).params[..],
                Op::Jump(label, list) => {
                    for (arg, &param) in function
                        .get_list(list)
                        .iter()
                        .zip(&function.get_label(label).params)
                    {
                        ranges[arg.index()].passed_to = Some(param);
                        // A spilled parameter adds a store and a load to the loop's dependency
                        // chain.
                        ranges[param.index()].weight += weight;
                    }
                    &[]
                }
                Op::Call(_) => {
                    calls.push(CallSite {
                        inst,
                        position,
                        is_cold,
                    });
                    std::slice::from_ref(&inst)
                }
                _ if op.has_effect() => &[],
                _ => std::slice::from_ref(&inst),
            };
            for &result in results {
                let range = &mut ranges[result.index()];
                (range.start, range.end) = (position, position);
                range.weight += weight;
                defined.push(result);
            }
        }
        Self {
            ranges,
            defined,
            calls,
        }
    }

    /// Returns the indices of the calls across which `value` is live.
    fn find_crossed_calls(&self, value: Val) -> std::ops::Range<usize> {
        let range = self.ranges[value.index()];
        let first = self
            .calls
            .partition_point(|call| call.position <= range.start);
        first..first.max(self.calls.partition_point(|call| call.position < range.end))
    }
}

struct LinearScan<'a> {
    function: &'a Function,
    folding: &'a Folding,
    liveness: &'a Liveness,
    /// Indexed by value.
    registers: Vec<Option<Reg>>,
    /// For each label parameter, the preferred register for it and its arguments.
    preferred_registers: Vec<Option<Reg>>,
    occupants: [Option<Val>; Reg::COUNT],
    /// Registers already used by hot code. Reusing them costs no additional push and pop.
    used_registers: u32,
    /// For each register of a loop parameter, the position at which the parameter's back-edge value
    /// is defined.
    reserved_until: [u32; Reg::COUNT],
}

fn iter_registers(set: u32) -> impl Iterator<Item = Reg> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| Reg(rest.trailing_zeros() as u8))
}

impl LinearScan<'_> {
    fn get_live_range(&self, value: Val) -> LiveRange {
        self.liveness.ranges[value.index()]
    }

    /// Returns the sets of allowed and of preferred registers for `value`.
    fn get_candidate_registers(&self, value: Val) -> (u32, u32) {
        let crossed_calls = self.liveness.find_crossed_calls(value).len();
        match (self.function.ty(value).is_gpr(), crossed_calls) {
            (false, 0..=MAX_SAVES) => (VECTOR_REGISTERS, VECTOR_REGISTERS),
            (false, _) => (0, 0),
            (true, 0) if self.get_live_range(value).weight == 0.0 => (
                CALLER_SAVED | (self.used_registers & CALLEE_SAVED),
                CALLER_SAVED,
            ),
            (true, 0) => (
                CALLER_SAVED | CALLEE_SAVED,
                CALLER_SAVED | self.used_registers,
            ),
            (true, 1..=MAX_SAVES) => (CALLER_SAVED | CALLEE_SAVED, CALLEE_SAVED),
            (true, _) => (CALLEE_SAVED, CALLEE_SAVED),
        }
    }

    /// Registers that would save a move, best first.
    fn get_hints(&self, value: Val) -> impl Iterator<Item = Reg> {
        let mut operands = match self.function.op(value) {
            Op::Param => Default::default(),
            _ => self.folding.get_inputs(self.function, value),
        };
        if let Op::Fma(..) | Op::Select(..) = self.function.op(value) {
            operands.reverse();
        }
        let passed = self
            .get_live_range(value)
            .passed_to
            .and_then(|param| self.preferred_registers[param.index()]);
        let operands = operands
            .into_iter()
            .map(|operand| self.registers[operand.index()]);
        [self.preferred_registers[value.index()], passed]
            .into_iter()
            .chain(operands)
            .flatten()
    }

    /// Returns the cost of spilling `value` at `position`, relative to the length of its remaining
    /// live range.
    fn compute_spill_weight(&self, value: Val, position: u32) -> f32 {
        let range = self.get_live_range(value);
        (range.weight + 0.01) / ((range.end - position + 2) as f32).sqrt()
    }

    fn assign_register(&mut self, value: Val) {
        let range = self.get_live_range(value);
        let (allowed, preferred) = self.get_candidate_registers(value);
        let (mut free, mut unreserved) = (0, 0);
        for reg in iter_registers(allowed) {
            // Parameters of one label start together, and none may take another's register.
            let is_expired = |occupant: Val| {
                self.get_live_range(occupant).end <= range.start
                    && self.get_live_range(occupant).start < range.start
            };
            free |= u32::from(self.occupants[usize::from(reg.0)].is_none_or(is_expired)) << reg.0;
            unreserved |= u32::from(self.reserved_until[usize::from(reg.0)] < range.start) << reg.0;
        }
        // Saving a register around a cold call costs less than a move in hot code.
        let crossed_calls = &self.liveness.calls[self.liveness.find_crossed_calls(value)];
        let hinted = if crossed_calls
            .iter()
            .take(MAX_SAVES)
            .all(|call| call.is_cold)
        {
            free
        } else {
            free & preferred
        };
        let choice = self
            .get_hints(value)
            .find(|reg| hinted >> reg.0 & 1 == 1)
            .or_else(|| {
                [preferred & unreserved, unreserved, preferred, allowed]
                    .into_iter()
                    .find_map(|set| iter_registers(free & set).next())
            });
        let Some(reg) = choice.or_else(|| self.evict_register(value, allowed)) else {
            return;
        };
        self.occupants[usize::from(reg.0)] = Some(value);
        self.registers[value.index()] = Some(reg);
        self.preferred_registers[value.index()] = Some(reg);
        self.used_registers |= 1 << reg.0;
        if let Some(param) = range.passed_to {
            self.preferred_registers[param.index()].get_or_insert(reg);
        }
    }

    fn evict_register(&mut self, value: Val, allowed: u32) -> Option<Reg> {
        let position = self.get_live_range(value).start;
        let occupants =
            iter_registers(allowed).filter_map(|reg| self.occupants[usize::from(reg.0)]);
        let (spill_weight, victim) = occupants
            .map(|occupant| (self.compute_spill_weight(occupant, position), occupant))
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        if spill_weight < self.compute_spill_weight(value, position) {
            self.registers[victim.index()].take()
        } else {
            None
        }
    }
}

pub(super) fn allocate_registers(function: &Function, folding: &Folding) -> Allocation {
    let liveness = Liveness::compute(function, folding);
    let value_count = function.insts.len();
    let mut scan = LinearScan {
        function,
        folding,
        liveness: &liveness,
        registers: vec![None; value_count],
        preferred_registers: vec![None; value_count],
        occupants: [None; Reg::COUNT],
        used_registers: 0,
        reserved_until: [0; Reg::COUNT],
    };
    for (param, reg) in function.params.iter().zip(Reg::ARGUMENTS) {
        scan.preferred_registers[param.index()] = Some(reg);
    }
    let mut last_argument = vec![0; value_count];
    for &value in &liveness.defined {
        if let Some(param) = liveness.ranges[value.index()].passed_to {
            last_argument[param.index()] = liveness.ranges[value.index()].start;
        }
    }
    let is_used =
        |value: &Val| liveness.ranges[value.index()].end > liveness.ranges[value.index()].start;
    let used_values = || liveness.defined.iter().copied().filter(is_used);
    for value in used_values() {
        scan.assign_register(value);
        if let Some(reg) = scan.registers[value.index()] {
            let reserved = &mut scan.reserved_until[usize::from(reg.0)];
            *reserved = last_argument[value.index()].max(*reserved);
        }
    }

    let mut allocation = Allocation {
        locations: vec![None; value_count],
        slot_count: 0,
        callee_saved: iter_registers(scan.used_registers & CALLEE_SAVED).collect(),
        calls: liveness
            .calls
            .iter()
            .map(|call| (call.inst, Vec::new()))
            .collect(),
    };
    let mut occupied_slots = BinaryHeap::new();
    for value in used_values() {
        let range = liveness.ranges[value.index()];
        let location = if let Some(reg) = scan.registers[value.index()] {
            if CALLEE_SAVED >> reg.0 & 1 == 0 {
                for (_, saved) in &mut allocation.calls[liveness.find_crossed_calls(value)] {
                    saved.push(value);
                }
            }
            Location::Reg(reg)
        } else {
            let slot = match occupied_slots.peek() {
                Some(&Reverse((end, slot))) if end <= range.start => {
                    occupied_slots.pop();
                    slot
                }
                _ => occupied_slots.len() as u32,
            };
            occupied_slots.push(Reverse((range.end, slot)));
            Location::Slot(slot)
        };
        allocation.locations[value.index()] = Some(location);
    }
    allocation.slot_count = occupied_slots.len() as u32;
    allocation
}
