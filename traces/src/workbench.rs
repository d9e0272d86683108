//! The interface through which a dashboard accesses everything.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use thunkscope_recorder::Control;
use ts_rs::TS;

use crate::{RecordingError, RecordingErrorKind, ScriptConsole, Store, TimeOrigin, Trace};

/// One module of a dump.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, TS)]
pub struct ModuleEntry {
    /// The name that `--module` and [`Workbench::select_module`] take.
    pub name: String,
    /// The size of its HLO text.
    #[ts(type = "number")]
    pub bytes: u64,
    /// Whether this module is being loaded or shown.
    pub current: bool,
}

/// The workbench's load state.
#[derive(Clone)]
pub enum WorkbenchStage {
    /// There are several modules and none has been selected.
    SelectingModule,
    Loading {
        module: String,
    },
    LoadFailed {
        module: String,
        message: String,
    },
    Ready(TraceSession),
}

#[derive(Clone)]
pub struct TraceSession {
    pub store: Store,
    /// Absent for a recording.
    pub control: Option<Arc<dyn Control>>,
}

/// No method waits for the program. A recording is saved with [`Store::save`].
pub trait Workbench: Send + Sync {
    fn get_state(&self) -> WorkbenchStage;

    /// Empty if there are no modules to select from.
    fn list_modules(&self) -> Vec<ModuleEntry> {
        Vec::new()
    }

    /// Stops the current program and starts loading `module`; the error message is user-facing.
    fn select_module(&self, module: &str) -> Result<(), String> {
        Err(format_unknown_module(module))
    }

    /// The text of a Python file that the program's frames refer to, if it is available.
    fn read_source(&self, _file: &str) -> Option<String> {
        None
    }

    /// Present if a script's output goes to the dashboard instead of the terminal.
    fn get_console(&self) -> Option<&ScriptConsole> {
        None
    }

    fn get_session(&self) -> Option<TraceSession> {
        match self.get_state() {
            WorkbenchStage::Ready(session) => Some(session),
            _ => None,
        }
    }
}

/// A workbench of one store. It reads no source files: a recording is untrusted, and contains the
/// lines that it needs.
impl Workbench for TraceSession {
    fn get_state(&self) -> WorkbenchStage {
        WorkbenchStage::Ready(self.clone())
    }
}

impl From<Store> for TraceSession {
    fn from(store: Store) -> Self {
        Self {
            store,
            control: None,
        }
    }
}

/// A workbench over the programs of a trace, which may still grow. It shows the program that has
/// taken the most time, until another is selected.
pub struct TraceBrowser {
    trace: Trace,
    console: Option<Arc<ScriptConsole>>,
    selection: Mutex<Selection>,
}

#[derive(Default)]
struct Selection {
    store: Option<Store>,
    is_explicit: bool,
    /// When the busiest store was last searched for.
    search_time: Option<Instant>,
}

/// A search takes a snapshot of every store, so it is not repeated for each frame.
const SEARCH_PERIOD: Duration = Duration::from_secs(1);

impl TraceBrowser {
    pub fn new(trace: Trace) -> Self {
        Self {
            trace,
            console: None,
            selection: Mutex::default(),
        }
    }

    pub fn with_console(self, console: Arc<ScriptConsole>) -> Self {
        let console = Some(console);
        Self { console, ..self }
    }

    pub fn open(path: &Path) -> Result<Self, RecordingError> {
        let trace = Trace::open(path)?;
        match (trace.get_stores().is_empty(), trace.is_script()) {
            (false, _) => Ok(Self::new(trace)),
            (true, true) => Err(RecordingErrorKind::NoModule.with_path(path)),
            (true, false) => Err(RecordingErrorKind::NoProgram.with_path(path)),
        }
    }

    fn get_selected_store(&self) -> Option<Store> {
        let mut selection = self.selection.lock();
        let is_recent = (selection.search_time).is_some_and(|time| time.elapsed() < SEARCH_PERIOD);
        if selection.store.is_none() || !(selection.is_explicit || is_recent) {
            selection.store = self.trace.find_busiest_store();
            selection.search_time = Some(Instant::now());
        }
        selection.store.clone()
    }
}

/// Unique in a trace, which can hold several compilations of one function.
fn format_module_name(store: &Store) -> String {
    let suffix = match store.time_origin() {
        TimeOrigin::XlaProfile => ".xla-profile",
        _ => "",
    };
    format!(
        "program_{:04}.{}{suffix}",
        store.program_id(),
        store.program().name
    )
}

impl Workbench for TraceBrowser {
    fn get_state(&self) -> WorkbenchStage {
        match self.get_selected_store() {
            Some(store) => WorkbenchStage::Ready(store.into()),
            None => WorkbenchStage::Loading {
                module: "the script's first module".into(),
            },
        }
    }

    fn list_modules(&self) -> Vec<ModuleEntry> {
        let selected_id = self.get_selected_store().map(|store| store.program_id());
        let to_entry = |store: &Store| ModuleEntry {
            name: format_module_name(store),
            bytes: store
                .program()
                .thunks
                .iter()
                .map(|thunk| thunk.hlo.len() as u64)
                .sum(),
            current: Some(store.program_id()) == selected_id,
        };
        match &self.trace.get_stores()[..] {
            [_] => Vec::new(),
            stores => stores.iter().map(to_entry).collect(),
        }
    }

    fn select_module(&self, module: &str) -> Result<(), String> {
        let mut stores = self.trace.get_stores().into_iter();
        let store = stores.find(|store| format_module_name(store) == module);
        let store = store.ok_or_else(|| format_unknown_module(module))?;
        let mut selection = self.selection.lock();
        (selection.store, selection.is_explicit) = (Some(store), true);
        Ok(())
    }

    fn get_console(&self) -> Option<&ScriptConsole> {
        self.console.as_deref()
    }
}

fn format_unknown_module(module: &str) -> String {
    format!("there is no module named {module}")
}
