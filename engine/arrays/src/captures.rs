//! Selects among the captures in one output directory, and joins the processes of a distributed job.
//!
//! A finished capture's files are in the output directory itself. One that is still running, or was
//! killed, has a staging directory there, with a subdirectory for each process.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::dump::{list_file_names, list_modules};
use crate::{Error, ModuleFiles};

/// Lists the files of the finished capture, after a line with [`MANIFEST_START_PREFIX`].
pub const MANIFEST_NAME: &str = "thunkscope-capture.txt";
/// Followed by the capture's start time, in nanoseconds since the Unix epoch.
pub const MANIFEST_START_PREFIX: &str = "# start_ns ";
/// Followed by the capture's start time, as above, a hyphen and a random suffix.
pub const STAGING_PREFIX: &str = "capturing-";

fn list_subdirectories(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = list_file_names(directory).unwrap_or_default().into_iter();
    let paths = (names.filter(|name| name.starts_with(prefix))).map(|name| directory.join(name));
    paths.filter(|path| path.is_dir()).collect()
}

fn get_modified_ns(path: &Path) -> Option<u128> {
    let modified = path.metadata().ok()?.modified().ok()?;
    Some(modified.duration_since(UNIX_EPOCH).ok()?.as_nanos())
}

/// Prefers the time in the name, which survives a copy of the directory.
fn get_staging_start_ns(staging: &Path) -> Option<u128> {
    let parse_name = || {
        let name = staging.file_name()?.to_str()?;
        let (start_ns, _) = name.strip_prefix(STAGING_PREFIX)?.split_once('-')?;
        start_ns.parse().ok()
    };
    parse_name().or_else(|| get_modified_ns(staging))
}

fn get_finished_start_ns(directory: &Path, modules: &[ModuleFiles]) -> Option<u128> {
    let parse_manifest = || {
        let manifest = std::fs::read_to_string(directory.join(MANIFEST_NAME)).ok()?;
        let first_line = manifest.lines().next()?;
        first_line.strip_prefix(MANIFEST_START_PREFIX)?.parse().ok()
    };
    let modified = (modules.iter()).filter_map(|module| get_modified_ns(&module.program));
    parse_manifest().or_else(|| modified.max())
}

fn list_staged_modules(staging: &Path) -> Result<Vec<ModuleFiles>, Error> {
    let processes = list_subdirectories(staging, "process");
    let modules = processes.iter().map(|process| list_modules(process));
    Ok(modules.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The modules of the capture in `directory` that started last, whether it has finished or not.
pub(crate) fn list_newest_modules(directory: &Path) -> Result<Vec<ModuleFiles>, Error> {
    let finished = list_modules(directory)?;
    let newest_staging = (list_subdirectories(directory, STAGING_PREFIX).into_iter())
        .max_by_key(|staging| get_staging_start_ns(staging))
        .filter(|staging| {
            finished.is_empty()
                || get_staging_start_ns(staging) > get_finished_start_ns(directory, &finished)
        });
    let Some(staging) = newest_staging else {
        return match finished.is_empty() {
            // `directory` may be a staging directory itself.
            true => list_staged_modules(directory),
            false => Ok(finished),
        };
    };
    let modules = list_staged_modules(&staging)?;
    if modules.is_empty() {
        let message = "the newest capture is still running or was killed, and has compiled no \
                       module. If it was killed, remove this directory to open an older capture";
        return Err(Error::invalid_content(staging.display(), message));
    }
    Ok(modules)
}

fn read_call_id(module: &ModuleFiles) -> Option<String> {
    let call_id = std::fs::read_to_string(module.call_id.as_ref()?).ok()?;
    Some(call_id).filter(|call_id| !call_id.is_empty())
}

/// Keeps one of `modules` for each multi-process call, and fills its `peers` from every capture in
/// `directory`.
pub(crate) fn join_processes(
    modules: &mut Vec<ModuleFiles>,
    directory: &Path,
) -> Result<(), Error> {
    if modules.iter().all(|module| module.call_id.is_none()) {
        return Ok(());
    }
    let mut candidates = list_modules(directory)?;
    candidates.extend(list_staged_modules(directory)?);
    for staging in list_subdirectories(directory, STAGING_PREFIX) {
        candidates.extend(list_staged_modules(&staging)?);
    }
    let mut modules_by_call = HashMap::<String, Vec<ModuleFiles>>::new();
    for candidate in candidates {
        if let Some(call_id) = read_call_id(&candidate) {
            modules_by_call.entry(call_id).or_default().push(candidate);
        }
    }
    let mut joined_calls = HashSet::new();
    modules.retain_mut(|module| {
        let Some(call_id) = read_call_id(module) else {
            return true;
        };
        module.peers = modules_by_call.remove(&call_id).unwrap_or_default();
        module
            .peers
            .retain(|peer| !is_same_file(&peer.program, &module.program));
        joined_calls.insert(call_id)
    });
    Ok(())
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    first.canonicalize().ok() == second.canonicalize().ok()
}
