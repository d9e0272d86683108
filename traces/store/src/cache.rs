//! A cache of one value for each type, which lets higher layers memoize what they derive from a
//! snapshot without the store knowing their types.

use std::any::{Any, TypeId};
use std::sync::OnceLock;

/// An append-only list. It holds a few entries, so a linear search suffices.
#[derive(Default)]
pub(crate) struct TypedCache(OnceLock<Box<Entry>>);

struct Entry {
    type_id: TypeId,
    /// Filled after the entry is linked, so that computing it can use the cache for other types.
    value: OnceLock<Box<dyn Any + Send + Sync>>,
    next: TypedCache,
}

impl TypedCache {
    pub fn get_or_compute<T: Send + Sync + 'static>(&self, compute: impl FnOnce() -> T) -> &T {
        let type_id = TypeId::of::<T>();
        let entry = self.0.get_or_init(|| {
            Box::new(Entry {
                type_id,
                value: OnceLock::new(),
                next: Self::default(),
            })
        });
        if entry.type_id != type_id {
            return entry.next.get_or_compute(compute);
        }
        let value = entry.value.get_or_init(|| Box::new(compute()));
        value
            .downcast_ref()
            .expect("an entry holds a value of its own type")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_computed_once_even_from_inside_another() {
        let cache = TypedCache::default();
        let outer = cache.get_or_compute(|| u64::from(*cache.get_or_compute(|| 7_u32)) + 1);
        assert_eq!(*outer, 8);
        assert_eq!(
            (
                *cache.get_or_compute(|| 0_u32),
                *cache.get_or_compute(|| 0_u64)
            ),
            (7, 8)
        );
    }
}
