//! Selects a program's module in a profile file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use thunkscope_model::{ProgramInfo, XlaProfile};
use thunkscope_text as text;

use super::profile_times::summarize_events;
use super::xplane::{ModuleEvents, ModuleKey, parse_modules};

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("cannot read {}", path.display())]
    Unreadable {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{} is not an xplane.pb file of XLA's profiler", path.display())]
    Malformed {
        path: PathBuf,
        source: prost::DecodeError,
    },
    #[error("{} has no thunk of {program}; {}", path.display(), describe_modules(modules))]
    OtherProgram {
        path: PathBuf,
        program: String,
        modules: Vec<String>,
    },
}

fn describe_modules(modules: &[String]) -> String {
    match modules {
        [] => "it holds no thunks at all".into(),
        _ => format!(
            "it holds {}",
            text::sanitize(&text::format_list(modules.iter().take(8)))
        ),
    }
}

pub(super) fn read_modules(path: &Path) -> Result<BTreeMap<ModuleKey, ModuleEvents>, ProfileError> {
    let path = path.to_owned();
    match std::fs::read(&path).map(|file| parse_modules(file.into())) {
        Ok(Ok(modules)) => Ok(modules),
        Ok(Err(source)) => Err(ProfileError::Malformed { path, source }),
        Err(source) => Err(ProfileError::Unreadable { path, source }),
    }
}

/// Among the modules in the file that have the program's name, selects the best match.
pub fn read_profile(path: &Path, program: &ProgramInfo) -> Result<XlaProfile, ProfileError> {
    let modules = read_modules(path)?;
    let names: FxHashSet<&str> = program.thunks.iter().map(|t| t.name.as_str()).collect();
    let count_matches = |module: &ModuleEvents| {
        let in_program = |name: &&String| names.contains(name.as_str());
        module.instructions.iter().filter(in_program).count()
    };
    let found: BTreeSet<String> = modules.keys().map(|(name, _)| name.clone()).collect();
    modules
        .into_iter()
        .filter(|((name, _), module)| *name == program.name && count_matches(module) > 0)
        .map(|(_, module)| module)
        .max_by_key(|module| 2 * count_matches(module) as i64 - module.instructions.len() as i64)
        .map(|module| summarize_events(program, module))
        .ok_or_else(|| ProfileError::OtherProgram {
            path: path.to_owned(),
            program: program.name.clone(),
            modules: found.into_iter().collect(),
        })
}
