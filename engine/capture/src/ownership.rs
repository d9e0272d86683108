//! Distinguishes the files of a capture from the user's own.

use std::path::Path;

use thunkscope_arrays::captures::MANIFEST_NAME;
use thunkscope_arrays::{ModuleFiles, find_finished_modules};

/// Whether the file at the canonical `path` belongs to a capture, finished or not, or to a module of
/// the dump in its directory.
pub fn is_capture_file(path: &Path) -> bool {
    let is_in_manifest = |directory: &Path| {
        let manifest = std::fs::read_to_string(directory.join(MANIFEST_NAME)).unwrap_or_default();
        manifest.lines().any(|name| directory.join(name) == path)
    };
    let is_in_module = |directory: &Path| {
        let modules = find_finished_modules(directory).unwrap_or_default();
        (modules.iter().flat_map(ModuleFiles::paths)).any(|file| file == path)
    };
    path.ancestors().skip(1).any(is_in_manifest) || path.parent().is_some_and(is_in_module)
}
