//! The totals and the summary at the end of a recording, which let a reader skip scanning every
//! span.
//!
//! Both are derived from the spans. A reader that cannot use them recomputes them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thunkscope_recorder::{NO_THUNK, Record, SpanKind};

use crate::container::varint;
use crate::snapshot::{Aggregates, TraceMetadata};
use crate::spans::IntervalSet;
use crate::summary::{SummaryBin, SummaryPage, Track, TrackKind};
use crate::{Totals, history, verify};

/// The format version of the two chunks, independent of the file's version.
const VERSION: u32 = 1;

/// The maximum number of stored checkpoints, and of thunks in all of them together.
const MAX_CHECKPOINTS: usize = 64;
const MAX_CHECKPOINT_THUNKS: usize = 20_000;
/// Several times the bin budget of a summary.
const MAX_BINS: usize = 1 << 21;

#[derive(Serialize, Deserialize)]
pub(crate) struct AggregatesChunk {
    version: u32,
    #[serde(rename = "contents")]
    pub aggregates: Aggregates,
    /// The end times of the spans that the file does not contain.
    pub gaps: IntervalSet,
}

impl AggregatesChunk {
    pub fn new(aggregates: Aggregates, gaps: IntervalSet) -> Self {
        Self {
            version: VERSION,
            aggregates,
            gaps,
        }
    }

    /// The payloads of the totals and of the summary.
    pub fn encode(mut self) -> io::Result<[Vec<u8>; 2]> {
        let thunk_count = self.aggregates.totals.thunks.len().max(1);
        history::downsample_checkpoints(
            &mut self.aggregates.checkpoints,
            MAX_CHECKPOINTS.min(MAX_CHECKPOINT_THUNKS / thunk_count),
        );
        let mut summary = Vec::new();
        self.aggregates
            .pages
            .iter()
            .for_each(|page| encode_page(&mut summary, page));
        Ok([serde_json::to_vec(&self)?, summary])
    }

    pub fn decode(metadata: &TraceMetadata, totals: &[u8], mut summary: &[u8]) -> Option<Self> {
        let mut chunk: Self = serde_json::from_slice(totals).ok()?;
        let aggregates = &mut chunk.aggregates;
        let is_valid =
            |totals: &Arc<Totals>| verify::verify_totals(&metadata.program, totals).is_ok();
        if chunk.version != VERSION
            || !is_valid(&aggregates.totals)
            || !aggregates.checkpoints.iter().all(is_valid)
        {
            return None;
        }
        let mut remaining_bins = MAX_BINS;
        while !summary.is_empty() {
            aggregates.pages.push(Arc::new(decode_page(
                &mut summary,
                metadata,
                &mut remaining_bins,
            )?));
        }
        Some(chunk)
    }
}

fn encode_page(out: &mut Vec<u8>, page: &SummaryPage) {
    varint::write_u64(out, page.bin_ticks);
    varint::write_u64(out, page.tracks.len() as u64);
    for (track, bins) in &page.tracks {
        let head = [
            track.kind as u32,
            track.device.into(),
            track.id,
            track.row,
            bins.len() as u32,
        ];
        head.into_iter()
            .for_each(|field| varint::write_u64(out, field.into()));
        let mut previous = Record::default();
        for bin in bins {
            let span = bin.span;
            varint::write_delta(out, span.start, previous.end);
            varint::write_delta(out, span.arg, previous.arg);
            let small = [
                span.subject,
                span.kind.into(),
                span.flags.into(),
                span.device.into(),
                bin.min_depth,
                bin.max_depth,
            ];
            let large = [span.ticks(), bin.count, bin.busy_ticks, bin.dominant_ticks];
            (small.map(u64::from).into_iter().chain(large))
                .for_each(|field| varint::write_u64(out, field));
            previous = span;
        }
    }
}

fn decode_page(
    input: &mut &[u8],
    metadata: &TraceMetadata,
    remaining_bins: &mut usize,
) -> Option<SummaryPage> {
    let bin_ticks = varint::read_int(input)?;
    let mut tracks = BTreeMap::new();
    *remaining_bins = remaining_bins.checked_sub(1)?;
    for _ in 0..varint::read_int::<u32>(input)? {
        let kind = *TrackKind::ALL.get(varint::read_int::<usize>(input)?)?;
        let track = Track::new(
            kind,
            varint::read_int(input)?,
            varint::read_int(input)?,
            varint::read_int(input)?,
        );
        let count: u32 = varint::read_int(input)?;
        *remaining_bins = remaining_bins.checked_sub(count as usize + 1)?;
        let mut bins = Vec::with_capacity(count as usize);
        let mut previous = Record::default();
        for _ in 0..count {
            let bin = decode_bin(input, &previous)?;
            previous = bin.span;
            bins.push(bin);
        }
        if !is_valid_track(metadata, track, &bins) {
            return None;
        }
        tracks.insert(track, bins);
    }
    Some(SummaryPage::new(bin_ticks, tracks))
}

fn decode_bin(input: &mut &[u8], previous: &Record) -> Option<SummaryBin> {
    let mut span = Record {
        start: varint::read_delta(input, previous.end)?,
        end: 0,
        arg: varint::read_delta(input, previous.arg)?,
        subject: varint::read_int(input)?,
        kind: varint::read_int(input)?,
        flags: varint::read_int(input)?,
        device: varint::read_int(input)?,
    };
    let (low, high) = (varint::read_int(input)?, varint::read_int(input)?);
    span.end = span.start.checked_add(varint::read_int(input)?)?;
    Some(SummaryBin {
        span,
        count: varint::read_int(input)?,
        busy_ticks: varint::read_int(input)?,
        dominant_ticks: varint::read_int(input)?,
        min_depth: low,
        max_depth: high,
    })
}

/// Whether `track` and the subjects of `bins` exist in the program.
fn is_valid_track(metadata: &TraceMetadata, track: Track, bins: &[SummaryBin]) -> bool {
    let program = &metadata.program;
    let is_queue = |id: u32| (id as usize) < program.queues.len();
    let has_valid_subject = |bin: &SummaryBin| match bin.span.kind() {
        None => false,
        Some(SpanKind::Run | SpanKind::Paused) => true,
        Some(SpanKind::Enqueue | SpanKind::Dequeue | SpanKind::HostWait) => {
            is_queue(bin.span.subject)
        }
        Some(_) => {
            bin.span.thunk_id() == NO_THUNK || (bin.span.subject as usize) < program.thunks.len()
        }
    };
    u32::from(track.device) < program.devices
        && (!matches!(track.kind, TrackKind::Queue | TrackKind::QueueDepth) || is_queue(track.id))
        && (!track.kind.is_row() || bins.iter().all(has_valid_subject))
}
