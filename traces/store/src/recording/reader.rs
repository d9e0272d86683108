//! An open recording: its program, its totals, and its spans, which stay on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use thunkscope_model::ProgramId;
use thunkscope_recorder::Sink;
use thunkscope_recorder::clock::Timebase;

use super::aggregates::AggregatesChunk;
use super::schema::Description;
use super::script_chunk::ScriptChunk;
use super::{copy_file, replay};
use crate::container::chunk::ChunkKind;
use crate::container::file::RecordingFile;
use crate::container::{RecordingError, RecordingErrorKind};
use crate::ingest::Ingester;
use crate::script::ScriptSpans;
use crate::snapshot::{Provenance, RecordingNotice, TraceMetadata};
use crate::spans::{IntervalSet, SpanIndex, SpanSource};
use crate::summary::Summary;
use crate::{Retention, Snapshot, verify};

/// A file up to this size is fully verified on opening; a larger one as its chunks are read.
const MAX_EAGER_VERIFY_BYTES: u64 = 64 << 20;

/// One program of a recording.
pub(crate) struct Recording {
    pub metadata: Arc<TraceMetadata>,
    path: PathBuf,
    file: Arc<RecordingFile>,
    is_partial: bool,
    aggregates_chunk: AggregatesChunk,
    /// Whether the aggregates were recomputed from the spans in the file.
    is_rebuilt: bool,
}

/// A recording with all of its programs.
pub(crate) struct OpenedTrace {
    pub file: Arc<RecordingFile>,
    pub timebase: Timebase,
    pub programs: Vec<Recording>,
}

/// Each program's summary gets an equal part of `budget_bytes`.
pub(crate) fn open(path: &Path, budget_bytes: usize) -> Result<OpenedTrace, RecordingError> {
    OpenedTrace::read(path, budget_bytes).map_err(|problem| problem.with_path(path))
}

impl OpenedTrace {
    fn read(path: &Path, budget_bytes: usize) -> Result<Self, RecordingErrorKind> {
        let file = Arc::new(RecordingFile::open(path)?);
        let ids: Vec<ProgramId> = file.list_programs().collect();
        let mut programs = Vec::new();
        for &id in &ids {
            // A program whose descriptions are all damaged does not hide the others.
            let Some(json) = file.read_first_payload(ChunkKind::Description, id) else {
                continue;
            };
            let mut recording = Recording::new(path, &file, id, &json)?;
            let pages = &mut recording.aggregates_chunk.aggregates.pages;
            *pages = Summary::fit_pages(std::mem::take(pages), budget_bytes / ids.len());
            programs.push(recording);
        }
        let timebase = (programs.first().map(|first| first.metadata.setup.timebase))
            .or_else(|| Some(read_script_chunks(&file).next()?.timebase))
            .ok_or(RecordingErrorKind::NoProgram)?;
        if file.length <= MAX_EAGER_VERIFY_BYTES {
            file.verify_chunks();
        }
        Ok(Self {
            file,
            timebase,
            programs,
        })
    }

    pub fn read_script_spans(&self, destination: &mut ScriptSpans) {
        read_script_chunks(&self.file).for_each(|chunk| chunk.append_to(destination));
    }
}

/// Skips damaged chunks.
fn read_script_chunks(file: &RecordingFile) -> impl Iterator<Item = ScriptChunk> {
    let chunks = file.iter_chunks(ChunkKind::ScriptSpans, ProgramId::default());
    chunks.filter_map(|chunk| {
        file.mark_corrupt_if_none(chunk, ScriptChunk::decode(&file.read_payload(chunk)?))
    })
}

impl Recording {
    /// `json` is the payload of the program's description.
    fn new(
        path: &Path,
        file: &Arc<RecordingFile>,
        id: ProgramId,
        json: &[u8],
    ) -> Result<Self, RecordingErrorKind> {
        let mut description: Description = serde_json::from_slice(json)
            .map_err(|error| RecordingErrorKind::InvalidProgram(error.to_string()))?;
        (verify::verify_program(&description.program)
            .and(verify::verify_setup(&description.setup)))
        .map_err(|part| RecordingErrorKind::InvalidProgram(format!("invalid {part}")))?;
        // Format 1 does not store command buffers.
        Arc::make_mut(&mut description.program).infer_command_buffers();
        let subject = Arc::new(TraceMetadata {
            id,
            origin: description.origin,
            ..TraceMetadata::new(
                description.program,
                description.setup,
                description.xla_profile,
            )
        });
        let read_payload = |kind| file.read_first_payload(kind, id);
        let stored = (read_payload(ChunkKind::Totals).zip(read_payload(ChunkKind::Summary)))
            .and_then(|(totals, summary)| AggregatesChunk::decode(&subject, &totals, &summary));
        Ok(Self {
            path: path.to_owned(),
            is_partial: description.is_partial,
            is_rebuilt: stored.is_none(),
            aggregates_chunk: stored.unwrap_or_else(|| rebuild_aggregates(file, &subject)),
            file: Arc::clone(file),
            metadata: subject,
        })
    }

    pub fn verify_chunks(&self) {
        self.file.verify_chunks();
    }

    pub fn revision(&self) -> u64 {
        self.file.corrupt_offsets().len() as u64
    }

    pub fn replay(&self, sink: &mut dyn Sink) {
        replay::replay_file(&self.file, &self.metadata, sink);
    }

    pub fn copy_to(&self, path: &Path) -> Result<(), RecordingError> {
        copy_file(&self.file, path)
    }

    pub fn build_snapshot(&self) -> Snapshot {
        let corrupt_offsets = self.file.corrupt_offsets();
        let mut gaps = self.aggregates_chunk.gaps.clone();
        let (mut sources, mut written, mut readable) = (Vec::new(), 0, 0);
        for chunk in self.file.iter_chunks(ChunkKind::Spans, self.metadata.id) {
            written = chunk
                .header
                .position
                .saturating_add(chunk.span_count() as u64);
            if corrupt_offsets.contains(&chunk.offset) {
                // With rebuilt totals, the summary lacks this chunk's spans too, so there is no
                // gap.
                if !self.is_rebuilt {
                    gaps.insert(chunk.end_range());
                }
            } else {
                readable += chunk.span_count() as u64;
                sources.push(SpanSource::File(Arc::clone(&self.file), *chunk));
            }
        }
        let unreadable = written.saturating_sub(readable);
        let provenance = Provenance {
            file: Some(self.path.display().to_string()),
            notices: self.build_notices(
                corrupt_offsets
                    .first()
                    .map(|&first| (corrupt_offsets.len(), first)),
                unreadable,
            ),
            is_recorded: false,
            lost_spans: if self.is_rebuilt { unreadable } else { 0 },
        };
        let (metadata, aggregates) = (
            Arc::clone(&self.metadata),
            self.aggregates_chunk.aggregates.clone(),
        );
        Snapshot::new(
            metadata,
            aggregates,
            SpanIndex::new(sources.into_iter(), gaps),
            provenance,
        )
    }

    /// `corruption` is the number of corrupt locations and the offset of the first.
    fn build_notices(
        &self,
        corruption: Option<(usize, u64)>,
        unreadable_spans: u64,
    ) -> Vec<RecordingNotice> {
        let aggregates = &self.aggregates_chunk.aggregates;
        let start_ns = (self.metadata.setup.timebase).relative_ns(aggregates.start_ticks);
        let duration_ns = (aggregates.totals.now_ns - start_ns).max(0.0);
        let program_count = self.file.list_programs().count();
        let are_totals_exact = !self.is_rebuilt;
        let is_partial =
            (self.is_partial && self.is_rebuilt) || !self.aggregates_chunk.gaps.is_empty();
        let notices = [
            (self.file.is_truncated).then_some(RecordingNotice::Truncated { duration_ns }),
            corruption.map(|(chunk_count, first_offset)| RecordingNotice::Corrupted {
                chunk_count,
                first_offset,
                unreadable_span_count: unreadable_spans,
                are_totals_exact,
            }),
            (program_count > 1).then_some(RecordingNotice::OneOfSeveral { program_count }),
            is_partial.then_some(RecordingNotice::Partial { are_totals_exact }),
        ];
        notices.into_iter().flatten().collect()
    }
}

fn rebuild_aggregates(file: &RecordingFile, metadata: &Arc<TraceMetadata>) -> AggregatesChunk {
    let mut ingester = Ingester::new(Arc::clone(metadata), Retention::REPORT);
    ingester.enable_summary();
    replay::replay_file(file, metadata, &mut ingester);
    AggregatesChunk::new(ingester.build_aggregates().0, IntervalSet::default())
}
