use thunkscope_model::{EdgeReason, INFEED, ThunkId};
use thunkscope_recorder::{SpanKind, Transfer};
use thunkscope_store::synthetic;
use thunkscope_store::synthetic::ids;

use super::{MessageLog, get_span_window, iter_items, run_all_queries};
use crate::views::*;
use crate::{
    Store, query_overview, query_queues, query_span_detail, query_status, query_thunk_detail,
    query_thunks, query_timeline, seek_span,
};

#[test]
fn status_reports_phase_of_each_program_state() {
    let phase = |store: Store| query_status(&store.snapshot()).phase;
    assert_eq!(phase(synthetic::make_empty_store()), Phase::Empty);
    assert_eq!(phase(synthetic::make_running_store()), Phase::Running);
    assert_eq!(phase(synthetic::make_paused_store()), Phase::Paused);
    assert_eq!(phase(synthetic::make_hung_store()), Phase::Hung);
    assert_eq!(phase(synthetic::make_failed_store()), Phase::Failed);
    assert_eq!(phase(synthetic::make_finished_store()), Phase::Finished);
}

#[test]
fn at_any_width_the_timeline_accounts_for_every_span_once() {
    // The second run is too long to be read span by span, so it comes from the summary.
    for message_log in [
        MessageLog::from_simulation(100),
        MessageLog::from_simulation(2000),
    ] {
        let snapshot = message_log.to_live_snapshot();
        let drawn = message_log
            .iter_records()
            .filter(|span| !matches!(span.kind(), Some(SpanKind::Blocked | SpanKind::Ready)));
        let drawn = drawn.count() as u64;
        for pixels in [1, 80, 1600] {
            let timeline = query_timeline(&snapshot, snapshot.get_full_window(pixels));
            assert_eq!(
                iter_items(&timeline).map(|item| item.count).sum::<u64>(),
                drawn
            );
            let clip = query_thunk_detail(&snapshot, ids::CLIP, timeline.window)
                .unwrap()
                .branches;
            for branch in clip.unwrap().branches {
                assert_eq!(
                    branch.strip.iter().sum::<f32>().round() as u64,
                    branch.count
                );
            }
            for row in timeline.lanes.iter().flat_map(|group| &group.rows) {
                assert!(row.len() <= 2 * pixels as usize + 2);
                assert!(row.is_sorted_by_key(|item| item.start_ns));
            }
        }
    }
}

#[test]
fn zoomed_iteration_shows_spans_and_links() {
    let message_log = MessageLog::from_simulation(100);
    let snapshot = message_log.to_live_snapshot();
    let waits = message_log.get_spans(SpanKind::Blocked, ids::UPDATE);
    let number = waits
        .iter()
        .rposition(|wait| wait.arg == u64::from(ids::NORM.raw()))
        .unwrap();
    let iteration = message_log.get_spans(SpanKind::Iteration, ids::TRAIN)[number];
    let timeline = query_timeline(&snapshot, get_span_window(&snapshot, &iteration, 4000));
    let keys: Vec<&str> = timeline
        .lanes
        .iter()
        .map(|group| group.key.as_str())
        .collect();
    let expected = [
        "device-0",
        "worker-0",
        "worker-1",
        "stream-0-0",
        "stream-0-1",
        "queue-0-0",
        "queue-0-1",
    ];
    assert_eq!(keys, expected);

    let item = |location: ItemIndex| {
        &timeline.lanes[location.lane as usize].rows[location.row as usize][location.item as usize]
    };
    let links: Vec<_> = (timeline.links.iter())
        .map(|link| {
            (
                crate::labels::format_item_label(snapshot.program(), item(link.from)),
                crate::labels::format_item_label(snapshot.program(), item(link.to)),
                link.reason,
            )
        })
        .collect();
    assert!(links.contains(&(
        "reduce_fusion".into(),
        "subtract_fusion".into(),
        Some(EdgeReason::Reuse)
    )));
    assert!(links.contains(&(
        format!("enqueue {number}"),
        format!("dequeue {number}"),
        None
    )));

    let detail = |thunk| {
        let span = iter_items(&timeline)
            .find(|item| (item.kind, item.subject) == (SpanKind::Thunk, Some(thunk)));
        query_span_detail(&snapshot, span.unwrap().span_ref()).unwrap()
    };
    let blocker = detail(ids::UPDATE.raw()).blocker.unwrap().span.unwrap();
    assert_eq!(blocker, detail(ids::NORM.raw()).span);
    assert_eq!(
        (blocker.lane.as_str(), detail(ids::NORM.raw()).ready_ns),
        ("worker-1", Some(1200.0))
    );
}

#[test]
fn seek_visits_thunk_spans_in_both_directions() {
    let message_log = MessageLog::from_simulation(20);
    let snapshot = message_log.to_live_snapshot();
    let starts: Vec<f64> = (message_log.get_spans(SpanKind::Thunk, ids::SCALE).iter())
        .map(|span| snapshot.ns_from_ticks(span.start))
        .collect();
    let walk = |from_ns, seek| {
        let next = |found: &LaneSpan| {
            let from_ns = if seek == SeekDirection::Later {
                found.item.end_ns
            } else {
                found.item.start_ns
            };
            seek_span(&snapshot, ids::SCALE, from_ns, seek)
        };
        let found = std::iter::successors(seek_span(&snapshot, ids::SCALE, from_ns, seek), next);
        found.map(|found| found.item.start_ns).collect::<Vec<_>>()
    };
    assert_eq!(walk(0.0, SeekDirection::Later), starts);
    assert!(walk(1e12, SeekDirection::Earlier).iter().rev().eq(&starts));
}

#[test]
fn queue_depth_series_bounds_depth_in_every_pixel() {
    let message_log = MessageLog::from_simulation(200);
    let snapshot = message_log.to_live_snapshot();
    let mut changes = [SpanKind::Enqueue, SpanKind::Dequeue]
        .map(|kind| message_log.get_spans(kind, INFEED))
        .concat();
    changes.sort_by_key(|change| change.end);
    let iteration = message_log.get_spans(SpanKind::Iteration, ids::TRAIN)[30];
    for window in [
        snapshot.get_full_window(300),
        get_span_window(&snapshot, &iteration, 300),
    ] {
        let series = query_queues(&snapshot, window).remove(0).series;
        for pixel in 0..300 {
            let middle_ns =
                window.start_ns + (pixel as f64 + 0.5) / 300.0 * (window.end_ns - window.start_ns);
            let latest = changes
                .iter()
                .rfind(|change| snapshot.ns_from_ticks(change.end) <= middle_ns);
            let depth = latest.map_or(0, |change| Transfer::unpack(change.arg).depth);
            let (min, max) = (series.min[pixel].unwrap(), series.max[pixel].unwrap());
            assert!(
                (min..=max).contains(&depth) && max - min <= 4,
                "{depth} in {min}..={max}"
            );
        }
    }
}

#[test]
fn the_tree_sorts_under_parents_and_keeps_the_ancestors_of_a_match() {
    let snapshot = synthetic::make_finished_store().snapshot();
    let rows = |query: ThunkQuery| {
        query_thunks(&snapshot, &query)
            .rows
            .iter()
            .map(|row| row.thunk)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        rows(ThunkQuery::default()),
        (0..17).map(ThunkId::new).collect::<Vec<_>>()
    );
    let matching = ThunkQuery {
        filter: "DIVIDE train.py".into(),
        collapsed: vec![ids::TRAIN],
        ..ThunkQuery::default()
    };
    assert_eq!(rows(matching.clone()), [ids::TRAIN, ids::CLIP, ids::SCALE]);
    assert_eq!(
        rows(ThunkQuery {
            flat: true,
            ..matching
        }),
        [ids::SCALE]
    );
    let by_total = ThunkQuery {
        sort: SortBy::Total,
        collapsed: vec![ids::TRAIN, ids::POLISH],
        ..ThunkQuery::default()
    };
    assert_eq!(rows(by_total.clone()), [ids::TRAIN, ids::POLISH, ids::INIT]);
    let page = query_thunks(
        &snapshot,
        &ThunkQuery {
            reverse: true,
            offset: 1,
            limit: Some(1),
            locate: Some(ids::TRAIN),
            ..by_total
        },
    );
    assert_eq!(
        (page.total_rows, page.position, page.rows[0].thunk),
        (3, Some(2), ids::POLISH)
    );
}

#[test]
fn open_spans_extend_to_current_time() {
    let snapshot = synthetic::make_hung_store().snapshot();
    let timeline = query_timeline(&snapshot, snapshot.get_full_window(100));
    let open: Vec<&TimelineItem> = iter_items(&timeline).filter(|item| item.open).collect();
    let labels: Vec<String> = open
        .iter()
        .map(|item| crate::labels::format_item_label(snapshot.program(), item))
        .collect();
    assert_eq!(labels, ["run 2", "while.2", "infeed.3", "run"]);
    assert!(
        open.iter()
            .all(|item| item.end_ns == query_status(&snapshot).now_ns)
    );
    assert!(
        open.iter()
            .all(|item| query_span_detail(&snapshot, item.span_ref()).is_some())
    );
    assert_eq!(
        query_queues(&snapshot, timeline.window)[0].waits[0].thunk,
        Some(ids::BATCH)
    );
}

#[test]
fn ongoing_hang_counts_toward_wait_and_self_time() {
    let snapshot = synthetic::make_hung_store().snapshot();
    let overview = query_overview(&snapshot, snapshot.get_full_window(100));
    let waited_ns = overview.status.stalls[0].waited_ns;
    assert!(overview.queues[0].starved.ns >= waited_ns);
    assert!(overview.queues[0].program_wait_share > 0.9);
    assert_eq!(overview.costliest[0].thunk, ids::BATCH);
    assert!(overview.costliest[0].own_ns >= Some(waited_ns));
}

#[test]
fn earlier_snapshot_has_checkpoint_totals() {
    let message_log = MessageLog::from_simulation(3000);
    let snapshot = message_log.to_live_snapshot();
    let end_ns = query_status(&snapshot).end_ns;
    let earlier = snapshot.at_time(end_ns * 0.7);
    let now_ns = query_status(&earlier).now_ns;
    assert!(now_ns <= end_ns * 0.7 && now_ns > end_ns * 0.7 - 2e8);
    let ended = message_log
        .get_spans(SpanKind::Thunk, ids::FORWARD)
        .into_iter()
        .filter(|span| snapshot.ns_from_ticks(span.end) <= now_ns);
    assert_eq!(
        earlier.totals().thunks[ids::FORWARD].count,
        ended.count() as u64
    );
    assert_eq!(earlier.at_time(end_ns).totals(), snapshot.totals());
}

#[test]
fn invalid_windows_yield_finite_results() {
    let timestamps = [f64::NAN, f64::NEG_INFINITY, -5.0, 1e6, 1e300];
    for store in [synthetic::make_empty_store(), synthetic::make_hung_store()] {
        let snapshot = store.snapshot();
        for (start_ns, end_ns) in timestamps
            .into_iter()
            .flat_map(|start| timestamps.map(|end| (start, end)))
        {
            let window = TimeWindow {
                start_ns,
                end_ns,
                pixels: 0,
            };
            let results = run_all_queries(&snapshot, window);
            assert!(results["overview"]["span_rate"][0].is_f64(), "{window:?}");
        }
    }
}
