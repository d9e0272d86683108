//! The locks and atomics of the wake-up protocols, which loom replaces in its tests.

#[cfg(feature = "loom")]
use loom::sync as inner;
#[cfg(not(feature = "loom"))]
use std::sync as inner;

use std::time::{Duration, Instant};

pub(crate) use inner::{MutexGuard, atomic};

/// A mutex without poisoning: a panic in a task fails the run, and shutting down still needs the locks.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(inner::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(inner::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

impl<T> Mutex<T> {
    /// For a lock that two threads each take millions of times a second. On contention the caller
    /// backs off, so that the other thread does a batch of operations with the data in its own
    /// cache.
    #[inline]
    pub(crate) fn lock_with_backoff(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|_| {
            back_off();
            self.lock()
        })
    }
}

/// Waits long enough for another thread to move a few dozen small transfers. Yields, since that
/// thread may need this core.
#[cold]
pub(crate) fn back_off() {
    const BACKOFF: Duration = Duration::from_micros(if cfg!(feature = "loom") { 0 } else { 2 });
    let start = Instant::now();
    while start.elapsed() < BACKOFF {
        yield_now();
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(inner::Condvar);

impl Condvar {
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0
            .wait(guard)
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> MutexGuard<'a, T> {
        self.0
            .wait_timeout(guard, timeout)
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .0
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[cfg(feature = "loom")]
pub(crate) use loom::thread::yield_now;
#[cfg(not(feature = "loom"))]
pub(crate) use std::thread::yield_now;

/// The wakers of the tasks that wait for the state under one lock to change.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Vec<std::task::Waker>);

impl Waiters {
    /// Registers `waker`. `None` is a non-blocking poll, and registers nothing.
    pub(crate) fn register_waker(&mut self, waker: Option<&std::task::Waker>) {
        if let Some(waker) = waker
            && !self.0.iter().any(|registered| registered.will_wake(waker))
        {
            self.0.push(waker.clone());
        }
    }

    /// Takes the waiters, to be woken once the lock is released.
    #[must_use]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    #[inline]
    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(std::task::Waker::wake);
    }
}
