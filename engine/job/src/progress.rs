//! The progress of a load, shared between threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Lets another thread observe the seeding of a job's inputs, and cancel it.
#[derive(Default)]
pub struct LoadProgress {
    seeded_bytes: AtomicU64,
    cancelled: AtomicBool,
}

impl LoadProgress {
    pub fn get_seeded_bytes(&self) -> u64 {
        self.seeded_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn set_seeded_bytes(&self, byte_count: u64) {
        self.seeded_bytes.store(byte_count, Ordering::Relaxed);
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }
}
