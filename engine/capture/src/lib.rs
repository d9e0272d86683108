//! Runs a JAX command and keeps each module's dump, first arguments and results.
//!
//! XLA writes into a staging directory with one subdirectory per process, and the files move to the
//! output directory when the command ends. So no existing file can be overwritten.

mod child;
mod collect;
mod environment;
mod ownership;
pub mod private;
mod staging;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use child::{ChildProcess, is_ignored, propagate_exit_status};
pub use collect::{CALLS_DIRECTORY, CollectedFiles};
pub use ownership::is_capture_file;
pub use staging::Staging;
use thunkscope_arrays::{ModuleFiles, find_finished_modules};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: io::Error,
}

/// Converts an I/O error to one that says "cannot `action`".
pub fn with_action(action: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    |cause| Error {
        action: action.into(),
        cause,
    }
}

pub struct CaptureResult {
    pub status: ExitStatus,
    /// The modules that this command compiled, in order of compilation.
    pub modules: Vec<ModuleFiles>,
    /// Where an earlier capture's files were moved, if the output directory held any.
    pub earlier_directory: Option<PathBuf>,
}

/// Runs `program` to completion, with inherited standard streams and forwarded signals. With
/// `profile`, XLA's profiler records the second call of each module.
pub fn capture_command(
    output_directory: &Path,
    program: &OsString,
    arguments: &[OsString],
    profile: bool,
) -> Result<CaptureResult, Error> {
    let staging = Staging::create(Some(output_directory))?;
    let mut command = staging.create_command(program, arguments)?;
    command.env("THUNKSCOPE_CAPTURE_PROFILE", if profile { "1" } else { "" });
    // A module that comes from the cache is not dumped.
    command.env("JAX_ENABLE_COMPILATION_CACHE", "false");
    let status = ChildProcess::spawn(&mut command)?.wait()?;

    let collected = staging.collect_files()?;
    let mut modules = find_finished_modules(output_directory).unwrap_or_default();
    modules.retain(|module| {
        (module.paths().filter_map(|path| path.file_name()))
            .any(|name| collected.files.contains(Path::new(name)))
    });
    Ok(CaptureResult {
        status,
        modules,
        earlier_directory: collected.earlier_directory,
    })
}
