//! The private directories of one command: the hook's files, and what XLA and the hook write.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use tempfile::TempDir;
use thunkscope_arrays::captures::STAGING_PREFIX;

use crate::{CollectedFiles, Error, collect, environment, private, with_action};

/// Dropping it removes the directories.
pub struct Staging {
    directory: TempDir,
    hook_directory: TempDir,
    output_directory: Option<PathBuf>,
    start_ns: u128,
}

impl Staging {
    /// Without `output_directory`, the files are temporary.
    pub fn create(output_directory: Option<&Path>) -> Result<Self, Error> {
        let start_ns = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let (parent, prefix) = match output_directory {
            Some(path) => (path.to_owned(), format!("{STAGING_PREFIX}{start_ns}-")),
            None => (std::env::temp_dir(), "thunkscope-dump-".to_owned()),
        };
        let create_directory = || {
            let absolute = std::path::absolute(&parent)?;
            // The command may write its own files to a parent directory, so that has the default mode.
            absolute.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            private::create_directory(&absolute)?;
            private::create_temporary_directory(&absolute, &prefix)
        };
        Ok(Self {
            directory: create_directory()
                .map_err(with_action(format!("write to {}", parent.display())))?,
            hook_directory: environment::write_hook().map_err(with_action(
                "write the Python hook to a temporary directory",
            ))?,
            output_directory: output_directory.map(Path::to_owned),
            start_ns,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A command whose Python processes load the hook and dump their modules here.
    pub fn create_command(
        &self,
        program: &OsStr,
        arguments: &[OsString],
    ) -> Result<Command, Error> {
        let mut command = Command::new(program);
        command.args(arguments);
        environment::set_environment(&mut command, self.path(), self.hook_directory.path())
            .map_err(with_action("pass the dump flags on"))?;
        Ok(command)
    }

    /// Moves the files to the output directory, or removes them if there is none.
    pub fn collect_files(self) -> Result<CollectedFiles, Error> {
        let Some(output_directory) = &self.output_directory else {
            return Ok(CollectedFiles::default());
        };
        // From here on a failure must leave the dump where it is.
        let staging = self.directory.keep();
        let context = with_action(format!(
            "move the dump from {} to {}",
            staging.display(),
            output_directory.display()
        ));
        collect::collect_files(&staging, output_directory, self.start_ns).map_err(context)
    }
}
