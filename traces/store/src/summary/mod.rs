//! A summary of the whole run in bounded memory, used at zoom levels too coarse for individual
//! spans.
//!
//! It is a list of immutable pages, so a snapshot shares them. When they exceed their budget, the
//! two adjacent pages that cover the least time are merged into one coarser page.

mod bin;
mod page;

use std::sync::Arc;

pub use bin::{SummaryBin, Track, TrackKind};
pub use page::{PageBuilder, SummaryPage};

/// The finest resolution, in ticks: about ten microseconds.
pub(crate) const BIN_TICKS: u64 = 1 << 15;
/// The number of bins in a page, unless there are very many tracks, and in all pages.
const BINS_PER_PAGE: usize = 1 << 12;
const MAX_TOTAL_BINS: usize = 1 << 19;
/// The memory budget never lowers the limit on pieces below this.
const MIN_PIECE_LIMIT: usize = 64;

pub(crate) struct Summary {
    pages: Vec<Arc<SummaryPage>>,
    len: usize,
    /// The limit on `len`.
    max_piece_count: usize,
    pub open_page: PageBuilder,
}

impl Summary {
    pub fn new() -> Self {
        Self {
            pages: Vec::new(),
            len: 0,
            max_piece_count: MAX_TOTAL_BINS,
            open_page: PageBuilder::new(BIN_TICKS),
        }
    }

    /// Coarsens the `pages` of a recording until they take about `limit_bytes`.
    pub fn fit_pages(pages: Vec<Arc<SummaryPage>>, limit_bytes: usize) -> Vec<Arc<SummaryPage>> {
        let mut summary = Self {
            len: pages.iter().map(|page| page.len).sum(),
            max_piece_count: limit_bytes / size_of::<SummaryBin>(),
            pages,
            ..Self::new()
        };
        summary.enforce_limit();
        summary.pages
    }

    /// Closes the open page if it is full.
    pub fn seal_page_if_full(&mut self) {
        let capacity = (4 * self.open_page.track_count()).clamp(BINS_PER_PAGE, MAX_TOTAL_BINS / 8);
        if self.open_page.len()
            >= capacity.min(self.max_piece_count.max(2 * self.open_page.track_count()))
        {
            let page = std::mem::replace(&mut self.open_page, PageBuilder::new(BIN_TICKS)).finish();
            self.len += page.len;
            self.pages.push(Arc::new(page));
            self.enforce_limit();
        }
    }

    pub fn get_retained_bytes(&self) -> usize {
        (self.len + self.open_page.len()) * size_of::<SummaryBin>()
    }

    /// Halves the limit on pieces. Returns false if it was already at its minimum.
    pub fn shrink(&mut self) -> bool {
        if self.max_piece_count <= MIN_PIECE_LIMIT {
            return false;
        }
        self.max_piece_count /= 2;
        self.seal_page_if_full();
        self.enforce_limit();
        true
    }

    fn enforce_limit(&mut self) {
        while self.len > self.max_piece_count && self.merge_shortest_pair().is_some() {}
        if let [page] = &mut self.pages[..]
            && self.len > self.max_piece_count
        {
            *page = Arc::new(SummaryPage::with_piece_limit(
                page.bin_ticks,
                page.tracks.clone(),
                self.max_piece_count,
            ));
            self.len = page.len;
        }
    }

    fn merge_shortest_pair(&mut self) -> Option<()> {
        // The newest pages stay at full resolution, for live viewers.
        let older = &self.pages[..self.pages.len() - self.pages.len() / 8];
        let (index, [earlier, later]) = (older.array_windows().enumerate())
            .min_by_key(|(_, [earlier, later])| earlier.ends.hull(later.ends).ticks())?;
        let merged = earlier.merge_with(later);
        self.len = self.len - earlier.len - later.len + merged.len;
        self.pages.splice(index..index + 2, [Arc::new(merged)]);
        Some(())
    }

    pub fn get_pages(&self) -> Vec<Arc<SummaryPage>> {
        let open = Arc::new(self.open_page.clone().finish());
        self.pages.iter().cloned().chain([open]).collect()
    }
}

#[cfg(test)]
mod tests {
    use thunkscope_recorder::{LaneId, Record, SpanKind};

    use super::*;

    #[test]
    fn merging_pages_preserves_counts_and_long_spans() {
        let mut summary = Summary::new();
        let span = |start, ticks| Record::new(SpanKind::Thunk, 0, 0, start, start + ticks, 0);
        let long = span(0, 1000 * BIN_TICKS);
        summary.open_page.add_bin(
            Track::for_worker(LaneId::new(0), 0),
            SummaryBin::from_span(&long),
        );
        let count = MAX_TOTAL_BINS as u64 + 20 * BINS_PER_PAGE as u64;
        for n in 0..count {
            let bin = SummaryBin::from_span(&span(long.end + n * BIN_TICKS, 100));
            summary
                .open_page
                .add_bin(Track::for_worker(LaneId::new(0), 0), bin);
            summary.seal_page_if_full();
        }
        let pages = summary.get_pages();
        let bins = || {
            pages
                .iter()
                .flat_map(|p| p.get_bins(Track::for_worker(LaneId::new(0), 0)))
        };
        assert!(bins().count() <= MAX_TOTAL_BINS + BINS_PER_PAGE);
        assert_eq!(bins().map(|bin| bin.count).sum::<u64>(), count + 1);
        assert_eq!(
            bins().skip(1).map(|p| p.busy_ticks).sum::<u64>(),
            count * 100
        );
        assert_eq!(bins().next(), Some(&SummaryBin::from_span(&long)));
    }
}
