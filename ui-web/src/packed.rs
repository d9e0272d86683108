//! A binary timeline encoding that the page decodes quickly. As JSON, the items can take megabytes.
//!
//! It consists of the length of a [`PackedHead`] in four bytes, that header as JSON, and then the
//! items of each row in order. `web-static/lib/packed.js` decodes it.

use serde::Serialize;
use thunkscope_recorder::{NO_THUNK, SpanKind};
use thunkscope_traces::views::{Timeline, TimelineItem};
use ts_rs::TS;

const ITEM_BYTES: usize = 44;

#[derive(Serialize, TS)]
pub(crate) struct PackedHead {
    /// The timeline without the rows of its track groups.
    timeline: Timeline,
    /// For each track group, the number of items in each row.
    rows: Vec<Vec<u32>>,
    /// The span kinds, indexed by discriminant.
    kinds: &'static [SpanKind],
}

pub(crate) fn encode_timeline(mut timeline: Timeline) -> serde_json::Result<Vec<u8>> {
    let group_rows = timeline.lanes.iter_mut();
    let group_rows: Vec<_> = group_rows
        .map(|group| std::mem::take(&mut group.rows))
        .collect();
    let lengths = |rows: &Vec<Vec<TimelineItem>>| rows.iter().map(|row| row.len() as u32).collect();
    let header = serde_json::to_vec(&PackedHead {
        timeline,
        rows: group_rows.iter().map(lengths).collect(),
        kinds: &SpanKind::ALL,
    })?;
    let items = group_rows.iter().flatten().flatten();
    let mut bytes = Vec::with_capacity(4 + header.len() + ITEM_BYTES * items.clone().count());
    bytes.extend((header.len() as u32).to_le_bytes());
    bytes.extend(header);
    for item in items {
        for number in [
            item.start_ns,
            item.end_ns,
            item.count as f64,
            item.arg as f64,
        ] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.extend(item.busy.to_le_bytes());
        bytes.extend(item.subject.unwrap_or(NO_THUNK.raw()).to_le_bytes());
        bytes.extend(item.device.to_le_bytes());
        let flags = u8::from(item.critical) | u8::from(item.failed) << 1 | u8::from(item.open) << 2;
        bytes.extend([item.kind as u8, flags]);
    }
    Ok(bytes)
}
