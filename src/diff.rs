//! `thunkscope diff`

use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::Builder;

use thunkscope_arrays::ModuleFiles;
use thunkscope_engine::thunks::Program;
use thunkscope_job::{LOAD_STACK_BYTES, ProgramSource};
use thunkscope_traces::analysis::diff::{Diff, DiffSide};
use thunkscope_traces::report::{format_regression, render_diff};
use thunkscope_traces::{Snapshot, is_recording};

use crate::open;
use crate::output::{print_diagnostic, print_report};
use crate::report::open_program_recording;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  thunkscope diff dump-main dump-branch --threshold 5")]
pub struct Args {
    /// A dump directory, an HLO file, a saved program or a recording
    before: PathBuf,
    /// The same, after the change
    after: PathBuf,
    /// The module to take from a directory that holds several
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    /// Exit with 1 if thunks, bytes, synchronisations, memory or time grew by more than this,
    /// in a run or in one iteration of a loop
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Hold only structure to the threshold, which a noisy machine cannot change
    #[arg(long, requires = "threshold")]
    ignore_time: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_suffix('%').trim_end().parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage such as 5 or 2.5%")
}

enum DiffInput {
    Program(Box<Program>),
    Recording(Snapshot),
}

impl DiffInput {
    fn load(path: &Path, module: Option<&ModuleFiles>) -> anyhow::Result<Self> {
        Ok(match module {
            Some(module) => Self::Program(Box::new(
                ProgramSource::Module(module.clone()).load_program(false)?,
            )),
            None => {
                let store = open_program_recording(path, "diff")?;
                store.verify_chunks();
                Self::Recording(store.snapshot())
            }
        })
    }

    fn as_diff_side(&self) -> DiffSide<'_> {
        match self {
            Self::Program(program) => DiffSide::from_program(program.info()),
            Self::Recording(snapshot) => DiffSide::from_snapshot(snapshot),
        }
    }
}

/// Returns `None` for a recording. Without `name`, selects the module with the same function name
/// as `other`.
fn select_module(
    path: &Path,
    name: Option<&str>,
    other: Option<&ModuleFiles>,
) -> anyhow::Result<Option<ModuleFiles>> {
    if is_recording(path) {
        return Ok(None);
    }
    let modules = open::list_modules(path)?;
    let same_name = other.map(ModuleFiles::function_name);
    let same_name = same_name.filter(|&name| modules.iter().any(|it| it.function_name() == name));
    open::select_module(path, &modules, name.or(same_name)).map(Some)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let old = select_module(&args.before, args.module.as_deref(), None)?;
    let new = select_module(&args.after, args.module.as_deref(), old.as_ref())?;
    let (before, after) = std::thread::scope(|scope| {
        let before = Builder::new().stack_size(LOAD_STACK_BYTES);
        let before = before.spawn_scoped(scope, || DiffInput::load(&args.before, old.as_ref()))?;
        let after = DiffInput::load(&args.after, new.as_ref());
        let before = before.join().unwrap_or_else(|panic| resume_unwind(panic));
        anyhow::Ok((before?, after?))
    })?;
    // Dropping a large program takes a significant fraction of its load time.
    let (before, after) = (ManuallyDrop::new(before), ManuallyDrop::new(after));
    let diff = Diff::new(&before.as_diff_side(), &after.as_diff_side());
    print_report(args.json, &diff, |terminal_size| {
        render_diff(&diff, terminal_size.width)
    })?;
    let regressions = args
        .threshold
        .map(|percent| diff.find_regressions(percent, !args.ignore_time));
    let regressions = regressions.unwrap_or_default();
    for (row, change) in &regressions {
        print_diagnostic("past the threshold", format_regression(row, change));
    }
    Ok(if regressions.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
