//! The latest state, and the channel that publishes it.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::{Stream, stream};
use thunkscope_traces::{Snapshot, Store, Workbench};
use tokio::sync::{Notify, watch};

use crate::error::ApiError;
use crate::state::WorkbenchState;

pub(crate) struct StateUpdate {
    pub(crate) state: WorkbenchState,
    pub(crate) json: String,
    snapshot: Option<Snapshot>,
}

impl StateUpdate {
    pub(crate) fn capture(workbench: &dyn Workbench) -> Result<Self, ApiError> {
        let (state, snapshot) = WorkbenchState::capture(workbench);
        Ok(Self {
            json: serde_json::to_string(&state).map_err(ApiError::internal)?,
            state,
            snapshot,
        })
    }

    /// Returns `None` if this update is not for `store`, because another program has been loaded
    /// since.
    pub(crate) fn get_snapshot_for(&self, store: &Store) -> Option<Snapshot> {
        self.snapshot
            .clone()
            .filter(|_| self.state.is_for_store(store))
    }
}

#[derive(Default)]
pub(crate) struct UpdateChannel {
    pub(crate) latest: watch::Sender<Option<Arc<StateUpdate>>>,
    pub(crate) poll_requested: Notify,
}

impl UpdateChannel {
    /// Triggers a poll of the workbench without waiting for the period to end.
    pub(crate) fn request_poll(&self) {
        self.poll_requested.notify_one();
    }

    /// Yields the latest update, and then the latest one each time the previous has been consumed.
    pub(crate) fn subscribe(&self) -> Pin<Box<impl Stream<Item = Arc<StateUpdate>> + use<>>> {
        let mut updates = self.latest.subscribe();
        updates.mark_changed();
        self.request_poll();
        Box::pin(stream::unfold(updates, async |mut updates| {
            updates.changed().await.ok()?;
            let update = updates.wait_for(Option::is_some).await.ok()?.clone()?;
            Some((update, updates))
        }))
    }
}
