//! The queries of a [`Snapshot`], which return the types of [`crate::views`].

mod control_flow;
mod detail;
mod overview;
mod queues;
mod spans;
mod status;
mod streams;
mod thunks;
mod timeline;

use thunkscope_analysis::divide_or_zero;
use thunkscope_model::ThunkId;
use thunkscope_recorder::LaneId;
use thunkscope_text as text;

use crate::Snapshot;

pub use control_flow::{query_branches, query_loops};
pub use detail::query_thunk_detail;
pub use overview::{query_conflicts, query_overview, query_span_rate};
pub use queues::query_queues;
pub use spans::{query_records, query_retained_iteration_records, query_span_detail, seek_span};
pub use status::query_status;
pub use streams::query_streams;
pub use thunks::query_thunks;
pub use timeline::query_timeline;

fn get_thunk_name(snapshot: &Snapshot, thunk: ThunkId) -> String {
    let info = snapshot.program().thunks.get(thunk);
    info.map_or_else(|| format!("thunk {thunk}"), |info| info.name.clone())
}

/// The source location of `thunk`, such as `train.py:12`.
fn get_thunk_source(snapshot: &Snapshot, thunk: ThunkId) -> Option<String> {
    text::get_thunk_frame(snapshot.program(), thunk).map(text::format_short_location)
}

pub fn get_thread_name(snapshot: &Snapshot, thread_id: LaneId) -> String {
    let name = snapshot.aggregates().thread_names.get(&thread_id);
    name.cloned()
        .unwrap_or_else(|| format!("thread {thread_id}"))
}
