//! Summary bins by track, aggregated to one resolution.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::{SummaryBin, Track};
use crate::intervals::Interval;

/// The number of bins in each of a page's coarse levels.
const COARSE_BIN_COUNTS: [u64; 4] = [1, 4, 16, 64];

/// Accepts bins in roughly chronological order, and aggregates those shorter than `bin_ticks` as
/// they arrive.
#[derive(Clone)]
pub struct PageBuilder {
    bin_ticks: u64,
    /// By [`Track::key`].
    tracks: FxHashMap<u128, (Track, Vec<SummaryBin>)>,
    len: usize,
}

impl PageBuilder {
    pub fn new(bin_ticks: u64) -> Self {
        Self {
            bin_ticks,
            tracks: FxHashMap::default(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub fn track_count(&self) -> usize {
        self.tracks.len()
    }

    /// Registers `track` even if it never receives a bin.
    pub fn declare_track(&mut self, track: Track) {
        self.get_bins_mut(track);
    }

    fn get_bins_mut(&mut self, track: Track) -> &mut Vec<SummaryBin> {
        &mut self
            .tracks
            .entry(track.key())
            .or_insert((track, Vec::new()))
            .1
    }

    #[inline(always)]
    pub fn add_bin(&mut self, track: Track, bin: SummaryBin) {
        let existing = self.tracks.get_mut(&track.key());
        let last = existing.and_then(|(_, bins)| bins.last_mut());
        if !last.is_some_and(|last| last.try_merge(&bin, self.bin_ticks)) {
            self.get_bins_mut(track).push(bin);
            self.len += 1;
        }
    }

    pub fn finish(self) -> SummaryPage {
        SummaryPage::new(self.bin_ticks, self.tracks.into_values().collect())
    }
}

pub struct SummaryPage {
    /// Spans at least this long are never aggregated.
    pub bin_ticks: u64,
    /// Each track's bins, sorted by start.
    pub tracks: BTreeMap<Track, Vec<SummaryBin>>,
    /// `extent` contains every bin, and `ends` every bin's end.
    pub extent: Interval,
    pub ends: Interval,
    pub len: usize,
    /// For each track, computed on first use; see [`Self::iter_tracks_at_resolution`].
    coarse_levels: Vec<[OnceLock<Box<[SummaryBin]>>; COARSE_BIN_COUNTS.len()]>,
}

impl SummaryPage {
    pub fn new(bin_ticks: u64, mut tracks: BTreeMap<Track, Vec<SummaryBin>>) -> Self {
        let (mut extent, mut ends, mut len) = (Interval::EMPTY, Interval::EMPTY, 0);
        for bins in tracks.values_mut() {
            if !bins.is_sorted_by_key(|bin| bin.span.start) {
                bins.sort_by_key(|bin| bin.span.start);
            }
            bins.dedup_by(|next, last| last.try_merge(next, bin_ticks));
            bins.shrink_to_fit();
            len += bins.len();
            for bin in bins {
                extent = extent.hull(bin.extent());
                ends.include(bin.span.end);
            }
        }
        Self {
            bin_ticks,
            coarse_levels: vec![Default::default(); tracks.len()],
            tracks,
            extent,
            ends,
            len,
        }
    }

    pub fn get_bins(&self, track: Track) -> &[SummaryBin] {
        self.tracks.get(&track).map_or(&[], Vec::as_slice)
    }

    /// Each track that passes `filter`, with its bins or with far fewer that look the same at a
    /// resolution of `bin_ticks`. The coarse levels are cached because the whole run is queried
    /// many times a second.
    pub fn iter_tracks_at_resolution(
        &self,
        bin_ticks: u64,
        filter: impl Fn(Track) -> bool,
    ) -> impl Iterator<Item = (Track, &[SummaryBin])> {
        let level_ticks = COARSE_BIN_COUNTS.map(|count| self.ends.ticks() / count);
        let is_usable = |&coarse: &u64| coarse <= bin_ticks / 2 && coarse / 4 >= self.bin_ticks;
        let level = level_ticks.iter().position(is_usable);
        let tracks = self.tracks.iter().zip(&self.coarse_levels);
        let tracks = tracks.filter(move |&((&track, _), _)| filter(track));
        tracks.map(move |((&track, bins), coarse)| {
            let bins = match level {
                Some(level) => {
                    coarse[level].get_or_init(|| aggregate_bins(bins, level_ticks[level]))
                }
                None => bins.as_slice(),
            };
            (track, bins)
        })
    }

    /// Merges two pages, with bins just wide enough to make the result no larger than the larger
    /// page.
    pub fn merge_with(&self, later: &Self) -> Self {
        let mut tracks = self.tracks.clone();
        for (&track, bins) in &later.tracks {
            tracks.entry(track).or_default().extend(bins);
        }
        Self::with_piece_limit(
            self.bin_ticks.max(later.bin_ticks),
            tracks,
            self.len.max(later.len),
        )
    }

    /// Doubles `cell` until the page has at most `max_piece_count` pieces, or one cell covers it.
    pub fn with_piece_limit(
        cell: u64,
        tracks: BTreeMap<Track, Vec<SummaryBin>>,
        max_piece_count: usize,
    ) -> Self {
        let mut page = Self::new(cell, tracks);
        while page.len > max_piece_count
            && page.bin_ticks <= page.extent.ticks()
            && let Some(cell) = page.bin_ticks.checked_mul(2)
        {
            page = Self::new(cell, page.tracks);
        }
        page
    }
}

/// `bins` must be sorted by start.
fn aggregate_bins(bins: &[SummaryBin], bin_ticks: u64) -> Box<[SummaryBin]> {
    let mut aggregated: Vec<SummaryBin> = Vec::new();
    for bin in bins {
        if !aggregated
            .last_mut()
            .is_some_and(|last| last.try_merge(bin, bin_ticks))
        {
            aggregated.push(*bin);
        }
    }
    aggregated.into()
}

#[cfg(test)]
mod tests {
    use thunkscope_recorder::{LaneId, Record, SpanKind};

    use super::*;

    #[test]
    fn coarse_level_is_smaller_and_preserves_counts_and_long_spans() {
        let track = Track::for_worker(LaneId::new(0), 0);
        let span =
            |start, end| SummaryBin::from_span(&Record::new(SpanKind::Thunk, 0, 0, start, end, 0));
        let long = span(40_000, 60_000);
        let short = (0..4000).map(|n| span(10 * n, 10 * n + 9));
        let page = SummaryPage::new(10, [(track, short.chain([long]).collect())].into());
        let mut previous_len = page.len;
        for bin_ticks in [2000, 8000, 32_000, 128_000] {
            let (_, bins) = page
                .iter_tracks_at_resolution(bin_ticks, |_| true)
                .next()
                .unwrap();
            assert!(bins.len() < previous_len, "{bin_ticks}");
            previous_len = bins.len();
            assert_eq!(bins.iter().map(|piece| piece.count).sum::<u64>(), 4001);
            assert!(bin_ticks > 20_000 || bins.contains(&long));
        }
    }
}
