//! The checksummed frame around everything in a recording.

use std::borrow::Cow;
use std::io;

use bytemuck::{Pod, Zeroable};
use thunkscope_model::ProgramId;

use crate::intervals::Interval;

const _: () = assert!(
    cfg!(target_endian = "little"),
    "headers are stored in their little-endian memory layout"
);

/// Starts every header, so that a reader can resynchronize after corruption.
pub(crate) const MARKER: [u8; 4] = *b"\xC7CHK";
pub(crate) const HEADER_BYTES: usize = size_of::<ChunkHeader>();

const CODEC_NONE: u8 = 0;
const CODEC_ZSTD: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
const MAX_PAYLOAD_BYTES: usize = 1 << 30;

/// A reader skips the kinds that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum ChunkKind {
    Description = 1,
    Spans = 2,
    Totals = 3,
    Summary = 4,
    Index = 5,
    Trailer = 6,
    ScriptSpans = 7,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ChunkHeader {
    marker: [u8; 4],
    pub kind: u8,
    codec: u8,
    reserved: [u8; 2],
    stored_bytes: u32,
    payload_bytes: u32,
    /// The number of the program's spans before this chunk; in the trailer, the offset of the index.
    pub position: u64,
    pub first_end: u64,
    pub last_end: u64,
    pub span_count: u32,
    stored_checksum: u32,
    /// The program that the chunk belongs to; zero in format 1 and in chunks of the whole trace.
    pub program: u32,
    checksum: u32,
}

impl ChunkHeader {
    pub fn new(kind: ChunkKind, position: u64) -> Self {
        Self {
            marker: MARKER,
            kind: kind as u8,
            position,
            ..Self::default()
        }
    }

    pub fn for_program(kind: ChunkKind, program: ProgramId, position: u64) -> Self {
        Self {
            program: program.raw(),
            ..Self::new(kind, position)
        }
    }

    /// Completes the header for a payload, and returns the bytes that follow it.
    pub fn encode_payload<'a>(
        &mut self,
        payload: &'a [u8],
        compress: bool,
    ) -> io::Result<Cow<'a, [u8]>> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(io::Error::other("a chunk of the recording exceeds 1 GiB"));
        }
        let stored = match compress {
            true => Cow::Owned(zstd::bulk::compress(payload, ZSTD_LEVEL)?),
            false => Cow::Borrowed(payload),
        };
        self.codec = if compress { CODEC_ZSTD } else { CODEC_NONE };
        self.stored_bytes = stored.len() as u32;
        self.payload_bytes = payload.len() as u32;
        self.stored_checksum = crc32fast::hash(&stored);
        self.checksum = self.compute_checksum();
        Ok(stored)
    }

    fn compute_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..HEADER_BYTES - size_of::<u32>()])
    }

    pub fn is_valid(&self) -> bool {
        self.marker == MARKER && self.checksum == self.compute_checksum()
    }

    pub fn is_kind(&self, kind: ChunkKind) -> bool {
        self.kind == kind as u8
    }

    pub fn matches_checksum(&self, stored: &[u8]) -> bool {
        crc32fast::hash(stored) == self.stored_checksum
    }

    pub fn decode_payload(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        match self.codec {
            CODEC_NONE => Some(stored),
            CODEC_ZSTD => {
                zstd::bulk::decompress(&stored, MAX_PAYLOAD_BYTES.min(self.payload_bytes as usize))
                    .ok()
            }
            _ => None,
        }
    }
}

/// A header and its offset in the file: one entry of the index.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Chunk {
    pub(crate) offset: u64,
    pub(crate) header: ChunkHeader,
}

impl Chunk {
    pub fn end_range(&self) -> Interval {
        Interval::new(self.header.first_end, self.header.last_end)
    }

    pub fn span_count(&self) -> usize {
        self.header.span_count as usize
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        self.header.stored_bytes as usize
    }

    /// The offset of the next chunk.
    pub(crate) fn end_offset(&self) -> u64 {
        self.offset
            .saturating_add((HEADER_BYTES + self.stored_bytes()) as u64)
    }
}
