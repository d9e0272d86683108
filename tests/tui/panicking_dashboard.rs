//! A dashboard that panics when its module is picked: on its own thread, or with `other` on another.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use thunkscope_traces::{ModuleEntry, Workbench, WorkbenchStage};

#[derive(Default)]
struct PanickingWorkbench {
    panicking_thread: Mutex<Option<JoinHandle<()>>>,
}

impl Workbench for PanickingWorkbench {
    fn get_state(&self) -> WorkbenchStage {
        WorkbenchStage::SelectingModule
    }

    fn list_modules(&self) -> Vec<ModuleEntry> {
        vec![ModuleEntry {
            name: "jit_faulty".into(),
            bytes: 0,
            current: false,
        }]
    }

    fn select_module(&self, module: &str) -> Result<(), String> {
        let message = format!("{module} broke");
        assert!(std::env::args().any(|word| word == "other"), "{message}");
        *self.panicking_thread.lock().unwrap() =
            Some(std::thread::spawn(move || panic!("{message}")));
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    let workbench = Arc::new(PanickingWorkbench::default());
    thunkscope_tui::run(workbench.clone())?;
    let other = workbench.panicking_thread.lock().unwrap().take();
    assert!(other.is_some_and(|other| other.join().is_err()));
    Ok(())
}
