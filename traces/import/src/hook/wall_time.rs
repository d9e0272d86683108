//! Attributes each instant of wall time to exactly one of the intervals that cover it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use thunkscope_store::{
    DurationSum, ScriptSpanKey, ScriptSpanKind, TimeOrigin, Trace, WallTimePart,
};

/// Intervals arrive out of order, so they are buffered. At this count the older half is attributed.
const MAX_INTERVAL_COUNT: usize = 1 << 18;
const PART_COUNT: usize = WallTimePart::Python as usize + 1;

struct Interval {
    ticks: Range<u64>,
    part: WallTimePart,
    key: Arc<ScriptSpanKey>,
}

/// A part, the key that gives the function and the key that gives the source.
type Attribution<'a> = (WallTimePart, &'a ScriptSpanKey, &'a ScriptSpanKey);

pub(super) struct WallTimeSweep {
    intervals: Vec<Interval>,
    /// All time before this has been attributed.
    watermark_ticks: u64,
}

impl WallTimeSweep {
    pub fn new(start_ticks: u64) -> Self {
        Self {
            intervals: Vec::new(),
            watermark_ticks: start_ticks,
        }
    }

    pub fn add_interval(
        &mut self,
        trace: &Trace,
        part: WallTimePart,
        key: Arc<ScriptSpanKey>,
        ticks: Range<u64>,
    ) {
        self.intervals.push(Interval { ticks, part, key });
        if self.intervals.len() >= MAX_INTERVAL_COUNT {
            let (_, median, _) = (self.intervals)
                .select_nth_unstable_by_key(MAX_INTERVAL_COUNT / 2, |it| it.ticks.end);
            let end_ticks = median.ticks.end;
            self.attribute_until(trace, end_ticks);
        }
    }

    /// Adds the time from the watermark to `end_ticks` to the totals of `trace`.
    pub fn attribute_until(&mut self, trace: &Trace, end_ticks: u64) {
        self.intervals.sort_by_key(|interval| interval.ticks.start);
        let uncovered = ScriptSpanKey::new(ScriptSpanKind::HostInterval, TimeOrigin::Hook, "");
        let mut totals = FxHashMap::<Attribution, u64>::default();
        let mut upcoming = self.intervals.iter().peekable();
        // Within one part, the interval that started first has priority.
        let mut active: [VecDeque<&Interval>; PART_COUNT] = Default::default();
        let mut ticks = self.watermark_ticks;
        while ticks < end_ticks {
            while let Some(interval) = upcoming.next_if(|it| it.ticks.start <= ticks) {
                active[interval.part as usize].push_back(interval);
            }
            let mut next_ticks = (upcoming.peek()).map_or(u64::MAX, |it| it.ticks.start);
            for queue in &mut active {
                while queue.pop_front_if(|it| it.ticks.end <= ticks).is_some() {}
                next_ticks = next_ticks.min(queue.front().map_or(u64::MAX, |it| it.ticks.end));
            }
            let call = active[WallTimePart::Device as usize].front();
            let attribution: Attribution = match active.iter().find_map(VecDeque::front) {
                Some(top) if top.part == WallTimePart::Callback => {
                    (top.part, &call.unwrap_or(top).key, &top.key)
                }
                Some(top) => (top.part, &top.key, &top.key),
                None => (WallTimePart::Python, &uncovered, &uncovered),
            };
            next_ticks = next_ticks.min(end_ticks);
            *totals.entry(attribution).or_default() += next_ticks - ticks;
            ticks = next_ticks;
        }
        for ((part, function, line), total_ticks) in totals {
            let key = ScriptSpanKey {
                kind: ScriptSpanKind::WallTime(part),
                source: line.source.clone(),
                detail: None,
                ..function.clone()
            };
            let ns = trace.timebase().duration_ns(total_ticks);
            trace.add_total(&Arc::new(key), DurationSum { count: 0, ns });
        }
        self.watermark_ticks = ticks;
        self.intervals.retain(|interval| interval.ticks.end > ticks);
    }
}
