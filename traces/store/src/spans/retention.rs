//! Selects the individual spans that stay in memory: the first, the most recent and selected
//! iterations.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use thunkscope_model::ThunkId;
use thunkscope_recorder::{LaneId, Record};

use super::{Interval, IntervalSet, RecordBlock, SpanIndex, SpanSource};

/// Records in a block.
const BLOCK_RECORDS: usize = 4096;
/// The number of newest blocks, which are always retained. They are few, so that they stay in the
/// CPU cache.
const NEWEST_BLOCKS: usize = 8;
/// The number of blocks retained from the start, and in `recent`.
const FIRST_BLOCKS: usize = 64;
const RECENT_BLOCKS: usize = 256;
/// The rate at which blocks are admitted to `recent`. A faster run is retained in bursts of
/// [`NEWEST_BLOCKS`] blocks, so that its history lasts long enough to be viewed and is cheap to
/// maintain.
const BLOCKS_PER_S: f64 = 256.0;
/// The maximum number of records in one retained iteration, and in all of them.
pub const MAX_EXCERPT_RECORDS: usize = 4 * BLOCK_RECORDS;
const MAX_TOTAL_EXCERPT_RECORDS: usize = 128 * BLOCK_RECORDS;

/// A block, and the end times of the blocks dropped just before it.
struct RetainedBlock {
    gap: Interval,
    block: Arc<RecordBlock>,
}

pub(crate) struct SpanRetention {
    /// How many times the limits on blocks and excerpts have been halved.
    shrink_level: u32,
    first: Vec<Arc<RecordBlock>>,
    recent: VecDeque<RetainedBlock>,
    /// The end times of the blocks dropped after the last of `recent`.
    gap: Interval,
    newest: VecDeque<Arc<RecordBlock>>,
    open: RecordBlock,
    /// Token bucket: how many more blocks may be admitted to `recent`, as of `last_refill_ticks`.
    tokens: f64,
    last_refill_ticks: u64,
    blocks_per_tick: f64,
    /// By loop. Each holds every record that ends in its `ends`.
    excerpts: FxHashMap<ThunkId, Vec<Arc<RecordBlock>>>,
    excerpt_records: usize,
}

impl SpanRetention {
    pub fn new(ns_per_tick: f64) -> Self {
        Self {
            shrink_level: 0,
            first: Vec::new(),
            recent: VecDeque::new(),
            gap: Interval::EMPTY,
            newest: VecDeque::new(),
            open: RecordBlock::default(),
            tokens: RECENT_BLOCKS as f64,
            last_refill_ticks: 0,
            blocks_per_tick: BLOCKS_PER_S * ns_per_tick / 1e9,
            excerpts: FxHashMap::default(),
            excerpt_records: 0,
        }
    }

    /// `ends` must contain the end time of each of `records`.
    pub fn append(&mut self, thread_id: LaneId, mut records: &[Record], ends: Interval) {
        while !records.is_empty() {
            let free_capacity = BLOCK_RECORDS - self.open.len();
            let (fitting, rest) = records.split_at(free_capacity.min(records.len()));
            self.open.reserve(free_capacity);
            self.open.append(thread_id, fitting, ends);
            records = rest;
            if self.open.len() == BLOCK_RECORDS {
                self.seal_block();
            }
        }
    }

    fn seal_block(&mut self) {
        let sealed = Arc::new(std::mem::take(&mut self.open));
        self.newest.push_back(sealed);
        if self.newest.len() > NEWEST_BLOCKS
            && let Some(oldest) = self.newest.pop_front()
            && let Some(mut evicted) = self.demote_block(oldest).and_then(Arc::into_inner)
        {
            evicted.clear();
            self.open = evicted;
        }
    }

    /// Moves a block that left `newest` to `first` or `recent`, or drops it. Returns the dropped
    /// block, if any.
    fn demote_block(&mut self, block: Arc<RecordBlock>) -> Option<Arc<RecordBlock>> {
        if self.first.len() < FIRST_BLOCKS >> self.shrink_level {
            self.first.push(block);
            return None;
        }
        let new_tokens =
            block.ends.to.saturating_sub(self.last_refill_ticks) as f64 * self.blocks_per_tick;
        self.tokens = (self.tokens + new_tokens).min(RECENT_BLOCKS as f64);
        self.last_refill_ticks = self.last_refill_ticks.max(block.ends.to);
        let required_tokens = if self.gap.is_empty() {
            1
        } else {
            NEWEST_BLOCKS
        };
        if self.tokens < required_tokens as f64 {
            self.gap = self.gap.hull(block.ends);
            return Some(block);
        }
        self.tokens -= 1.0;
        let gap = std::mem::replace(&mut self.gap, Interval::EMPTY);
        self.recent.push_back(RetainedBlock { gap, block });
        self.evict_recent()
    }

    /// Removes the oldest block of `recent` if there are more than the limit.
    fn evict_recent(&mut self) -> Option<Arc<RecordBlock>> {
        if self.recent.len() <= RECENT_BLOCKS >> self.shrink_level {
            return None;
        }
        let dropped = self.recent.pop_front()?;
        let next = &mut self.recent.front_mut()?.gap;
        *next = next.hull(dropped.gap).hull(dropped.block.ends);
        Some(dropped.block)
    }

    /// Retains all spans of `iterations` that are still in memory, and releases the loop's other
    /// excerpts.
    pub fn retain_iterations(
        &mut self,
        loop_thunk: ThunkId,
        iterations: impl Iterator<Item = Interval>,
    ) {
        let previous = self.excerpts.remove(&loop_thunk).unwrap_or_default();
        self.excerpt_records -= previous.iter().map(|block| block.len()).sum::<usize>();
        let mut retained = Vec::new();
        for iteration in iterations {
            let existing = previous
                .iter()
                .find(|block| block.ends == iteration)
                .cloned();
            retained.extend(existing.or_else(|| self.copy_excerpt(iteration)));
        }
        self.excerpt_records += retained.iter().map(|block| block.len()).sum::<usize>();
        self.excerpts.insert(loop_thunk, retained);
    }

    fn copy_excerpt(&self, ends: Interval) -> Option<Arc<RecordBlock>> {
        let demoted = [
            self.first.last().map(|block| block.ends),
            self.recent.back().map(|retained| retained.block.ends),
            Some(self.gap),
        ];
        let is_demoted = |demoted: Interval| !demoted.is_empty() && demoted.to >= ends.from;
        if self.excerpt_records >= MAX_TOTAL_EXCERPT_RECORDS >> self.shrink_level
            || demoted.into_iter().flatten().any(is_demoted)
        {
            return None;
        }
        let mut excerpt = RecordBlock::default();
        let blocks = self.newest.iter().map(Arc::as_ref).chain([&self.open]);
        for block in blocks.filter(|block| block.ends.overlaps(ends)) {
            block.visit_records(ends, |thread_id, record| excerpt.push(thread_id, *record));
        }
        excerpt.ends = ends;
        (excerpt.len() <= MAX_EXCERPT_RECORDS).then(|| Arc::new(excerpt))
    }

    pub fn get_retained_bytes(&self) -> usize {
        let block_count = self.first.len() + self.recent.len() + self.newest.len();
        (block_count * BLOCK_RECORDS + self.open.len() + self.excerpt_records) * size_of::<Record>()
    }

    /// Halves the limits and drops the blocks beyond them. Returns `None` once no block would be left.
    pub fn shrink(mut self) -> Option<Self> {
        self.shrink_level += 1;
        let first_count = Some(FIRST_BLOCKS >> self.shrink_level).filter(|&count| count > 0)?;
        let dropped = self.first.split_off(first_count.min(self.first.len()));
        let next_gap = self
            .recent
            .front_mut()
            .map_or(&mut self.gap, |kept| &mut kept.gap);
        *next_gap = dropped
            .iter()
            .fold(*next_gap, |gap, block| gap.hull(block.ends));
        while self.evict_recent().is_some() {}
        if self.excerpt_records > MAX_TOTAL_EXCERPT_RECORDS >> self.shrink_level {
            self.excerpts.clear();
            self.excerpt_records = 0;
        }
        Some(self)
    }

    pub fn build_span_index(&self) -> SpanIndex {
        let gaps = self
            .recent
            .iter()
            .map(|retained| retained.gap)
            .chain([self.gap]);
        let blocks = (self.first.iter())
            .chain(self.recent.iter().map(|retained| &retained.block))
            .chain(&self.newest)
            .cloned()
            .chain([Arc::new(self.open.clone())]);
        let gaps = IntervalSet::from(gaps.collect::<Vec<_>>());
        let mut spans = SpanIndex::new(blocks.map(SpanSource::Memory), gaps);
        spans.fill_gaps(self.excerpts.values().flatten());
        spans
    }
}
