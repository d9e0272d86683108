//! Instrumentation of compiled loops: records, the table of open spans, counters and safepoint
//! polls.

use std::mem::offset_of;

use thunkscope_backend::Frame;
use thunkscope_kernels::ir::{Binary, Compare, Element};
use thunkscope_model::ThunkId;
use thunkscope_recorder::{Record, SpanKind, WriteCursor, clock};

use super::compiled_loop::LoopLowering;
use crate::lir::{Builder, Label, MemoryRef, Op, Ty, Val};

const TICK_OFFSET: usize = offset_of!(Frame<'_>, tick);
const NEXT_OFFSET: usize = offset_of!(WriteCursor, next);
const WORD_BYTES: usize = size_of::<u64>();

/// The frame's fields that are constant while a compiled loop runs.
#[derive(Clone, Copy)]
pub(super) struct Instrumentation {
    cursor: Val,
    device_tag: Val,
    open_spans: Val,
    pub counters: Val,
    interrupt_flag: Val,
    /// The jump target for a stop request.
    pub stop_label: Label,
}

impl Instrumentation {
    pub(super) fn load(b: &mut Builder, frame: Val) -> Self {
        Self {
            cursor: b.load_word(frame, offset_of!(Frame<'_>, cursor)),
            device_tag: b.load_word(frame, offset_of!(Frame<'_>, device_tag)),
            open_spans: b.load_word(frame, offset_of!(Frame<'_>, open_spans)),
            counters: b.load_word(frame, offset_of!(Frame<'_>, counters)),
            interrupt_flag: b.load_word(frame, offset_of!(Frame<'_>, interrupt_flag)),
            stop_label: b.create_label(),
        }
    }
}

extern "C" fn read_clock() -> u64 {
    clock::now()
}

impl LoopLowering<'_> {
    /// Calls `safepoint` if `interrupt_flag` is set or, with `check_capacity`, if the thread buffer
    /// is full.
    pub(super) fn emit_safepoint_poll(&mut self, thunk: ThunkId, check_capacity: bool) {
        let (b, instrumentation) = (&mut self.b, self.instrumentation);
        let interrupt_flag = b.build_pointer(instrumentation.interrupt_flag, &[], 0);
        let interrupt_flag = b.append(Ty::I64, Op::AtomicLoad(interrupt_flag));
        let can_continue = if check_capacity {
            let next = b.load_word(instrumentation.cursor, NEXT_OFFSET);
            let next = b.binary(Binary::Or, interrupt_flag, next);
            let limit = b.load_word(instrumentation.cursor, offset_of!(WriteCursor, limit));
            b.compare(Compare::LtUnsigned, next, limit)
        } else {
            b.compare_imm(Compare::Eq, interrupt_flag, 0)
        };
        let needs_safepoint = b.not(can_continue);
        let (join, _) = b.open_if(needs_safepoint, true);
        let (safepoint, thunk) = (
            b.load_word(self.frame, offset_of!(Frame<'_>, safepoint)),
            b.constant(Ty::I32, thunk.raw().into()),
        );
        let result = b.call(safepoint, &[self.frame, thunk]);
        // Only the lowest byte of a returned `bool` is defined.
        let result = b.binary_imm(Binary::And, result, 0xff);
        let should_stop = b.compare_imm(Compare::Ne, result, 0);
        b.branch(should_stop, true, instrumentation.stop_label);
        b.close_if(join);
    }

    /// Loads the end tick of the previous span, which is the start tick of the next.
    pub(super) fn load_tick(&mut self) -> Val {
        self.b.load_word(self.frame, TICK_OFFSET)
    }

    fn set_open_span(&mut self, thunk: ThunkId, start_tick: Val) {
        self.b.store_word(
            self.instrumentation.open_spans,
            thunk.index() * WORD_BYTES,
            start_tick,
        );
    }

    pub(super) fn begin_span(&mut self, thunk: ThunkId) {
        self.promoted.clear();
        self.emit_safepoint_poll(thunk, true);
        let start = self.load_tick();
        self.set_open_span(thunk, start);
    }

    /// With `reads_clock`, the span ends at the current time; otherwise at the end of its last
    /// child span.
    pub(super) fn end_span(&mut self, thunk: ThunkId, reads_clock: bool, arg: Val) {
        let end = if !reads_clock {
            self.load_tick()
        } else if self.b.target.has_clock_instruction() {
            self.b.append(Ty::I64, Op::Clock)
        } else {
            let callee = self.b.const_i64(read_clock as *const () as u64);
            self.b.call(callee, &[])
        };
        let start = self
            .b
            .load_word(self.instrumentation.open_spans, thunk.index() * WORD_BYTES);
        if reads_clock {
            self.b.store_word(self.frame, TICK_OFFSET, end);
        }
        self.emit_record(SpanKind::Thunk, thunk, [start, end, arg]);
        let closed = self.b.const_i64(0);
        self.set_open_span(thunk, closed);
    }

    pub(super) fn emit_record(
        &mut self,
        kind: SpanKind,
        thunk: ThunkId,
        [start, end, arg]: [Val; 3],
    ) {
        let (b, instrumentation) = (&mut self.b, self.instrumentation);
        let next = b.load_word(instrumentation.cursor, NEXT_OFFSET);
        // The bit fields are disjoint, so adding equals OR. CSE is bypassed, since it would keep
        // the tag in a register.
        let span_tag = b.const_i64(Record::pack_tag(kind, thunk, 0));
        let tag = b.append(
            Ty::I64,
            Op::Binary(Binary::Add, instrumentation.device_tag, span_tag),
        );
        b.store_word(next, offset_of!(Record, start), start);
        b.store_word(next, offset_of!(Record, end), end);
        b.store_word(next, offset_of!(Record, arg), arg);
        b.store_word(next, offset_of!(Record, subject), tag);
        let next = b.binary_imm(Binary::Add, next, size_of::<Record>() as i64);
        let published = b.build_pointer(instrumentation.cursor, &[], NEXT_OFFSET as i64);
        b.append(Ty::I64, Op::StoreRelease(published, next));
    }

    /// Increments `counter` if `condition` is absent or true.
    pub(super) fn increment_counter(&mut self, counter: u32, condition: Option<Val>) {
        let (zero, one) = (self.b.const_i64(0), self.b.const_i64(1));
        let amount = condition.map_or(one, |condition| self.b.select(condition, one, zero));
        if amount == zero {
            return;
        }
        self.promoted.start_step(&self.b);
        let pointer = self.b.build_pointer(
            self.instrumentation.counters,
            &[],
            i64::from(counter) * WORD_BYTES as i64,
        );
        let memory_ref = MemoryRef::scalar(pointer, Element::I64);
        let before = self.promoted.load(&mut self.b, memory_ref, 1);
        let after = self.b.binary(Binary::Add, before, amount);
        self.promoted.store(&mut self.b, memory_ref, after);
    }
}
