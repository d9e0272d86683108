//! Resolves a PROGRAM argument to the files of a module.

use std::path::Path;

use anyhow::{anyhow, bail};
use thunkscope_engine::arrays::{ModuleFiles, find_modules, pick_module};
use thunkscope_traces::is_recording;

use crate::errors::UsageError;
use crate::output::print_diagnostic;

pub fn list_modules(path: &Path) -> anyhow::Result<Vec<ModuleFiles>> {
    if is_recording(path) {
        bail!(UsageError(format!(
            "{} is a recording, not a program; `report`, `tui`, `web`, `diff` and `export` open it",
            path.display()
        )));
    }
    if path.extension().is_some_and(|extension| extension == "py") {
        bail!(UsageError(format!(
            "{0} is a script, not its dump; watch it with `thunkscope run -- python {0}`, or make a dump with `thunkscope capture -o dump -- python {0}`",
            path.display()
        )));
    }
    Ok(find_modules(path)?)
}

pub fn open_module(path: &Path, name: Option<&str>) -> anyhow::Result<ModuleFiles> {
    select_module(path, &list_modules(path)?, name)
}

/// Selects the module called `name`, or else the default, with a note if there were several
/// candidates.
pub fn select_module(
    path: &Path,
    modules: &[ModuleFiles],
    name: Option<&str>,
) -> anyhow::Result<ModuleFiles> {
    let (module, candidate_count) =
        pick_module(modules, name).map_err(|reason| anyhow!("{}: {reason}", path.display()))?;
    if candidate_count > 1 {
        let is_largest = name.is_some() || modules.iter().all(|it| it.bytes <= module.bytes);
        let reason = match (module.has_unfinished_call(), is_largest) {
            (true, _) => {
                format!("one of {candidate_count} modules, since its first call left no results")
            }
            (_, true) => format!("the largest of {candidate_count} modules"),
            _ => format!("the largest of your own functions among {candidate_count} modules"),
        };
        print_diagnostic(
            "note",
            format!(
                "took {}, {reason}; --module NAME picks another",
                module.name
            ),
        );
    }
    Ok(module.clone())
}
