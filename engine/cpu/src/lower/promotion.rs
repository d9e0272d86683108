//! Scalar promotion (mem2reg): tracks the values at fixed addresses, so that a compiled loop keeps
//! them in registers across kernels and iterations.
//!
//! Every store is still emitted. Stores are off the critical path, and memory that is always
//! current needs no write-back at a call, a pause or a stop.

use std::collections::BTreeMap;

use thunkscope_kernels::ir::{Binary, Element};

use crate::lir::{Builder, Label, MemoryRef, OpenLoop, ScopeId, Ty, Val, ValueList};

/// A value defined more instructions ago than this would probably be spilled, so it is reloaded.
const MAX_AGE_INSTRUCTIONS: usize = 400;

/// The maximum number of loop phis in each register class (general-purpose and vector).
const MAX_LOOP_PHIS: usize = 7;

/// A loop with more stores than this is not bound by the latency of its loop-carried values.
const MAX_TRACKED_STORES: usize = 128;

const MAX_PROMOTED_BYTES: i64 = 32;

/// A byte range relative to `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ByteRange {
    pub base: Val,
    pub start: i64,
    end: i64,
}

impl ByteRange {
    pub(super) fn new(base: Val, offset: usize, bytes: u64) -> Self {
        Self {
            base,
            start: offset as i64,
            end: offset as i64 + bytes as i64,
        }
    }

    fn from_memory_ref(memory_ref: MemoryRef) -> Self {
        let start = i64::from(memory_ref.pointer.offset);
        Self {
            base: memory_ref.pointer.base,
            start,
            end: start + i64::from(memory_ref.bytes()),
        }
    }

    fn overlaps(self, other: Self) -> bool {
        self.base == other.base && self.start < other.end && other.start < self.end
    }
}

#[derive(Clone, Copy)]
pub(super) struct PromotedValue {
    pub memory_ref: MemoryRef,
    /// For a narrow element, only the low bits are valid.
    pub value: Val,
    defined_at: usize,
}

/// Promoted values, keyed by base and offset.
#[derive(Clone, Default)]
pub(super) struct PromotedValues(BTreeMap<(Val, i64), PromotedValue>);

fn make_key(memory_ref: MemoryRef) -> (Val, i64) {
    (memory_ref.pointer.base, memory_ref.pointer.offset.into())
}

impl PromotedValues {
    /// Returns the value that a load from `memory_ref` would produce, if it is available.
    pub(super) fn forward_load(
        &self,
        b: &mut Builder,
        memory_ref: MemoryRef,
        lanes: u8,
    ) -> Option<Val> {
        let promoted = self.0.get(&make_key(memory_ref))?;
        let same_shape = (
            promoted.memory_ref.bytes(),
            promoted.memory_ref.count,
            b.ty(promoted.value).lanes,
        ) == (memory_ref.bytes(), memory_ref.count, lanes);
        match memory_ref.element {
            _ if !same_shape => None,
            Element::S8 | Element::S16 => None,
            Element::U8 => Some(b.binary_imm(Binary::And, promoted.value, 0xff)),
            Element::U16 => Some(b.binary_imm(Binary::And, promoted.value, 0xffff)),
            element => Some(b.bitcast(
                Ty {
                    scalar: element.ty(),
                    lanes,
                },
                promoted.value,
            )),
        }
    }

    fn set(&mut self, b: &Builder, memory_ref: MemoryRef, value: Val) {
        self.0.insert(
            make_key(memory_ref),
            PromotedValue {
                memory_ref,
                value,
                defined_at: b.function.insts.len(),
            },
        );
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = PromotedValue> {
        self.0.values().copied()
    }
}

/// The phis of an innermost loop. An address gets a phi if the loop reads it before writing it.
struct LoopPhis {
    open_loop: OpenLoop,
    entry_values: PromotedValues,
    written: Vec<ByteRange>,
    phis: Vec<(MemoryRef, Val)>,
}

/// The promotion state. The default tracks no addresses.
#[derive(Default)]
pub(super) struct PromotedScalars<'a> {
    /// The tracked base pointers, the arena's first. Addresses with different bases never alias.
    bases: Vec<Val>,
    /// Immutable arena contents, by offset.
    constants: Option<&'a BTreeMap<usize, &'a [u8]>>,
    pub available: PromotedValues,
    /// The current step's scope. Only accesses in this scope dominate later code.
    scope: Option<ScopeId>,
    loop_phis: Option<LoopPhis>,
    /// While this is `Some`, stores are buffered here and not emitted. They must not partially
    /// overlap.
    pub deferred_stores: Option<PromotedValues>,
}

impl<'a> PromotedScalars<'a> {
    pub(super) fn new(bases: Vec<Val>, constants: &'a BTreeMap<usize, &'a [u8]>) -> Self {
        Self {
            bases,
            constants: Some(constants),
            ..Self::default()
        }
    }

    /// Must be called before each step. Evicts values older than `MAX_AGE_INSTRUCTIONS`.
    pub(super) fn start_step(&mut self, b: &Builder) {
        self.scope = Some(b.get_current_scope());
        self.available.0.retain(|_, promoted| {
            b.function.insts.len() - promoted.defined_at < MAX_AGE_INSTRUCTIONS
        });
    }

    fn is_tracked(&self, memory_ref: MemoryRef) -> bool {
        memory_ref.pointer.index.is_none() && self.bases.contains(&memory_ref.pointer.base)
    }

    fn load_constant(&self, b: &mut Builder, memory_ref: MemoryRef) -> Option<Val> {
        let offset = usize::try_from(memory_ref.pointer.offset)
            .ok()
            .filter(|_| memory_ref.pointer.base == self.bases[0])?;
        let (start, bytes) = self.constants?.range(..=offset).next_back()?;
        let bytes = bytes
            .get(offset - start..)?
            .get(..memory_ref.bytes() as usize)?;
        let bits = bytes
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        (!matches!(memory_ref.element, Element::S8 | Element::S16))
            .then(|| b.constant(Ty::from_scalar(memory_ref.element.ty()), bits))
    }

    /// Returns the promoted value that starts at the address of `memory_ref`, regardless of its
    /// size.
    pub(super) fn find_starting_at(&self, memory_ref: MemoryRef) -> Option<PromotedValue> {
        let find = |available: &PromotedValues| available.0.get(&make_key(memory_ref)).copied();
        self.deferred_stores
            .as_ref()
            .and_then(find)
            .or_else(|| find(&self.available))
            .filter(|_| self.is_tracked(memory_ref))
    }

    pub(super) fn load(&mut self, b: &mut Builder, memory_ref: MemoryRef, lanes: u8) -> Val {
        if !self.is_tracked(memory_ref) {
            return b.load(memory_ref, lanes);
        }
        let forwarded = (self
            .deferred_stores
            .as_ref()
            .and_then(|deferred_stores| deferred_stores.forward_load(b, memory_ref, lanes)))
        .or_else(|| self.available.forward_load(b, memory_ref, lanes))
        .or_else(|| {
            (lanes == 1)
                .then(|| self.load_constant(b, memory_ref))
                .flatten()
        });
        if let Some(value) = forwarded {
            return value;
        }
        let phi = self
            .loop_phis
            .as_mut()
            .and_then(|loop_phis| loop_phis.get_or_create_phi(b, memory_ref, lanes));
        let value = phi.unwrap_or_else(|| b.load(memory_ref, lanes));
        if self.scope == Some(b.get_current_scope()) {
            self.available.set(b, memory_ref, value);
        }
        value
    }

    /// Returns whether the address is tracked. If not, the caller must invalidate the affected
    /// range.
    pub(super) fn store(&mut self, b: &mut Builder, memory_ref: MemoryRef, value: Val) -> bool {
        if let Some(deferred_stores) = &mut self.deferred_stores {
            deferred_stores.set(b, memory_ref, value);
            return true;
        }
        b.store(memory_ref, value);
        if !self.is_tracked(memory_ref) {
            return false;
        }
        self.invalidate(ByteRange::from_memory_ref(memory_ref));
        if self.scope == Some(b.get_current_scope()) {
            self.available.set(b, memory_ref, value);
        }
        true
    }

    pub(super) fn invalidate(&mut self, range: ByteRange) {
        let candidate_keys =
            (range.base, range.start - MAX_PROMOTED_BYTES)..(range.base, range.end);
        self.available
            .0
            .extract_if(candidate_keys, |_, promoted| {
                ByteRange::from_memory_ref(promoted.memory_ref).overlaps(range)
            })
            .for_each(drop);
        if let Some(loop_phis) = self
            .loop_phis
            .as_mut()
            .filter(|loop_phis| loop_phis.written.len() <= MAX_TRACKED_STORES)
        {
            loop_phis.written.push(range);
        }
    }

    /// Drops all promoted values, before a call or a loop across which they would only occupy
    /// registers.
    pub(super) fn clear(&mut self) {
        self.available.0.clear();
    }

    /// Keeps the values that are available at the end of every arm. `join` must already be bound.
    pub(super) fn merge_arms(
        &mut self,
        b: &mut Builder,
        join: Label,
        arms: &[(ValueList, PromotedValues)],
    ) {
        self.clear();
        for first in arms[0].1.iter() {
            let find_matching = |available: &PromotedValues| {
                available
                    .0
                    .get(&make_key(first.memory_ref))
                    .filter(|promoted| {
                        promoted.memory_ref == first.memory_ref
                            && b.ty(promoted.value) == b.ty(first.value)
                    })
                    .copied()
            };
            if let Some(values) = arms
                .iter()
                .map(|(edge, available)| Some((*edge, find_matching(available)?.value)))
                .collect::<Option<Vec<_>>>()
            {
                let value = b.merge_values(join, &values);
                self.available
                    .0
                    .insert(make_key(first.memory_ref), PromotedValue { value, ..first });
            }
        }
    }

    /// Called just after `open_loop` is opened. `allow_phis` requires that it contains no nested
    /// `While` step.
    pub(super) fn open_loop(&mut self, open_loop: OpenLoop, allow_phis: bool) {
        let entry_values = std::mem::take(&mut self.available);
        self.loop_phis = allow_phis.then_some(LoopPhis {
            open_loop,
            entry_values,
            written: Vec::new(),
            phis: Vec::new(),
        });
    }

    /// Returns the back-edge values of the loop's phis.
    pub(super) fn close_loop(&mut self, b: &mut Builder) -> Vec<Val> {
        let Some(loop_phis) = self.loop_phis.take() else {
            self.clear();
            return Vec::new();
        };
        let next = loop_phis.phis.iter().map(|&(memory_ref, current)| {
            if loop_phis.has_written(memory_ref) {
                self.load(b, memory_ref, b.ty(current).lanes)
            } else {
                current
            }
        });
        let next = next.collect();
        self.clear();
        next
    }
}

impl LoopPhis {
    fn has_written(&self, memory_ref: MemoryRef) -> bool {
        self.written.len() > MAX_TRACKED_STORES
            || self
                .written
                .iter()
                .any(|range| range.overlaps(ByteRange::from_memory_ref(memory_ref)))
    }

    fn get_or_create_phi(
        &mut self,
        b: &mut Builder,
        memory_ref: MemoryRef,
        lanes: u8,
    ) -> Option<Val> {
        if self.has_written(memory_ref) {
            return None;
        }
        let ty = Ty {
            scalar: memory_ref.element.ty(),
            lanes,
        };
        if let Some(&(_, current)) = self
            .phis
            .iter()
            .find(|&&(other, current)| other == memory_ref && b.ty(current) == ty)
        {
            return Some(current);
        }
        if self
            .phis
            .iter()
            .filter(|&&(_, other)| b.ty(other).is_gpr() == ty.is_gpr())
            .count()
            >= MAX_LOOP_PHIS
        {
            return None;
        }
        let is_exact_match = |promoted: &&PromotedValue| {
            promoted.memory_ref == memory_ref
                && b.ty(promoted.value) == ty
                && memory_ref.element.bytes() >= 4
        };
        let initial = self
            .entry_values
            .0
            .get(&make_key(memory_ref))
            .filter(is_exact_match)
            .map(|promoted| promoted.value);
        let initial =
            initial.unwrap_or_else(|| b.load_in_preheader(self.open_loop, memory_ref, lanes));
        let current = b.add_loop_param(self.open_loop, initial);
        self.phis.push((memory_ref, current));
        Some(current)
    }
}
