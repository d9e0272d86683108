//! The built-in feeders and drainers, each on its own thread for the duration of a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use thunkscope_arrays::{StackedLeaf, format_device_key};
use thunkscope_hlo::Literal;
use thunkscope_model::{OUTFEED, ProgramInfo, ThunkId};
use thunkscope_runtime::{Drainer, Feeder, Leaf, Lent, TransferError};
use thunkscope_thunks::Program;

use crate::inputs::Feed;
use crate::shapes::get_array_shapes;

/// The longest that a rate-limited feeder sleeps before it rechecks its rate and its queue.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// From this size, copying a leaf into the queue takes longer than lending it.
const MIN_LENT_BYTES: usize = 4096;

const MAX_QUEUE_TRANSFERS: u64 = 256;
const MAX_QUEUE_BYTES: u64 = 32 << 20;

/// A capacity that keeps a feeder well ahead of the program without holding much memory.
pub fn default_queue_capacity(program: &ProgramInfo) -> u32 {
    let users = program
        .queues
        .iter()
        .flat_map(|queue| &queue.users)
        .map(|&(thunk, _)| &program.thunks[thunk]);
    let largest = users
        .map(|thunk| thunk.bytes_read.max(thunk.bytes_written))
        .fold(1, u64::max);
    (MAX_QUEUE_BYTES / largest).clamp(2, MAX_QUEUE_TRANSFERS) as u32
}

/// The consumer of the outfeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outfeed {
    /// The outfeed is drained and counted.
    #[default]
    Discarded,
    /// The outfeed is returned in [`crate::RepeatResult::outfeed`].
    Collected,
    /// Through [`thunkscope_recorder::Control::drain`].
    External,
}

/// Limits the send rate of the built-in feeders.
#[derive(Debug, Default)]
pub struct RateLimiter {
    /// Transfers per second, as `f64` bits; zero for no limit.
    rate: AtomicU64,
    max_burst_len: u32,
}

impl RateLimiter {
    pub fn with_rate(per_second: Option<f64>) -> Self {
        Self::with_bursts(per_second, 1)
    }

    /// The same rate on average, in bursts of random lengths.
    pub fn with_bursts(per_second: Option<f64>, max_burst_len: u32) -> Self {
        Self {
            rate: per_second.unwrap_or_default().to_bits().into(),
            max_burst_len,
        }
    }

    pub(crate) fn rate(&self) -> Option<f64> {
        Some(f64::from_bits(self.rate.load(Ordering::Relaxed))).filter(|&rate| rate > 0.0)
    }

    pub(crate) fn set_rate(&self, per_second: Option<f64>) {
        self.rate
            .store(per_second.unwrap_or_default().to_bits(), Ordering::Relaxed);
    }
}

/// Holds one token for each transfer that the rate allows and that has not been sent.
struct TokenBucket<'a> {
    rate_limiter: &'a RateLimiter,
    tokens: f64,
    last_refill: Instant,
    burst_remaining: u32,
    rng: fastrand::Rng,
}

impl TokenBucket<'_> {
    fn acquire_token(&mut self, feeder: &Feeder) {
        if self.burst_remaining == 0 && self.rate_limiter.rate().is_some() {
            self.burst_remaining = self.rng.u32(1..=self.rate_limiter.max_burst_len.max(1));
            let burst = f64::from(self.burst_remaining);
            while let Some(rate) = self.rate_limiter.rate().filter(|_| !feeder.is_closed()) {
                let elapsed = std::mem::replace(&mut self.last_refill, Instant::now()).elapsed();
                // Tokens are capped, so time lost to a full queue or a pause causes no catch-up
                // burst.
                self.tokens = (self.tokens + elapsed.as_secs_f64() * rate)
                    .min(burst + POLL_INTERVAL.as_secs_f64() * rate);
                if self.tokens >= burst {
                    self.tokens -= burst;
                    break;
                }
                std::thread::sleep(Duration::from_secs_f64(
                    ((burst - self.tokens) / rate).min(POLL_INTERVAL.as_secs_f64()),
                ));
            }
        }
        self.burst_remaining = self.burst_remaining.saturating_sub(1);
    }
}

fn iter_transfer_leaves(feed: &Feed, index: usize) -> impl Iterator<Item = Leaf<'_>> {
    feed.leaves.iter().map(move |leaf| Leaf {
        ty: leaf.ty,
        dims: &leaf.dims,
        bytes: leaf.get_transfer(index),
    })
}

/// One transfer of a feed, by index.
struct LentTransfer(Arc<Feed>, usize);

impl Lent for LentTransfer {
    fn leaves(&self) -> Vec<Leaf<'_>> {
        iter_transfer_leaves(&self.0, self.1).collect()
    }
}

/// Sends until the feed ends or the queue is closed.
pub(crate) fn run_feeder(mut feeder: Feeder, feed: &Arc<Feed>, rate_limiter: &RateLimiter) {
    let mut bucket = TokenBucket {
        rate_limiter,
        tokens: 1.0,
        last_refill: Instant::now(),
        burst_remaining: 0,
        rng: fastrand::Rng::with_seed(1),
    };
    let transfer_count = feed.leaves.first().map_or(1, |leaf| leaf.transfer_count);
    let mut leaves = Vec::new();
    feeder.set_target_thunk(feed.target_thunk);
    for index in (0..transfer_count).cycle().take(if feed.is_cyclic {
        usize::MAX
    } else {
        transfer_count
    }) {
        bucket.acquire_token(&feeder);
        leaves.clear();
        leaves.extend(iter_transfer_leaves(feed, index));
        let sent = match leaves.iter().any(|leaf| leaf.bytes.len() >= MIN_LENT_BYTES) {
            true => feeder.lend(LentTransfer(Arc::clone(feed), index)),
            false => feeder.send(&leaves),
        };
        // The queue has reported a wrong shape, and every transfer of a stack has the same.
        if let Err(TransferError::Closed | TransferError::WrongShape { .. }) = sent {
            return;
        }
    }
}

/// Receives until the queue is closed, and returns the leaves under their keys in a file.
pub(crate) fn run_drainer(
    mut drainer: Drainer,
    program: &Program,
    device: u16,
) -> Vec<(String, Literal)> {
    let users = &program.info().queues[OUTFEED].users;
    let empty = |shape: thunkscope_hlo::ArrayShape| StackedLeaf {
        ty: shape.ty,
        dims: shape.dims.to_vec(),
        transfer_count: 0,
        bytes: Vec::new(),
    };
    let create_stacks = |&(thunk, _): &(ThunkId, _)| {
        get_array_shapes(program, &program.thunks()[thunk].operands)
            .into_iter()
            .map(empty)
            .collect()
    };
    let mut stacks: Vec<Vec<StackedLeaf>> = users.iter().map(create_stacks).collect();
    while let Ok(transfer) = drainer.receive() {
        let user = users.partition_point(|&(thunk, _)| thunk < transfer.thunk);
        for (stack, leaf) in stacks[user].iter_mut().zip(&transfer.leaves) {
            stack.transfer_count += 1;
            stack.bytes.extend_from_slice(leaf.bytes());
        }
    }
    let named = users.iter().zip(stacks).flat_map(|(&(thunk, _), stacks)| {
        let prefix = if users.len() > 1 {
            format!("{}/", program.thunks()[thunk].name)
        } else {
            String::new()
        };
        let key = move |index| {
            format_device_key(
                &format!("{prefix}leaf{index}"),
                device,
                program.device_count(),
            )
        };
        stacks
            .into_iter()
            .enumerate()
            .map(move |(index, stack)| (key(index), stack.into_literal()))
    });
    named.collect()
}
