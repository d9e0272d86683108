//! What the infeed and outfeed routes share between requests.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use thunkscope_model::Direction;
use tokio::runtime::Handle;

use crate::body::ByteBudget;
use crate::pool::WorkerPool;

pub(crate) const MAX_TRANSFER_BYTES: u64 = 1 << 30;
/// The total size of the infeed transfers that are being received or wait for the queue.
const INFEED_BUDGET_BYTES: u64 = 4 * MAX_TRANSFER_BYTES;

/// The longest time that a drain keeps waiting after its client has disconnected.
pub(crate) const DRAIN_POLL_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct FeedState {
    pub(crate) undelivered: UndeliveredTransfers,
    pub(crate) infeed_budget: ByteBudget,
    /// For each device, the pools of its infeed and its outfeed. A queue serves one request at a
    /// time, and a blocked queue must not delay another.
    pools: Mutex<HashMap<u16, [WorkerPool; 2]>>,
    runtime: Handle,
}

impl FeedState {
    /// Waits on queues use the blocking threads of `runtime`.
    pub(crate) fn new(runtime: Handle) -> Self {
        Self {
            undelivered: UndeliveredTransfers::default(),
            infeed_budget: ByteBudget::new(INFEED_BUDGET_BYTES),
            pools: Mutex::default(),
            runtime,
        }
    }

    pub(crate) fn get_pool(&self, device: u16, direction: Direction) -> WorkerPool {
        let mut pools = self.pools.lock();
        let [infeed, outfeed] = pools
            .entry(device)
            .or_insert_with(|| [(); 2].map(|()| WorkerPool::with_runtime(1, self.runtime.clone())));
        match direction {
            Direction::Infeed => infeed.clone(),
            Direction::Outfeed => outfeed.clone(),
        }
    }
}

/// Transfers dequeued from the outfeed, by store id and device. A transfer whose client
/// disconnected is buffered here for the next client.
#[derive(Default)]
pub(crate) struct UndeliveredTransfers(Mutex<HashMap<(u64, u16), Transfers>>);

pub(crate) type Transfers = VecDeque<Vec<u8>>;

impl UndeliveredTransfers {
    pub(crate) fn push(&self, queue_key: (u64, u16), transfer: Vec<u8>) {
        self.0
            .lock()
            .entry(queue_key)
            .or_default()
            .push_back(transfer);
    }

    pub(crate) fn pop(&self, queue_key: (u64, u16)) -> Option<Vec<u8>> {
        self.0.lock().get_mut(&queue_key)?.pop_front()
    }
}
