//! The spans that are available individually, in memory or in a recording.
//!
//! A span is indexed by its end time. It is either here, or its end is in a gap and it is only in
//! the summary.

mod block;
mod retention;

use std::sync::{Arc, OnceLock};

use thunkscope_recorder::{LaneId, Record};

use crate::container::chunk::Chunk;
use crate::container::file::RecordingFile;
use crate::timeline::SeekDirection;

pub use crate::intervals::{Interval, IntervalSet};
pub(crate) use block::RecordBlock;
pub use retention::MAX_EXCERPT_RECORDS;
pub(crate) use retention::SpanRetention;

#[derive(Clone)]
pub(crate) enum SpanSource {
    Memory(Arc<RecordBlock>),
    File(Arc<RecordingFile>, Chunk),
}

impl SpanSource {
    fn end_range(&self) -> Interval {
        match self {
            Self::Memory(block) => block.ends,
            Self::File(_, chunk) => chunk.end_range(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Memory(block) => block.len(),
            Self::File(_, chunk) => chunk.span_count(),
        }
    }
}

/// The records of `source` that end in `ends`. No record is in two ranges.
struct SourceRange {
    source: SpanSource,
    ends: Interval,
}

impl SourceRange {
    fn visit_records(&self, ends: Interval, visit: impl FnMut(LaneId, &Record)) {
        let ends = ends.intersect(self.ends);
        match &self.source {
            SpanSource::Memory(block) => block.visit_records(ends, visit),
            SpanSource::File(file, chunk) => file.visit_records(chunk, ends, visit),
        }
    }

    fn len(&self) -> usize {
        if self.ends == self.source.end_range() {
            return self.source.len();
        }
        if let SpanSource::Memory(block) = &self.source {
            return block.count_records(self.ends);
        }
        let mut len = 0;
        self.visit_records(Interval::ALL, |_, _| len += 1);
        len
    }
}

pub struct SpanIndex {
    ranges: Vec<SourceRange>,
    pub gaps: IntervalSet,
    len: OnceLock<u64>,
}

impl SpanIndex {
    pub(crate) fn new(sources: impl Iterator<Item = SpanSource>, gaps: IntervalSet) -> Self {
        let mut ranges = Vec::new();
        for source in sources {
            let outside = gaps.get_uncovered(source.end_range()).into_iter();
            ranges.extend(outside.map(|ends| SourceRange {
                source: source.clone(),
                ends,
            }));
        }
        Self {
            ranges,
            gaps,
            len: OnceLock::new(),
        }
    }

    pub fn empty() -> Self {
        Self::new(std::iter::empty(), vec![Interval::ALL].into())
    }

    /// Each excerpt holds every record that ends in its `ends`.
    fn fill_gaps<'a>(&mut self, excerpts: impl Iterator<Item = &'a Arc<RecordBlock>>) {
        for excerpt in excerpts {
            self.ranges
                .extend(self.gaps.get_covered(excerpt.ends).map(|ends| SourceRange {
                    source: SpanSource::Memory(Arc::clone(excerpt)),
                    ends,
                }));
            self.gaps.remove(excerpt.ends);
        }
    }

    pub(crate) fn len(&self) -> u64 {
        let count = || self.ranges.iter().map(|range| range.len() as u64).sum();
        *self.len.get_or_init(count)
    }

    fn iter_overlapping(&self, ends: Interval) -> impl Iterator<Item = &SourceRange> {
        self.ranges
            .iter()
            .filter(move |range| range.ends.overlaps(ends))
    }

    /// The number of records that [`Self::visit_records`] has to scan.
    pub fn estimate_scan_cost(&self, ends: Interval) -> usize {
        self.iter_overlapping(ends)
            .map(|range| range.source.len())
            .sum()
    }

    /// Visits the spans that end in `ends`, roughly in order.
    pub fn visit_records(&self, ends: Interval, mut visit: impl FnMut(LaneId, &Record)) {
        self.iter_overlapping(ends)
            .for_each(|range| range.visit_records(ends, &mut visit));
    }

    /// The first or the last `limit` spans that match `predicate` and end in `ends`, ordered by end
    /// time. Stops after scanning `max_scanned` records.
    pub fn search_records(
        &self,
        ends: Interval,
        seek: SeekDirection,
        limit: usize,
        mut max_scanned: usize,
        predicate: impl Fn(&Record) -> bool,
    ) -> Vec<(LaneId, Record)> {
        // Inverted for a backward search, so that nearer is always smaller.
        let distance = |end: u64| {
            if seek == SeekDirection::Later {
                end
            } else {
                !end
            }
        };
        let nearest = |range: &SourceRange| distance(range.ends.from).min(distance(range.ends.to));
        let mut ranges: Vec<&SourceRange> = self.iter_overlapping(ends).collect();
        ranges.sort_by_key(|range| nearest(range));
        let mut found: Vec<(LaneId, Record)> = Vec::new();
        let mut bound = u64::MAX;
        for range in ranges {
            if max_scanned == 0 || nearest(range) > bound {
                break;
            }
            max_scanned = max_scanned.saturating_sub(range.source.len());
            range.visit_records(ends, |thread_id, record| {
                if predicate(record) {
                    found.push((thread_id, *record));
                }
            });
            if found.len() >= limit {
                // Of spans that end together, the inner one starts later and comes first.
                found.sort_by_key(|(_, record)| (record.end, !record.start));
                match seek {
                    SeekDirection::Later => found.truncate(limit),
                    SeekDirection::Earlier => drop(found.drain(..found.len() - limit)),
                }
                let distances = found.iter().map(|(_, record)| distance(record.end));
                bound = distances.max().unwrap_or(0);
            }
        }
        found.sort_by_key(|(_, record)| (record.end, !record.start));
        found
    }
}
