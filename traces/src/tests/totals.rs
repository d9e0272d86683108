use std::collections::HashMap;
use std::sync::Arc;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{LaneId, SubjectId, *};
use thunkscope_store::synthetic;
use thunkscope_store::synthetic::{Simulation, ids};

use super::MessageLog;
use crate::{
    BranchRun, DurationSum, Retention, Snapshot, Store, query_loops, query_queues, query_status,
    query_thunk_detail,
};

const ORIGIN: u64 = 1_000_000;

fn make_span(kind: SpanKind, subject: impl SubjectId, start: u64, end: u64, arg: u64) -> Record {
    Record::new(kind, subject, 0, ORIGIN + start, ORIGIN + end, arg)
}

/// The synthetic program, modified by `configure`, after one batch with a thread for each list in
/// `threads`.
fn snapshot_after_batch(
    configure: impl FnOnce(&mut ProgramInfo, &mut RunSetup),
    threads: &[&[Record]],
) -> Snapshot {
    let (mut program, mut setup) = (synthetic::make_program(), synthetic::make_setup());
    configure(&mut program, &mut setup);
    let store = Store::new(Arc::new(program), setup, None, Retention::VIEWING);
    store.sink().records(
        &(0..)
            .map(LaneId::new)
            .zip(threads.iter().copied())
            .collect::<Vec<_>>(),
    );
    store.snapshot()
}

#[test]
fn every_span_is_counted_exactly_whatever_is_retained() {
    let message_log = MessageLog::from_simulation(700);
    let mut expected: HashMap<(SpanKind, u32), DurationSum> = HashMap::new();
    for record in message_log.iter_records() {
        let kind = record.kind().unwrap();
        let subject = if kind == SpanKind::StreamBorrow {
            NO_THUNK
        } else {
            record.thunk_id()
        };
        expected
            .entry((kind, subject.raw()))
            .or_default()
            .add_span(record.ticks() as f64);
    }
    for retention in [Retention::VIEWING, Retention::REPORT] {
        let store = Store::new(
            Arc::new(synthetic::make_program()),
            synthetic::make_setup(),
            None,
            retention,
        );
        message_log.replay(&mut store.sink());
        let snapshot = store.snapshot();
        let totals = snapshot.totals();
        let sums = totals
            .get_span_sums()
            .into_iter()
            .map(|(kind, subject, sum)| ((kind, subject), sum));
        assert_eq!(sums.collect::<HashMap<_, _>>(), expected);
        assert_eq!(
            (totals.spans, totals.invalid_span_count),
            (message_log.iter_records().count() as u64, 0)
        );
        for id in (0..=ids::POLISH.index()).map(ThunkId::new) {
            let spans = message_log.get_spans(SpanKind::Thunk, id);
            let slowest = spans.iter().max_by_key(|span| span.ticks()).unwrap();
            let time = &totals.thunks[id].time;
            assert_eq!(
                time.min_ns,
                spans.iter().map(Record::ticks).min().unwrap() as f64
            );
            assert_eq!(time.max_ns, slowest.ticks() as f64);
            assert_eq!(
                time.iter_buckets().map(|bucket| bucket.count).sum::<u64>(),
                time.count
            );
        }
    }
}

#[test]
fn slowest_iterations_match_sorted_spans() {
    let message_log = MessageLog::from_simulation(700);
    let mut iterations = message_log.get_spans(SpanKind::Iteration, ids::TRAIN);
    iterations.sort_by_key(|iteration| std::cmp::Reverse(iteration.ticks()));
    let view = query_loops(&message_log.to_live_snapshot()).remove(0);
    let slowest: Vec<u64> = view
        .slowest
        .iter()
        .map(|iteration| iteration.number)
        .collect();
    assert_eq!(
        slowest,
        iterations[..5]
            .iter()
            .map(|slow| slow.arg)
            .collect::<Vec<_>>()
    );
    assert_eq!(
        (view.executions, view.trips, view.trip_range),
        (2, 1400, Some((700, 700)))
    );
}

#[test]
fn thunks_in_a_small_loop_are_counted_from_the_counters() {
    let snapshot = synthetic::make_finished_store().snapshot();
    let count = |thunk: ThunkId| snapshot.totals().thunks[thunk].count;
    assert_eq!(
        [ids::NEWTON, ids::NEWTON_TEST, ids::SIGN].map(count),
        [2, 62, 60]
    );
    let sign = query_thunk_detail(&snapshot, ids::SIGN, snapshot.get_full_window(50))
        .unwrap()
        .branches
        .unwrap();
    assert_eq!(sign.flip_rate, None);
    for (branch, thunk) in sign.branches.iter().zip([ids::DOWN, ids::UP]) {
        assert_eq!(branch.count, count(thunk));
        assert_eq!(
            branch.strip.iter().sum::<f32>().round() as u64,
            branch.count
        );
    }
}

#[test]
fn branches_from_different_workers_are_ordered_by_time() {
    let branch_span =
        |time: u64, arg| make_span(SpanKind::Thunk, ids::CLIP, time * 10, time * 10 + 5, arg);
    let first = [branch_span(0, 0), branch_span(1, 0), branch_span(4, 0)];
    let second = [
        branch_span(2, 1),
        branch_span(3, 1 | OUT_OF_RANGE),
        branch_span(5, 1),
    ];
    let snapshot = snapshot_after_batch(|_, _| {}, &[&first, &second]);
    let totals = snapshot.totals().thunks[ids::CLIP]
        .conditional
        .clone()
        .unwrap();
    let branch_runs =
        [(0, 2), (1, 2), (0, 1), (1, 1)].map(|(branch, length)| BranchRun { branch, length });
    assert_eq!(
        (totals.counts, totals.out_of_range, totals.transition_count),
        (vec![3, 3], 1, Some(3))
    );
    assert_eq!(
        (totals.first, totals.latest),
        (branch_runs.to_vec(), branch_runs.to_vec())
    );
}

#[test]
fn pause_is_excluded_from_enclosing_spans() {
    let records = [
        make_span(SpanKind::Paused, ids::UPDATE, 100, 5_000_100, 0),
        make_span(SpanKind::Thunk, ids::UPDATE, 5_000_100, 5_000_300, 0),
        make_span(SpanKind::Iteration, ids::TRAIN, 0, 5_000_300, 0),
    ];
    let snapshot = snapshot_after_batch(|_, _| {}, &[&records]);
    assert_eq!(snapshot.totals().paused.ns, 5e6);
    assert_eq!(query_loops(&snapshot)[0].mean_ns, Some(300.0));
}

#[test]
fn device_timed_thunk_separates_execution_and_launch_time() {
    let on_second = |record| Record {
        device: 1,
        ..record
    };
    let records = [
        make_span(SpanKind::Thunk, ids::FORWARD, 0, 10, 0),
        on_second(make_span(SpanKind::Thunk, ids::FORWARD, 10, 30, 0)),
        make_span(SpanKind::DeviceExecution, ids::FORWARD, 20, 520, 0),
        on_second(make_span(
            SpanKind::DeviceExecution,
            ids::FORWARD,
            40,
            740,
            0,
        )),
    ];
    let snapshot = snapshot_after_batch(
        |program, setup| (program.devices, setup.device_timed) = (2, true),
        &[&records],
    );
    let thunk = &snapshot.totals().thunks[ids::FORWARD];
    assert_eq!(
        (
            thunk.count,
            thunk.time.total_ns,
            thunk.wait_totals().launch.ns
        ),
        (2, 1200.0, 30.0)
    );
    assert_eq!(
        thunk.by_device.iter().map(|sum| sum.ns).collect::<Vec<_>>(),
        [500.0, 700.0]
    );
}

#[test]
fn transfer_log_lists_consumers_and_queued_transfers() {
    let transfer = |number, depth| Transfer { number, depth }.pack();
    let feeder = [0, 1, 2].map(|n| {
        make_span(
            SpanKind::Enqueue,
            INFEED,
            n * 10,
            n * 10 + 5,
            transfer(n, n as u32 + 1),
        )
    });
    let worker = [
        make_span(SpanKind::Dequeue, INFEED, 105, 110, transfer(0, 2)),
        make_span(SpanKind::Thunk, ids::BATCH, 100, 110, 0),
        make_span(SpanKind::Dequeue, INFEED, 215, 220, transfer(1, 1)),
        make_span(SpanKind::Thunk, ids::INIT, 200, 220, 0),
    ];
    let share_the_infeed = |program: &mut ProgramInfo, _: &mut RunSetup| {
        program.thunks[ids::INIT].queues.push(INFEED);
        program.queues[INFEED]
            .users
            .push((ids::INIT, "s32[]".into()));
    };
    let snapshot = snapshot_after_batch(share_the_infeed, &[&worker, &feeder]);
    let infeed = query_queues(&snapshot, snapshot.get_full_window(10)).remove(0);
    let rows: Vec<_> = infeed
        .ledger
        .iter()
        .map(|row| (row.shape.as_deref(), row.consumer.as_deref()))
        .collect();
    assert_eq!(
        rows,
        [
            (Some("f32[64,64]"), Some("infeed.3")),
            (Some("s32[]"), Some("copy.1")),
            (None, None)
        ]
    );
    assert_eq!(
        (infeed.depth, infeed.max_depth, infeed.in_queue_mean_ns),
        (1, 3, Some(150.0))
    );
    assert_eq!(
        infeed.mean_depth,
        (10.0 + 2.0 * 10.0 + 3.0 * 85.0 + 2.0 * 110.0) / 215.0
    );
}

#[test]
fn long_transfer_log_retains_first_and_last_entries() {
    let snapshot = MessageLog::from_simulation(700).to_live_snapshot();
    let infeed = &snapshot.totals().queues[INFEED];
    let numbers: Vec<u64> = infeed
        .transfer_log
        .iter()
        .map(|entry| entry.number)
        .collect();
    assert!(numbers.len() < 300 && numbers.is_sorted_by(|a, b| a < b));
    assert_eq!(
        (numbers[0], numbers[numbers.len() - 1]),
        (0, infeed.enqueued - 1)
    );
    assert_eq!((infeed.dequeued, infeed.in_queue.count), (1400, 1400));
}

#[test]
fn spans_with_unknown_ids_are_counted_as_invalid() {
    let records = [
        make_span(SpanKind::Thunk, 99, 0, 10, 0),
        make_span(SpanKind::Iteration, ids::FORWARD, 0, 10, 0),
        make_span(SpanKind::Enqueue, 2, 0, 10, 0),
        Record {
            device: 1,
            ..make_span(SpanKind::Thunk, 0, 0, 10, 0)
        },
        Record {
            kind: 200,
            ..make_span(SpanKind::Thunk, 0, 0, 10, 0)
        },
    ];
    let snapshot = snapshot_after_batch(|_, _| {}, &[&records]);
    assert_eq!(snapshot.totals().invalid_span_count, 5);
    assert!(snapshot.totals().get_span_sums().is_empty());
}

#[test]
fn many_repeats_retain_first_and_latest_runs() {
    let store = synthetic::make_empty_store();
    let (mut sink, mut simulation) = (store.sink(), Simulation::new(1));
    (0..2000).for_each(|_| simulation.run(&mut sink, 1));
    let snapshot = store.snapshot();
    let runs = &snapshot.totals().runs;
    assert_eq!((runs.finished, runs.seconds.len()), (2000, 2000));
    assert!(runs.retained.len() < 800);
    assert_eq!(
        (
            runs.retained[0].run,
            runs.retained[runs.retained.len() - 1].run
        ),
        (0, 1999)
    );
    let status = query_status(&snapshot);
    let expected = 2000.0 * 1e9 / (status.end_ns - status.start_ns);
    assert!(
        (status.runs_per_s / expected - 1.0).abs() < 0.01,
        "{}",
        status.runs_per_s
    );
}

#[test]
fn transfers_dropped_between_runs_are_no_longer_in_the_queue() {
    let transfer = |kind, number: u64, depth| {
        let time = 10 * number + 5 * u64::from(kind == SpanKind::Dequeue);
        make_span(
            kind,
            INFEED,
            time,
            time + 1,
            Transfer { number, depth }.pack(),
        )
    };
    // Each run is fed three transfers and dequeues the first.
    let run = |first: u64| {
        let later =
            [1, 2].map(|depth| transfer(SpanKind::Enqueue, first + u64::from(depth), depth));
        [
            transfer(SpanKind::Enqueue, first, 1),
            transfer(SpanKind::Dequeue, first, 0),
            later[0],
            later[1],
        ]
    };
    let records: Vec<Record> = (0..500).flat_map(|number| run(3 * number)).collect();
    let snapshot = snapshot_after_batch(|_, _| {}, &[&records]);
    let infeed = query_queues(&snapshot, snapshot.get_full_window(10)).remove(0);
    assert_eq!(
        (infeed.depth, infeed.dequeued, infeed.dropped),
        (2, 500, 998)
    );
    let latest = infeed.ledger.iter().rev().take(4);
    let consumers: Vec<_> = latest.map(|row| row.consumer.as_deref()).collect();
    assert_eq!(consumers, [None, None, Some("infeed.3"), Some("dropped")]);
}

#[test]
fn unfinished_span_adds_no_branch_or_trip_count() {
    let unfinished = |thunk| Record {
        flags: UNFINISHED,
        ..make_span(SpanKind::Thunk, thunk, 20, 30, 0)
    };
    let records = [
        make_span(SpanKind::Thunk, ids::CLIP, 0, 10, 1),
        unfinished(ids::CLIP),
        unfinished(ids::TRAIN),
    ];
    let snapshot = snapshot_after_batch(|_, _| {}, &[&records]);
    let clip = &snapshot.totals().thunks[ids::CLIP];
    assert_eq!(
        (clip.count, &clip.conditional.as_ref().unwrap().counts),
        (2, &vec![0, 1])
    );
    assert_eq!(query_loops(&snapshot)[0].trip_range, None);
}
