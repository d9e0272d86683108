//! The `thunkscope` command: one file for each subcommand, wiring only.

// These macros panic on a broken pipe; `output` does not.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod capture;
mod demo;
mod demo_program;
mod devices;
mod diff;
mod errors;
mod export;
mod files;
mod graph;
mod launch;
mod open;
mod options;
mod otlp;
mod output;
mod progress;
mod report;
mod run;
mod script;
mod script_dashboard;
mod script_output;
mod signals;
mod tui;
mod web;
mod workbench;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::errors::{UsageError, format_error};
use crate::output::print_diagnostic;

/// A large program is millions of small allocations, which take the system's allocator much longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Shows what each thunk of a JAX program does and why it waits, down to the Python line.
///
/// With no command, runs a built-in program in the terminal dashboard.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  thunkscope run -- python train.py\n  thunkscope capture -o dump -- python train.py\n  thunkscope tui dump"
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a JAX command, and keep each module's dump and first arguments
    Capture(capture::Args),
    /// Run a script or a program and print a report
    Run(run::Args),
    /// Watch a script, a program or a recording in the terminal
    Tui(tui::Args),
    /// Watch a script, a program or a recording in the browser
    Web(web::Args),
    /// Show a program's thunks, edges and static findings without running it
    Graph(graph::Args),
    /// Print the report of a recording
    Report(report::Args),
    /// Show what changed between two programs or recordings
    Diff(diff::Args),
    /// Send a recording to a collector, or write it for Jaeger or Perfetto
    Export(export::Args),
    /// Show what can run here and, for CUDA, what is missing
    Devices(devices::Args),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  thunkscope completions bash > ~/.local/share/bash-completion/completions/thunkscope"
    )]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    thunkscope_recorder::clock::start_calibration();
    let result = match Cli::parse().command {
        None => demo::run(),
        Some(Command::Capture(args)) => capture::run(args),
        Some(Command::Devices(args)) => devices::run(args),
        Some(Command::Run(args)) => run::run(args),
        Some(Command::Tui(args)) => tui::run(args),
        Some(Command::Web(args)) => web::run(args),
        Some(Command::Graph(args)) => graph::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Export(args)) => export::run(args),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "thunkscope", &mut script);
            output::print_stdout(script).map(|()| ExitCode::SUCCESS)
        }
    };
    result.unwrap_or_else(|error| {
        print_diagnostic("error", format_error(&error));
        let is_setting = matches!(
            error.downcast_ref(),
            Some(thunkscope_export::Error::Setting { .. })
        );
        ExitCode::from(if is_setting || error.is::<UsageError>() {
            2
        } else {
            1
        })
    })
}
