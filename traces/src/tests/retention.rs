use thunkscope_recorder::{Record, SpanKind};
use thunkscope_report::format_notices;
use thunkscope_store::spans::Interval;
use thunkscope_store::synthetic::TightLoop;

use super::{get_span_window, iter_items};
use crate::views::SeekDirection;
use crate::{Retention, Snapshot, Store, query_loops, query_records, query_timeline};

fn get_retained_records(snapshot: &Snapshot, interval: Interval) -> Vec<Record> {
    let retained = query_records(
        snapshot,
        interval.from..=interval.to,
        usize::MAX,
        SeekDirection::Later,
    );
    retained.into_iter().map(|(_, record)| record).collect()
}

/// A single test, since its setup must generate more spans than are retained.
#[test]
fn live_and_saved_stores_retain_start_end_and_slowest_iterations() {
    let store = TightLoop::make_store(Retention::VIEWING);
    let mut sink = store.sink();
    let mut run = TightLoop::start(3, &mut sink);
    let mut all_records = Vec::new();
    while all_records.len() < 2_200_000 {
        all_records.extend_from_slice(run.prepare_batch(30_000));
        run.send_batch(&mut sink);
    }
    let frozen = store.snapshot();
    run.finish(&mut sink);
    assert_eq!(frozen.totals().spans, all_records.len() as u64);

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved.tsr");
    store.save(&path).unwrap();
    let (live, saved) = (store.snapshot(), Store::open(&path).unwrap().snapshot());
    assert_eq!(
        (live.totals(), live.get_span_counts()),
        (saved.totals(), saved.get_span_counts())
    );
    assert!(format_notices(&saved)[0].contains("partial"));

    for snapshot in [live, saved] {
        let counts = snapshot.get_span_counts();
        assert!(
            counts.folded > 500_000 && counts.kept > 1_000_000,
            "{counts:?}"
        );
        let is_complete = |from: u64, to: u64| {
            let ended = |timestamp| all_records.partition_point(|record| record.end < timestamp);
            get_retained_records(&snapshot, Interval::new(from, to))
                == all_records[ended(from)..ended(to + 1)]
        };
        assert!(is_complete(0, all_records[100_000].end));
        assert!(is_complete(
            all_records[all_records.len() - 20_000].end,
            all_records[all_records.len() - 10].end
        ));
        let slowest = query_loops(&snapshot).remove(0).slowest;
        let in_a_gap = |ns: f64| {
            snapshot
                .spans()
                .gaps
                .contains(snapshot.ticks_from_ns(ns) - 1)
        };
        assert!(slowest.iter().any(|iteration| in_a_gap(iteration.start_ns)));
        for iteration in slowest {
            assert!(iteration.is_complete);
            assert!(is_complete(
                snapshot.ticks_from_ns(iteration.start_ns),
                snapshot.ticks_from_ns(iteration.end_ns)
            ));
        }

        let full_timeline = query_timeline(&snapshot, snapshot.get_full_window(100));
        assert_eq!(
            iter_items(&full_timeline)
                .map(|item| item.count)
                .sum::<u64>(),
            counts.emitted
        );
        // Where individual spans stop, aggregates replace them, and the enclosing spans are still
        // present.
        let boundary = all_records.partition_point(|record| {
            snapshot.ns_from_ticks(record.end) < full_timeline.summary_only[0].0
        });
        let across = Record::new(
            SpanKind::Run,
            0,
            0,
            all_records[boundary - 9000].end,
            all_records[boundary + 9000].end,
            0,
        );
        let timeline = query_timeline(&snapshot, get_span_window(&snapshot, &across, 16_000));
        let shown: u64 = iter_items(&timeline).map(|item| item.count).sum();
        assert!((17_900..20_500).contains(&shown), "{shown}");
        assert!(
            iter_items(&timeline)
                .any(|item| crate::labels::format_item_label(snapshot.program(), item) == "call.8")
        );
    }
}
