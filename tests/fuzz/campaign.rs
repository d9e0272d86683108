//! The fuzzing loop, which runs cases and saves those that fail.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::{get_repository_root, list_files};

const DEFAULT_CASE_COUNT: u64 = 150;
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// The panics on any thread during the current case.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Serializes the targets, so that a panic on a worker thread is attributed to one case.
static TARGET_LOCK: Mutex<()> = Mutex::new(());

fn read_env_number(name: &str) -> Option<u64> {
    env::var(name)
        .ok()
        .map(|value| value.parse().expect("the setting is a number"))
}

/// `check` returns `Some` for an input that was accepted by every stage. Its generator is seeded
/// from the input, so that a saved input reproduces the failure.
pub fn run_campaign(
    name: &str,
    generate: impl Fn(&mut fastrand::Rng) -> Vec<u8>,
    check: impl Fn(&[u8], &mut fastrand::Rng) -> Option<()>,
) {
    let _guard = TARGET_LOCK.lock();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz");
    fs::create_dir_all(&directory).unwrap();
    let latest = directory.join(format!("latest.{name}"));
    let (progress, heartbeats) = mpsc::channel();
    let hang_message = format!("a case hangs: {}", latest.display());
    thread::spawn(move || run_watchdog(&heartbeats, &hang_message));
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(|panic| {
        PANICS.lock().unwrap().push(panic.to_string())
    }));

    let start = Instant::now();
    let should_continue = |&case: &u64| {
        read_env_number("FUZZ_SECONDS").map_or(case < DEFAULT_CASE_COUNT, |seconds| {
            start.elapsed().as_secs() < seconds
        })
    };
    let mut rng = fastrand::Rng::with_seed(read_env_number("FUZZ_SEED").unwrap_or(0));
    let regressions = list_files(&get_repository_root().join("tests/fuzz/found"))
        .into_iter()
        .filter(|path| path.extension() == Some(name.as_ref()));
    let inputs = regressions.map(|path| fs::read(path).unwrap()).chain(
        (0..)
            .take_while(should_continue)
            .map(|_| generate(&mut rng)),
    );
    let (mut case_count, mut accepted_count, mut panic_locations, mut failures) =
        (0, 0, BTreeSet::new(), Vec::new());
    for input in inputs {
        fs::write(&latest, &input).unwrap();
        progress.send(()).unwrap();
        let mut case_rng = fastrand::Rng::with_seed(crc32fast::hash(&input).into());
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| check(&input, &mut case_rng)));
        (case_count, accepted_count) = (
            case_count + 1,
            accepted_count + usize::from(matches!(outcome, Ok(Some(())))),
        );
        let first = PANICS.lock().unwrap().drain(..).next();
        if let Some(panic) =
            first.filter(|panic| panic_locations.insert(panic.lines().next().map(str::to_owned)))
        {
            let failure_path = directory.join(format!("failed-{}.{name}", failures.len()));
            fs::write(&failure_path, &input).unwrap();
            failures.push(format!("{}: {panic}", failure_path.display()));
        }
    }
    panic::set_hook(default_hook);
    println!(
        "{name}: {case_count} cases in {:.0?}, of which {accepted_count} were accepted",
        start.elapsed()
    );
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        accepted_count > 0,
        "every case was rejected, so the seeds must be wrong"
    );
}

fn run_watchdog(progress: &mpsc::Receiver<()>, message: &str) {
    loop {
        match progress.recv_timeout(HANG_TIMEOUT) {
            Ok(()) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // The test harness captures the output of `eprintln!`, and would lose it on exit.
                std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes()).unwrap();
                std::process::exit(1);
            }
        }
    }
}
