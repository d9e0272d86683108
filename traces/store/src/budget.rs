//! One limit on the memory that the stores of a trace retain besides their totals.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A holder of data that can be dropped or coarsened without changing any total.
pub(crate) trait Shrinkable: Send + Sync {
    /// The bytes charged to the budget, or `None` if shrinking can free nothing more.
    fn get_reclaimable_bytes(&self) -> Option<usize>;

    /// Halves the retention limits, and reports the new size with [`MemoryBudget::update`].
    fn shrink(&self);
}

pub(crate) struct MemoryBudget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    members: Mutex<Vec<Weak<dyn Shrinkable>>>,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            members: Mutex::default(),
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }

    pub fn add_member(&self, member: Weak<dyn Shrinkable>) {
        self.members.lock().push(member);
    }

    /// Replaces a member's charge of `old_bytes` with `new_bytes`.
    pub fn update(&self, old_bytes: usize, new_bytes: usize) {
        let difference = new_bytes.wrapping_sub(old_bytes);
        self.used_bytes.fetch_add(difference, Ordering::Relaxed);
    }

    /// Shrinks the largest member until the total is within the limit, so that a small program keeps
    /// its spans beside a large one. The caller must hold no member's lock.
    pub fn enforce_limit(&self) {
        if self.used_bytes() <= self.limit_bytes {
            return;
        }
        let mut members = self.members.lock();
        while self.used_bytes() > self.limit_bytes {
            let mut largest: Option<(usize, Arc<dyn Shrinkable>)> = None;
            members.retain(|member| {
                let sized = (member.upgrade())
                    .and_then(|member| Some((member.get_reclaimable_bytes()?, member)));
                let is_shrinkable = sized.is_some();
                largest = largest.take().into_iter().chain(sized).max_by_key(|m| m.0);
                is_shrinkable
            });
            let Some((_, member)) = largest else { return };
            member.shrink();
        }
    }
}
