//! `thunkscope capture`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use thunkscope_arrays::{ModuleFiles, rank_modules};
use thunkscope_traces::text;

use crate::output::print_stderr;

const MAX_LISTED_MODULES: usize = 12;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  thunkscope capture -o dump -- python train.py --steps 10")]
pub struct Args {
    /// The directory to keep the dump in
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Also record XLA's own profile of each module's second call
    #[arg(long)]
    profile: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let captured = thunkscope_capture::capture_command(
        &args.output,
        &args.command[0],
        &args.command[1..],
        args.profile,
    )?;
    if let Some(earlier) = &captured.earlier_directory {
        print_stderr(format!(
            "The earlier capture is now in {}.",
            earlier.display()
        ));
    }
    // Standard output is reserved for the command.
    print_modules(&captured.modules, &args.output);
    if args.profile
        && captured
            .modules
            .iter()
            .all(|module| module.profile.is_none())
    {
        print_stderr("There is no profile: it is taken on the second call of a jitted function.");
    }
    Ok(thunkscope_capture::propagate_exit_status(captured.status))
}

fn print_modules(modules: &[ModuleFiles], directory: &Path) {
    let modules: Vec<_> = rank_modules(modules).collect();
    let Some(default_module) = modules.first() else {
        return print_stderr("The command compiled nothing with XLA, so there is no dump.");
    };
    let user_module_count = modules.partition_point(|module| !module.is_single_operation());
    let shown = &modules[..if user_module_count > 0 {
        user_module_count
    } else {
        modules.len()
    }
    .min(MAX_LISTED_MODULES)];
    let width = shown
        .iter()
        .map(|module| module.name.len())
        .max()
        .unwrap_or(0);
    print_stderr(format!("\nModules captured in {}:", directory.display()));
    for module in shown {
        let artifacts = [
            (&module.inputs, "arguments"),
            (&module.results, "results"),
            (&module.callbacks, "callback results"),
            (&module.profile, "profile"),
        ];
        let artifacts: Vec<&str> = artifacts
            .iter()
            .filter(|(file, _)| file.is_some())
            .map(|&(_, label)| label)
            .collect();
        let artifacts = if artifacts.is_empty() {
            "no arguments".to_owned()
        } else {
            artifacts.join(", ")
        };
        let size = text::format_bytes(module.bytes as f64);
        print_stderr(format!("  {:width$}  {size:>8}  {artifacts}", module.name));
    }
    match modules.len() - shown.len() {
        0 => {}
        rest if user_module_count == shown.len() => {
            print_stderr(format!("  and {rest} for single operations outside jit"))
        }
        rest => print_stderr(format!("  and {rest} more")),
    }
    let directory = directory.to_string_lossy();
    let argv = [
        "thunkscope",
        "tui",
        &directory,
        "--module",
        &default_module.name,
    ];
    let command = shlex::try_join(argv).unwrap_or_default();
    print_stderr(format!("Open one with:\n  {command}"));
}
