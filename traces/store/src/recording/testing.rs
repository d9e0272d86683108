//! Splits a recording into chunks and reassembles it, to test the reader on modified files.

use std::ops::Range;
use std::path::Path;

use thunkscope_recorder::Sink;

use super::aggregates::AggregatesChunk;
use super::writer::RecordingWriter;
use crate::Snapshot;
use crate::container::chunk::{Chunk, ChunkHeader, ChunkKind, HEADER_BYTES};
use crate::container::file::RecordingFile;
use crate::container::{MAGIC, VERSION};
use crate::spans::IntervalSet;

#[derive(Clone)]
pub struct RawChunk {
    header: ChunkHeader,
    /// The chunk's byte range in the file.
    pub file_range: Range<usize>,
    pub span_count: usize,
    pub payload: Vec<u8>,
}

impl RawChunk {
    pub fn is_json(&self) -> bool {
        self.header.is_kind(ChunkKind::Description) || self.header.is_kind(ChunkKind::Totals)
    }
}

/// Records the run that produced `snapshot`, without the flush timer, so that chunk boundaries are
/// deterministic.
pub fn write_recording(path: &Path, snapshot: &Snapshot, run: impl FnOnce(&mut dyn Sink)) {
    let mut file = std::fs::File::create(path).unwrap();
    let (metadata, contents) = (&snapshot.data.metadata, snapshot.data.aggregates.clone());
    let mut writer = RecordingWriter::new(&mut file, metadata.setup.timebase).unwrap();
    writer.add_program(metadata, false);
    run(&mut writer.as_sink(metadata.id));
    writer.finish_program(
        metadata.id,
        AggregatesChunk::new(contents, IntervalSet::default()),
    );
    writer.finish();
    assert!(writer.error.is_none());
}

/// Every chunk of a complete recording.
pub fn read_chunks(path: &Path) -> Vec<RawChunk> {
    let file = RecordingFile::open(path).unwrap();
    let next = |chunk: &Chunk| file.read_chunk_header(chunk.end_offset());
    let to_raw_chunk = |chunk: Chunk| RawChunk {
        header: chunk.header,
        file_range: chunk.offset as usize
            ..chunk.offset as usize + HEADER_BYTES + chunk.stored_bytes(),
        span_count: chunk.span_count(),
        payload: file.read_payload(&chunk).unwrap(),
    };
    std::iter::successors(file.chunks.first().copied(), next)
        .map(to_raw_chunk)
        .collect()
}

pub fn assemble_file(chunks: &[RawChunk]) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    for chunk in chunks {
        let mut header = chunk.header;
        let stored = header.encode_payload(&chunk.payload, false).unwrap();
        bytes.extend([bytemuck::bytes_of(&header), &stored].concat());
    }
    bytes
}
