use std::path::Path;
use std::time::Duration;

use thunkscope_recorder::SpanKind;
use thunkscope_report::format_notices;
use thunkscope_store::synthetic;
use thunkscope_store::synthetic::{Simulation, TightLoop, ids};

use super::{MessageLog, get_span_window, run_all_queries};
use crate::views::Phase;
use crate::{RecordingErrorKind, Retention, Store, is_recording, query_status};

#[test]
fn recording_replays_exactly_and_matches_live_queries() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.tsr");
    let message_log = MessageLog::from_simulation(1500);
    let live = message_log.record_to(&path).snapshot();
    let opened = Store::open(&path).unwrap();
    let mut replayed = MessageLog::default();
    opened.replay(&mut replayed).unwrap();
    assert!(replayed == message_log);

    let snapshot = opened.snapshot();
    assert_eq!(snapshot.totals(), live.totals());
    let iteration = message_log.get_spans(SpanKind::Iteration, ids::TRAIN)[1500];
    for window in [
        live.get_full_window(60),
        get_span_window(&live, &iteration, 5000),
    ] {
        assert_eq!(
            run_all_queries(&snapshot, window),
            run_all_queries(&live, window)
        );
    }

    let copy = directory.path().join("copy.tsr");
    opened.save(&copy).unwrap();
    assert!(std::fs::read(copy).unwrap() == std::fs::read(path).unwrap());
}

#[test]
fn saved_hung_store_reports_hung_phase() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("hung.tsr");
    let store = synthetic::make_hung_store();
    store.save(&path).unwrap();
    let (live, saved) = (store.snapshot(), Store::open(&path).unwrap().snapshot());
    assert_eq!(query_status(&saved).phase, Phase::Hung);
    assert_eq!(
        run_all_queries(&saved, live.get_full_window(60)),
        run_all_queries(&live, live.get_full_window(60))
    );
}

#[test]
fn idle_recording_is_flushed_periodically() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.tsr");
    let store = synthetic::make_empty_store();
    let (mut sink, _) = store.record_to(&path).unwrap();
    Simulation::new(1).run(&mut sink, 10);
    let flushed = (0..600).find_map(|_| {
        std::thread::sleep(Duration::from_millis(50));
        let snapshot = Store::open(&path).unwrap().snapshot();
        (snapshot.totals().runs.finished == 1).then_some(snapshot)
    });
    let flushed = flushed.expect("the run was never flushed to the file");
    assert_eq!(
        flushed.totals().get_span_sums(),
        store.snapshot().totals().get_span_sums()
    );
    assert!(format_notices(&flushed)[0].contains("cut short"));
}

#[test]
fn write_error_is_reported_and_store_is_still_fed() {
    let directory = tempfile::tempdir().unwrap();
    let error = synthetic::make_empty_store()
        .record_to(&directory.path().join("absent/run.tsr"))
        .err();
    assert_eq!(error.unwrap().kind(), std::io::ErrorKind::NotFound);

    let (reader, writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer));
    let store = synthetic::make_empty_store();
    let (mut sink, handle) = store.record_to(Path::new(&path)).unwrap();
    drop(reader);
    let message_log = MessageLog::from_simulation(50);
    message_log.replay(&mut sink);
    assert_eq!(
        handle.error().unwrap().kind(),
        std::io::ErrorKind::BrokenPipe
    );
    assert_eq!(
        store.snapshot().totals().spans,
        message_log.iter_records().count() as u64
    );
}

#[test]
fn rejects_non_recordings_and_newer_versions() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    for text in ["", "HloModule jit_f, entry_computation_layout={()->f32[]}"] {
        std::fs::write(&path, text).unwrap();
        assert!(!is_recording(&path));
        assert!(matches!(
            Store::open(&path).err().unwrap().kind,
            RecordingErrorKind::NotARecording
        ));
    }
    assert!(!is_recording(directory.path()));

    MessageLog::from_simulation(1).record_to(&path);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[8] = 3;
    std::fs::write(&path, bytes).unwrap();
    assert!(is_recording(&path));
    let message = Store::open(&path).err().unwrap().to_string();
    assert!(
        message.starts_with(path.to_str().unwrap()) && message.contains("version 3"),
        "{message}"
    );
}

#[test]
fn the_fastest_loops_take_under_four_bytes_a_span() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.tsr");
    let (mut sink, _) = TightLoop::make_store(Retention::REPORT)
        .record_to(&path)
        .unwrap();
    let mut run = TightLoop::start(1, &mut sink);
    let spans = run.prepare_batch(200_000).len() as u64;
    run.send_batch(&mut sink);
    run.finish(&mut sink);
    assert!(path.metadata().unwrap().len() < 4 * spans);
    assert_eq!(
        Store::open(&path)
            .unwrap()
            .snapshot()
            .get_span_counts()
            .kept,
        spans + 2
    );
}
