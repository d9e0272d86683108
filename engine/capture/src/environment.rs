//! The environment variables and the Python hook of the command.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::private::{create_temporary_directory, write_file};

const DUMP_FLAGS: &str = "--xla_dump_hlo_as_text --xla_dump_large_constants";

macro_rules! embed_hook_files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../hook/", $name)))),*]
    };
}

const HOOK_FILES: &[(&str, &str)] = &embed_hook_files![
    "sitecustomize.py",
    "thunkscope_budget.py",
    "thunkscope_callbacks.py",
    "thunkscope_calls.py",
    "thunkscope_compilations.py",
    "thunkscope_dumps.py",
    "thunkscope_events.py",
    "thunkscope_files.py",
    "thunkscope_functions.py",
    "thunkscope_hook.py",
    "thunkscope_host.py",
    "thunkscope_patching.py",
    "thunkscope_profiles.py",
    "thunkscope_result_paths.py",
    "thunkscope_retention.py",
    "thunkscope_shards.py",
    "thunkscope_signatures.py",
    "thunkscope_sources.py",
    "thunkscope_watch.py",
];

pub(crate) fn write_hook() -> io::Result<TempDir> {
    let directory = create_temporary_directory(&env::temp_dir(), "thunkscope-hook-")?;
    HOOK_FILES
        .iter()
        .try_for_each(|(name, text)| write_file(&directory.path().join(name), text))?;
    Ok(directory)
}

pub(crate) fn set_environment(
    command: &mut Command,
    staging: &Path,
    hook: &Path,
) -> io::Result<()> {
    let mut flags = env::var("XLA_FLAGS").unwrap_or_default();
    // XLA treats a value that is not a flag as the path of a flags file.
    if Path::new(&flags).is_file() {
        flags = fs::read_to_string(&flags)?;
    }
    // The dump directory for a process in which the hook does not run.
    let directory = staging.join("process");
    let directory = directory
        .to_str()
        .ok_or_else(|| io::Error::other("the directory's name is not UTF-8"))?;
    let directory = directory.replace('\\', "\\\\").replace('"', "\\\"");
    command.env(
        "XLA_FLAGS",
        format!("{flags} {DUMP_FLAGS} --xla_dump_to=\"{directory}\"").trim_start(),
    );

    let user_path = env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
    let path = [hook.to_owned()]
        .into_iter()
        .chain(user_path.iter().flat_map(env::split_paths));
    command.env(
        "PYTHONPATH",
        env::join_paths(path).map_err(io::Error::other)?,
    );
    command.env("THUNKSCOPE_CAPTURE", staging);
    command.env("THUNKSCOPE_CAPTURE_FLAGS", DUMP_FLAGS);
    command.env(
        "THUNKSCOPE_CAPTURE_LIBRARIES",
        thunkscope_hlo::LIBRARIES.join(" "),
    );
    // It selects the hook's mode, so it is not inherited from an enclosing watcher.
    command.env_remove("THUNKSCOPE_WATCH_SOCKET");
    // JAX keeps ten frames unless told otherwise, and a library can be deeper than that.
    const FRAME_LIMIT: &str = "JAX_TRACEBACK_IN_LOCATIONS_LIMIT";
    command.env(FRAME_LIMIT, env::var_os(FRAME_LIMIT).unwrap_or("-1".into()));
    Ok(())
}
