//! The UI state, and the snapshot that is on the screen.

pub mod control;
mod input;
mod prompt;
mod thunks;
pub mod timeline;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use ratatui::layout::Rect;
use thunkscope_model::{ThunkId, ValueId};
use thunkscope_recorder::{BufferSummary, Control, ControlError};
use thunkscope_traces::views::{Phase, Status, ThunkQuery, TimeWindow};
use thunkscope_traces::{
    ScriptConsole, Snapshot, TraceSession, Workbench, WorkbenchStage, query_status,
};

use crate::tab::Tab;
use crate::widgets::{PaneStates, RenderedFrame};

pub use prompt::Prompt;
pub use timeline::{RenderedTimeline, TimelineRow, Viewport};

/// The duration of a live run that the charts show.
const LIVE_WINDOW_NS: f64 = 10e9;
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// The content between the header and the footer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Page {
    Tab(Tab),
    Thunk(ThunkId),
    Help,
    Modules,
}

/// One snapshot of one store. Every panel of a frame draws from the same snapshot.
pub struct FrameContext {
    pub session: TraceSession,
    /// The store's snapshot at the last refresh.
    latest: Snapshot,
    revision: u64,
    /// `latest`, or `latest` rewound to an earlier time.
    pub snapshot: Snapshot,
    pub status: Status,
    /// The time at which the user froze the view.
    pub frozen_at_ns: Option<f64>,
    /// The device whose buffers are inspected, if not the one that paused.
    pub device: Option<u16>,
    buffer_cache: RefCell<HashMap<(u16, ValueId), Result<BufferSummary, ControlError>>>,
}

impl FrameContext {
    fn new(session: TraceSession) -> Self {
        let revision = session.store.revision();
        let latest = session.store.snapshot();
        Self {
            session,
            revision,
            status: query_status(&latest),
            snapshot: latest.clone(),
            latest,
            frozen_at_ns: None,
            device: None,
            buffer_cache: RefCell::default(),
        }
    }

    pub fn control(&self) -> Option<&dyn Control> {
        self.session.control.as_deref()
    }

    pub fn is_live(&self) -> bool {
        let ended = matches!(self.status.phase, Phase::Finished | Phase::Failed);
        self.control().is_some() && !ended
    }

    /// The time window that charts cover: the last seconds of a live run, or all of a finished one.
    pub fn get_window(&self, pixels: usize) -> TimeWindow {
        let end_ns = self.frozen_at_ns.unwrap_or(self.status.now_ns);
        let length = if self.is_live() {
            LIVE_WINDOW_NS
        } else {
            f64::MAX
        };
        TimeWindow {
            start_ns: self.status.start_ns.max(end_ns - length).min(end_ns),
            end_ns,
            pixels: pixels.max(1) as u32,
        }
    }

    fn freeze(&mut self) {
        if self.is_live() {
            self.frozen_at_ns.get_or_insert(self.status.now_ns);
        }
    }

    fn follow_latest(&mut self) {
        let old = std::mem::replace(self, Self::new(self.session.clone()));
        self.device = old.device;
        let get_state_key = |context: &Self| (context.status.pause, context.status.spans.emitted);
        if get_state_key(self) == get_state_key(&old) {
            self.buffer_cache = old.buffer_cache;
        }
    }

    /// Moves the view by `steps` fiftieths of the total duration. A step past the end unfreezes it.
    fn seek_by_steps(&mut self, steps: isize) {
        let (start, end) = (self.status.start_ns, self.status.end_ns);
        let target_ns = self.frozen_at_ns.unwrap_or(end) + steps as f64 * (end - start) / 50.0;
        if target_ns >= end {
            return self.follow_latest();
        }
        self.frozen_at_ns = Some(target_ns.max(start));
        self.snapshot = self.latest.at_time(target_ns.max(start));
        self.status = query_status(&self.snapshot);
    }
}

/// The screen that corresponds to the workbench's state.
pub enum ScreenState {
    ModulePicker,
    Loading(String),
    LoadFailed { module: String, message: String },
    Ready(Box<FrameContext>),
}

impl ScreenState {
    pub fn context(&self) -> Option<&FrameContext> {
        match self {
            Self::Ready(context) => Some(context),
            _ => None,
        }
    }

    fn context_mut(&mut self) -> Option<&mut FrameContext> {
        match self {
            Self::Ready(context) => Some(context),
            _ => None,
        }
    }
}

/// The result of a key press: a confirmation, or the reason that nothing happened.
type ActionResult = Result<String, String>;

/// UI state for one program, reset when another module is selected.
#[derive(Default)]
pub struct ViewState {
    pub tab: Tab,
    /// Pages that cover the tab; the last is shown.
    pub page_stack: Vec<Page>,
    pub panes: HashMap<Page, PaneStates>,
    /// `locate` is the selected thunk, which the cursor tracks as the order changes.
    pub thunk_query: ThunkQuery,
    pub viewport: Viewport,
    /// The page that was opened on the paused thunk; it advances with each step.
    inspector_page: Option<Page>,
    /// Python files by name, read once.
    pub source_cache: HashMap<String, Option<String>>,
}

pub struct App {
    pub workbench: Arc<dyn Workbench>,
    pub colour: bool,
    pub screen_state: ScreenState,
    pub view_state: ViewState,
    pub prompt: Option<Prompt>,
    pub message: Option<(ActionResult, Instant)>,
    pending_save: Option<Receiver<ActionResult>>,
    console_revision: Option<u64>,
    pub last_frame: RenderedFrame,
    pub tab_areas: Vec<(Rect, Tab)>,
    pub should_quit: bool,
}

impl App {
    pub fn new(workbench: Arc<dyn Workbench>, colour: bool) -> Self {
        Self {
            workbench,
            colour,
            screen_state: ScreenState::ModulePicker,
            view_state: ViewState::default(),
            prompt: None,
            message: None,
            pending_save: None,
            console_revision: None,
            last_frame: RenderedFrame::default(),
            tab_areas: Vec::new(),
            should_quit: false,
        }
    }

    pub fn current_page(&self) -> Page {
        let base_page = match self.screen_state {
            ScreenState::ModulePicker => Page::Modules,
            _ => Page::Tab(self.view_state.tab),
        };
        self.view_state
            .page_stack
            .last()
            .copied()
            .unwrap_or(base_page)
    }

    /// The tab whose key bindings are active.
    pub fn active_tab(&self) -> Option<Tab> {
        match self.current_page() {
            Page::Tab(tab) => self.screen_state.context().map(|_| tab),
            _ => None,
        }
    }

    fn panes_mut(&mut self) -> &mut PaneStates {
        self.view_state
            .panes
            .entry(self.current_page())
            .or_default()
    }

    fn show_message(&mut self, result: ActionResult) {
        self.message = Some((result, Instant::now()));
    }

    /// Polls the workbench, and returns whether the screen may have changed.
    pub fn refresh(&mut self) -> bool {
        let expired = |(_, since): &mut (ActionResult, Instant)| since.elapsed() > MESSAGE_TIMEOUT;
        let mut changed = self.message.take_if(expired).is_some();
        let console_revision = self
            .workbench
            .get_console()
            .map(ScriptConsole::get_revision);
        changed |=
            std::mem::replace(&mut self.console_revision, console_revision) != console_revision;
        if let Some(result) = self
            .pending_save
            .as_ref()
            .and_then(|receiver| receiver.try_recv().ok())
        {
            self.pending_save = None;
            self.show_message(result);
            changed = true;
        }
        self.screen_state = match self.workbench.get_state() {
            WorkbenchStage::SelectingModule => ScreenState::ModulePicker,
            WorkbenchStage::Loading { module } => ScreenState::Loading(module),
            WorkbenchStage::LoadFailed { module, message } => {
                ScreenState::LoadFailed { module, message }
            }
            WorkbenchStage::Ready(session) => match self.screen_state.context_mut() {
                Some(context) if context.session.store.id() == session.store.id() => {
                    let has_new_revision = context.revision != session.store.revision();
                    if has_new_revision && context.frozen_at_ns.is_none() {
                        context.follow_latest();
                        changed = true;
                        let paused = context.status.pause.map(|pause| Page::Thunk(pause.thunk));
                        if let Some((top, paused)) =
                            self.view_state.page_stack.last_mut().zip(paused)
                            && Some(*top) == self.view_state.inspector_page
                        {
                            (*top, self.view_state.inspector_page) = (paused, Some(paused));
                        }
                    }
                    return changed;
                }
                _ => {
                    self.view_state = ViewState {
                        tab: self.view_state.tab,
                        ..ViewState::default()
                    };
                    ScreenState::Ready(Box::new(FrameContext::new(session)))
                }
            },
        };
        true
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // Quitting must not lose a partially written recording.
        if let Some(receiver) = self.pending_save.take() {
            let _ = receiver.recv();
        }
    }
}
