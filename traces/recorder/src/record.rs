//! The fixed-size record of one finished span.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use thunkscope_model::{QueueId, ThunkId};
use ts_rs::TS;

/// The kind of a record, which determines the meaning of its `subject` and `arg`.
///
/// A thunk never runs twice at once on a device, so a span's parent is the span of its thunk's
/// parent, on the same device, that contains it in time. The discriminants are part of the file
/// format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum SpanKind {
    /// One execution of thunk `subject`. For a conditional, `arg` is the branch taken, plus
    /// [`OUT_OF_RANGE`] if its index was; for a while, the trip count; otherwise zero. On a device
    /// with its own clock this is the launch, and [`SpanKind::DeviceExecution`] is the work.
    Thunk = 0,
    /// Iteration number `arg` of while thunk `subject`: its test, if it has one, and its body.
    Iteration = 1,
    /// Run number `arg` on one device.
    Run = 2,
    /// In a sequence run as a graph, from the sequence's start until the last predecessor of thunk
    /// `subject` finished. `arg` is that predecessor.
    Blocked = 3,
    /// Thunk `subject` was ready and waited for a worker. `arg` is how many were ready, itself included.
    Ready = 4,
    /// Inside its own span, thunk `subject` waited on an empty or full queue. `arg` is the queue.
    QueueWait = 5,
    /// A transfer entered queue `subject`; `arg` is a [`Transfer`]. Covers the copy, not the wait.
    Enqueue = 6,
    /// A transfer left queue `subject`; `arg` is a [`Transfer`]. Covers the copy, not the wait.
    Dequeue = 7,
    /// The host's feeder or drainer waited on queue `subject`.
    HostWait = 8,
    /// A stream was held for thunk `subject` ([`NO_THUNK`] for a run, feeder or drainer); `arg` is a [`BorrowInfo`].
    StreamBorrow = 9,
    /// A borrower waited at the cap on streams. Fields as for [`SpanKind::StreamBorrow`].
    StreamWait = 10,
    /// Inside its own span, collective `subject` waited for other ranks. `arg` is the last to arrive.
    RankWait = 11,
    /// Inside its own span, collective `subject` moved `arg` bytes.
    RankTransfer = 12,
    /// Thunk `subject` ran on stream `arg`, timed by the device and aligned to the host's clock.
    /// These arrive late: after the spans that contain them, but before the run's [`SpanKind::Run`].
    DeviceExecution = 13,
    /// For thunk `subject`, `arg` bytes were copied between the device and the host.
    HostCopy = 14,
    /// For thunk `subject`, the host waited until stream `arg` had drained.
    HostSync = 15,
    /// The run was paused before thunk `subject`. Enclosing spans include this time.
    Paused = 16,
}

impl SpanKind {
    /// Every kind, in the order of its number.
    pub const ALL: [Self; 17] = [
        Self::Thunk,
        Self::Iteration,
        Self::Run,
        Self::Blocked,
        Self::Ready,
        Self::QueueWait,
        Self::Enqueue,
        Self::Dequeue,
        Self::HostWait,
        Self::StreamBorrow,
        Self::StreamWait,
        Self::RankWait,
        Self::RankTransfer,
        Self::DeviceExecution,
        Self::HostCopy,
        Self::HostSync,
        Self::Paused,
    ];
}

/// The `subject` of a span that belongs to no thunk.
pub const NO_THUNK: ThunkId = ThunkId::from_raw(u32::MAX);

/// An id that can be the `subject` of a record.
pub trait SubjectId: Copy {
    fn to_subject(self) -> u32;
}

impl SubjectId for ThunkId {
    #[inline]
    fn to_subject(self) -> u32 {
        self.raw()
    }
}

impl SubjectId for QueueId {
    #[inline]
    fn to_subject(self) -> u32 {
        self.raw()
    }
}

/// A subject that was read from a record or a file.
impl SubjectId for u32 {
    #[inline]
    fn to_subject(self) -> u32 {
        self
    }
}

/// Set in a conditional's `arg` when its index was below zero or past the last branch.
pub const OUT_OF_RANGE: u64 = 1 << 32;

/// In `flags`: the span ended with an error, its own or a nested thunk's.
pub const FAILED: u8 = 1;

/// In `flags`: the span was still open when the run was stopped; `end` is the time of the stop.
pub const UNFINISHED: u8 = 2;

/// One finished span, in raw ticks. Generated code writes it as four 64-bit words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub start: u64,
    pub end: u64,
    pub arg: u64,
    pub subject: u32,
    pub kind: u8,
    pub flags: u8,
    pub device: u16,
}

impl Record {
    #[inline]
    pub fn new(
        kind: SpanKind,
        subject: impl SubjectId,
        device: u16,
        start: u64,
        end: u64,
        arg: u64,
    ) -> Self {
        Self {
            start,
            end,
            arg,
            subject: subject.to_subject(),
            kind: kind as u8,
            flags: 0,
            device,
        }
    }

    /// `None` only for a record read from a corrupt file.
    #[inline]
    pub fn kind(&self) -> Option<SpanKind> {
        SpanKind::ALL.get(usize::from(self.kind)).copied()
    }

    /// The `subject` of a record whose kind names a thunk; it may be [`NO_THUNK`].
    #[inline]
    pub fn thunk_id(&self) -> ThunkId {
        ThunkId::from_raw(self.subject)
    }

    /// The `subject` of an enqueue, a dequeue or a host wait.
    #[inline]
    pub fn queue_id(&self) -> QueueId {
        QueueId::from_raw(self.subject)
    }

    #[inline]
    pub fn ticks(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The record's fourth word. Tags with different fields set combine with a bitwise or.
    pub fn pack_tag(kind: SpanKind, subject: impl SubjectId, device: u16) -> u64 {
        bytemuck::cast::<Self, [u64; 4]>(Self::new(kind, subject, device, 0, 0, 0))[3]
    }
}

/// The `arg` of an enqueue or a dequeue. The two that share a queue, device and number are one transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Counts from zero on each queue and device, across runs.
    pub number: u64,
    /// The queue's depth just after this transfer was enqueued or dequeued.
    pub depth: u32,
}

impl Transfer {
    const DEPTH_BITS: u32 = 24;
    const MAX_DEPTH: u32 = (1 << Self::DEPTH_BITS) - 1;

    #[inline]
    pub fn pack(self) -> u64 {
        self.number << Self::DEPTH_BITS | u64::from(self.depth.min(Self::MAX_DEPTH))
    }

    #[inline]
    pub fn unpack(arg: u64) -> Self {
        Self {
            number: arg >> Self::DEPTH_BITS,
            depth: arg as u32 & Self::MAX_DEPTH,
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS,
)]
#[serde(rename_all = "kebab-case")]
pub enum Priority {
    Lowest,
    #[default]
    Default,
    Highest,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::Lowest, Self::Default, Self::Highest];
}

/// What a stream is borrowed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum StreamPurpose {
    /// A run's main stream.
    Main,
    /// An `async-start`, until its work is done.
    Async,
    /// A chain of thunks that runs in parallel with its sequence.
    Chain,
    Feeder,
    Drainer,
}

impl StreamPurpose {
    pub const ALL: [Self; 5] = [
        Self::Main,
        Self::Async,
        Self::Chain,
        Self::Feeder,
        Self::Drainer,
    ];

    /// Whether XLA's program requires this borrow; the others are internal to this engine.
    pub fn is_required_by_xla(self) -> bool {
        matches!(self, Self::Main | Self::Async)
    }
}

/// The `arg` of a stream borrow or of the wait for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct BorrowInfo {
    /// Counts from zero on each device.
    pub stream: u32,
    pub priority: Priority,
    pub purpose: StreamPurpose,
}

impl BorrowInfo {
    #[inline]
    pub fn pack(self) -> u64 {
        u64::from(self.stream) << 8 | (self.priority as u64) << 4 | self.purpose as u64
    }

    /// `None` only for a record read from a corrupt file.
    #[inline]
    pub fn unpack(arg: u64) -> Option<Self> {
        Some(Self {
            stream: (arg >> 8) as u32,
            priority: *Priority::ALL.get((arg >> 4 & 15) as usize)?,
            purpose: *StreamPurpose::ALL.get((arg & 15) as usize)?,
        })
    }
}
