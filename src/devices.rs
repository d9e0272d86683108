//! `thunkscope devices`

use std::fmt::Write;
use std::process::ExitCode;

use serde_json::{Value, json};
use thunkscope_cuda::{CudaProbe, Gpu};
use thunkscope_traces::text::format_plural;

use crate::output::print_stdout;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  thunkscope devices")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from);
    let probe = CudaProbe::run();
    let text = if args.json {
        format!("{}\n", format_json(thread_count, &probe))
    } else {
        format_text(thread_count, &probe)?
    };
    print_stdout(text)?;
    Ok(ExitCode::SUCCESS)
}

fn get_gpus(probe: &CudaProbe) -> &[Gpu] {
    probe.gpus.as_deref().unwrap_or_default()
}

fn format_text(thread_count: usize, probe: &CudaProbe) -> anyhow::Result<String> {
    let mut text = format!(
        "cpu      ready, {}\n",
        format_plural(thread_count as f64, "thread")
    );
    let state = if probe.nvrtc.is_ok() {
        "ready"
    } else {
        "not ready"
    };
    for Gpu {
        ordinal,
        name,
        architecture,
        memory_bytes,
        ..
    } in get_gpus(probe)
    {
        let gib = *memory_bytes as f64 / f64::from(1 << 30);
        writeln!(
            text,
            "cuda:{ordinal:<3} {state}, {name}, sm_{architecture}, {gib:.1} GiB"
        )?;
    }
    match &probe.gpus {
        Err(error) => writeln!(text, "cuda     not ready: {error}")?,
        Ok(gpus) if gpus.is_empty() => writeln!(text, "cuda     not ready")?,
        Ok(_) => {}
    }
    writeln!(text)?;
    for (title, library) in probe.list_libraries() {
        match library {
            Ok(library) => {
                let location = library
                    .directory
                    .as_ref()
                    .map_or_default(|directory| format!(" in {}", directory.display()));
                writeln!(text, "{title:8} CUDA {}{location}", library.version)?;
            }
            Err(error) => writeln!(text, "{title:8} {error}")?,
        }
    }
    Ok(text)
}

fn format_json(thread_count: usize, probe: &CudaProbe) -> Value {
    let gpu = |gpu: &Gpu| {
        json!({
            "device": format!("cuda:{}", gpu.ordinal),
            "ready": probe.nvrtc.is_ok(),
            "name": gpu.name,
            "architecture": format!("sm_{}", gpu.architecture),
            "memory_bytes": gpu.memory_bytes,
        })
    };
    let cpu = json!({"device": "cpu", "ready": true, "threads": thread_count});
    let libraries = probe
        .list_libraries()
        .into_iter()
        .filter_map(|(title, library)| {
            let library = library.as_ref().ok()?;
            let directory = library
                .directory
                .as_ref()
                .map(|directory| directory.to_string_lossy());
            Some(
                json!({"name": title, "version": library.version.to_string(), "folder": directory}),
            )
        });
    let problems = probe
        .list_libraries()
        .into_iter()
        .filter_map(|(_, library)| library.as_ref().err())
        .chain(probe.gpus.as_ref().err());
    json!({
        "devices": std::iter::once(cpu).chain(get_gpus(probe).iter().map(gpu)).collect::<Value>(),
        "libraries": libraries.collect::<Value>(),
        "problems": problems.map(ToString::to_string).collect::<Value>(),
    })
}
