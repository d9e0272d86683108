//! A program as the JSON API sends it, under the type names of `docs/api.md`.

use serde::Serialize;
use thunkscope_model::{
    AllocationInfo, CommandBufferOrigin, Edge, Frame, FrameId, Platform, ProgramInfo, QueueId,
    QueueInfo, SequenceId, SequenceInfo, SerialReason, SourceShare, ThunkId, ThunkInfo, ThunkKind,
    TripBound, ValueId, ValueInfo,
};
use ts_rs::TS;

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
#[ts(rename = "ProgramInfo")]
pub struct ProgramView {
    pub name: String,
    pub compiled_for: Platform,
    /// Whether this engine computed the schedule and the buffer assignment, because the HLO lacked
    /// XLA's.
    #[serde(rename = "own_schedule")]
    pub schedule_is_inferred: bool,
    /// Whether buffer reuse was removed, so that no value aliases an unrelated one.
    pub no_reuse: bool,
    pub devices: u32,
    /// In pre-order: a thunk, then all that is nested in it, then its next sibling.
    pub thunks: Vec<ThunkView>,
    /// The first is the entry sequence.
    pub sequences: Vec<SequenceView>,
    pub allocations: Vec<AllocationInfo>,
    pub values: Vec<ValueInfo>,
    pub frames: Vec<Frame>,
    /// The infeed and the outfeed. Each device has one of each.
    pub queues: Vec<QueueInfo>,
    /// How many [counters](ThunkInfo::counters) each device keeps.
    pub counters: u32,
    /// The origin of [`ThunkInfo::command_buffer`]. Absent for a program compiled for the CPU.
    pub command_buffer_origin: Option<CommandBufferOrigin>,
}

impl From<&ProgramInfo> for ProgramView {
    fn from(program: &ProgramInfo) -> Self {
        Self {
            name: program.name.clone(),
            compiled_for: program.compiled_for,
            schedule_is_inferred: program.schedule_is_inferred,
            no_reuse: program.no_reuse,
            devices: program.devices,
            thunks: program.thunks.iter().map(Into::into).collect(),
            sequences: program.sequences.iter().map(Into::into).collect(),
            allocations: program.allocations.raw.clone(),
            values: program.values.raw.clone(),
            frames: program.frames.raw.clone(),
            queues: program.queues.raw.clone(),
            counters: program.counters,
            command_buffer_origin: program.command_buffer_origin,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
#[ts(rename = "ThunkInfo")]
pub struct ThunkView {
    /// As in the HLO. A sort shares its name with the copies before it.
    pub name: String,
    pub kind: ThunkKind,
    /// The sequence that holds this thunk.
    pub sequence: SequenceId,
    /// The sequences nested in it; see [`ThunkKind`].
    pub children: Vec<SequenceId>,
    /// Edges from earlier thunks of its sequence, after transitive reduction.
    pub after: Vec<Edge>,
    /// The thunks of its sequence that it would still depend on without buffer reuse.
    pub needs: Vec<ThunkId>,
    /// The HLO opcode, a custom call's target, or for a fusion the opcode of its root.
    pub operation: String,
    /// JAX's name for the operation, with its named scopes: `jit(f)/while/body/attention/tanh`.
    pub op_name: String,
    /// The frame in the user's code.
    pub source: Option<FrameId>,
    /// The thunk has no location of its own; `source` is its operand's, its user's or its loop's.
    pub source_inherited: bool,
    /// The whole Python stack, innermost first, library frames included.
    pub stack: Vec<FrameId>,
    /// The instruction, and a fusion's body, without constant data.
    pub hlo: String,
    /// The values that the thunk reads, excluding those of nested thunks.
    pub reads: Vec<ValueId>,
    pub writes: Vec<ValueId>,
    /// Bytes that one execution moves; an in-place update counts only its window.
    #[ts(type = "number")]
    pub bytes_read: u64,
    #[ts(type = "number")]
    pub bytes_written: u64,
    /// An estimate of the arithmetic in one execution.
    #[ts(type = "number")]
    pub flops: u64,
    /// A while's `known_trip_count`; its condition then never runs.
    #[ts(type = "number | null")]
    pub trip_count: Option<u64>,
    /// XLA runs it as part of one kernel: it is nested in a [`ThunkKind::SmallLoop`].
    pub in_small_loop: bool,
    /// The index of the thunk's first counter; counters are kept even when it has no spans. A
    /// conditional has one per branch, then one for out-of-range indices; a while has its
    /// executions, then its trips.
    pub counters: Option<u32>,
    /// The queues that the thunk enqueues to or dequeues from.
    pub queues: Vec<QueueId>,
    /// The index of the XLA:GPU command buffer that contains it. The host launches a command
    /// buffer once for all its thunks, whose ids are consecutive.
    pub command_buffer: Option<u32>,
    /// A fusion's estimated cost by Python line, largest first. Empty if all of it is `source`'s.
    pub source_shares: Vec<SourceShare>,
    /// For a while that provably terminates, with or without a `trip_count`.
    pub trip_bound: Option<TripBound>,
}

impl From<&ThunkInfo> for ThunkView {
    fn from(thunk: &ThunkInfo) -> Self {
        Self {
            name: thunk.name.clone(),
            kind: thunk.kind,
            sequence: thunk.sequence,
            children: thunk.children.clone(),
            after: thunk.after.clone(),
            needs: thunk.needs.clone(),
            operation: thunk.operation.clone(),
            op_name: thunk.op_name.clone(),
            source: thunk.source,
            source_inherited: thunk.source_inherited,
            stack: thunk.stack.clone(),
            hlo: thunk.hlo.clone(),
            reads: thunk.reads.clone(),
            writes: thunk.writes.clone(),
            bytes_read: thunk.bytes_read,
            bytes_written: thunk.bytes_written,
            flops: thunk.flops,
            trip_count: thunk.trip_count,
            in_small_loop: thunk.in_small_loop,
            counters: thunk.counters,
            queues: thunk.queues.clone(),
            command_buffer: thunk.command_buffer,
            source_shares: thunk.source_shares.clone(),
            trip_bound: thunk.trip_bound,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
#[ts(rename = "SequenceInfo")]
pub struct SequenceView {
    /// The HLO computation.
    pub name: String,
    pub parent: Option<ThunkId>,
    /// In the order of XLA's schedule.
    pub thunks: Vec<ThunkId>,
    /// Why XLA:CPU would run the sequence serially, if it would.
    pub serial_in_xla: Option<SerialReason>,
}

impl From<&SequenceInfo> for SequenceView {
    fn from(sequence: &SequenceInfo) -> Self {
        Self {
            name: sequence.name.clone(),
            parent: sequence.parent,
            thunks: sequence.thunks.clone(),
            serial_in_xla: sequence.serial_in_xla,
        }
    }
}
