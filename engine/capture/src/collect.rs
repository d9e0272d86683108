//! Moves a finished dump into the output directory, overwriting nothing.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use thunkscope_arrays::CALL_ID_SUFFIX;
use thunkscope_arrays::captures::{MANIFEST_NAME, MANIFEST_START_PREFIX};

use crate::private;

const SOURCES_DIRECTORY: &str = "sources";
/// Has a subdirectory for each retained call of a watched script.
pub const CALLS_DIRECTORY: &str = "calls";
/// The entries of a staging directory that belong to no process.
const SHARED_DIRECTORIES: [&str; 2] = [SOURCES_DIRECTORY, CALLS_DIRECTORY];

#[derive(Default)]
pub struct CollectedFiles {
    /// Relative to the output directory.
    pub files: BTreeSet<PathBuf>,
    pub earlier_directory: Option<PathBuf>,
}

pub(crate) fn collect_files(
    staging: &Path,
    output_directory: &Path,
    start_ns: u128,
) -> io::Result<CollectedFiles> {
    let mut collected = CollectedFiles::default();
    let mut processes = Vec::new();
    for name in list_file_names(staging)?
        .iter()
        .filter(|name| !SHARED_DIRECTORIES.contains(&name.as_str()))
    {
        let directory = staging.join(name);
        processes.push((list_file_names(&directory)?, directory));
    }
    if !processes.is_empty() {
        // The captures of a distributed job end simultaneously. Some file systems have no locks.
        let _lock = fs::File::open(output_directory).and_then(|file| file.lock().map(|()| file));
        let mut listed_files = Vec::new();
        if let Some(earlier_files) = read_manifest(output_directory)? {
            let job_ids: BTreeSet<_> = (processes.iter())
                .flat_map(|(names, directory)| read_job_ids(directory, names))
                .collect();
            if read_job_ids(output_directory, &earlier_files)
                .any(|job_id| job_ids.contains(&job_id))
            {
                listed_files = earlier_files;
            } else {
                collected.earlier_directory =
                    Some(archive_earlier_capture(output_directory, &earlier_files)?);
            }
        }
        let mut next_number = (list_file_names(output_directory)?.iter())
            .filter(|name| !output_directory.join(name).is_dir())
            .filter_map(|name| Some(parse_module_number(name)?.0 + 1))
            .max()
            .unwrap_or(0);
        for (names, directory) in &processes {
            let first_number = next_number;
            for name in names {
                let mut new_name = name.clone();
                if let Some((number, rest)) = parse_module_number(name) {
                    new_name = format!("module_{:04}.{rest}", first_number + number);
                    next_number = next_number.max(first_number + number + 1);
                }
                collected.move_entry(&directory.join(name), output_directory, new_name.as_ref())?;
            }
        }
        for name in SHARED_DIRECTORIES {
            if staging.join(name).exists() {
                collected.move_entry(&staging.join(name), output_directory, name.as_ref())?;
            }
        }
        listed_files.extend(
            collected
                .files
                .iter()
                .map(|file| file.display().to_string()),
        );
        let manifest = format!(
            "{MANIFEST_START_PREFIX}{start_ns}\n{}\n",
            listed_files.join("\n")
        );
        private::write_file(&output_directory.join(MANIFEST_NAME), &manifest)?;
    }
    fs::remove_dir_all(staging)?;
    Ok(collected)
}

/// The files of the finished capture in `directory`, if it has one.
fn read_manifest(directory: &Path) -> io::Result<Option<Vec<String>>> {
    let manifest = match fs::read_to_string(directory.join(MANIFEST_NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        manifest => manifest?,
    };
    let names = (manifest.lines()).filter(|line| !line.starts_with(MANIFEST_START_PREFIX));
    Ok(Some(names.map(str::to_owned).collect()))
}

/// The id of the `jax.distributed` job of each multi-process call among the files `names`.
fn read_job_ids(directory: &Path, names: &[String]) -> impl Iterator<Item = String> {
    let call_id_files = names.iter().filter(|name| name.ends_with(CALL_ID_SUFFIX));
    call_id_files.filter_map(|name| {
        let call_id = fs::read_to_string(directory.join(name)).ok()?;
        Some(call_id.split_once(' ')?.0.to_owned())
    })
}

impl CollectedFiles {
    /// Moves a file, or a directory's files, to `name` in `output_directory`. An existing file is
    /// not replaced.
    fn move_entry(&mut self, from: &Path, output_directory: &Path, name: &Path) -> io::Result<()> {
        let to = output_directory.join(name);
        if from.is_dir() && private::create_directory(&to).is_ok() {
            for entry in fs::read_dir(from)? {
                let inner = entry?.file_name();
                self.move_entry(&from.join(&inner), output_directory, &name.join(&inner))?;
            }
        } else if to.symlink_metadata().is_err() {
            private::move_file(from, &to)?;
            self.files.insert(name.to_owned());
        }
        Ok(())
    }
}

/// Moves an earlier capture to a subdirectory, so that its modules are not mistaken for current
/// ones.
fn archive_earlier_capture(output_directory: &Path, names: &[String]) -> io::Result<PathBuf> {
    let mut candidates = (1..).map(|number| output_directory.join(format!("earlier-{number}")));
    let archive_directory = candidates
        .find(|path| path.symlink_metadata().is_err())
        .expect("the numbers do not run out");
    for name in (names.iter().map(String::as_str).chain([MANIFEST_NAME])).map(Path::new) {
        let is_inside = name
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if is_inside && output_directory.join(name).is_file() {
            let to = archive_directory.join(name);
            private::create_directory(to.parent().unwrap_or(&archive_directory))?;
            fs::rename(output_directory.join(name), to)?;
        }
    }
    Ok(archive_directory)
}

fn list_file_names(directory: &Path) -> io::Result<Vec<String>> {
    let names =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    Ok(names
        .collect::<io::Result<BTreeSet<_>>>()?
        .into_iter()
        .collect())
}

/// 6 and `jit_f.txt` of `module_0006.jit_f.txt`.
fn parse_module_number(name: &str) -> Option<(u64, &str)> {
    let (number, rest) = name.strip_prefix("module_")?.split_once('.')?;
    Some((number.parse::<u32>().ok()?.into(), rest))
}
