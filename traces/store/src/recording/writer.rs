//! Writes a recording append-only, so that any prefix that reaches the disk is readable.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use thunkscope_model::ProgramId;
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{Event, LaneId, Record, Sink};

use super::aggregates::AggregatesChunk;
use super::replay::replay_snapshot;
use super::schema::Description;
use super::script_chunk::ScriptChunk;
use crate::container::chunk::{Chunk, ChunkHeader, ChunkKind};
use crate::container::file::RecordingFile;
use crate::container::packing::SpanEncoder;
use crate::container::{MAGIC, PREAMBLE_BYTES, RecordingError, RecordingErrorKind, VERSION};
use crate::script::ScriptSpans;
use crate::snapshot::TraceMetadata;
use crate::{Snapshot, replace_file};

/// Spans that arrive faster than `HIGH_RATE_NS_PER_SPAN` are compressed only if packing left them
/// larger than `SMALL_BYTES_PER_SPAN`, since compressing would take about as long as running them
/// did.
const HIGH_RATE_NS_PER_SPAN: f64 = 50.0;
const SMALL_BYTES_PER_SPAN: f64 = 3.75;

/// What is written for one program.
struct ProgramState {
    /// The description's chunk, which is written again at the end: nothing can be read without it.
    description: (ChunkHeader, Vec<u8>),
    span_count: u64,
    has_totals: bool,
}

/// Writes a recording. After its first error it stops writing, and stores that error.
pub(crate) struct RecordingWriter {
    file: File,
    ns_per_tick: f64,
    programs: BTreeMap<ProgramId, ProgramState>,
    /// The spans that are not written yet. A flush empties it, so idle programs hold no buffers.
    packers: BTreeMap<ProgramId, SpanEncoder>,
    script_chunk: ScriptChunk,
    index: Vec<Chunk>,
    /// Reused for each chunk.
    payload: Vec<u8>,
    write_buffer: Vec<u8>,
    pub error: Option<io::Error>,
}

impl RecordingWriter {
    pub fn new(file: &mut File, timebase: Timebase) -> io::Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            file: file.try_clone()?,
            ns_per_tick: timebase.ns_per_tick,
            programs: BTreeMap::new(),
            packers: BTreeMap::new(),
            script_chunk: ScriptChunk::new(timebase),
            index: Vec::new(),
            payload: Vec::new(),
            write_buffer: Vec::new(),
            error: None,
        })
    }

    /// Writes the description, which must precede everything else of that program.
    pub fn add_program(&mut self, subject: &TraceMetadata, partial: bool) {
        self.run_unless_failed(|writer| {
            let json = serde_json::to_vec(&Description {
                program: Arc::clone(&subject.program),
                setup: subject.setup.clone(),
                xla_profile: subject.xla_profile.clone(),
                is_partial: partial,
                origin: subject.origin,
            })?;
            let mut header = ChunkHeader::for_program(ChunkKind::Description, subject.id, 0);
            let stored = header.encode_payload(&json, true)?.into_owned();
            writer.write_encoded_chunk(header, &stored)?;
            let state = ProgramState {
                description: (header, stored),
                span_count: 0,
                has_totals: false,
            };
            writer.programs.insert(subject.id, state);
            Ok(())
        });
    }

    /// The sink for a program that has been added.
    pub fn as_sink(&mut self, program: ProgramId) -> impl Sink {
        ProgramSink {
            writer: self,
            program,
        }
    }

    pub fn append_to_script_chunk(&mut self, append: impl FnOnce(&mut ScriptChunk)) {
        self.run_unless_failed(|writer| {
            append(&mut writer.script_chunk);
            match writer.script_chunk.is_full() {
                true => writer.write_script_chunk(),
                false => Ok(()),
            }
        });
    }

    fn get_next_offset(&self) -> u64 {
        self.index
            .last()
            .map_or(PREAMBLE_BYTES as u64, Chunk::end_offset)
    }

    fn write_encoded_chunk(&mut self, header: ChunkHeader, stored: &[u8]) -> io::Result<()> {
        let offset = self.get_next_offset();
        self.index.push(Chunk { offset, header });
        self.write_buffer.clear();
        self.write_buffer
            .extend_from_slice(bytemuck::bytes_of(&header));
        self.write_buffer.extend_from_slice(stored);
        self.file.write_all(&self.write_buffer)
    }

    fn write_chunk(
        &mut self,
        mut header: ChunkHeader,
        payload: &[u8],
        compress: bool,
    ) -> io::Result<()> {
        let stored = header.encode_payload(payload, compress)?;
        self.write_encoded_chunk(header, &stored)
    }

    fn run_unless_failed(&mut self, operation: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = operation(self).err();
        }
    }

    /// Writes what has been packed so far.
    pub fn flush(&mut self) {
        self.run_unless_failed(|writer| {
            while let Some(&program) = writer.packers.keys().next() {
                writer.write_spans(program)?;
                writer.packers.remove(&program);
            }
            writer.write_script_chunk()
        });
    }

    fn get_packer(&mut self, program: ProgramId) -> &mut SpanEncoder {
        self.packers.entry(program).or_insert_with(SpanEncoder::new)
    }

    fn write_script_chunk(&mut self) -> io::Result<()> {
        if self.script_chunk.is_empty() {
            return Ok(());
        }
        let json = serde_json::to_vec(&self.script_chunk)?;
        self.script_chunk = ScriptChunk::new(self.script_chunk.timebase);
        self.write_chunk(ChunkHeader::new(ChunkKind::ScriptSpans, 0), &json, true)
    }

    fn write_spans(&mut self, program: ProgramId) -> io::Result<()> {
        let packer = self
            .packers
            .get_mut(&program)
            .filter(|packer| !packer.is_empty());
        let Some((packer, state)) = packer.zip(self.programs.get_mut(&program)) else {
            return Ok(());
        };
        let mut payload = std::mem::take(&mut self.payload);
        payload.clear();
        let (span_count, ends) = packer.finish(&mut payload);
        let mut header = ChunkHeader::for_program(ChunkKind::Spans, program, state.span_count);
        (header.span_count, header.first_end, header.last_end) =
            (span_count as u32, ends.from, ends.to);
        state.span_count += span_count as u64;
        let is_high_rate =
            ends.ticks() as f64 * self.ns_per_tick < HIGH_RATE_NS_PER_SPAN * span_count as f64;
        let is_small = (payload.len() as f64) < SMALL_BYTES_PER_SPAN * span_count as f64;
        self.write_chunk(header, &payload, !(is_high_rate && is_small))?;
        self.payload = payload;
        Ok(())
    }

    /// Writes the program's totals and summary. None of its spans may follow.
    pub fn finish_program(&mut self, program: ProgramId, digest: AggregatesChunk) {
        self.run_unless_failed(|writer| {
            writer.write_spans(program)?;
            let Some(state) = writer.programs.get_mut(&program) else {
                return Ok(());
            };
            state.has_totals = true;
            let span_count = state.span_count;
            let create_header = |kind| ChunkHeader::for_program(kind, program, span_count);
            let [totals, summary] = digest.encode()?;
            writer.write_chunk(create_header(ChunkKind::Totals), &totals, true)?;
            writer.write_chunk(create_header(ChunkKind::Summary), &summary, true)
        });
    }

    /// Ends the file. If a program was not finished, no trailer is written, so that a reader reports
    /// the file as truncated. Nothing may be written after this.
    pub fn finish(&mut self) {
        self.flush();
        if !self.programs.values().all(|state| state.has_totals) {
            return;
        }
        self.run_unless_failed(|writer| {
            for state in std::mem::take(&mut writer.programs).into_values() {
                writer.write_encoded_chunk(state.description.0, &state.description.1)?;
            }
            let (index, index_offset) = (writer.index.clone(), writer.get_next_offset());
            writer.write_chunk(
                ChunkHeader::new(ChunkKind::Index, 0),
                bytemuck::cast_slice(&index),
                true,
            )?;
            writer.write_chunk(
                ChunkHeader::new(ChunkKind::Trailer, index_offset),
                &[],
                false,
            )
        });
    }
}

struct ProgramSink<'a> {
    writer: &'a mut RecordingWriter,
    program: ProgramId,
}

impl Sink for ProgramSink<'_> {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        self.writer.run_unless_failed(|writer| {
            for &(lane, mut records) in batch {
                while !records.is_empty() {
                    let packer = writer.get_packer(self.program);
                    records = packer.encode_records(lane, records);
                    if packer.is_full() {
                        writer.write_spans(self.program)?;
                    }
                }
            }
            writer.get_packer(self.program).end_batch();
            Ok(())
        });
    }

    fn event(&mut self, event: &Event) {
        self.writer.run_unless_failed(|writer| {
            let packer = writer.get_packer(self.program);
            packer.encode_event(&serde_json::to_vec(event)?);
            match packer.is_full() {
                true => writer.write_spans(self.program),
                false => Ok(()),
            }
        });
    }
}

/// Writes what live stores hold, and the retained `script_spans` with the sums of the others.
pub(crate) fn save_snapshot(
    timebase: Timebase,
    snapshots: impl IntoIterator<Item = Snapshot>,
    script_spans: Option<&ScriptSpans>,
    path: &Path,
) -> Result<(), RecordingError> {
    let result = replace_file(path, |file| {
        let mut writer = RecordingWriter::new(file, timebase)?;
        for snapshot in snapshots {
            let (data, program) = (&snapshot.data, snapshot.data.metadata.id);
            writer.add_program(&data.metadata, true);
            replay_snapshot(&snapshot, &mut writer.as_sink(program));
            writer.finish_program(
                program,
                AggregatesChunk::new(data.aggregates.clone(), data.spans.gaps.clone()),
            );
        }
        if let Some(script_spans) = script_spans {
            for span in script_spans.iter_retained() {
                writer.append_to_script_chunk(|chunk| chunk.add_span(span));
            }
            for (key, sum) in script_spans.iter_omitted() {
                writer.append_to_script_chunk(|chunk| chunk.add_omitted(&key, sum));
            }
            for (&counter, series) in &script_spans.counters {
                for &bin in &series.bins {
                    writer.append_to_script_chunk(|chunk| chunk.add_counter_bin(counter, bin));
                }
            }
        }
        writer.finish();
        writer.error.map_or(Ok(()), Err)
    });
    result.map_err(|error| RecordingErrorKind::Io(error).with_path(path))
}

/// Writes an opened recording to `path`, unchanged.
pub(crate) fn copy_file(source: &RecordingFile, path: &Path) -> Result<(), RecordingError> {
    let copied = replace_file(path, |file| source.copy_to(file));
    copied.map_err(|error| RecordingErrorKind::Io(error).with_path(path))
}
