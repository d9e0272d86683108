//! `thunkscope graph`

use std::io::{BufWriter, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use thunkscope_engine::arrays::ModuleFiles;
use thunkscope_engine::runtime::{Backend, Cpu, Executable};
use thunkscope_engine::thunks::Program;
use thunkscope_engine::{Infeed, InputFiles, Inputs};
use thunkscope_job::ProgramSource;
use thunkscope_model::{INFEED, ThunkKind};
use thunkscope_traces::replace_file;
use thunkscope_traces::report::{GraphReport, RunBlocker, render_dot};

use crate::errors::format_engine_error;
use crate::{files, open, output};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  thunkscope graph dump\n  thunkscope graph dump --dot | dot -Tsvg > graph.svg"
)]
pub struct Args {
    /// A dump directory, an HLO file or a saved program
    program: PathBuf,
    /// The module to take from a directory that holds several
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// Save the program as one file, which every command opens
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Give unrelated values separate bytes, to see the graph without buffer reuse
    #[arg(long)]
    no_reuse: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let module = open::open_module(&args.program, args.module.as_deref())?;
    files::check_outputs(
        &[(
            "--save",
            files::FileKind::SavedProgram,
            args.save.as_deref(),
        )],
        module.paths().map(PathBuf::as_path),
    )?;
    let mut program = ProgramSource::Module(module.clone()).load_program(args.no_reuse)?;
    if let Some(path) = &args.save {
        let save = |file: &mut std::fs::File| {
            let mut file = BufWriter::new(file);
            program.save(&mut file)?;
            file.flush()
        };
        replace_file(path, save).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if args.dot {
        output::print_stdout(render_dot(program.info()))?;
    } else {
        let run_blockers = find_run_blockers(&mut program, &module);
        let report = GraphReport::from_program(program.info()).with_run_blockers(run_blockers);
        output::print_report(args.json, &report, |terminal_size| {
            report.render_text(terminal_size.width)
        })?;
    }
    // Dropping a large program takes a significant fraction of its load time.
    std::mem::forget(program);
    Ok(ExitCode::SUCCESS)
}

/// The errors that `run` gives for `program` with its default options.
fn find_run_blockers(program: &mut Program, module: &ModuleFiles) -> Vec<RunBlocker> {
    let mut blockers = Vec::new();
    let mut add_blocker = |thunk, message| blockers.push(RunBlocker { thunk, message });
    for (thunk, message) in Executable::find_run_errors(program, Cpu.capabilities()) {
        add_blocker(thunk, message);
    }

    let files = InputFiles {
        inputs: None,
        infeed: &Infeed::Unspecified,
        module,
    };
    // Seeded values are always valid, so generating them is cancelled at once.
    let mut is_seeded = false;
    let inputs = Inputs::gather(program, files, &mut |_| {
        is_seeded = true;
        ControlFlow::Break(())
    });
    if let Some(error) = inputs.err().filter(|_| !is_seeded) {
        add_blocker(None, format_engine_error(&error));
    }

    for (id, thunk) in program.info().thunks.iter_enumerated() {
        let needs_results = thunk.kind == ThunkKind::HostCallback && thunk.queues.contains(&INFEED);
        if needs_results && module.callbacks.is_none() {
            let message =
                "a host callback with no recorded results; `thunkscope capture` records them";
            add_blocker(Some(id), message.into());
        }
    }
    blockers
}
