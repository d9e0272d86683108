//! The infeed and the outfeed of each device.

use thunkscope_model::{Direction, QueueId};
use thunkscope_recorder::WaitCause;
use thunkscope_store::summary::{Track, TrackKind};
use thunkscope_store::window_data::{WindowData, collect_window};

use super::status::iter_open_waits;
use super::{divide_or_zero, get_thread_name, get_thunk_name};
use crate::labels::format_queue_name;
use crate::views::{OpenWait, QueueView, TimeWindow, TransferRow};
use crate::{CopySpan, QueueTotals, Snapshot, TransferLogEntry};

pub fn query_queues(snapshot: &Snapshot, window: TimeWindow) -> Vec<QueueView> {
    let window_data = collect_window(snapshot, window, |track| {
        track.kind == TrackKind::QueueDepth
    });
    let with_transfer_log = |totals: &QueueTotals| QueueView {
        ledger: totals
            .transfer_log
            .iter()
            .map(|entry| build_transfer_row(snapshot, totals.queue, entry))
            .collect(),
        ..build_queue_view(snapshot, totals, &window_data)
    };
    iter_used_queues(snapshot).map(with_transfer_log).collect()
}

pub(super) fn iter_used_queues(snapshot: &Snapshot) -> impl Iterator<Item = &QueueTotals> {
    let has_users = |queue: QueueId| !snapshot.program().queues[queue].users.is_empty();
    (snapshot.totals().queues.iter())
        .filter(move |totals| has_users(totals.queue) || totals.enqueued > 0)
}

pub(super) fn get_queue_name(snapshot: &Snapshot, device: u16, queue: QueueId) -> String {
    let name = format_queue_name(snapshot.program(), queue);
    match snapshot.program().devices {
        1 => name,
        _ => format!("{name} {device}"),
    }
}

/// Builds the view without its transfer log.
pub(super) fn build_queue_view(
    snapshot: &Snapshot,
    totals: &QueueTotals,
    window_data: &WindowData,
) -> QueueView {
    let (queue, device, store_totals) = (totals.queue, totals.device, snapshot.totals());
    let direction = snapshot.program().queues[queue].direction;
    let state = store_totals
        .live
        .devices
        .get(usize::from(device))
        .and_then(|state| state.queues.get(queue));
    let waits = iter_open_waits(snapshot).filter(|wait| {
        wait.device == device
            && matches!(wait.cause, WaitCause::EmptyQueue { queue: on } | WaitCause::FullQueue { queue: on } if on == queue)
    });
    let waits: Vec<OpenWait> = waits.collect();
    // If a transfer has completed since the sample, the sample's waits are already among the
    // spans.
    let is_sample_current = state.is_some_and(|state| {
        (state.enqueued, state.dequeued) == (totals.enqueued, totals.dequeued)
    });
    let (mut starved, mut blocked) = totals.get_starved_and_blocked(direction);
    for wait in waits
        .iter()
        .filter(|_| is_sample_current && store_totals.runs.current.is_some())
    {
        let sum = match wait.cause {
            WaitCause::EmptyQueue { .. } => &mut starved,
            _ => &mut blocked,
        };
        sum.ns += (store_totals.now_ns - wait.start_ns).max(0.0);
    }
    let is_infeed = direction == Direction::Infeed;
    let program_wait = if is_infeed { starved } else { blocked };
    let running_ns = store_totals
        .runs
        .current
        .map_or(0.0, |(_, start_ns)| store_totals.now_ns - start_ns);
    let run_ns = store_totals.runs.spans.ns / f64::from(snapshot.program().devices) + running_ns;
    QueueView {
        queue,
        device,
        name: get_queue_name(snapshot, device, queue),
        direction,
        capacity: snapshot.setup().queue_capacity,
        depth: totals.depth(),
        max_depth: totals.max_depth,
        mean_depth: totals.mean_depth,
        series: window_data.build_depth_series(Track::new(
            TrackKind::QueueDepth,
            device,
            queue.raw(),
            0,
        )),
        enqueued: totals.enqueued,
        dequeued: totals.dequeued,
        dropped: totals.dropped,
        host_ends: state.map_or(0, |state| state.host_endpoint_count),
        in_queue_mean_ns: totals.in_queue.mean_ns(),
        in_queue_p99_ns: totals.in_queue.quantile_ns(0.99),
        starved,
        blocked,
        program_wait_share: divide_or_zero(program_wait.ns, run_ns).min(1.0),
        waits,
        ledger: Vec::new(),
        refused: totals.rejected.clone(),
    }
}

fn build_transfer_row(
    snapshot: &Snapshot,
    queue: QueueId,
    entry: &TransferLogEntry,
) -> TransferRow {
    let info = &snapshot.program().queues[queue];
    let endpoint_name = |copy_span: Option<CopySpan>, is_program_side: bool| {
        let thunk = entry.thunk.filter(|_| is_program_side);
        copy_span.map(|copy_span| {
            thunk.map_or_else(
                || get_thread_name(snapshot, copy_span.thread_id),
                |thunk| get_thunk_name(snapshot, thunk),
            )
        })
    };
    let shape = match entry.thunk {
        Some(thunk) => info.users.iter().find(|(user, _)| *user == thunk),
        None => info
            .users
            .first()
            .filter(|(_, shape)| info.users.iter().all(|(_, other)| other == shape)),
    };
    TransferRow {
        number: entry.number,
        shape: shape.map(|(_, shape)| shape.clone()),
        producer: endpoint_name(entry.enqueue, info.direction == Direction::Outfeed),
        consumer: endpoint_name(entry.dequeue, info.direction == Direction::Infeed)
            .or_else(|| entry.dropped.then(|| "dropped".into())),
        thunk: entry.thunk,
        entered_ns: entry.enqueue.map(|copy_span| copy_span.end_ns),
        left_ns: entry.dequeue.map(|copy_span| copy_span.start_ns),
    }
}
