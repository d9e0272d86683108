//! Collects the data in a window, from individual spans where that is possible and affordable and
//! from the summary elsewhere, aggregated to the window's pixels.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use thunkscope_recorder::{Record, SpanKind};

use crate::Snapshot;
use crate::spans::{Interval, IntervalSet};
use crate::summary::{PageBuilder, SummaryBin, SummaryPage, Track};
use crate::timeline::{DepthSeries, TimeWindow};

/// Individual spans are always read up to `ALWAYS_READ_SPANS`, and never above `MAX_READ_SPANS`.
const ALWAYS_READ_SPANS: usize = 50_000;
const MAX_READ_SPANS: usize = 150_000;
/// The maximum number of predecessor waits that are drawn as links.
pub const MAX_LINKS: usize = 2000;

pub struct WindowData<'a> {
    snapshot: &'a Snapshot,
    pub window: TimeWindow,
    pub interval: Interval,
    pub page: SummaryPage,
    /// For each depth track, its last change before the window: the timestamp and the new depth.
    initial_depths: BTreeMap<Track, (u64, u32)>,
    /// The [`SpanKind::Blocked`] spans, up to one more than [`MAX_LINKS`].
    pub blocked: Vec<Record>,
}

struct WindowCollector<F> {
    interval: Interval,
    filter: F,
    page_builder: PageBuilder,
    initial_depths: BTreeMap<Track, (u64, u32)>,
}

impl<F: Fn(Track) -> bool + Copy> WindowCollector<F> {
    #[inline(always)]
    fn add_bin(&mut self, track: Track, bin: SummaryBin) {
        if !(self.filter)(track) {
            return;
        }
        if bin.extent().overlaps(self.interval) {
            self.page_builder.add_bin(track, bin);
        } else if track.kind.is_depth() && bin.span.end < self.interval.from {
            let change = (bin.span.end, bin.span.arg as u32);
            let latest = self.initial_depths.entry(track).or_insert(change);
            *latest = change.max(*latest);
        }
    }

    /// Adds the bins of `page`, except for spans that end in `exact_ranges`.
    fn add_page(&mut self, page: &SummaryPage, bin_ticks: u64, exact_ranges: &IntervalSet) {
        let is_outside = !page.extent.overlaps(self.interval);
        // Only full-resolution bins give a depth's last change, or can be clipped around individual
        // spans.
        let is_exact = is_outside || !exact_ranges.is_empty();
        let bin_ticks = if is_exact { 0 } else { bin_ticks };
        for (track, bins) in page.iter_tracks_at_resolution(bin_ticks, self.filter) {
            if is_outside {
                // A depth's last bin may not be the one that ends last, but it is a close enough
                // approximation.
                if let Some(&last) = bins.last() {
                    self.add_bin(track, last);
                }
                continue;
            }
            for &bin in bins {
                let inside = bin.extent().overlaps(self.interval);
                if !inside || bin.is_sampled() || !exact_ranges.overlaps(bin.extent()) {
                    self.add_bin(track, bin);
                } else if bin.count > 1 {
                    let parts = exact_ranges.get_uncovered(bin.extent());
                    parts
                        .into_iter()
                        .for_each(|part| self.add_bin(track, bin.clip_to(part)));
                } else if !exact_ranges.contains(bin.span.end) {
                    self.add_bin(track, bin);
                }
            }
        }
    }
}

pub fn collect_window(
    snapshot: &Snapshot,
    window: TimeWindow,
    filter: impl Fn(Track) -> bool + Copy,
) -> WindowData<'_> {
    let window = window.to_valid();
    let interval = Interval::new(
        snapshot.ticks_from_ns(window.start_ns),
        snapshot.ticks_from_ns(window.end_ns),
    );
    let bin_ticks = interval.ticks() / u64::from(window.pixels);
    let (pages, spans) = (&snapshot.aggregates().pages, &snapshot.spans());
    let mut collector = WindowCollector {
        interval,
        filter,
        page_builder: PageBuilder::new(bin_ticks),
        initial_depths: BTreeMap::default(),
    };

    // A span that starts in the window and ends past `search_interval` is too long to have been
    // aggregated.
    let extended_interval = |page: &SummaryPage| {
        Interval::new(interval.from, interval.to.saturating_add(page.bin_ticks))
    };
    let nearby_pages = pages
        .iter()
        .filter(|page| page.ends.overlaps(extended_interval(page)));
    let coarsest = nearby_pages.map(|page| page.bin_ticks).max().unwrap_or(0);
    let search_interval = Interval::new(interval.from, interval.to.saturating_add(coarsest));
    let cost = spans.estimate_scan_cost(search_interval);
    let summary_suffices = coarsest.saturating_mul(2) <= bin_ticks;
    let (mut exact_ranges, mut blocked) = (IntervalSet::default(), Vec::new());
    if cost <= ALWAYS_READ_SPANS || (cost <= MAX_READ_SPANS && !summary_suffices) {
        exact_ranges = spans.gaps.get_uncovered(search_interval).into();
        let layout = snapshot.layout();
        // Starts slightly earlier, to find the depths at the window's start.
        let earlier = Interval::new(interval.from.saturating_sub(coarsest), search_interval.to);
        spans.visit_records(earlier, |thread_id, record| {
            if !layout.is_valid_record(record) {
                return;
            }
            layout.emit_bins(thread_id, record, |track, bin| {
                collector.add_bin(track, bin)
            });
            if record.kind == SpanKind::Blocked as u8
                && interval.contains(record.end)
                && blocked.len() <= MAX_LINKS
            {
                blocked.push(*record);
            }
        });
    }
    for page in pages {
        collector.add_page(page, bin_ticks, &exact_ranges);
    }
    WindowData {
        snapshot,
        window,
        interval,
        page: collector.page_builder.finish(),
        initial_depths: collector.initial_depths,
        blocked,
    }
}

impl WindowData<'_> {
    /// The bins of `track`, then those of `open` that are on it and in the window.
    pub fn iter_bins_with_open<'a>(
        &'a self,
        track: Track,
        open: &'a [(Track, SummaryBin)],
    ) -> impl Iterator<Item = &'a SummaryBin> {
        let ended = self.page.get_bins(track);
        // The live-state sample may be older than the record that closed the span.
        let has_ended = |bin: &SummaryBin| {
            ended
                .last()
                .is_some_and(|last| last.span.end > bin.span.start)
        };
        let open = open.iter().filter(move |(bin_track, bin)| {
            *bin_track == track && bin.extent().overlaps(self.interval) && !has_ended(bin)
        });
        ended.iter().chain(open.map(|(_, bin)| bin))
    }

    pub fn ns_per_pixel(&self) -> f64 {
        (self.window.end_ns - self.window.start_ns) / f64::from(self.window.pixels)
    }

    /// The position of `ticks` in pixels, which may be outside the window.
    fn to_pixel_position(&self, ticks: u64) -> f64 {
        (self.snapshot.ns_from_ticks(ticks) - self.window.start_ns) / self.ns_per_pixel()
    }

    fn get_pixel_range(&self, extent: Interval) -> RangeInclusive<usize> {
        let pixel =
            |ticks| (self.to_pixel_position(ticks) as usize).min(self.window.pixels as usize - 1);
        pixel(extent.from)..=pixel(extent.to)
    }

    /// Spreads each amount evenly over the pixels of its interval.
    pub fn distribute_over_pixels(
        &self,
        amounts: impl Iterator<Item = (Interval, f64)>,
    ) -> Vec<f64> {
        let mut sums = vec![0.0; self.window.pixels as usize];
        for (extent, amount) in amounts {
            let (from, to) = (
                self.to_pixel_position(extent.from),
                self.to_pixel_position(extent.to),
            );
            for pixel in self.get_pixel_range(extent) {
                let covered = to.min(pixel as f64 + 1.0) - from.max(pixel as f64);
                sums[pixel] += if to > from {
                    amount * covered.max(0.0) / (to - from)
                } else {
                    amount
                };
            }
        }
        sums
    }

    /// The number of a track's spans in each pixel.
    pub fn count_spans_per_pixel(&self, track: Track) -> Vec<f64> {
        let bins = self.page.get_bins(track).iter();
        self.distribute_over_pixels(bins.map(|bin| (bin.extent(), bin.count as f64)))
    }

    pub fn build_depth_series(&self, track: Track) -> DepthSeries {
        #[derive(Clone, Copy, Default)]
        struct PixelDepth {
            range: Option<(u32, u32)>,
            /// Whether a bin extends into this pixel from the left, so that the previous pixel's
            /// depth does not apply.
            is_continued: bool,
            last_change: Option<(u64, u32)>,
        }
        let widen = |range: Option<(u32, u32)>, low: u32, high: u32| {
            Some(range.map_or((low, high), |(a, b)| (a.min(low), b.max(high))))
        };
        let mut pixels = vec![PixelDepth::default(); self.window.pixels as usize];
        for bin in self.page.get_bins(track) {
            let covered = self.get_pixel_range(bin.extent());
            let last_change = &mut pixels[*covered.end()].last_change;
            *last_change = Some((bin.span.end, bin.span.arg as u32)).max(*last_change);
            for pixel_index in covered {
                pixels[pixel_index].range =
                    widen(pixels[pixel_index].range, bin.min_depth, bin.max_depth);
                pixels[pixel_index].is_continued |=
                    self.to_pixel_position(bin.span.start) < pixel_index as f64;
            }
        }
        let aggregates = &self.snapshot.aggregates();
        let known_pixels = self.to_pixel_position(aggregates.start_ticks).floor()
            ..=self.to_pixel_position(self.snapshot.ticks_from_ns(aggregates.totals.now_ns));
        let mut current_depth = self
            .initial_depths
            .get(&track)
            .map_or(0, |&(_, depth)| depth);
        let ranges = (0..).zip(pixels).map(|(pixel_index, mut pixel)| {
            if !pixel.is_continued && known_pixels.contains(&f64::from(pixel_index)) {
                pixel.range = widen(pixel.range, current_depth, current_depth);
            }
            current_depth = pixel.last_change.map_or(current_depth, |(_, depth)| depth);
            pixel.range.unzip()
        });
        let (min, max) = ranges.unzip();
        DepthSeries { min, max }
    }
}
