//! The elements of a summary: tracks, and their bins of one or more spans.

use thunkscope_model::ThunkId;
use thunkscope_recorder::{LaneId, Record};

use crate::intervals::Interval;

/// The numbers are part of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum TrackKind {
    Device = 0,
    Worker = 1,
    Stream = 2,
    Queue = 3,
    ReadyDepth = 4,
    StreamDepth = 5,
    QueueDepth = 6,
    /// The spans of conditional `id` that took branch `row`.
    Branch = 7,
    /// All spans, for their rate.
    All = 8,
}

impl TrackKind {
    /// Every kind, in the order of its number.
    pub const ALL: [Self; 9] = [
        Self::Device,
        Self::Worker,
        Self::Stream,
        Self::Queue,
        Self::ReadyDepth,
        Self::StreamDepth,
        Self::QueueDepth,
        Self::Branch,
        Self::All,
    ];

    pub fn is_depth(self) -> bool {
        matches!(
            self,
            Self::ReadyDepth | Self::StreamDepth | Self::QueueDepth
        )
    }

    /// Whether the track's bins are drawn as spans.
    pub fn is_row(self) -> bool {
        self <= Self::Queue
    }
}

/// One row of a track group, or one time series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Track {
    pub kind: TrackKind,
    pub device: u16,
    /// The id of the worker's thread, the stream, the queue or the conditional.
    pub id: u32,
    pub row: u32,
}

impl Track {
    pub const ALL_SPANS: Self = Self::new(TrackKind::All, 0, 0, 0);

    pub const fn new(kind: TrackKind, device: u16, id: u32, row: u32) -> Self {
        Self {
            kind,
            device,
            id,
            row,
        }
    }

    /// All fields in one number, which is quicker to hash and to compare.
    #[inline(always)]
    pub fn key(self) -> u128 {
        let high = (self.kind as u64) << 16 | u64::from(self.device);
        u128::from(high) << 64 | u128::from(u64::from(self.id) << 32 | u64::from(self.row))
    }

    pub fn for_worker(thread_id: LaneId, row: u32) -> Self {
        Self::new(TrackKind::Worker, 0, thread_id.raw(), row)
    }

    pub fn for_branch(conditional: ThunkId, branch: u32) -> Self {
        Self::new(TrackKind::Branch, 0, conditional.raw(), branch)
    }
}

/// In a bin's flags: it was not built from spans, so no retained span can replace it.
const SAMPLED: u8 = 0x80;

/// One span, an aggregate of several, or a depth over a time interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SummaryBin {
    /// In an aggregate: the earliest start, the latest end with its `arg`, the union of the flags,
    /// and the kind, subject and device that took the most time. For a depth, `arg` is its final
    /// value.
    pub span: Record,
    pub count: u64,
    /// The ticks of all its spans.
    pub busy_ticks: u64,
    /// The ticks of the spans with the kind and subject of `span`, as far as aggregation could
    /// determine.
    pub dominant_ticks: u64,
    /// The range of a depth.
    pub min_depth: u32,
    pub max_depth: u32,
}

impl SummaryBin {
    #[inline]
    pub fn from_span(record: &Record) -> Self {
        Self::from_span_range(record, record, 1, record.ticks())
    }

    /// An aggregate of `count` spans of one kind and subject, from `first` to `last`.
    #[inline]
    pub fn from_span_range(first: &Record, last: &Record, count: u64, busy_ticks: u64) -> Self {
        Self {
            span: Record {
                start: first.start.min(last.end),
                ..*last
            },
            count,
            busy_ticks,
            dominant_ticks: busy_ticks,
            min_depth: 0,
            max_depth: 0,
        }
    }

    /// `count` occurrences at unknown times in `interval`.
    pub fn from_count(interval: Interval, count: u64) -> Self {
        let span = Record {
            start: interval.from.min(interval.to),
            end: interval.to,
            ..Record::default()
        };
        Self::from_span_range(&span, &span, count, 0).into_sampled()
    }

    /// A change to `depth` at `timestamp`.
    #[inline]
    pub fn from_depth(timestamp: u64, depth: u32) -> Self {
        Self {
            span: Record {
                start: timestamp,
                end: timestamp,
                arg: depth.into(),
                ..Record::default()
            },
            count: 1,
            min_depth: depth,
            max_depth: depth,
            ..Self::default()
        }
    }

    /// A depth that lasts for a span and then drops to zero: two changes.
    pub fn from_depth_span(record: &Record, depth: u32) -> Self {
        let mut bin = Self::from_depth(record.start.min(record.end), depth);
        bin.merge(&Self::from_depth(record.end, 0));
        bin
    }

    pub fn into_sampled(mut self) -> Self {
        self.span.flags |= SAMPLED;
        self
    }

    pub fn is_sampled(&self) -> bool {
        self.span.flags & SAMPLED != 0
    }

    #[inline]
    pub fn extent(&self) -> Interval {
        Interval::new(self.span.start, self.span.end)
    }

    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        let (span, other_span) = (&mut self.span, &other.span);
        if (span.subject, span.kind) == (other_span.subject, other_span.kind) {
            self.dominant_ticks = self.dominant_ticks.saturating_add(other.dominant_ticks);
        } else if other.dominant_ticks > self.dominant_ticks {
            self.dominant_ticks = other.dominant_ticks;
            (span.subject, span.kind, span.device) =
                (other_span.subject, other_span.kind, other_span.device);
        }
        if other_span.end >= span.end {
            (span.end, span.arg) = (other_span.end, other_span.arg);
        }
        span.start = span.start.min(other_span.start);
        span.flags |= other_span.flags;
        self.count = self.count.saturating_add(other.count);
        self.busy_ticks = self.busy_ticks.saturating_add(other.busy_ticks);
        self.min_depth = self.min_depth.min(other.min_depth);
        self.max_depth = self.max_depth.max(other.max_depth);
    }

    /// Merges `other` if the two are indistinguishable at a resolution of `bin_ticks`, and returns
    /// whether it did. A span of at least that length is never merged.
    #[inline(always)]
    pub fn try_merge(&mut self, other: &Self, bin_ticks: u64) -> bool {
        let combined_ticks = self.extent().hull(other.extent()).ticks();
        let should_merge =
            combined_ticks < bin_ticks || self.interleaves_with(other, bin_ticks, combined_ticks);
        if should_merge {
            self.merge(other);
        }
        should_merge
    }

    fn interleaves_with(&self, other: &Self, bin_ticks: u64, combined_ticks: u64) -> bool {
        let is_long_span = |bin: &Self| bin.count == 1 && bin.extent().ticks() >= bin_ticks;
        // Without a limit, a chain of overlapping aggregates would merge into one.
        let limit = bin_ticks
            .saturating_mul(3)
            .max(self.extent().ticks())
            .max(other.extent().ticks());
        self.extent().intersect(other.extent()).ticks() > 0
            && (self.count > 1 || other.count > 1)
            && !is_long_span(self)
            && !is_long_span(other)
            && combined_ticks <= limit
    }

    /// The fraction of an aggregate that lies in `part` of its extent, assuming uniformly
    /// distributed spans.
    pub fn clip_to(&self, part: Interval) -> Self {
        let fraction = (part.ticks() as f64 + 1.0) / (self.extent().ticks() as f64 + 1.0);
        let scale = |amount: u64| (amount as f64 * fraction).round() as u64;
        Self {
            span: Record {
                start: part.from,
                end: part.to,
                ..self.span
            },
            // A count of one would be mistaken for an individual span.
            count: scale(self.count).max(2),
            busy_ticks: scale(self.busy_ticks),
            dominant_ticks: scale(self.dominant_ticks),
            ..*self
        }
    }
}
