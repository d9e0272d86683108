//! Where a program and its Python source come from.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use thunkscope_engine::Error;
use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::thunks::{Program, Registry};
use thunkscope_model::ProgramInfo;
use thunkscope_traces::text;

/// Larger source files are not shown.
const MAX_SOURCE_BYTES: u64 = 8 << 20;

/// A program whose text is in memory.
#[derive(Clone)]
pub struct EmbeddedProgram {
    pub name: String,
    pub hlo: String,
    /// XLA's buffer assignment; without it the engine assigns the buffers.
    pub buffer_assignment: Option<String>,
    /// The text of Python files, by the name that the HLO gives them.
    pub source_files: HashMap<String, String>,
}

#[derive(Clone)]
pub enum ProgramSource {
    Module(ModuleFiles),
    Embedded(EmbeddedProgram),
}

impl ProgramSource {
    pub fn name(&self) -> &str {
        match self {
            Self::Module(files) => &files.name,
            Self::Embedded(program) => &program.name,
        }
    }

    /// Loads the program with its source lines. `no_reuse` gives unrelated values separate buffers.
    pub fn load_program(&self, no_reuse: bool) -> Result<Program, Error> {
        let registry = Registry::default();
        let mut program = match self {
            Self::Module(files) => thunkscope_engine::load(files, &registry)?,
            Self::Embedded(program) => {
                let assignment = program.buffer_assignment.as_deref();
                thunkscope_engine::load_text(&program.hlo, assignment, &registry)?
            }
        };
        if no_reuse {
            let mut parts = program.to_parts();
            parts.remove_reuse();
            program = Program::new(parts)?;
        }
        let mut lines_by_file: HashMap<String, Vec<String>> = HashMap::new();
        program.attach_source_lines(|file, line| {
            let lines = lines_by_file.entry(file.to_owned()).or_insert_with(|| {
                let text = self.read_source_file(file).unwrap_or_default();
                text.lines().map(str::to_owned).collect()
            });
            lines
                .get((line as usize).checked_sub(1)?)
                .map(|text| text.trim().to_owned())
        });
        Ok(program)
    }

    /// The text of a Python file that the program names.
    pub fn read_source_file(&self, file: &str) -> Option<String> {
        match self {
            Self::Module(files) => {
                (files.source_paths(file).iter()).find_map(|path| read_python_file(path))
            }
            Self::Embedded(program) => program.source_files.get(file).cloned(),
        }
    }
}

/// Warns of Python files that have changed since the dump, where `capture` kept no copy of them.
pub(crate) fn describe_edited_sources(
    files: &ModuleFiles,
    program: &ProgramInfo,
) -> Option<String> {
    let modified = |path: &Path| {
        path.metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    };
    let dumped = modified(&files.program)?;
    let is_edited = |&file: &&str| {
        let read = files.source_paths(file).into_iter().find(|it| it.is_file());
        read.is_some_and(|path| path == Path::new(file) && modified(&path) > Some(dumped))
    };
    let quoted = program.frames.iter().filter(|frame| frame.text.is_some());
    let quoted: BTreeSet<&str> = quoted.map(|frame| frame.file.as_str()).collect();
    let edited = text::format_list(quoted.into_iter().filter(is_edited));
    (!edited.is_empty()).then(|| {
        format!("Changed since this dump, so the lines shown may not be those that ran: {edited}.")
    })
}

/// A dump is untrusted, so only Python files are read, checked after resolving symlinks.
fn read_python_file(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let metadata = path.metadata().ok()?;
    let is_readable =
        path.extension()? == "py" && metadata.is_file() && metadata.len() <= MAX_SOURCE_BYTES;
    let bytes = is_readable.then(|| std::fs::read(path))?.ok()?;
    Some(String::from_utf8_lossy_owned(bytes))
}
