//! Locates and reads the chunks of a file, tracking which are corrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use thunkscope_model::ProgramId;
use thunkscope_recorder::{LaneId, Record};

use crate::container::chunk::{Chunk, ChunkHeader, ChunkKind, HEADER_BYTES, MARKER};
use crate::container::packing::ChunkEntry;
use crate::container::{MAGIC, PREAMBLE_BYTES, RecordingErrorKind, VERSION, packing};
use crate::intervals::Interval;

/// The read size when searching for the next header, and when copying the file.
const READ_BLOCK_BYTES: usize = 1 << 16;

pub(crate) struct RecordingFile {
    file: File,
    pub(crate) length: u64,
    /// In the order of the file.
    pub(crate) chunks: Vec<Chunk>,
    /// Indices into `chunks`, by kind and program.
    chunk_indices: BTreeMap<(u8, ProgramId), Vec<usize>>,
    /// Whether the file ends before its trailer.
    pub(crate) is_truncated: bool,
    /// The offsets at which corruption has been found so far.
    corrupt_offsets: Mutex<BTreeSet<u64>>,
}

impl RecordingFile {
    pub(crate) fn open(path: &Path) -> Result<Self, RecordingErrorKind> {
        if !path.metadata()?.is_file() {
            return Err(RecordingErrorKind::NotARecording);
        }
        let file = File::open(path)?;
        let mut file = Self {
            length: file.metadata()?.len(),
            file,
            chunks: Vec::new(),
            chunk_indices: BTreeMap::new(),
            is_truncated: false,
            corrupt_offsets: Mutex::default(),
        };
        let preamble = file.read_bytes(0, PREAMBLE_BYTES)?;
        let version = preamble
            .strip_prefix(&MAGIC)
            .ok_or(RecordingErrorKind::NotARecording)?;
        match u32::from_le_bytes(
            version
                .try_into()
                .map_err(|_| RecordingErrorKind::NoProgram)?,
        ) {
            1..=VERSION => {}
            other => return Err(RecordingErrorKind::UnknownVersion(other)),
        }
        match file.read_index() {
            Some(chunks) => file.chunks = chunks,
            None => file.scan_chunks()?,
        }
        for (index, Chunk { header, .. }) in file.chunks.iter().enumerate() {
            file.chunk_indices
                .entry((header.kind, ProgramId::from_raw(header.program)))
                .or_default()
                .push(index);
        }
        Ok(file)
    }

    /// Reads `count` bytes at `offset`, or fewer at the end of the file.
    fn read_bytes(&self, offset: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.saturating_sub(offset).min(count as u64) as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub(crate) fn read_chunk_header(&self, offset: u64) -> Option<Chunk> {
        let header: ChunkHeader =
            bytemuck::try_pod_read_unaligned(&self.read_bytes(offset, HEADER_BYTES).ok()?).ok()?;
        header.is_valid().then_some(Chunk { offset, header })
    }

    fn read_index(&self) -> Option<Vec<Chunk>> {
        let read_chunk_of_kind = |offset, kind| {
            self.read_chunk_header(offset)
                .filter(|chunk| chunk.header.is_kind(kind))
        };
        let trailer = read_chunk_of_kind(
            self.length.checked_sub(HEADER_BYTES as u64)?,
            ChunkKind::Trailer,
        )?;
        let index = read_chunk_of_kind(trailer.header.position, ChunkKind::Index)?;
        let payload = self.read_payload(&index)?;
        let (entries, _) = payload.as_chunks::<{ size_of::<Chunk>() }>();
        let chunks: Vec<Chunk> = entries.iter().map(|&entry| bytemuck::cast(entry)).collect();
        let in_order = chunks.is_sorted_by(|a, b| a.end_offset() <= b.offset);
        (in_order && chunks.last()?.end_offset() <= index.offset).then_some(chunks)
    }

    /// Finds the chunks by walking their headers.
    fn scan_chunks(&mut self) -> io::Result<()> {
        let mut offset = PREAMBLE_BYTES as u64;
        while offset + HEADER_BYTES as u64 <= self.length {
            match self.read_chunk_header(offset) {
                Some(chunk) if chunk.end_offset() > self.length => break,
                Some(chunk) => {
                    self.chunks.push(chunk);
                    offset = chunk.end_offset();
                }
                None => {
                    self.corrupt_offsets.get_mut().insert(offset);
                    offset = self.find_next_header(offset + 1)?;
                }
            }
        }
        self.is_truncated = !self
            .chunks
            .iter()
            .any(|chunk| chunk.header.is_kind(ChunkKind::Trailer));
        Ok(())
    }

    fn find_next_header(&self, from: u64) -> io::Result<u64> {
        for start in (from..self.length).step_by(READ_BLOCK_BYTES) {
            let bytes = self.read_bytes(start, READ_BLOCK_BYTES + HEADER_BYTES - 1)?;
            let is_header = |bytes: &[u8]| {
                bytes.starts_with(&MARKER)
                    && bytemuck::pod_read_unaligned::<ChunkHeader>(bytes).is_valid()
            };
            if let Some(index) = bytes.windows(HEADER_BYTES).position(is_header) {
                return Ok(start + index as u64);
            }
        }
        Ok(self.length)
    }

    pub(crate) fn mark_corrupt_if_none<T>(&self, chunk: &Chunk, result: Option<T>) -> Option<T> {
        if result.is_none() {
            self.corrupt_offsets.lock().insert(chunk.offset);
        }
        result
    }

    /// The bytes after the chunk's header, if both pass their integrity checks.
    pub(crate) fn read_stored_bytes(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        let bytes = self
            .read_bytes(chunk.offset, HEADER_BYTES + chunk.stored_bytes())
            .ok();
        let stored = bytes.and_then(|mut bytes| {
            let stored = bytes.strip_prefix(bytemuck::bytes_of(&chunk.header))?;
            chunk.header.matches_checksum(stored).then_some(())?;
            bytes.drain(..HEADER_BYTES);
            Some(bytes)
        });
        self.mark_corrupt_if_none(chunk, stored)
    }

    pub(crate) fn read_payload(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        self.mark_corrupt_if_none(
            chunk,
            chunk.header.decode_payload(self.read_stored_bytes(chunk)?),
        )
    }

    /// The programs that have a description, damaged or not, in ascending order.
    pub(crate) fn list_programs(&self) -> impl Iterator<Item = ProgramId> {
        let kind = ChunkKind::Description as u8;
        let descriptions = self
            .chunk_indices
            .range((kind, ProgramId::default())..=(kind, ProgramId::from_raw(u32::MAX)));
        descriptions.map(|(&(_, program), _)| program)
    }

    pub(crate) fn iter_chunks(
        &self,
        kind: ChunkKind,
        program: ProgramId,
    ) -> impl Iterator<Item = &Chunk> {
        let indices = self.chunk_indices.get(&(kind as u8, program));
        indices
            .into_iter()
            .flatten()
            .map(|&index| &self.chunks[index])
    }

    /// The payload of the program's first undamaged chunk of this kind.
    pub(crate) fn read_first_payload(
        &self,
        kind: ChunkKind,
        program: ProgramId,
    ) -> Option<Vec<u8>> {
        self.iter_chunks(kind, program)
            .find_map(|chunk| self.read_payload(chunk))
    }

    /// Calls `visit` for each entry of a span chunk, unless the chunk is corrupt.
    pub(crate) fn decode_span_chunk(&self, chunk: &Chunk, visit: impl FnMut(ChunkEntry)) {
        if let Some(payload) = self.read_payload(chunk) {
            self.mark_corrupt_if_none(chunk, packing::decode_chunk(&payload, visit));
        }
    }

    /// Visits a chunk's records that end in `ends`.
    pub fn visit_records(
        &self,
        chunk: &Chunk,
        ends: Interval,
        mut visit: impl FnMut(LaneId, &Record),
    ) {
        self.decode_span_chunk(chunk, |entry| {
            if let ChunkEntry::Spans(thread_id, records) = entry {
                let matching = records.iter().filter(|record| ends.contains(record.end));
                matching.for_each(|record| visit(thread_id, record));
            }
        });
    }

    /// Reads every chunk, and notes those whose checksum is wrong.
    pub(crate) fn verify_chunks(&self) {
        for chunk in &self.chunks {
            self.read_stored_bytes(chunk);
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.is_truncated || !self.corrupt_offsets().is_empty()
    }

    pub(crate) fn corrupt_offsets(&self) -> BTreeSet<u64> {
        self.corrupt_offsets.lock().clone()
    }

    pub(crate) fn copy_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut offsets = (0..self.length).step_by(READ_BLOCK_BYTES);
        offsets.try_for_each(|offset| out.write_all(&self.read_bytes(offset, READ_BLOCK_BYTES)?))
    }
}
