//! The zip archive around an `.npz` file.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

/// Whether the file at `path` is a zip archive of nothing but NumPy arrays.
pub fn is_npz(path: &Path) -> bool {
    let archive = std::fs::File::open(path).map(zip::ZipArchive::new);
    let Ok(Ok(archive)) = archive else {
        return false;
    };
    (archive.file_names()).all(|name| name.is_ok_and(|name| name.ends_with(".npy")))
}

/// A writer that keeps its first error for [`Self::finish`], and ignores all calls after it. A
/// `ZipWriter` that sees an error tries again when it is dropped, and prints that to standard error.
pub(crate) struct DeferredErrorWriter<W> {
    inner: io::Result<W>,
    position: u64,
    len: u64,
}

impl<W: Write + Seek> DeferredErrorWriter<W> {
    /// `inner` must be empty.
    pub(crate) fn new(inner: W) -> Self {
        Self {
            inner: Ok(inner),
            position: 0,
            len: 0,
        }
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.inner?.flush()
    }

    fn forward_call(&mut self, call: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Ok(inner) = &mut self.inner
            && let Err(error) = call(inner)
        {
            self.inner = Err(error);
        }
    }
}

impl<W: Write + Seek> Write for DeferredErrorWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.forward_call(|inner| inner.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.forward_call(W::flush);
        Ok(())
    }
}

impl<W: Write + Seek> Seek for DeferredErrorWriter<W> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.len.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        if position != self.position {
            self.forward_call(|inner| inner.seek(SeekFrom::Start(position)).map(drop));
        }
        self.position = position;
        Ok(position)
    }
}
