//! The state that every view shows.

use serde::Serialize;
use thunkscope_recorder::Breakpoint;
use thunkscope_traces::views::Status;
use thunkscope_traces::{ModuleEntry, Snapshot, Store, Workbench, WorkbenchStage, query_status};
use ts_rs::TS;

use crate::rate_limit::StateChange;

#[derive(PartialEq, Serialize, TS)]
pub(crate) struct WorkbenchState {
    modules: Vec<ModuleEntry>,
    stage: StageState,
}

#[derive(PartialEq, Serialize, TS)]
#[serde(tag = "is", rename_all = "kebab-case")]
enum StageState {
    Choosing,
    Loading { module: String },
    LoadFailed { module: String, message: String },
    Ready(Box<SessionState>),
}

#[derive(PartialEq, Serialize, TS)]
struct SessionState {
    /// The store's id, which differs for each loaded program.
    #[ts(type = "number")]
    store: u64,
    /// Changes when the result of any query may have changed.
    #[ts(type = "number")]
    revision: u64,
    status: Status,
    /// Absent for a recording.
    steering: Option<ControlState>,
}

#[derive(PartialEq, Serialize, TS)]
struct ControlState {
    breakpoints: Vec<Breakpoint>,
    infeed_rate: Option<f64>,
}

impl WorkbenchState {
    /// Returns the state and the snapshot that its status comes from.
    pub(crate) fn capture(workbench: &dyn Workbench) -> (Self, Option<Snapshot>) {
        let mut snapshot = None;
        let stage = match workbench.get_state() {
            WorkbenchStage::SelectingModule => StageState::Choosing,
            WorkbenchStage::Loading { module } => StageState::Loading { module },
            WorkbenchStage::LoadFailed { module, message } => {
                StageState::LoadFailed { module, message }
            }
            WorkbenchStage::Ready(session) => StageState::Ready(Box::new(SessionState {
                store: session.store.id(),
                revision: session.store.revision(),
                status: query_status(snapshot.insert(session.store.snapshot())),
                steering: session.control.map(|control| ControlState {
                    breakpoints: control.breakpoints(),
                    infeed_rate: control.infeed_rate(),
                }),
            })),
        };
        let modules = workbench.list_modules();
        (Self { modules, stage }, snapshot)
    }

    pub(crate) fn is_for_store(&self, store: &Store) -> bool {
        matches!(&self.stage, StageState::Ready(session) if session.store == store.id())
    }

    pub(crate) fn classify_change(&self, last_sent: &Self) -> StateChange {
        if self == last_sent {
            return StateChange::Unchanged;
        }
        let (StageState::Ready(new), StageState::Ready(old)) = (&self.stage, &last_sent.stage)
        else {
            return StateChange::Transition;
        };
        let is_transition = new.store != old.store
            || new.steering != old.steering
            || new.status.phase != old.status.phase
            || new.status.pause != old.status.pause;
        if is_transition {
            StateChange::Transition
        } else if new.status.spans != old.status.spans {
            StateChange::Progress
        } else {
            StateChange::Clock
        }
    }
}
