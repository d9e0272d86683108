//! Spans and aggregates of spans, laid out in track groups.

use serde::{Deserialize, Serialize};
use thunkscope_model::{EdgeReason, ThunkId};
use thunkscope_recorder::SpanKind;
use ts_rs::TS;

/// A time range and the number of pixel columns that it is drawn in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct TimeWindow {
    pub start_ns: f64,
    pub end_ns: f64,
    pub pixels: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Timeline {
    /// The requested window, normalized.
    pub window: TimeWindow,
    /// The track groups of devices, workers, streams and queues. A group persists once it has had a
    /// span, in the window or not.
    pub lanes: Vec<TrackGroup>,
    /// Links between individual spans that are both drawn; omitted when there would be too many.
    pub links: Vec<Link>,
    /// The ranges of the window in which some spans exist only as aggregates, so zooming in shows
    /// no more.
    pub summary_only: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum TrackGroupKind {
    /// Runs, pauses, the spans that are still open, and the depth of the ready queue.
    Device,
    Worker,
    Stream,
    Queue,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct TrackGroup {
    /// Stable across queries: `device-0`, `worker-2`, `stream-0-1`, `queue-0-1`.
    pub key: String,
    pub name: String,
    pub kind: TrackGroupKind,
    /// Outermost first. A row's items are in chronological order, and its individual spans do not
    /// overlap.
    pub rows: Vec<Vec<TimelineItem>>,
    /// A queue's transfers, a stream's pending work or a device's ready thunks.
    pub depth: Option<DepthSeries>,
}

/// One span, or with `count` above one an aggregate of spans too short to draw separately. In an
/// aggregate, the fields from `kind` on describe the spans that took the most time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
pub struct TimelineItem {
    pub start_ns: f64,
    pub end_ns: f64,
    #[ts(type = "number")]
    pub count: u64,
    /// The fraction of the item's length that its spans cover, from 0 to 1.
    pub busy: f32,
    pub kind: SpanKind,
    /// The thunk, or for a transfer or a host's wait the queue.
    pub subject: Option<u32>,
    pub device: u16,
    /// The branch taken, a trip count, or the number of an iteration, run or transfer; otherwise as
    /// [`SpanKind`] defines `arg`. Meaningless in an aggregate.
    #[ts(type = "number")]
    pub arg: u64,
    /// Its thunk is on the critical path.
    pub critical: bool,
    pub failed: bool,
    /// It has not ended, or had not when the run was stopped.
    pub open: bool,
}

/// One entry for each pixel of a window; `None` before anything is known and after the end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, TS)]
pub struct DepthSeries {
    pub min: Vec<Option<u32>>,
    pub max: Vec<Option<u32>>,
}

/// Identifies an individual span by the fields of its [`TimelineItem`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct SpanRef {
    pub kind: SpanKind,
    pub subject: Option<u32>,
    pub device: u16,
    pub start_ns: f64,
}

impl TimelineItem {
    pub fn span_ref(&self) -> SpanRef {
        SpanRef {
            kind: self.kind,
            subject: self.subject,
            device: self.device,
            start_ns: self.start_ns,
        }
    }
}

/// An item of [`Timeline::lanes`], by its indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
pub struct ItemIndex {
    pub lane: u32,
    pub row: u32,
    pub item: u32,
}

/// From the end of a blocker or an enqueue, to the start of the thunk or the dequeue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
pub struct Link {
    pub from: ItemIndex,
    pub to: ItemIndex,
    /// The edge's reason; absent for a transfer.
    pub reason: Option<EdgeReason>,
}

/// An individual span and the track group that it is drawn in.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct LaneSpan {
    /// A [`TrackGroup::key`].
    pub lane: String,
    pub item: TimelineItem,
    /// As [`crate::labels::format_item_label`] gives it.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct SpanDetail {
    pub span: LaneSpan,
    /// The predecessor that finished last before it.
    pub blocker: Option<Blocker>,
    /// How long it was ready and waited for a worker.
    pub ready_ns: Option<f64>,
    /// An enqueue's dequeue and the reverse; a launch's execution on the device and the reverse.
    pub partner: Option<LaneSpan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Blocker {
    pub thunk: ThunkId,
    pub reason: Option<EdgeReason>,
    /// A description of the edge.
    pub description: String,
    /// Absent if that span is not retained.
    pub span: Option<LaneSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum SeekDirection {
    Earlier,
    Later,
}

const MAX_PIXELS: u32 = 1 << 14;
/// Thirty years.
const MAX_NS: f64 = 1e18;

impl TimeWindow {
    /// Orders the bounds, and clamps them and the number of pixels.
    pub(crate) fn to_valid(self) -> Self {
        let finite = |ns: f64| {
            if ns.is_nan() {
                0.0
            } else {
                ns.clamp(-MAX_NS, MAX_NS)
            }
        };
        let (a, b) = (finite(self.start_ns), finite(self.end_ns));
        let start_ns = a.min(b);
        Self {
            start_ns,
            end_ns: a.max(b).max(start_ns + 1.0).max(start_ns.next_up()),
            pixels: self.pixels.clamp(1, MAX_PIXELS),
        }
    }
}
