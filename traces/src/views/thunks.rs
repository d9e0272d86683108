//! The tree of thunks and one thunk's detail.

use serde::{Deserialize, Serialize};
use thunkscope_analysis::{Cause, WaitSplit};
use thunkscope_model::{Edge, Frame, ThunkId, ThunkKind, ValueId, ValueInfo};
use ts_rs::TS;

use super::ThunkView;
use crate::views::{BranchView, LoopView};
use crate::{DurationSum, HistogramBucket, WaitTotals};

/// Metrics sort in descending order, names and the schedule in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum SortBy {
    #[default]
    Schedule,
    Name,
    Count,
    Total,
    Own,
    P50,
    P99,
    Wait,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct ThunkQuery {
    pub sort: SortBy,
    pub reverse: bool,
    /// Terms that must all appear, case-insensitively, in the name, kind, operation, scope or
    /// source.
    pub filter: String,
    /// One list of all thunks. Otherwise siblings are sorted under their parent, and the ancestors
    /// of a match stay.
    pub flat: bool,
    /// Thunks whose nested thunks are left out, unless there is a filter.
    pub collapsed: Vec<ThunkId>,
    pub offset: u32,
    /// All rows if absent.
    pub limit: Option<u32>,
    /// A thunk to look for; see [`ThunkTable::position`].
    pub locate: Option<ThunkId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct ThunkTable {
    /// Rows before `offset` and `limit` were applied.
    pub total_rows: u32,
    /// The index of [`ThunkQuery::locate`] among those rows.
    pub position: Option<u32>,
    pub rows: Vec<ThunkRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct ThunkRow {
    pub thunk: ThunkId,
    pub name: String,
    pub kind: ThunkKind,
    pub operation: String,
    /// `train.py:12`.
    pub source: Option<String>,
    /// How many thunks enclose it.
    pub depth: u32,
    /// The thunk's role in its parent: `condition`, `body`, `branch 1`.
    pub role: Option<String>,
    pub has_children: bool,
    #[ts(type = "number")]
    pub count: u64,
    /// Absent if it has no spans. A loop that is still open counts its iterations so far.
    pub total_ns: Option<f64>,
    /// Self time: the total minus that of the directly nested thunks.
    pub own_ns: Option<f64>,
    /// `own_ns` as a fraction of the self time of all thunks.
    pub share: f64,
    pub p50_ns: Option<f64>,
    pub p99_ns: Option<f64>,
    /// Blocked, ready and stalled together.
    pub wait_ns: Option<f64>,
    pub cause: Option<Cause>,
    pub critical: bool,
    /// The mean time of one execution in XLA's profile.
    pub xla_mean_ns: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct ThunkDetail {
    pub row: ThunkRow,
    /// With its HLO, bytes and flops.
    pub info: ThunkView,
    /// Outermost first.
    pub ancestors: Vec<ThunkId>,
    pub min_ns: Option<f64>,
    pub mean_ns: Option<f64>,
    pub max_ns: Option<f64>,
    /// The buckets that are not empty; each is about an eighth wider than the one before.
    pub histogram: Vec<HistogramBucket>,
    pub first_at_ns: Option<f64>,
    pub slowest_at_ns: Option<f64>,
    /// Empty if there is one device.
    pub by_device: Vec<DurationSum>,
    pub wait: Option<WaitSplit>,
    /// An explanation of the thunk's waits.
    pub why: Option<String>,
    pub extras: WaitTotals,
    pub predecessors: Vec<EdgeView>,
    pub successors: Vec<EdgeView>,
    pub buffers: Vec<BufferView>,
    pub source: Option<Frame>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    pub branches: Option<BranchView>,
    pub looping: Option<LoopView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct EdgeView {
    /// The thunk at the other end.
    pub other: ThunkId,
    pub other_name: String,
    pub edge: Edge,
    pub description: String,
    /// The waits of the later thunk in which the earlier one was the last to finish.
    pub blocked: DurationSum,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct BufferView {
    /// The argument for [`thunkscope_recorder::Control::inspect_buffer`].
    pub value: ValueId,
    pub info: ValueInfo,
    pub read: bool,
    pub written: bool,
}
