//! Exact counts and totals, with a compact histogram for quantiles.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// The count and total duration of a set of spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
pub struct DurationSum {
    #[ts(type = "number")]
    pub count: u64,
    pub ns: f64,
}

impl DurationSum {
    pub fn mean_ns(&self) -> Option<f64> {
        (self.count > 0).then(|| self.ns / self.count as f64)
    }

    pub fn add_span(&mut self, ns: f64) {
        self.count += 1;
        self.ns += ns;
    }
}

impl std::ops::Add for DurationSum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            ns: self.ns + other.ns,
        }
    }
}

impl std::iter::Sum for DurationSum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self::default(), |a, b| a + b)
    }
}

/// The durations of a set of spans. All but the histogram is exact, and all is zero for no spans.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub count: u64,
    pub total_ns: f64,
    pub min_ns: f64,
    pub max_ns: f64,
    pub histogram: Histogram,
}

impl Stats {
    pub fn sum(&self) -> DurationSum {
        DurationSum {
            count: self.count,
            ns: self.total_ns,
        }
    }

    pub fn mean_ns(&self) -> Option<f64> {
        self.sum().mean_ns()
    }

    /// The duration at `quantile`, from 0 to 1, with a relative error of at most one eighth.
    pub fn quantile_ns(&self, quantile: f64) -> Option<f64> {
        let mut rank = (quantile * self.count as f64).max(0.5);
        self.iter_buckets().find_map(|bucket| {
            let count = bucket.count as f64;
            let fraction = rank / count;
            rank -= count;
            (fraction <= 1.0).then_some(bucket.from_ns + (bucket.to_ns - bucket.from_ns) * fraction)
        })
    }

    /// The buckets that hold any span, shortest first.
    pub fn iter_buckets(&self) -> impl Iterator<Item = HistogramBucket> {
        let bound = |bucket: u32| {
            (Histogram::get_lower_bound(bucket) * self.histogram.ns_per_tick)
                .max(self.min_ns)
                .min(self.max_ns)
        };
        self.histogram
            .counts
            .iter()
            .map(move |&(bucket, count)| HistogramBucket {
                from_ns: bound(bucket.into()),
                to_ns: bound(u32::from(bucket) + 1),
                count,
            })
    }

    pub fn add_span(&mut self, ticks: u64, ns_per_tick: f64) {
        let ns = ticks as f64 * ns_per_tick;
        self.add_totals(1, ns, ns, ns);
        self.histogram.ns_per_tick = ns_per_tick;
        self.histogram
            .add(Histogram::get_bucket_index(ticks) as u16, 1);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.add_totals(other.count, other.total_ns, other.min_ns, other.max_ns);
            for (bucket, count) in other.histogram.counts {
                self.histogram.add(bucket, count);
            }
        }
    }

    fn add_totals(&mut self, count: u64, total_ns: f64, min_ns: f64, max_ns: f64) {
        self.min_ns = match self.count {
            0 => min_ns,
            _ => self.min_ns.min(min_ns),
        };
        self.max_ns = self.max_ns.max(max_ns);
        self.count = self.count.saturating_add(count);
        self.total_ns += total_ns;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, TS)]
pub struct HistogramBucket {
    pub from_ns: f64,
    pub to_ns: f64,
    #[ts(type = "number")]
    pub count: u64,
}

/// Counts of durations, in eight buckets for each doubling of their ticks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub(crate) ns_per_tick: f64,
    /// Ordered by bucket, with no zero counts.
    pub(crate) counts: Vec<(u16, u64)>,
}

impl Histogram {
    /// The exponent and the three leading bits of the fraction of `ticks + 1` as a float.
    #[inline(always)]
    pub(crate) fn get_bucket_index(ticks: u64) -> u32 {
        ((ticks.saturating_add(1) as f64).to_bits() >> 49) as u32 - (1023 << 3)
    }

    pub(crate) fn get_lower_bound(bucket: u32) -> f64 {
        f64::from_bits(u64::from(bucket.min(64 << 3) + (1023 << 3)) << 49) - 1.0
    }

    pub(crate) fn add(&mut self, bucket: u16, count: u64) {
        // Buckets are rarely missing except in the tails, so this guess usually avoids the binary
        // search.
        let middle = self.counts.len() / 2;
        let middle_bucket = self.counts.get(middle).map_or(0, |entry| entry.0);
        let guess = (middle + usize::from(bucket)).wrapping_sub(middle_bucket.into());
        let found = match self.counts.get(guess) {
            Some(entry) if entry.0 == bucket => Ok(guess),
            _ => self.counts.binary_search_by_key(&bucket, |entry| entry.0),
        };
        match found {
            Ok(index) => self.counts[index].1 = self.counts[index].1.saturating_add(count),
            Err(index) => self.counts.insert(index, (bucket, count)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantile_error_is_at_most_one_eighth() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut ticks: Vec<u64> = (0..5000).map(|_| 20 << rng.u32(0..20)).collect();
        ticks.iter_mut().for_each(|t| *t += rng.u64(0..*t));
        let mut stats = Stats::default();
        ticks.iter().for_each(|&t| stats.add_span(t, 0.5));
        ticks.sort_unstable();
        for quantile in [0.01, 0.5, 0.99] {
            let exact = ticks[(quantile * 5000.0) as usize - 1] as f64 * 0.5;
            let found = stats.quantile_ns(quantile).unwrap();
            assert!((found / exact - 1.0).abs() <= 0.125, "{found} for {exact}");
        }
        assert_eq!(stats.quantile_ns(1.0), Some(stats.max_ns));
    }

    #[test]
    fn quantiles_of_empty_and_single_span_stats() {
        let mut stats = Stats::default();
        assert_eq!(stats.quantile_ns(0.5), None);
        stats.add_span(1000, 1.0);
        assert_eq!(stats.quantile_ns(0.5), Some(1000.0));
        assert_eq!(stats.quantile_ns(0.99), Some(1000.0));
    }
}
