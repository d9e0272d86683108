//! Atomic file replacement.

use std::fs::File;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Passes `write` a temporary file, which replaces the one at `path` once `write` has succeeded and
/// the file is synced. A symlink is followed; a pipe or a device is written directly.
pub fn replace_file<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let existing = path.metadata().ok();
    if existing
        .as_ref()
        .is_some_and(|existing| !existing.is_file())
    {
        return write(&mut File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mode = existing.map_or(0o666, |existing| existing.permissions().mode());
    let create = |name: &Path| {
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(name)
    };
    let mut temporary_file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    let result = write(temporary_file.as_file_mut())?;
    temporary_file.as_file().sync_all()?;
    temporary_file.persist(path).map_err(io::Error::from)?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn keeps_old_file_until_new_one_is_complete() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        std::fs::write(&path, "old").unwrap();
        let failing_write = |file: &mut File| {
            file.write_all(b"half")
                .and(Err::<(), _>(io::Error::other("full")))
        };
        assert!(replace_file(&path, failing_write).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        replace_file(&path, |file| file.write_all(b"new")).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
