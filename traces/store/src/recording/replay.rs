//! Replays a recorder's output to a sink: from a file, or from what a snapshot retains.

use thunkscope_recorder::{Event, LaneId, LiveState, Record, Sink};

use crate::container::chunk::ChunkKind;
use crate::container::file::RecordingFile;
use crate::container::packing::{ChunkEntry, MAX_CHUNK_SPANS};
use crate::snapshot::TraceMetadata;
use crate::spans::{Interval, RecordBlock};
use crate::summary::TrackKind;
use crate::{Snapshot, verify};

/// More records than a recorder's rings hold, so this splits a batch only in a corrupt file.
const MAX_BATCH_RECORDS: usize = 1 << 22;

fn flush_batch(batch: &mut RecordBlock, sink: &mut dyn Sink) {
    if batch.len() > 0 {
        sink.records(&batch.iter_thread_runs().collect::<Vec<_>>());
    }
    batch.clear();
}

/// Skips corrupt chunks, and records and events that refer to ids that the program lacks.
pub(super) fn replay_file(file: &RecordingFile, metadata: &TraceMetadata, sink: &mut dyn Sink) {
    let mut batch = RecordBlock::default();
    for chunk in file.iter_chunks(ChunkKind::Spans, metadata.id) {
        file.decode_span_chunk(chunk, |entry| match entry {
            ChunkEntry::Spans(thread_id, records) => {
                for valid_records in
                    records.split(|record| !metadata.layout.is_valid_record(record))
                {
                    batch.append(thread_id, valid_records, Interval::ALL);
                }
                if batch.len() > MAX_BATCH_RECORDS {
                    flush_batch(&mut batch, sink);
                }
            }
            ChunkEntry::EndOfBatch => flush_batch(&mut batch, sink),
            ChunkEntry::Event(json) => {
                flush_batch(&mut batch, sink);
                if let Ok(event) = serde_json::from_slice(json)
                    && verify::verify_event(&metadata.program, &event).is_ok()
                {
                    sink.event(&event);
                }
            }
        });
    }
    flush_batch(&mut batch, sink);
}

/// Sends `sink` the retained spans, the long ones that are unaggregated in the summary, and the
/// retained runs.
pub(crate) fn replay_snapshot(snapshot: &Snapshot, sink: &mut dyn Sink) {
    let (aggregates, totals) = (&snapshot.data.aggregates, &snapshot.data.aggregates.totals);
    for (&thread_id, name) in aggregates.thread_names.iter() {
        let name = name.clone();
        sink.event(&Event::ThreadRegistered { thread_id, name });
    }
    let mut records = collect_individual_spans(snapshot);
    let mut rest = records.as_mut_slice();
    let mut send_until = |timestamp: u64, sink: &mut dyn Sink| {
        let ended = rest.partition_point(|(_, record)| record.end <= timestamp);
        let mut batch = RecordBlock::default();
        for records in rest
            .split_off_mut(..ended)
            .unwrap_or_default()
            .chunks_mut(MAX_CHUNK_SPANS)
        {
            records.sort_by_key(|&(thread_id, _)| thread_id);
            records
                .iter()
                .for_each(|&(thread_id, record)| batch.push(thread_id, record));
            flush_batch(&mut batch, sink);
        }
    };
    let runs = &totals.runs;
    if let run_count @ 1.. = runs.warmup_count {
        sink.event(&Event::WarmedUp { run_count });
    }
    for (index, run) in runs.retained.iter().enumerate() {
        send_until(run.start_ticks.saturating_sub(1), sink);
        sink.event(&Event::RunStarted {
            run: run.run,
            ticks: run.start_ticks,
        });
        send_until(run.end_ticks, sink);
        let is_latest = index + 1 == runs.retained.len() && runs.current.is_none();
        sink.event(&Event::RunFinished {
            run: run.run,
            ticks: run.end_ticks,
            run_s: run.run_s,
            outcome: run.outcome.clone(),
            state: if is_latest {
                totals.live.clone()
            } else {
                LiveState::default()
            },
        });
    }
    if let Some((run, start_ns)) = runs.current {
        let ticks = snapshot.ticks_from_ns(start_ns);
        send_until(ticks.saturating_sub(1), sink);
        sink.event(&Event::RunStarted { run, ticks });
    }
    send_until(u64::MAX, sink);
    if runs.current.is_some() {
        sink.event(&Event::Live(totals.live.clone()));
    }
    if let Some(comparison) = totals.comparison.as_deref() {
        sink.event(&Event::Comparison(comparison.clone()));
    }
    if let Some(profile) = totals.sampled_profile.clone() {
        sink.event(&Event::SampledProfile(profile));
    }
    if let Some(usage) = totals.module_usage.clone() {
        sink.event(&Event::ModuleUsage(usage));
    }
    for message in totals.notes.iter().cloned() {
        sink.event(&Event::Note { message });
    }
    let ticks = snapshot.ticks_from_ns(totals.now_ns);
    sink.event(&Event::Closed { ticks });
}

/// Returns the spans in order of end time.
fn collect_individual_spans(snapshot: &Snapshot) -> Vec<(LaneId, Record)> {
    let spans = &snapshot.data.spans;
    let mut records = Vec::with_capacity(spans.len() as usize);
    spans.visit_records(Interval::ALL, |thread_id, record| {
        records.push((thread_id, *record))
    });
    let default_thread = snapshot
        .data
        .aggregates
        .thread_names
        .keys()
        .next()
        .copied()
        .unwrap_or_default();
    for page in &snapshot.data.aggregates.pages {
        for (track, bins) in page.tracks.iter().filter(|(track, _)| track.kind.is_row()) {
            let thread_id = if track.kind == TrackKind::Worker {
                LaneId::from_raw(track.id)
            } else {
                default_thread
            };
            let individual_spans = bins.iter().filter(|bin| bin.count == 1).map(|bin| bin.span);
            records.extend(
                individual_spans
                    .filter(|span| spans.gaps.contains(span.end))
                    .map(|span| (thread_id, span)),
            );
        }
    }
    records.retain(|(_, record)| snapshot.layout().is_valid_record(record));
    records.sort_by_key(|(_, record)| (record.end, !record.start));
    records
}
