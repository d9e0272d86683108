//! The description of a program for its observers. Ids are indexes into the tables of
//! [`ProgramInfo`].

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{AllocationId, FrameId, IndexVec, QueueId, SequenceId, ThunkId, ValueId};

/// Everything that a view or an analysis knows about a program without the dump.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramInfo {
    pub name: String,
    pub compiled_for: Platform,
    /// Whether this engine computed the schedule and the buffer assignment, because the HLO lacked
    /// XLA's.
    pub schedule_is_inferred: bool,
    /// Whether buffer reuse was removed, so that no value aliases an unrelated one.
    pub no_reuse: bool,
    pub devices: u32,
    /// In pre-order: a thunk, then all that is nested in it, then its next sibling.
    pub thunks: IndexVec<ThunkId, ThunkInfo>,
    /// The first is the entry sequence.
    pub sequences: IndexVec<SequenceId, SequenceInfo>,
    pub allocations: IndexVec<AllocationId, AllocationInfo>,
    pub values: IndexVec<ValueId, ValueInfo>,
    pub frames: IndexVec<FrameId, Frame>,
    /// The infeed and the outfeed. Each device has one of each.
    pub queues: IndexVec<QueueId, QueueInfo>,
    /// How many [counters](ThunkInfo::counters) each device keeps.
    pub counters: u32,
    /// The origin of [`ThunkInfo::command_buffer`]. Absent for a program compiled for the CPU.
    pub command_buffer_origin: Option<CommandBufferOrigin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum CommandBufferOrigin {
    /// Read from XLA's dump.
    Dump,
    /// Inferred with XLA's rule under its default flags.
    DefaultRule,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    #[default]
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum ThunkKind {
    #[default]
    Kernel,
    Copy,
    Dot,
    Convolution,
    Fft,
    Sort,
    Topk,
    CustomCall,
    /// A `kind=kCustom` fusion, which XLA hands to a library or to Triton.
    LibraryFusion,
    Collective,
    PartitionId,
    ReplicaId,
    Infeed,
    Outfeed,
    HostCallback,
    /// One sequence.
    Call,
    /// One sequence: a loop that XLA:CPU compiles into one kernel.
    SmallLoop,
    /// One sequence for each branch.
    Conditional,
    /// Two sequences: the condition, then the body.
    While,
    /// One sequence, which runs on a borrowed stream and may outlast this thunk's span.
    AsyncStart,
    AsyncDone,
    /// A thunk that the user wrote in Rust.
    Custom,
}

impl ThunkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Dot => "dot",
            Self::Convolution => "convolution",
            Self::Fft => "fft",
            Self::Sort => "sort",
            Self::Topk => "topk",
            Self::CustomCall => "custom-call",
            Self::LibraryFusion => "library-fusion",
            Self::Collective => "collective",
            Self::PartitionId => "partition-id",
            Self::ReplicaId => "replica-id",
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
            Self::HostCallback => "host-callback",
            Self::Call => "call",
            Self::SmallLoop => "small-loop",
            Self::Conditional => "conditional",
            Self::While => "while",
            Self::AsyncStart => "async-start",
            Self::AsyncDone => "async-done",
            Self::Custom => "custom",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThunkInfo {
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
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// An estimate of the arithmetic in one execution.
    pub flops: u64,
    /// A while's `known_trip_count`; its condition then never runs.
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

/// The instructions of a fusion that come from one Python line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct SourceShare {
    pub source: Option<FrameId>,
    /// The `op_name` of the costliest instruction.
    pub op_name: String,
    /// The fraction of the fusion's estimated cost, from 0 to 1.
    pub share: f64,
}

/// The number of iterations in one execution of a counted loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum TripBound {
    Exact(#[ts(type = "number")] u64),
    /// The condition can also end the loop earlier.
    AtMost(#[ts(type = "number")] u64),
    /// The counter's start or limit is known only at run time.
    Dynamic,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SequenceInfo {
    /// The HLO computation.
    pub name: String,
    pub parent: Option<ThunkId>,
    /// In the order of XLA's schedule.
    pub thunks: Vec<ThunkId>,
    /// Why XLA:CPU would run the sequence serially, if it would.
    pub serial_in_xla: Option<SerialReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum SerialReason {
    /// Each thunk follows the one before it.
    Chain,
    /// At most 8 thunks.
    FewThunks,
    /// No buffer over 512 bytes.
    SmallBuffers,
}

impl SerialReason {
    /// The limit of [`Self::FewThunks`].
    pub const MAX_FEW_THUNKS: usize = 8;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum EdgeReason {
    Data,
    Token,
    Communicator,
    Reuse,
}

impl EdgeReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Token => "token",
            Self::Communicator => "communicator",
            Self::Reuse => "reuse",
        }
    }

    /// Whether the edge is a resource conflict.
    pub fn is_conflict(self) -> bool {
        self != Self::Data
    }
}

/// A thunk must follow thunk `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Edge {
    pub from: ThunkId,
    pub reason: EdgeReason,
    /// The byte range that both thunks access, for `data` and `reuse`.
    pub bytes: Option<Slice>,
    /// The values that the earlier and the later thunk store there, or the tokens. Absent for the
    /// communicator.
    pub values: Option<(ValueId, ValueId)>,
}

/// A byte range of an allocation.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS,
)]
pub struct Slice {
    pub allocation: AllocationId,
    #[ts(type = "number")]
    pub offset: u64,
    #[ts(type = "number")]
    pub size: u64,
}

impl Slice {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    /// XLA's rule: equal or overlapping, so two identical empty slices conflict.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self == other
            || (self.allocation == other.allocation
                && self.offset < other.end()
                && other.offset < self.end())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum AllocationKind {
    Parameter,
    Output,
    Constant,
    #[default]
    Temporary,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct AllocationInfo {
    #[ts(type = "number")]
    pub size: u64,
    pub kind: AllocationKind,
}

/// An array or a token, with its buffer slice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct ValueInfo {
    /// The instruction that defines it, with its index in a tuple: `while.6{1}`.
    pub name: String,
    /// As in `f32[4,32]`.
    pub shape: String,
    pub slice: Slice,
    /// Values of one group must alias, as a loop's carry does. Reuse is aliasing between groups.
    pub group: u32,
    /// The live range of the value's group: its first and last thunk, in pre-order.
    pub live: (ThunkId, ThunkId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    /// Empty in dumps that do not name it.
    pub function: String,
    /// The text of the line, if the file was available.
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// From the host to the program.
    Infeed,
    /// From the program to the host.
    Outfeed,
}

/// The program's endpoint of a queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct QueueInfo {
    pub direction: Direction,
    /// Each thunk that uses the queue, with the shape that it transfers.
    pub users: Vec<(ThunkId, String)>,
}

/// Every program has both queues, used or not.
pub const INFEED: QueueId = QueueId::new(0);
pub const OUTFEED: QueueId = QueueId::new(1);
