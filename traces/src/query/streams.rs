//! The streams view: each stream's holder, and the waits for a stream.

use std::collections::BTreeSet;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{BorrowInfo, HeldStream, WaitCause};
use thunkscope_store::layout::BORROW_ROW;
use thunkscope_store::summary::{Track, TrackKind};
use thunkscope_store::window_data::{WindowData, collect_window};

use super::get_thunk_name;
use super::status::iter_open_waits;
use super::timeline::get_open_bins;
use crate::Snapshot;
use crate::labels::Label;
use crate::views::{StreamHolder, StreamView, StreamsView, TimeWindow};

pub(super) fn is_borrow_track(track: Track) -> bool {
    track.kind == TrackKind::Stream && track.row == BORROW_ROW
}

pub fn query_streams(snapshot: &Snapshot, window: TimeWindow) -> StreamsView {
    build_streams_view(snapshot, &collect_window(snapshot, window, is_borrow_track))
}

pub(super) fn build_streams_view(snapshot: &Snapshot, window_data: &WindowData) -> StreamsView {
    let totals = snapshot.totals();
    let held: Vec<(u16, &HeldStream)> = ((0..).zip(&totals.live.devices))
        .flat_map(|(device, state)| state.streams.iter().map(move |held| (device, held)))
        .collect();
    let streams: BTreeSet<(u16, u32)> =
        (totals.streams.iter().map(|used| (used.device, used.stream)))
            .chain(
                held.iter()
                    .map(|(device, held)| (*device, held.borrow.stream)),
            )
            .collect();
    let open = get_open_bins(snapshot);
    let pixel_ticks = window_data.ns_per_pixel() / snapshot.setup().timebase.ns_per_tick;
    let view = |(device, stream)| {
        let uses = || {
            totals
                .streams
                .iter()
                .filter(move |used| (used.device, used.stream) == (device, stream))
        };
        let holder = held
            .iter()
            .find(|(held_device, held)| (*held_device, held.borrow.stream) == (device, stream));
        let borrows = window_data.iter_bins_with_open(
            Track::new(TrackKind::Stream, device, stream, BORROW_ROW),
            &open,
        );
        let busy = window_data.distribute_over_pixels(
            borrows.map(|bin| (bin.extent(), bin.busy_ticks as f64 / pixel_ticks)),
        );
        StreamView {
            device,
            stream,
            name: get_stream_name(snapshot, device, stream),
            holder: holder.map(|(_, held)| StreamHolder {
                borrow: held.borrow,
                thunk: held.thunk,
                name: get_holder_name(snapshot, held.borrow, held.thunk),
                start_ns: snapshot.ns_from_ticks(held.since),
                pending: held.pending,
            }),
            held: uses().map(|used| used.held).sum(),
            waited: uses().map(|used| used.waited).sum(),
            uses: uses().copied().collect(),
            busy: busy
                .into_iter()
                .map(|share| share.min(1.0) as f32)
                .collect(),
        }
    };
    StreamsView {
        cap: snapshot.setup().max_streams,
        peak: totals.peak_streams.iter().copied().max().unwrap_or(0),
        streams: streams.into_iter().map(view).collect(),
        waits: iter_open_waits(snapshot)
            .filter(|wait| wait.cause == WaitCause::Stream)
            .collect(),
    }
}

pub(super) fn get_stream_name(snapshot: &Snapshot, device: u16, stream: u32) -> String {
    match snapshot.program().devices {
        1 => format!("stream {stream}"),
        _ => format!("stream {device}.{stream}"),
    }
}

fn get_holder_name(snapshot: &Snapshot, borrow: BorrowInfo, thunk: Option<ThunkId>) -> String {
    thunk.map_or_else(
        || borrow.purpose.label().into(),
        |thunk| get_thunk_name(snapshot, thunk),
    )
}
