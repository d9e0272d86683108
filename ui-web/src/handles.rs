//! Server-side objects that clients refer to by id and may never release.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use lru::LruCache;
use parking_lot::Mutex;

/// Assigns an id to each item. At capacity, an insertion evicts the least recently used item.
pub(crate) struct HandleTable<T> {
    next_id: AtomicU32,
    items: Mutex<LruCache<u32, Arc<T>>>,
}

impl<T> HandleTable<T> {
    pub(crate) fn new(capacity: NonZeroUsize) -> Self {
        Self {
            next_id: AtomicU32::new(1),
            items: Mutex::new(LruCache::new(capacity)),
        }
    }

    pub(crate) fn insert(&self, item: T) -> u32 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.items.lock().put(id, Arc::new(item));
        id
    }

    pub(crate) fn get(&self, id: u32) -> Option<Arc<T>> {
        self.items.lock().get(&id).cloned()
    }

    pub(crate) fn remove(&self, id: u32) {
        self.items.lock().pop(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_item_is_evicted() {
        let table = HandleTable::new(NonZeroUsize::new(2).unwrap());
        let (used, idle) = (table.insert("used"), table.insert("idle"));
        assert_eq!(table.get(used).as_deref(), Some(&"used"));
        let new = table.insert("new");
        let is_present = [used, idle, new].map(|id| table.get(id).is_some());
        assert_eq!(is_present, [true, false, true]);
    }
}
