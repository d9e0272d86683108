//! The calls whose arguments the hook has retained, and their layout in the output directory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use thunkscope_capture::CALLS_DIRECTORY;
use thunkscope_capture::private::create_directory;
use thunkscope_traces::import::hook::RetentionReason;

/// Starts the name of each directory in which the hook keeps one process's files.
const PROCESS_PREFIX: &str = "process-";
/// In the staging directory; its files move to the top of the output directory.
const MODULES_DIRECTORY: &str = "modules";

/// `FUNCTION:N`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallSelector {
    pub function: String,
    pub index: u64,
}

impl FromStr for CallSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (function, index) = text.rsplit_once(':')?;
            let (function, index) = (function.to_owned(), index.parse().ok()?);
            (!function.is_empty() && !function.contains(',')).then_some(Self { function, index })
        };
        parse().ok_or("expected a function's name and a call number, as in train_step:20")
    }
}

impl fmt::Display for CallSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.function, self.index)
    }
}

/// The id of a process, and of a module in it.
type ModuleId = (u32, u32);

pub(crate) struct RetainedCall {
    pub module: ModuleId,
    pub selector: CallSelector,
    pub reason: RetentionReason,
    pub directory: PathBuf,
}

#[derive(Default)]
pub(crate) struct RetainedCalls {
    program_paths: BTreeMap<ModuleId, PathBuf>,
    calls: Vec<RetainedCall>,
    /// The calls that the hook has retained, or has said that it could not retain.
    reported: BTreeSet<CallSelector>,
}

impl RetainedCalls {
    pub fn add_module(&mut self, module: ModuleId, program_path: PathBuf) {
        self.program_paths.insert(module, program_path);
    }

    pub fn add_call(&mut self, call: RetainedCall) {
        self.add_reported(call.selector.clone());
        self.calls.push(call);
    }

    pub fn add_reported(&mut self, selector: CallSelector) {
        self.reported.insert(selector);
    }

    pub fn is_reported(&self, selector: &CallSelector) -> bool {
        self.reported.contains(selector)
    }

    /// Lays out `staging` as a capture. Each call gets a directory `calls/FUNCTION-N`, and each
    /// module's dump gets the arguments of its most important call. Returns those directories,
    /// the most important first.
    pub fn arrange_files(mut self, staging: &Path) -> io::Result<Vec<PathBuf>> {
        self.calls.retain(|call| call.directory.is_dir());
        (self.calls).sort_by_key(|call| Reverse((call.reason, call.selector.index)));
        let mut call_directories = Vec::new();
        let mut arranged_calls = BTreeSet::new();
        // By module: the directory of its most important call.
        let mut best_directories = BTreeMap::new();
        for call in &self.calls {
            if arranged_calls.insert((call.module, &call.selector)) {
                let name = choose_directory_name(staging, &call.selector);
                link_module_files(&call.directory, &staging.join(&name), None)?;
                call_directories.push(name);
                best_directories
                    .entry(call.module)
                    .or_insert(&*call.directory);
            }
        }
        // The processes' own numbers can collide, so the modules are renumbered.
        for (number, (module, program_path)) in self.program_paths.iter().enumerate() {
            let directory = best_directories
                .get(module)
                .copied()
                .or(program_path.parent());
            if let Some(directory) = directory.filter(|directory| directory.is_dir()) {
                link_module_files(directory, &staging.join(MODULES_DIRECTORY), Some(number))?;
            }
        }
        for entry in fs::read_dir(staging)? {
            let entry = entry?;
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(PROCESS_PREFIX)
            {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(call_directories)
    }
}

/// A path relative to `staging` that does not exist yet.
fn choose_directory_name(staging: &Path, selector: &CallSelector) -> PathBuf {
    let is_portable = |c: &char| c.is_alphanumeric() || *c == '_';
    let function: String = selector
        .function
        .chars()
        .filter(is_portable)
        .take(60)
        .collect();
    let stem = format!("{function}-{}", selector.index);
    let numbered = (2..).map(|number| format!("{stem}.{number}"));
    ([stem.clone()].into_iter().chain(numbered))
        .map(|name| Path::new(CALLS_DIRECTORY).join(name))
        .find(|path| !staging.join(path).exists())
        .expect("the numbers do not run out")
}

/// Links the files of the one module in `source_directory` into `destination_directory`.
/// `number` replaces the module's number in their names.
fn link_module_files(
    source_directory: &Path,
    destination_directory: &Path,
    number: Option<usize>,
) -> io::Result<()> {
    create_directory(destination_directory)?;
    for entry in fs::read_dir(source_directory)? {
        let entry = entry?;
        let (source, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        let Some((_, suffix)) = name.split_once('.').filter(|_| source.is_file()) else {
            continue;
        };
        let destination = match number {
            Some(number) => destination_directory.join(format!("module_{number:04}.{suffix}")),
            None => destination_directory.join(&*name),
        };
        if !destination.exists() {
            // Some file systems have no hard links.
            fs::hard_link(&source, &destination)
                .or_else(|_| fs::copy(&source, &destination).map(drop))?;
        }
    }
    Ok(())
}
