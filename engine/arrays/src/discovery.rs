//! Finds the modules that a path names: a file, a dump directory or its newest capture.

use std::path::Path;

use crate::Error;
use crate::captures::{join_processes, list_newest_modules};
use crate::dump::{
    ASSIGNMENT_SUFFIX, ModuleFiles, OPTIMIZED_SUFFIX, find_module_files, get_short_name,
    list_file_names, list_modules,
};

/// The modules of the newest dump in a directory, in the order of their compilation, or the one
/// program of a file. There is at least one.
pub fn find_modules(path: &Path) -> Result<Vec<ModuleFiles>, Error> {
    if path
        .metadata()
        .map_err(Error::map_read_error(path))?
        .is_dir()
    {
        let modules = list_newest_modules(path)?;
        if modules.is_empty() {
            let advice = "`thunkscope capture -o DIR -- python script.py` makes a dump";
            return Err(Error::invalid_content(
                path.display(),
                format!("this directory has no *{OPTIMIZED_SUFFIX}; {advice}"),
            ));
        }
        return join_and_name(modules, path);
    }
    let directory = path.parent().unwrap_or(Path::new(""));
    let file = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(ASSIGNMENT_SUFFIX, OPTIMIZED_SUFFIX);
    let names = if file.ends_with(OPTIMIZED_SUFFIX) {
        list_file_names(&directory.join(".")).map_err(Error::map_read_error(directory))?
    } else {
        Vec::new()
    };
    join_and_name(
        vec![find_module_files(directory, &file, &names)?],
        &directory.join("."),
    )
}

/// As [`find_modules`], but ignores unfinished captures in `directory`, and may return no module.
pub fn find_finished_modules(directory: &Path) -> Result<Vec<ModuleFiles>, Error> {
    join_and_name(list_modules(directory)?, directory)
}

/// Joins the processes of each multi-process call, and shortens the names that are unique.
pub(crate) fn join_and_name(
    mut modules: Vec<ModuleFiles>,
    directory: &Path,
) -> Result<Vec<ModuleFiles>, Error> {
    join_processes(&mut modules, directory)?;
    let mut name_counts = std::collections::HashMap::<String, usize>::new();
    for module in &modules {
        *name_counts
            .entry(get_short_name(&module.name).to_owned())
            .or_default() += 1;
    }
    for module in modules
        .iter_mut()
        .filter(|module| name_counts[get_short_name(&module.name)] == 1)
    {
        module.name = get_short_name(&module.name).to_owned();
    }
    Ok(modules)
}
