//! The state that a compiled loop shares with the executor while it runs.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;

use thunkscope_library::Workers;
use thunkscope_model::ThunkId;
use thunkscope_recorder::WriteCursor;

/// Called before the step `thunk` if it has a span, or on the back edge of the while `thunk` if no
/// step in it has one. It may update the frame's `tick` and the cursor's pointers, and returns true
/// to stop.
pub type SafepointHandler = unsafe extern "C" fn(frame: *mut Frame<'_>, thunk: ThunkId) -> bool;

/// The state that a compiled loop reads and writes besides its values.
#[repr(C)]
pub struct Frame<'a> {
    pub base: *mut u8,
    /// Scratch memory of the size that the back end computed for the loop, aligned like the arena.
    pub scratch: *mut u8,
    /// On entry, the start tick of the first span. On return, the end tick of the last.
    pub tick: u64,
    /// Null only if no step has a span.
    pub cursor: *const WriteCursor,
    /// The device's bits of a record tag: [`Record::tag`](thunkscope_recorder::Record::tag) with
    /// all other fields zero.
    pub device_tag: u64,
    /// For each thunk, its start tick while it runs, otherwise zero. Maintained only for steps with
    /// spans.
    pub open_spans: *const AtomicU64,
    pub counters: *const AtomicU64,
    /// Zero, or all ones to have `safepoint` called at every poll.
    pub interrupt_flag: *const AtomicU64,
    pub safepoint: SafepointHandler,
    /// Opaque data for `safepoint`. Generated code does not read it.
    pub context: *mut c_void,
    pub workers: &'a dyn Workers,
}

/// How a compiled loop returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopOutcome {
    Finished,
    /// `safepoint` returned true. The table of open spans is left as it was at that point.
    Stopped,
}
