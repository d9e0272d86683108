//! The rendezvous at which the devices of a collective synchronize and exchange their payloads.

use std::sync::Arc;
use std::task::Waker;

use thunkscope_backend::KernelId;
use thunkscope_model::ThunkId;

use crate::sync::{Mutex, Waiters};

/// Devices rendezvous if they run the same exchange on the same channel, as in XLA, even from
/// different instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RendezvousKey {
    pub(crate) kernel: KernelId,
    pub(crate) stage: usize,
    pub(crate) channel: Option<u64>,
    /// Asynchronous collectives can be reordered, so each matches only the same thunk on other
    /// devices.
    pub(crate) async_thunk: Option<ThunkId>,
    /// The group's first member, which distinguishes the groups of one exchange.
    pub(crate) group: u32,
}

#[derive(Default)]
struct Arrivals {
    payloads: Vec<(u16, Arc<Vec<u8>>)>,
    waiters: Waiters,
}

pub(crate) struct RendezvousState {
    key: RendezvousKey,
    members: Vec<u16>,
    arrivals: Mutex<Arrivals>,
}

impl RendezvousState {
    /// Each member's payload, in order of arrival, once all have arrived.
    pub(crate) fn poll_payloads(&self, waker: Option<&Waker>) -> Option<Vec<(u16, Arc<Vec<u8>>)>> {
        let mut arrivals = self.arrivals.lock();
        if arrivals.payloads.len() < self.members.len() {
            arrivals.waiters.register_waker(waker);
            return None;
        }
        Some(arrivals.payloads.clone())
    }
}

struct PendingRendezvous {
    state: Arc<RendezvousState>,
    /// The devices that have arrived, each with its thunk.
    arrived: Vec<(u16, ThunkId)>,
}

#[derive(Default)]
pub(crate) struct Rendezvous {
    pending: Mutex<Vec<PendingRendezvous>>,
}

impl Rendezvous {
    pub(crate) fn arrive(
        &self,
        key: RendezvousKey,
        members: &[u32],
        device: u16,
        thunk: ThunkId,
        payload: Vec<u8>,
    ) -> Arc<RendezvousState> {
        let mut pending = self.pending.lock();
        let position = pending
            .iter()
            .position(|pending| pending.state.key == key)
            .unwrap_or_else(|| {
                let members = members.iter().map(|&member| member as u16).collect();
                pending.push(PendingRendezvous {
                    state: Arc::new(RendezvousState {
                        key,
                        members,
                        arrivals: Mutex::default(),
                    }),
                    arrived: Vec::new(),
                });
                pending.len() - 1
            });
        pending[position].arrived.push((device, thunk));
        let state = Arc::clone(&pending[position].state);
        let mut arrivals = state.arrivals.lock();
        arrivals.payloads.push((device, Arc::new(payload)));
        let is_complete = arrivals.payloads.len() == state.members.len();
        let waiters = if is_complete {
            pending.swap_remove(position);
            arrivals.waiters.take()
        } else {
            Waiters::default()
        };
        drop(arrivals);
        drop(pending);
        waiters.wake();
        state
    }

    /// The arrived and the missing ranks of the rendezvous in which `thunk` waits on `device`.
    pub(crate) fn get_arrived_and_missing_ranks(
        &self,
        device: u16,
        thunk: ThunkId,
    ) -> Option<(Vec<u16>, Vec<u16>)> {
        let pending = self.pending.lock();
        let pending = pending
            .iter()
            .find(|pending| pending.arrived.contains(&(device, thunk)))?;
        Some(
            pending
                .state
                .members
                .iter()
                .partition(|&&member| pending.arrived.iter().any(|&(rank, _)| rank == member)),
        )
    }

    pub(crate) fn clear(&self) {
        self.pending.lock().clear();
    }
}
