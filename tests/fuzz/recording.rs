//! Mutates the chunks of recordings and recomputes their checksums, which would otherwise reject
//! every mutation. docs/recordings.md has the layout.

use std::io;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use thunkscope_export::{Detail, Format, write_file};
use thunkscope_model::ThunkId;
use thunkscope_traces::analysis::diff::{Diff, DiffSide};
use thunkscope_traces::report::{RunReport, render_diff};
use thunkscope_traces::{
    Store, query_branches, query_conflicts, query_loops, query_overview, query_queues,
    query_retained_iteration_records, query_streams, query_thunk_detail, query_thunks,
    query_timeline,
};

use crate::{get_repository_root, mutate};

const PROGRAMS: [&str; 5] = [
    "switch_machine-h100-jax0.12",
    "collatz-jax0.12",
    "collectives-jax0.6",
    "infeed_training-jax0.5",
    "ensemble-jax0.6",
];

const PREAMBLE_BYTES: usize = 12;
const HEADER_BYTES: usize = 56;
/// Offsets in a chunk's header.
const KIND_OFFSET: usize = 4;
const CODEC_OFFSET: usize = 5;
const STORED_SIZE_OFFSET: usize = 8;
const PAYLOAD_SIZE_OFFSET: usize = 12;
const POSITION_OFFSET: usize = 16;
const STORED_CHECKSUM_OFFSET: usize = 44;
const HEADER_CHECKSUM_OFFSET: usize = 52;
/// Kinds of chunk. Without totals and what follows them, a reader replays the spans.
const TOTALS_KIND: u8 = 3;
const INDEX_KIND: u8 = 5;

#[derive(Clone)]
struct Chunk {
    header: [u8; HEADER_BYTES],
    payload: Vec<u8>,
}

pub struct Seed {
    file: Vec<u8>,
    chunks: Vec<Chunk>,
}

pub fn record_seeds(scratch: &Path) -> Vec<Seed> {
    let record = |name| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_thunkscope"));
        let output = command
            .arg("run")
            .arg(get_repository_root().join("tests/fixtures").join(name))
            .arg("--record")
            .arg(scratch)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let file = std::fs::read(scratch).unwrap();
        Seed {
            chunks: parse_chunks(&file[PREAMBLE_BYTES..]),
            file,
        }
    };
    PROGRAMS.into_iter().map(record).collect()
}

fn parse_chunks(mut rest: &[u8]) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    while let Some((&header, after)) = rest.split_first_chunk::<HEADER_BYTES>() {
        let (stored, next) = after.split_at(u32::from_le_bytes(
            *header[STORED_SIZE_OFFSET..].first_chunk().unwrap(),
        ) as usize);
        let payload = if header[CODEC_OFFSET] == 0 {
            stored.to_vec()
        } else {
            zstd::decode_all(stored).unwrap()
        };
        chunks.push(Chunk { header, payload });
        rest = next;
    }
    chunks
}

pub fn mutate_recording(seed: &Seed, rng: &mut Rng) -> Vec<u8> {
    if rng.u8(..8) == 0 {
        return mutate::mutate_bytes(&seed.file, rng);
    }
    let last_kind = if rng.bool() { TOTALS_KIND } else { INDEX_KIND };
    let mut chunks: Vec<Chunk> = seed
        .chunks
        .iter()
        .filter(|chunk| chunk.header[KIND_OFFSET] < last_kind)
        .cloned()
        .collect();
    let chunk = rng.choice(&mut chunks).unwrap();
    match rng.u8(..6) {
        0 => chunk.header[rng.usize(POSITION_OFFSET..STORED_CHECKSUM_OFFSET)] = rng.u8(..),
        _ => chunk.payload = mutate::mutate_json(&chunk.payload, rng),
    }
    let mut file = seed.file[..PREAMBLE_BYTES].to_vec();
    for Chunk {
        mut header,
        payload,
    } in chunks
    {
        header[CODEC_OFFSET] = 0;
        let length = payload.len() as u32;
        for (offset, field) in [
            (STORED_SIZE_OFFSET, length),
            (PAYLOAD_SIZE_OFFSET, length),
            (STORED_CHECKSUM_OFFSET, crc32fast::hash(&payload)),
        ] {
            header[offset..][..4].copy_from_slice(&field.to_le_bytes());
        }
        file.extend(&header[..HEADER_CHECKSUM_OFFSET]);
        file.extend(crc32fast::hash(&header[..HEADER_CHECKSUM_OFFSET]).to_le_bytes());
        file.extend(payload);
    }
    file
}

/// Runs the queries of the report and the dashboards on a recording, and occasionally exports it.
pub fn exercise_recording(path: &Path, rng: &mut Rng) -> Option<()> {
    let store = Store::open(path).ok()?;
    store.verify_chunks();
    let snapshot = store.snapshot();
    let report = RunReport::from_snapshot(&snapshot);
    report.render_text(100);
    serde_json::to_writer(io::sink(), &report).unwrap();
    render_diff(
        &Diff::new(
            &DiffSide::from_snapshot(&snapshot),
            &DiffSide::from_snapshot(&snapshot),
        ),
        100,
    );
    let window = snapshot.get_full_window(64);
    query_overview(&snapshot, window);
    query_timeline(&snapshot, window);
    query_branches(&snapshot, window);
    query_queues(&snapshot, window);
    query_streams(&snapshot, window);
    query_conflicts(&snapshot);
    query_loops(&snapshot);
    query_retained_iteration_records(&snapshot);
    query_thunks(&snapshot, &Default::default());
    (0..store.program().thunks.len().min(4) as u32).for_each(|thunk| {
        drop(query_thunk_detail(
            &snapshot,
            ThunkId::from_raw(thunk),
            window,
        ))
    });
    if rng.u8(..8) == 0 {
        let format = rng.choice(Format::ALL).unwrap();
        let detail = rng.choice([Detail::Folded, Detail::AllSpans]).unwrap();
        write_file(&store, format, detail, io::sink()).ok()?;
    }
    Some(())
}
