//! The table of current waits. Every wait of a task or host thread is registered here, so that it
//! can be displayed, cancelled and checked for deadlock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Instant;

use thunkscope_recorder::Wait;

use crate::sync::{Mutex, back_off};

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub(crate) device: u16,
    /// Whether the waiter is a feeder or drainer, as opposed to a task of the run.
    pub(crate) on_host: bool,
    pub(crate) wait: Wait,
}

#[derive(Default)]
pub(crate) struct WaitTable {
    entries: Mutex<Vec<(u64, Waiter, Waker)>>,
    next_entry_id: AtomicU64,
}

struct WaitGuard<'a> {
    table: &'a WaitTable,
    entry_id: u64,
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.table
            .entries
            .lock()
            .retain(|entry| entry.0 != self.entry_id);
    }
}

impl WaitTable {
    /// Waits until `poll` returns `Some`. It is called again after [`Self::wake_all`], and must
    /// otherwise register the waker with the resource that it waits for.
    pub(crate) async fn wait_until<T>(
        &self,
        waiter: Waiter,
        mut poll: impl FnMut(Option<&Waker>) -> Option<T>,
    ) -> T {
        // Most short waits never enter the table.
        back_off();
        if let Some(result) = poll(None) {
            return result;
        }
        let entry = WaitGuard {
            table: self,
            entry_id: self.next_entry_id.fetch_add(1, Ordering::Relaxed),
        };
        let mut waiter = Some(waiter);
        poll_fn(|context| {
            if let Some(waiter) = waiter.take() {
                self.entries
                    .lock()
                    .push((entry.entry_id, waiter, context.waker().clone()));
            }
            poll(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) fn wake_all(&self) {
        let wakers: Vec<Waker> = self
            .entries
            .lock()
            .iter()
            .map(|entry| entry.2.clone())
            .collect();
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn list_waiters(&self) -> Vec<Waiter> {
        self.entries
            .lock()
            .iter()
            .map(|entry| entry.1.clone())
            .collect()
    }
}

/// Tracks whether a feeder or drainer is runnable or blocked.
#[derive(Default)]
pub(crate) struct HostActivity {
    /// Odd while the thread is blocked. The waker makes it even immediately, not when the thread
    /// next runs.
    epoch: AtomicU64,
}

impl HostActivity {
    /// If the thread is blocked, an epoch that changes as soon as it is woken.
    pub(crate) fn get_blocked_epoch(&self) -> Option<u64> {
        Some(self.epoch.load(Ordering::SeqCst)).filter(|epoch| epoch % 2 == 1)
    }

    fn mark_awake(&self) {
        // An error only means that the thread was already awake.
        let _ = self
            .epoch
            .try_update(Ordering::SeqCst, Ordering::SeqCst, |epoch| {
                (epoch % 2 == 1).then_some(epoch + 1)
            });
    }
}

struct HostWaker {
    thread: Thread,
    woken: AtomicBool,
    activity: Arc<HostActivity>,
    /// Keeps "not woken yet, so blocked" and "woken, so awake" from interleaving.
    transition: Mutex<()>,
}

impl Wake for HostWaker {
    fn wake(self: Arc<Self>) {
        let transition = self.transition.lock();
        self.woken.store(true, Ordering::SeqCst);
        self.activity.mark_awake();
        drop(transition);
        self.thread.unpark();
    }
}

/// Blocks a host thread on `future`. `None` once `deadline` has passed.
pub(crate) fn block_on<T>(
    activity: &Arc<HostActivity>,
    deadline: Option<Instant>,
    future: impl Future<Output = T>,
) -> Option<T> {
    let host = Arc::new(HostWaker {
        thread: std::thread::current(),
        woken: AtomicBool::new(false),
        activity: Arc::clone(activity),
        transition: Mutex::default(),
    });
    let waker = Waker::from(Arc::clone(&host));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        while !host.woken.swap(false, Ordering::SeqCst) {
            match deadline {
                // A thread with a deadline wakes without help, so it never counts as blocked.
                Some(deadline) => {
                    std::thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
                }
                None => {
                    let transition = host.transition.lock();
                    if !host.woken.load(Ordering::SeqCst) {
                        activity.epoch.fetch_or(1, Ordering::SeqCst);
                        drop(transition);
                        std::thread::park();
                    }
                }
            }
        }
    }
}
