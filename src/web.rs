//! `thunkscope web`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use thunkscope_web::Server;

use crate::options::RunArgs;
use crate::output::{self, print_diagnostic};
use crate::script::ScriptArgs;
use crate::{script_dashboard, signals, workbench};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  thunkscope web -- python train.py\n  thunkscope web dump\n  thunkscope web run.tsr --port 8080 --no-open"
)]
pub struct Args {
    /// A dump directory, an HLO file, a saved program or a recording [default: the demo]
    program: Option<PathBuf>,
    /// The port to listen on, on this machine only [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    options: RunArgs,
    #[command(flatten)]
    script: ScriptArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_script = args.script.validate(&args.options)?;
    let start_server = |workbench| {
        let port = args.port.unwrap_or(0);
        let server = Server::start(workbench, port)
            .with_context(|| format!("cannot listen on port {port}"))?;
        match is_script {
            // Standard output is reserved for the command.
            true => output::print_stderr(server.get_url()),
            false => output::print_stdout(format!("{}\n", server.get_url()))?,
        }
        if !args.no_open
            && let Err(error) = server.open_browser()
        {
            print_diagnostic(
                "note",
                format!("no browser could be opened ({error}); open the address yourself"),
            );
        }
        Ok(server)
    };
    if is_script {
        return script_dashboard::run_with_server(args.script, &args.options, start_server);
    }
    let wait_for_interrupt = signals::create_interrupt_waiter()?;
    workbench::run_dashboard(args.program.as_deref(), &args.options, "web", |workbench| {
        let _server = start_server(workbench)?;
        print_diagnostic("note", "serving until Ctrl-C");
        wait_for_interrupt();
        Ok(())
    })
}
