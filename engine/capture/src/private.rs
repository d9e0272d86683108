//! Creates files and directories that only their owner can access.
//!
//! The umask is not changed, because the command would inherit it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

const DIRECTORY_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

/// Creates `path` and its missing parents. An existing directory keeps its mode.
pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(DIRECTORY_MODE)
        .create(path)
}

pub fn create_temporary_directory(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(DIRECTORY_MODE))
        .tempdir_in(parent)
}

pub(crate) fn write_file(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(FILE_MODE);
    options.open(path)?.write_all(text.as_bytes())
}

/// Moves a file out of a private directory. XLA creates its files with the command's umask.
pub(crate) fn move_file(source: &Path, destination: &Path) -> io::Result<()> {
    // A file system without modes, such as FAT, rejects this.
    fs::set_permissions(source, Permissions::from_mode(FILE_MODE)).ok();
    fs::rename(source, destination)
}
