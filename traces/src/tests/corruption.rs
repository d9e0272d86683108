use std::path::PathBuf;

use thunkscope_report::format_notices;
use thunkscope_store::recording_testing::{RawChunk, assemble_file, read_chunks, write_recording};

use super::{Message, MessageLog, run_all_queries};
use crate::{RecordingErrorKind, Snapshot, Store};

struct RecordingFixture {
    _directory: tempfile::TempDir,
    path: PathBuf,
    bytes: Vec<u8>,
    message_log: MessageLog,
}

impl RecordingFixture {
    fn new(iterations: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (path, message_log) = (
            directory.path().join("run.tsr"),
            MessageLog::from_simulation(iterations),
        );
        write_recording(&path, &message_log.to_live_snapshot(), |sink| {
            message_log.replay(sink)
        });
        Self {
            _directory: directory,
            bytes: std::fs::read(&path).unwrap(),
            path,
            message_log,
        }
    }

    fn open_bytes(&self, bytes: &[u8]) -> Result<Store, RecordingErrorKind> {
        std::fs::write(&self.path, bytes).unwrap();
        Store::open(&self.path).map_err(|error| error.kind)
    }

    fn open_with_flipped_bits(&self, offsets: &[usize]) -> Snapshot {
        let mut bytes = self.bytes.clone();
        offsets.iter().for_each(|&offset| bytes[offset] ^= 0x10);
        self.open_bytes(&bytes).unwrap().snapshot()
    }
}

#[test]
fn truncated_file_opens_with_preceding_chunks() {
    let fixture = RecordingFixture::new(1200);
    let chunks = read_chunks(&fixture.path);
    let expected: Vec<_> = fixture.message_log.iter_records().collect();
    assert!(matches!(
        fixture.open_bytes(&fixture.bytes[..100]),
        Err(RecordingErrorKind::NoProgram)
    ));
    let mut spans = 0;
    for chunk in &chunks[1..] {
        let store = fixture
            .open_bytes(&fixture.bytes[..chunk.file_range.end - 1])
            .unwrap();
        let mut replayed = MessageLog::default();
        store.replay(&mut replayed).unwrap();
        assert!(
            replayed
                .iter_records()
                .eq(expected[..spans].iter().copied())
        );
        assert_eq!(store.snapshot().totals().spans, spans as u64);
        assert!(format_notices(&store.snapshot())[0].contains("cut short"));
        spans += chunk.span_count;
    }
    assert_eq!(spans, expected.len());
}

#[test]
fn corrupt_chunk_is_reported_and_others_are_read() {
    let fixture = RecordingFixture::new(1200);
    let chunks = read_chunks(&fixture.path);
    let emitted = fixture.message_log.iter_records().count() as u64;
    for chunk in &chunks {
        for offset in [chunk.file_range.start + 9, chunk.file_range.end - 1] {
            let snapshot = fixture.open_with_flipped_bits(&[offset]);
            let (counts, notices) = (snapshot.get_span_counts(), format_notices(&snapshot));
            assert!(
                notices
                    .iter()
                    .any(|notice| notice.contains("1 damaged chunk")),
                "{notices:?}"
            );
            assert_eq!((counts.emitted, counts.lost), (emitted, 0));
            // Other threads' spans in the same time range are shown from the summary too.
            assert!(
                (chunk.span_count..=chunk.span_count * 11 / 10).contains(&(counts.folded as usize))
            );
        }
    }

    // If the totals are corrupt too, a corrupt chunk's spans are lost.
    let totals = chunks
        .iter()
        .find(|chunk| chunk.is_json() && chunk.file_range.start > 12)
        .unwrap();
    let counts = fixture
        .open_with_flipped_bits(&[chunks[1].file_range.end - 1, totals.file_range.end - 1])
        .get_span_counts();
    assert_eq!(
        (counts.emitted, counts.folded, counts.lost),
        (emitted, 0, chunks[1].span_count as u64)
    );
}

/// Replaces a few of the numbers in JSON, or of the bytes in anything else.
fn mutate_chunk(rng: &mut fastrand::Rng, chunk: &mut RawChunk) {
    const NUMBERS: [&str; 9] = [
        "0",
        "1",
        "2",
        "7",
        "17",
        "65535",
        "4294967295",
        "18446744073709551615",
        "1e308",
    ];
    let is_json = chunk.is_json();
    for _ in 0..rng.u32(1..4) {
        let payload = &mut chunk.payload;
        let offset = rng.usize(..payload.len());
        if !is_json {
            payload[offset] = rng.u8(..);
        } else if let Some(from) = (offset..payload.len() - 1)
            .find(|&i| b":,[".contains(&payload[i]) && payload[i + 1].is_ascii_digit())
        {
            let length = payload[from + 1..]
                .iter()
                .take_while(|byte| !b",]}".contains(byte))
                .count();
            payload.splice(
                from + 1..from + 1 + length,
                NUMBERS[rng.usize(..NUMBERS.len())].bytes(),
            );
        }
    }
}

/// Checksums catch nearly all corruption, so this mutates payloads and recomputes their checksums.
/// `THUNKSCOPE_FUZZ_CASES` sets the number of cases.
#[test]
fn queries_do_not_panic_on_fuzzed_files_with_valid_checksums() {
    let fixture = RecordingFixture::new(6);
    let chunks = read_chunks(&fixture.path);
    let case_count = std::env::var("THUNKSCOPE_FUZZ_CASES")
        .map_or(150, |case_count| case_count.parse().unwrap());
    let mut opened_count = 0;
    for seed in 0..case_count {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Without the final chunks, a file's totals are recomputed from its spans.
        let mut chunks = chunks[..if rng.bool() { 2 } else { 4 }].to_vec();
        let chosen = rng.usize(..chunks.len());
        mutate_chunk(&mut rng, &mut chunks[chosen]);
        let Ok(store) = fixture.open_bytes(&assemble_file(&chunks)) else {
            continue;
        };
        let run_queries = std::panic::AssertUnwindSafe(|| {
            let snapshot = store.snapshot();
            run_all_queries(&snapshot, snapshot.get_full_window(40));
            let mut replayed = MessageLog::default();
            store.replay(&mut replayed).unwrap();
            replayed
                .0
                .iter()
                .any(|message| matches!(message, Message::Batch(_)))
        });
        opened_count += u64::from(
            std::panic::catch_unwind(run_queries).unwrap_or_else(|_| panic!("seed {seed}")),
        );
    }
    assert!(opened_count > case_count / 2);
}
