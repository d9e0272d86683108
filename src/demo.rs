//! `thunkscope` with no subcommand

use std::process::ExitCode;

use crate::launch::OutputMode;
use crate::options::RunArgs;
use crate::{demo_program, run, tui};

pub fn run() -> anyhow::Result<ExitCode> {
    if tui::has_terminal() {
        tui::run(tui::Args::default())
    } else {
        let source = demo_program::create_source();
        run::run_and_report(&source, &RunArgs::default(), OutputMode::Report, false)
    }
}
