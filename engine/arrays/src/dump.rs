//! The files of a dump directory, by module.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::Error;

pub(crate) const OPTIMIZED_SUFFIX: &str = "after_optimizations.txt";
pub(crate) const ASSIGNMENT_SUFFIX: &str = "after_optimizations-buffer-assignment.txt";

/// One program's files. Only `program` is sure to exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleFiles {
    /// `jit_f`, or `module_0006.jit_f` where several modules have that name.
    pub name: String,
    /// HLO text, or a saved program.
    pub program: PathBuf,
    pub bytes: u64,
    pub for_gpu: bool,
    pub assignment: Option<PathBuf>,
    /// The arguments that `capture` recorded for the first call.
    pub inputs: Option<PathBuf>,
    pub results: Option<PathBuf>,
    pub callbacks: Option<PathBuf>,
    pub profile: Option<PathBuf>,
    /// Holds the id of the first call, if several processes took part in it.
    pub call_id: Option<PathBuf>,
    /// The same module in the other processes of that call.
    pub peers: Vec<ModuleFiles>,
    /// Memoizes [`Self::is_single_operation`].
    pub single_operation_cache: CachedFlag,
    /// XLA's snapshot of the first run.
    pub snapshot: Option<PathBuf>,
}

impl ModuleFiles {
    /// The candidate paths of the source `file`: the copy that `capture` made, in a finished or an
    /// unfinished capture, the original path, or beside the program.
    pub fn source_paths(&self, file: &str) -> [PathBuf; 4] {
        let directory = self.program.parent().unwrap_or(Path::new(""));
        let relative_path: PathBuf = Path::new(file)
            .components()
            .filter(|part| matches!(part, std::path::Component::Normal(_)))
            .collect();
        [
            directory.join("sources").join(&relative_path),
            directory.join("../sources").join(&relative_path),
            file.into(),
            directory.join(file),
        ]
    }

    /// The paths of all files of the module, including those of its peers.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        (std::iter::once(self).chain(&self.peers)).flat_map(Self::list_process_paths)
    }

    fn list_process_paths(&self) -> impl Iterator<Item = &PathBuf> {
        [
            &self.assignment,
            &self.inputs,
            &self.results,
            &self.callbacks,
            &self.call_id,
            &self.profile,
            &self.snapshot,
        ]
        .into_iter()
        .flatten()
        .chain([&self.program])
    }
}

/// The sorted file names in `directory`.
pub(crate) fn list_file_names(directory: &Path) -> std::io::Result<Vec<String>> {
    let names = std::fs::read_dir(directory)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
    // macOS adds a `._` AppleDouble file for each file in archives and on foreign file systems.
    names.retain(|name| !name.starts_with("._"));
    names.sort_unstable();
    Ok(names)
}

/// `module_0006.jit_f` of `module_0006.jit_f.sm_9.0a_gpu_after_optimizations.txt`.
pub(crate) fn get_module_stem(file: &str) -> &str {
    let Some(rest) = file.strip_suffix(OPTIMIZED_SUFFIX) else {
        return file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    };
    rest.rsplit_once(".sm_")
        .or(rest.rsplit_once('.'))
        .map_or(rest, |(stem, _)| stem)
}

/// `jit_f` of `module_0006.jit_f`.
pub(crate) fn get_short_name(stem: &str) -> &str {
    stem.split_once("module_")
        .and_then(|(_, rest)| rest.split_once('.'))
        .map_or(stem, |(_, name)| name)
}

pub(crate) fn find_module_files(
    directory: &Path,
    file: &str,
    names: &[String],
) -> Result<ModuleFiles, Error> {
    let program = directory.join(file);
    let prefix = format!("{}.", get_module_stem(file));
    let iter_module_names = || {
        names[names.partition_point(|name| *name < prefix)..]
            .iter()
            .take_while(|name| name.starts_with(&prefix))
    };
    let find_file = |name: &str| {
        names
            .binary_search_by(|other| other.as_str().cmp(name))
            .ok()
            .map(|_| directory.join(name))
    };
    let snapshots = iter_module_names()
        .filter(|name| name[prefix.len()..].starts_with("snapshot.") && name.ends_with(".pb"))
        .map(|name| directory.join(name));
    let is_dump = file.ends_with(OPTIMIZED_SUFFIX);
    let find_sidecar = |suffix: &str| find_file(&format!("{prefix}{suffix}")).filter(|_| is_dump);
    Ok(ModuleFiles {
        name: get_module_stem(file).to_owned(),
        bytes: program
            .metadata()
            .map_err(Error::map_read_error(&program))?
            .len(),
        program,
        for_gpu: file.contains("gpu_after_optimizations"),
        assignment: file
            .strip_suffix(OPTIMIZED_SUFFIX)
            .and_then(|start| find_file(&format!("{start}{ASSIGNMENT_SUFFIX}"))),
        inputs: find_sidecar("inputs.npz"),
        results: find_sidecar("results.npz"),
        callbacks: find_sidecar("callbacks.bin"),
        profile: find_sidecar("xplane.pb"),
        call_id: find_sidecar(CALL_ID_SUFFIX),
        peers: Vec::new(),
        single_operation_cache: CachedFlag::default(),
        snapshot: snapshots.filter(|_| is_dump).min_by_key(|path| {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        }),
    })
}

/// The modules directly in `directory`, in the order of their compilation.
pub(crate) fn list_modules(directory: &Path) -> Result<Vec<ModuleFiles>, Error> {
    let names = list_file_names(directory).map_err(Error::map_read_error(directory))?;
    let suffix = [OPTIMIZED_SUFFIX, ".hlo", "before_optimizations.txt"]
        .into_iter()
        .find(|suffix| names.iter().any(|name| name.ends_with(suffix)));
    (names.iter())
        .filter(|name| suffix.is_some_and(|suffix| name.ends_with(suffix)))
        .map(|name| find_module_files(directory, name, &names))
        .collect()
}

/// The file holds the id of a multi-process call. Its first word is the id of the job.
pub const CALL_ID_SUFFIX: &str = "call-id.txt";

/// A memoized `bool` that clones share. Equality ignores it.
#[derive(Clone, Debug, Default)]
pub struct CachedFlag(pub(crate) Arc<OnceLock<bool>>);

impl PartialEq for CachedFlag {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for CachedFlag {}

#[cfg(test)]
mod tests {
    use crate::find_modules;

    use crate::pick_module;

    #[test]
    fn a_module_is_parsed_once_to_classify_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory
            .path()
            .join("module_0000.jit_f.cpu_after_optimizations.txt");
        std::fs::write(&path, "ENTRY main { ROOT x = f32[] constant(1) }").unwrap();
        let module = find_modules(&path).unwrap().remove(0);
        assert!(module.clone().is_single_operation());
        std::fs::remove_file(&path).unwrap();
        assert!(module.is_single_operation());
    }

    #[test]
    fn modules_that_share_a_name_keep_their_own_files() {
        let directory = tempfile::tempdir().unwrap();
        let files = [
            ("module_0001.jit_f.cpu_after_optimizations.txt", "larger"),
            (
                "module_0001.jit_f.cpu_after_optimizations-buffer-assignment.txt",
                "",
            ),
            (
                "module_0001.jit_f.before_optimizations.txt",
                "ignored, though the largest",
            ),
            ("module_0002.jit_f.cpu_after_optimizations.txt", "small"),
            ("module_0002.jit_f.inputs.npz", ""),
            ("module_0002.jit_f.results.npz", ""),
            ("module_0003.jit_g.sm_9.0a_gpu_after_optimizations.txt", ""),
            (
                "._module_0003.jit_g.sm_9.0a_gpu_after_optimizations.txt",
                "",
            ),
        ];
        for (name, text) in files {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let modules = find_modules(directory.path()).unwrap();
        let found: Vec<_> = modules
            .iter()
            .map(|it| {
                (
                    &*it.name,
                    it.assignment.is_some(),
                    it.inputs.is_some(),
                    it.for_gpu,
                )
            })
            .collect();
        let expected = [
            ("module_0001.jit_f", true, false, false),
            ("module_0002.jit_f", false, true, false),
            ("jit_g", false, false, true),
        ];
        assert_eq!(found, expected);
        assert_eq!(pick_module(&modules, Some("f")), Ok((&modules[0], 2)));
        assert_eq!(
            pick_module(&modules, Some("module_0002")),
            Ok((&modules[1], 1))
        );
        assert!(
            pick_module(&modules, Some("h"))
                .unwrap_err()
                .contains("jit_g")
        );
    }
}
