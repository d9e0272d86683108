//! A seeded mutation fuzzer for each kind of file that thunkscope reads. A case passes if it is
//! rejected or runs, and fails if anything panics, crashes or hangs.
//!
//! `cargo test` tries a few cases, and docs/limits.md has the command for a campaign.
//! Each target's latest input, and each one that failed, is in `target/tmp/fuzz`.
//! A failure that has been fixed belongs in `found/`, whose files are tried on every run.

mod campaign;
mod mutate;
mod recording;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use thunkscope_engine::arrays::{ModuleFiles, find_modules};
use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable, RunOptions};
use thunkscope_engine::thunks::{Program, Registry};
use thunkscope_engine::{Driver, DriverOptions, Infeed, InputFiles, Inputs, hlo, load_text};
use thunkscope_recorder::Recorder;
use thunkscope_traces::report::{GraphReport, render_dot};

use campaign::run_campaign;

/// Larger dumps make a case slow and add no coverage.
const MAX_SEED_BYTES: u64 = 40_000;
/// A mutation can easily request hours of valid work, which would look like a hang.
const MAX_RUN_BYTES: usize = 1 << 20;
const MAX_RUN_DEVICES: u16 = 8;
/// Ends the HLO in a case that has a buffer assignment too.
const ASSIGNMENT_SEPARATOR: &str = "\n=====\n";

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The HLO and the buffer assignment of each small dump, both with and without metadata, which most
/// mutations would otherwise hit.
fn load_seed_dumps() -> Vec<(String, String)> {
    let modules = ["tests/fixtures", "tests/answers/dumps"]
        .into_iter()
        .flat_map(|directory| list_files(&get_repository_root().join(directory)))
        .flat_map(|directory| find_modules(&directory).unwrap_or_default());
    let read = |path: &Path| hlo::read_text(path).unwrap();
    let small = modules.filter(|module| module.bytes <= MAX_SEED_BYTES);
    let complete_dumps = small.filter_map(|module| {
        let assignment = read(module.assignment.as_ref()?);
        Some((read(&module.program), assignment))
    });
    complete_dumps
        .flat_map(|(text, assignment)| {
            [
                (strip_metadata(&text), assignment.clone()),
                (text, assignment),
            ]
        })
        .collect()
}

/// HLO without signatures, source tables or metadata.
fn strip_metadata(text: &str) -> String {
    let printed = hlo::parse(text, "seed").unwrap().to_string();
    let (header, rest) = printed.split_once('\n').unwrap();
    let lines = rest.lines().skip_while(|line| !line.ends_with(" {"));
    let without_metadata = |line: &str| match line.split_once(", metadata={") {
        Some((before, rest)) => [before, rest.split_once('}').unwrap().1, "\n"].concat(),
        None => [line, "\n"].concat(),
    };
    [header]
        .into_iter()
        .chain(lines)
        .map(without_metadata)
        .collect()
}

/// Favours small seeds, so that every seed gets about the same time.
fn pick_seed<'a, T>(seeds: &'a [T], bytes: impl Fn(&T) -> usize, rng: &mut fastrand::Rng) -> &'a T {
    let min_bytes = seeds.iter().map(&bytes).min().unwrap();
    loop {
        let seed = rng.choice(seeds).unwrap();
        if rng.usize(..bytes(seed)) < min_bytes {
            return seed;
        }
    }
}

/// Renders `program`, and runs it if it is small. An error is acceptable at any step.
fn exercise_program(mut program: Program, rng: &mut fastrand::Rng) -> Option<()> {
    match rng.u8(..8) {
        0 => {
            let mut parts = program.to_parts();
            parts.remove_reuse();
            program = Program::new(parts).ok()?;
        }
        1 => {
            let mut saved = Vec::new();
            program.save(&mut saved).unwrap();
            program = Program::load(str::from_utf8(&saved).unwrap(), &Registry::default()).unwrap();
        }
        2 => program.attach_hlo_text(),
        3 => drop(render_dot(program.info())),
        _ => drop(GraphReport::from_program(program.info()).render_text(100)),
    }
    let bytes = program
        .allocations()
        .iter()
        .fold(0u64, |sum, allocation| sum.saturating_add(allocation.size));
    let is_small = |module: &hlo::Module| {
        module
            .instruction_ids()
            .all(|id| is_cheap_instruction(&module[id]))
    };
    if bytes > MAX_RUN_BYTES as u64
        || program.device_count() > MAX_RUN_DEVICES
        || !program.module().is_none_or(is_small)
    {
        return None;
    }
    let files = InputFiles {
        inputs: None,
        infeed: &Infeed::Unspecified,
        module: &ModuleFiles::default(),
    };
    let inputs = Inputs::gather(&mut program, files, &mut |_| {
        std::ops::ControlFlow::Continue(())
    })
    .ok()?;
    let executable = Executable::compile(
        program,
        &Cpu,
        CompileOptions {
            threads: 1,
            open_loops: rng.bool(),
            ..CompileOptions::default()
        },
    )
    .ok()?;
    let run = RunOptions {
        timeout: Some(Duration::from_millis(20)),
        ..RunOptions::default()
    };
    let recorder = Arc::new(Recorder::new(Box::new(Vec::new())).unwrap());
    let mut driver = Driver::new(
        executable,
        inputs,
        DriverOptions {
            run,
            ..DriverOptions::default()
        },
        recorder,
    )
    .ok()?;
    driver.run().ok()?;
    driver.collect_results().ok().map(drop)
}

fn is_cheap_instruction(instruction: &hlo::Instruction) -> bool {
    let window = match &instruction.op {
        hlo::Op::ReduceWindow { window, .. } | hlo::Op::SelectAndScatter { window, .. } => {
            window.iter().map(|dim| dim.size).product()
        }
        _ => 1,
    };
    instruction.shape.byte_size().saturating_mul(window) <= MAX_RUN_BYTES
}

#[test]
fn hlo_text() {
    let mut seeds: Vec<String> = load_seed_dumps()
        .into_iter()
        .map(|(text, _)| text)
        .collect();
    seeds.extend(
        seeds
            .clone()
            .iter()
            .map(|text| text.replace("is_scheduled=true", "is_scheduled=false")),
    );
    // An unscheduled module is reduced to what its root needs, so each opcode is made the root
    // once.
    let opcodes =
        hlo::read_text(&get_repository_root().join("engine/hlo/tests/hlo/every_opcode.hlo"))
            .unwrap();
    seeds.extend(make_root_variants(&opcodes));
    seeds.push(opcodes);
    let generate = |rng: &mut fastrand::Rng| {
        mutate::mutate_text(pick_seed(&seeds, String::len, rng), rng).into_bytes()
    };
    run_campaign("hlo", generate, |input, rng| {
        let text = str::from_utf8(input).ok()?;
        let module = hlo::parse(text, "fuzz")
            .inspect_err(|error| drop(error.to_string()))
            .ok()?;
        assert!(hlo::parse(&module.to_string(), "printed").unwrap() == module);
        exercise_program(load_text(text, None, &Registry::default()).ok()?, rng)
    });
}

/// One variant of `text` for each instruction of its entry computation, truncated so that the
/// instruction is the root.
fn make_root_variants(text: &str) -> Vec<String> {
    let (_, body) = text
        .split_once("HloModule")
        .and_then(|(_, rest)| rest.split_once('\n'))
        .unwrap();
    let body = &body[..body.find("  shared =").unwrap()];
    let cuts = body
        .match_indices('\n')
        .filter(|&(offset, _)| offset > body.find("ENTRY").unwrap());
    cuts.map(|(offset, _)| format!("{}\n}}", &body[..offset]))
        .filter(|text| hlo::parse(text, "seed").is_ok())
        .collect()
}

#[test]
fn buffer_assignment() {
    let dumps = load_seed_dumps();
    let generate = |rng: &mut fastrand::Rng| {
        let (text, assignment) = pick_seed(&dumps, |(text, _)| text.len(), rng);
        format!(
            "{text}{ASSIGNMENT_SEPARATOR}{}",
            mutate::mutate_text(assignment, rng)
        )
        .into_bytes()
    };
    run_campaign("assignment", generate, |input, rng| {
        let (text, assignment) = str::from_utf8(input)
            .ok()?
            .split_once(ASSIGNMENT_SEPARATOR)?;
        exercise_program(
            load_text(text, Some(assignment), &Registry::default())
                .inspect_err(|error| drop(error.to_string()))
                .ok()?,
            rng,
        )
    });
}

#[test]
fn saved_program() {
    let save = |(text, assignment): (String, String)| {
        let mut saved = Vec::new();
        load_text(&text, Some(&assignment), &Registry::default())
            .unwrap()
            .save(&mut saved)
            .unwrap();
        saved
    };
    let seeds: Vec<Vec<u8>> = load_seed_dumps().into_iter().map(save).collect();
    let generate =
        |rng: &mut fastrand::Rng| mutate::mutate_json(pick_seed(&seeds, Vec::len, rng), rng);
    run_campaign("saved", generate, |input, rng| {
        exercise_program(
            Program::load(str::from_utf8(input).ok()?, &Registry::default()).ok()?,
            rng,
        )
    });
}

#[test]
fn recording() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("fuzz.tsr");
    let seeds = recording::record_seeds(&path);
    let generate =
        |rng: &mut fastrand::Rng| recording::mutate_recording(rng.choice(&seeds).unwrap(), rng);
    run_campaign("recording", generate, |input, rng| {
        std::fs::write(&path, input).unwrap();
        recording::exercise_recording(&path, rng)
    });
}
