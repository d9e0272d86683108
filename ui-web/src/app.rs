//! The state shared by all requests.

use std::sync::Arc;

use axum::extract::State;
use thunkscope_recorder::Control;
use thunkscope_traces::{TraceSession, Workbench};
use tokio::runtime::Handle;

use crate::body::ByteBudget;
use crate::error::ApiError;
use crate::feed_state::FeedState;
use crate::pool::WorkerPools;
use crate::recording_files::Recordings;
use crate::snapshot_pins::SnapshotPins;
use crate::updates::UpdateChannel;

/// The total size of the query responses that wait in memory for their clients.
const RESPONSE_BUDGET_BYTES: u64 = 64 << 20;

pub(crate) struct AppState {
    pub(crate) workbench: Arc<dyn Workbench>,
    pub(crate) updates: UpdateChannel,
    pub(crate) pins: SnapshotPins,
    pub(crate) recordings: Recordings,
    pub(crate) feeds: FeedState,
    pub(crate) pools: WorkerPools,
    pub(crate) response_budget: ByteBudget,
}

pub(crate) type Routes = axum::Router<Arc<AppState>>;
pub(crate) type AppExtractor = State<Arc<AppState>>;

impl AppState {
    pub(crate) fn new(workbench: Arc<dyn Workbench>, feed_runtime: Handle) -> Self {
        Self {
            workbench,
            updates: UpdateChannel::default(),
            pins: SnapshotPins::new(),
            recordings: Recordings::new(),
            feeds: FeedState::new(feed_runtime),
            pools: WorkerPools::new(),
            response_budget: ByteBudget::new(RESPONSE_BUDGET_BYTES),
        }
    }

    pub(crate) fn get_session(&self) -> Result<TraceSession, ApiError> {
        let session = self.workbench.get_session();
        session.ok_or_else(|| ApiError::Conflict("no program is loaded".into()))
    }

    pub(crate) fn get_control(&self) -> Result<Arc<dyn Control>, ApiError> {
        let control = self.get_session()?.control;
        control.ok_or_else(|| ApiError::Conflict("this is a recording; nothing runs".into()))
    }
}
