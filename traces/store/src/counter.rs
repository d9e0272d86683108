//! Quantities that are sampled over time, such as device memory.

use serde::{Deserialize, Serialize};

/// A series with more bins than this is downsampled by half.
const MAX_BIN_COUNT: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Counter {
    /// Calls that are dispatched and not finished, sampled at each dispatch.
    DispatchQueueDepth,
    DeviceMemoryBytes,
}

/// Consecutive samples of a [`Counter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterBin {
    pub start_ticks: u64,
    pub sample_count: u64,
    pub sum: u64,
    pub max: u64,
}

impl CounterBin {
    pub fn from_sample(ticks: u64, value: u64) -> Self {
        Self {
            start_ticks: ticks,
            sample_count: 1,
            sum: value,
            max: value,
        }
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            start_ticks: self.start_ticks.min(other.start_ticks),
            sample_count: self.sample_count.saturating_add(other.sample_count),
            sum: self.sum.saturating_add(other.sum),
            max: self.max.max(other.max),
        }
    }
}

/// A bounded number of bins that cover all samples, so the mean and the maximum stay exact.
#[derive(Clone, Default)]
pub(crate) struct CounterSeries {
    pub bins: Vec<CounterBin>,
    /// The sample count at which the last bin is complete.
    min_sample_count: u64,
}

impl CounterSeries {
    pub fn add_bin(&mut self, bin: CounterBin) {
        match self.bins.last_mut() {
            Some(last) if last.sample_count < self.min_sample_count => *last = last.merge(bin),
            _ => self.bins.push(bin),
        }
        if self.bins.len() > MAX_BIN_COUNT {
            let merge_pair = |pair: &[CounterBin]| pair.iter().copied().reduce(CounterBin::merge);
            self.bins = self.bins.chunks(2).filter_map(merge_pair).collect();
            self.min_sample_count = self.bins[0].sample_count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downsampling_keeps_the_exact_sum_and_maximum() {
        let mut series = CounterSeries::default();
        for ticks in 0..100_000 {
            let value = if ticks == 12_345 { 99 } else { 1 };
            series.add_bin(CounterBin::from_sample(ticks, value));
        }
        assert!(series.bins.len() <= MAX_BIN_COUNT);
        let total = series.bins.into_iter().reduce(CounterBin::merge).unwrap();
        assert_eq!(
            (total.sample_count, total.sum, total.max),
            (100_000, 100_098, 99)
        );
    }
}
