//! Streams, leased by priority from a pool per device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{BorrowInfo, HeldStream, Priority, StreamPurpose, clock};

use crate::sync::{Mutex, Waiters};

/// The device, priority and purpose of a stream borrow.
#[derive(Clone, Copy, Debug)]
pub struct StreamRequest {
    pub device: u16,
    pub priority: Priority,
    pub purpose: StreamPurpose,
    pub thunk: Option<ThunkId>,
}

/// Identifies one of the sessions that share a pool.
pub(crate) type SessionId = u64;

/// A leased stream.
struct Lease {
    session_id: SessionId,
    held: HeldStream,
    /// Set once the stream has been [parked](Stream::park): the tick at which it was unparked, or
    /// zero while it is parked.
    in_use_since: Option<Arc<AtomicU64>>,
}

#[derive(Default)]
struct DevicePool {
    /// One stack for each priority.
    idle: [Vec<u32>; Priority::ALL.len()],
    created_count: u32,
    leased: Vec<Lease>,
    waiters: Waiters,
}

/// A pool of streams. Sessions that share one share its cap.
#[derive(Default)]
pub struct StreamPool {
    cap: Option<usize>,
    devices: Mutex<Vec<DevicePool>>,
}

impl StreamPool {
    /// With `cap`, at most that many streams of a device are leased at once.
    pub fn new(cap: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            cap,
            devices: Mutex::default(),
        })
    }

    pub fn cap(&self) -> Option<usize> {
        self.cap
    }

    /// Returns `None` if the pool is at its cap.
    pub fn try_borrow(self: &Arc<Self>, request: StreamRequest) -> Option<Stream> {
        self.poll_borrow(0, request, clock::now(), None)
    }

    pub(crate) fn poll_borrow(
        self: &Arc<Self>,
        session_id: SessionId,
        request: StreamRequest,
        since: u64,
        waker: Option<&Waker>,
    ) -> Option<Stream> {
        self.borrow_with_reserve(0, session_id, request, since, waker)
    }

    /// Borrows a stream only if `reserved_count` more could be borrowed afterwards.
    pub(crate) fn borrow_with_reserve(
        self: &Arc<Self>,
        reserved_count: usize,
        session_id: SessionId,
        request: StreamRequest,
        since: u64,
        waker: Option<&Waker>,
    ) -> Option<Stream> {
        let mut devices = self.devices.lock();
        let device = usize::from(request.device);
        if devices.len() <= device {
            devices.resize_with(device + 1, DevicePool::default);
        }
        let pool = &mut devices[device];
        if self
            .cap
            .is_some_and(|cap| pool.leased.len() + reserved_count >= cap)
        {
            pool.waiters.register_waker(waker);
            return None;
        }
        let stream = pool.idle[request.priority as usize]
            .pop()
            .unwrap_or_else(|| {
                pool.created_count += 1;
                pool.created_count - 1
            });
        let borrow = BorrowInfo {
            stream,
            priority: request.priority,
            purpose: request.purpose,
        };
        let held = HeldStream {
            borrow,
            thunk: request.thunk,
            since,
            pending: 1,
        };
        pool.leased.push(Lease {
            session_id,
            held: held.clone(),
            in_use_since: None,
        });
        Some(Stream {
            pool: Arc::clone(self),
            device: request.device,
            held,
            in_use_since: None,
            failed: false,
        })
    }

    /// The leased streams of `device`, each with its session.
    pub(crate) fn list_leased(&self, device: u16) -> Vec<(SessionId, HeldStream)> {
        let in_use = |lease: &Lease| {
            let mut held = lease.held.clone();
            if let Some(since) = &lease.in_use_since {
                held.since = Some(since.load(Ordering::Relaxed)).filter(|&since| since > 0)?;
            }
            Some((lease.session_id, held))
        };
        let devices = self.devices.lock();
        let leases = devices.get(usize::from(device)).map(|pool| &pool.leased);
        leases.into_iter().flatten().filter_map(in_use).collect()
    }
}

/// A borrowed stream. Dropping it releases it without waiting for its work.
pub struct Stream {
    pool: Arc<StreamPool>,
    device: u16,
    pub(crate) held: HeldStream,
    in_use_since: Option<Arc<AtomicU64>>,
    failed: bool,
}

impl Stream {
    /// The stream's id, from zero on each device. A stream's priority never changes.
    pub fn id(&self) -> u32 {
        self.held.borrow.stream
    }

    /// Prevents the pool from reusing this stream.
    pub fn mark_failed(&mut self) {
        self.failed = true;
    }

    /// Reports the stream as released but leaves it with its borrower, who can unpark it without a
    /// lock. Returns `false` if the pool has a cap: another borrower may need the stream, so it
    /// must be dropped.
    #[inline]
    pub(crate) fn park(&mut self) -> bool {
        match &self.in_use_since {
            Some(since) => since.store(0, Ordering::Relaxed),
            None if self.pool.cap.is_some() => return false,
            None => {
                let mut devices = self.pool.devices.lock();
                let mut leases = devices[usize::from(self.device)].leased.iter_mut();
                if let Some(lease) = leases.find(|lease| lease.held.borrow == self.held.borrow) {
                    self.in_use_since = Some(Arc::clone(lease.in_use_since.insert(Arc::default())));
                }
            }
        }
        true
    }

    #[inline]
    pub(crate) fn unpark(&self, now: u64) {
        if let Some(since) = &self.in_use_since {
            since.store(now, Ordering::Relaxed);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut devices = self.pool.devices.lock();
        let pool = &mut devices[usize::from(self.device)];
        pool.leased
            .retain(|lease| lease.held.borrow != self.held.borrow);
        if !self.failed {
            pool.idle[self.held.borrow.priority as usize].push(self.id());
        }
        let waiters = pool.waiters.take();
        drop(devices);
        waiters.wake();
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;

    fn make_request(device: u16, priority: Priority) -> StreamRequest {
        StreamRequest {
            device,
            priority,
            purpose: StreamPurpose::Async,
            thunk: None,
        }
    }

    #[test]
    fn released_stream_is_reused_only_at_same_priority() {
        let pool = StreamPool::new(None);
        let first = pool
            .try_borrow(make_request(0, Priority::Highest))
            .unwrap()
            .id();
        assert_ne!(
            pool.try_borrow(make_request(0, Priority::Default))
                .unwrap()
                .id(),
            first
        );
        assert_eq!(
            pool.try_borrow(make_request(0, Priority::Highest))
                .unwrap()
                .id(),
            first
        );
    }

    #[test]
    fn cap_limits_leased_streams_per_device() {
        let pool = StreamPool::new(Some(1));
        let held = pool.try_borrow(make_request(0, Priority::Default)).unwrap();
        assert!(
            pool.try_borrow(make_request(0, Priority::Highest))
                .is_none()
        );
        assert!(
            pool.try_borrow(make_request(1, Priority::Default))
                .is_some()
        );
        drop(held);
        assert!(
            pool.try_borrow(make_request(0, Priority::Highest))
                .is_some()
        );
    }

    #[test]
    fn parked_stream_is_leased_only_while_unparked() {
        let request = make_request(0, Priority::Default);
        assert!(!StreamPool::new(Some(2)).try_borrow(request).unwrap().park());
        let pool = StreamPool::new(None);
        let mut stream = pool.try_borrow(request).unwrap();
        assert!(stream.park() && pool.list_leased(0).is_empty());
        stream.unpark(7);
        assert_eq!(pool.list_leased(0)[0].1.since, 7);
        assert!(stream.park() && pool.list_leased(0).is_empty());
    }

    #[test]
    fn failed_stream_is_not_reused() {
        let pool = StreamPool::new(None);
        let mut stream = pool.try_borrow(make_request(0, Priority::Default)).unwrap();
        let failed = stream.id();
        stream.mark_failed();
        drop(stream);
        assert_ne!(
            pool.try_borrow(make_request(0, Priority::Default))
                .unwrap()
                .id(),
            failed
        );
    }
}
