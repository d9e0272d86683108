//! `thunkscope tui`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use crate::errors::UsageError;
use crate::options::RunArgs;
use crate::script::ScriptArgs;
use crate::{script_dashboard, workbench};

#[derive(clap::Args, Default)]
#[command(
    after_help = "Examples:\n  thunkscope tui -- python train.py\n  thunkscope tui dump\n  thunkscope tui run.tsr"
)]
pub struct Args {
    /// A dump directory, an HLO file, a saved program or a recording [default: the demo]
    program: Option<PathBuf>,
    #[command(flatten)]
    options: RunArgs,
    #[command(flatten)]
    script: ScriptArgs,
}

pub fn has_terminal() -> bool {
    std::io::stdout().is_terminal() && std::io::stdin().is_terminal()
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_script = args.script.validate(&args.options)?;
    args.options.reject_api_queues()?;
    if !has_terminal() {
        bail!(UsageError(
            "`tui` needs a terminal; `run` prints a report without one".into()
        ));
    }
    if is_script {
        return script_dashboard::run_in_terminal(args.script, &args.options);
    }
    workbench::run_dashboard(args.program.as_deref(), &args.options, "tui", |workbench| {
        Ok(thunkscope_tui::run(workbench)?)
    })
}
