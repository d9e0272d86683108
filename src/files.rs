//! Checks the files that a command is about to write.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::errors::UsageError;

/// The number of leading bytes that identify a file's kind.
const PREFIX_BYTES: u64 = 1024;

/// What an output option writes.
#[derive(Clone, Copy)]
pub enum FileKind {
    Arrays,
    Recording,
    SavedProgram,
    ExportedTrace,
}

impl FileKind {
    fn describe(self) -> &'static str {
        match self {
            Self::Arrays => "an .npz file",
            Self::Recording => "a recording",
            Self::SavedProgram => "a saved program",
            Self::ExportedTrace => "an exported trace",
        }
    }

    /// Whether the file at `path` is empty or of this kind.
    fn may_replace(self, path: &Path) -> io::Result<bool> {
        let mut prefix = Vec::new();
        (File::open(path)?.take(PREFIX_BYTES)).read_to_end(&mut prefix)?;
        Ok(prefix.is_empty()
            || match self {
                Self::Arrays => thunkscope_arrays::is_npz(path),
                Self::Recording => thunkscope_traces::is_recording(path),
                Self::SavedProgram => (prefix.strip_prefix(b"{").map(<[u8]>::trim_ascii_start))
                    .is_some_and(|fields| fields.starts_with(br#""thunkscope_program""#)),
                Self::ExportedTrace => thunkscope_export::is_exported_trace(&prefix),
            })
    }
}

/// Canonicalizes `path`, whether or not the file exists yet.
fn resolve_path(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let directory = path
            .parent()
            .filter(|directory| !directory.is_empty())
            .unwrap_or(Path::new("."));
        Ok(directory
            .canonicalize()?
            .join(path.file_name().ok_or(error)?))
    })
}

/// Rejects, before any work is done, an output that cannot be written, or that would replace an
/// input, another output, a file of a capture or a file of another kind. Each comes with its option.
pub fn check_outputs<'a>(
    outputs: &[(&str, FileKind, Option<&Path>)],
    inputs: impl IntoIterator<Item = &'a Path>,
) -> anyhow::Result<()> {
    let mut reserved_paths: Vec<(PathBuf, String)> = inputs
        .into_iter()
        .map(|input| (input.to_owned(), "is an input of this command".to_owned()))
        .collect();
    for (option, kind, path) in outputs
        .iter()
        .filter_map(|&(option, kind, path)| Some((option, kind, path?)))
    {
        if path
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
        {
            continue;
        }
        let format_context = || format!("{option}: cannot write {}", path.display());
        let resolved = resolve_path(path).with_context(format_context)?;
        if resolved.is_dir() {
            bail!("{}: it is a directory", format_context());
        }
        if let Some((_, reason)) = reserved_paths.iter().find(|(other, _)| {
            *other == resolved || same_file::is_same_file(other, &resolved).unwrap_or(false)
        }) {
            bail!(UsageError(format!("{option}: {} {reason}", path.display())));
        }
        if resolved.exists() {
            let name = path.display();
            if thunkscope_capture::is_capture_file(&resolved) {
                bail!(UsageError(format!(
                    "{option}: {name} belongs to a capture or a dump, so it is not replaced"
                )));
            }
            if !kind.may_replace(&resolved).with_context(format_context)? {
                bail!(UsageError(format!(
                    "{option}: {name} exists and is not {}, so it is not replaced; remove it or choose another name",
                    kind.describe()
                )));
            }
        }
        tempfile::tempfile_in(resolved.parent().unwrap_or(&resolved))
            .with_context(format_context)?;
        reserved_paths.push((resolved, format!("is given to {option} too")));
    }
    Ok(())
}
