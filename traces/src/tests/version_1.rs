//! Files that the first release wrote. They are never regenerated: every later release must read
//! them.

use std::path::PathBuf;

use thunkscope_recorder::{Record, SpanKind};
use thunkscope_report::format_notices;

use super::{MessageLog, iter_items};
use crate::views::Phase;
use crate::{Store, query_branches, query_queues, query_status, query_timeline};

fn get_fixture_path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "src/tests/version_1", name]
        .iter()
        .collect()
}

/// The number of spans and the CRC-32 of their records.
pub(super) fn compute_fingerprint(store: &Store) -> (usize, u32) {
    let mut message_log = MessageLog::default();
    store.replay(&mut message_log).unwrap();
    let records: Vec<Record> = message_log.iter_records().collect();
    (
        records.len(),
        crc32fast::hash(bytemuck::cast_slice(&records)),
    )
}

#[test]
fn complete_recording_opens_with_and_without_stored_totals() {
    let directory = tempfile::tempdir().unwrap();
    let (bytes, truncated_path) = (
        std::fs::read(get_fixture_path("whole.tsr")).unwrap(),
        directory.path().join("cut.tsr"),
    );
    let spans_end = crate::recording_testing::read_chunks(&get_fixture_path("whole.tsr"))[1]
        .file_range
        .end;
    std::fs::write(&truncated_path, &bytes[..spans_end]).unwrap();
    for (path, notices) in [(get_fixture_path("whole.tsr"), 0), (truncated_path, 1)] {
        let store = Store::open(&path).unwrap();
        assert_eq!(compute_fingerprint(&store), (2156, 1_335_708_805));
        let snapshot = store.snapshot();
        assert_eq!(
            (
                query_status(&snapshot).phase,
                format_notices(&snapshot).len()
            ),
            (Phase::Finished, notices)
        );
        let sign = query_branches(&snapshot, snapshot.get_full_window(1)).remove(0);
        assert_eq!(sign.source.as_deref(), Some("train.py:38"));
        assert_eq!([sign.branches[0].count, sign.branches[1].count], [273, 262]);
    }
}

/// It would have a notice if its totals could not be read.
#[test]
fn a_saved_recording_opens_with_its_stored_totals() {
    let store = Store::open(&get_fixture_path("saved.tsr")).unwrap();
    assert_eq!(compute_fingerprint(&store), (351, 2_079_103_361));
    let snapshot = store.snapshot();
    assert_eq!(
        (
            query_status(&snapshot).phase,
            format_notices(&snapshot).len()
        ),
        (Phase::Hung, 0)
    );
    let infeed = query_queues(&snapshot, snapshot.get_full_window(1)).remove(0);
    assert_eq!((infeed.dequeued, infeed.starved.count), (19, 1));
    assert_eq!(snapshot.totals().runs.finished, 1);
    let timeline = query_timeline(&snapshot, snapshot.get_full_window(100));
    assert!(iter_items(&timeline).any(|item| item.kind == SpanKind::Run && item.open));
}
