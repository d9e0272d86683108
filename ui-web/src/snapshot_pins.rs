//! The snapshots that clients have pinned.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use parking_lot::Mutex;
use serde::Serialize;
use thunkscope_traces::{Snapshot, Store};
use ts_rs::TS;

use crate::handles::HandleTable;

/// The limit for pinned and for recently rendered snapshots, each. Every snapshot keeps spans alive
/// that the store has evicted.
const MAX_SNAPSHOTS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

pub(crate) struct PinnedSnapshot {
    store_id: u64,
    snapshot: Snapshot,
}

pub(crate) struct SnapshotPins {
    pub(crate) pinned: HandleTable<PinnedSnapshot>,
    /// The snapshots behind the latest live timelines, keyed by the end of their window. In a fast
    /// run, the store aggregates the visible spans before the user can freeze the view.
    recently_rendered: Mutex<VecDeque<(f64, PinnedSnapshot)>>,
}

impl SnapshotPins {
    pub(crate) fn new() -> Self {
        Self {
            pinned: HandleTable::new(MAX_SNAPSHOTS),
            recently_rendered: Mutex::default(),
        }
    }

    pub(crate) fn get(&self, store: &Store, id: u32) -> Option<Snapshot> {
        let pinned = self
            .pinned
            .get(id)
            .filter(|pinned| pinned.store_id == store.id())?;
        Some(pinned.snapshot.clone())
    }

    pub(crate) fn record_rendered(&self, store_id: u64, snapshot: Snapshot, end_ns: f64) {
        let mut rendered = self.recently_rendered.lock();
        rendered.push_front((end_ns, PinnedSnapshot { store_id, snapshot }));
        rendered.truncate(MAX_SNAPSHOTS.get());
    }

    pub(crate) fn pin_snapshot(&self, store: &Store, drawn_ns: Option<f64>) -> Hold {
        let rendered = self
            .recently_rendered
            .lock()
            .iter()
            .find(|(end_ns, pinned)| Some(*end_ns) == drawn_ns && pinned.store_id == store.id())
            .map(|(_, pinned)| pinned.snapshot.clone());
        let snapshot = rendered.unwrap_or_else(|| store.snapshot());
        Hold {
            at_ns: snapshot.totals().now_ns,
            held: self.pinned.insert(PinnedSnapshot {
                store_id: store.id(),
                snapshot,
            }),
        }
    }
}

#[derive(Serialize, TS)]
pub(crate) struct Hold {
    pub(crate) held: u32,
    pub(crate) at_ns: f64,
}
