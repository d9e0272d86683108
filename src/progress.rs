//! The progress display of a long `run`, on standard error.

use std::collections::HashSet;
use std::mem::DropGuard;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use thunkscope_job::LoadProgress;
use thunkscope_traces::analysis::find_stalls;
use thunkscope_traces::{Store, text};

use crate::output::print_diagnostic;

const INITIAL_DELAY: Duration = Duration::from_secs(1);
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Where standard error is not a terminal, progress is a plain line this often.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Shows the progress of seeding the inputs until the result is dropped.
pub fn show_seeding(progress: Arc<LoadProgress>) -> impl Drop {
    let mut previous_bytes = 0;
    spawn_display(INITIAL_DELAY, "", move |_| {
        let bytes = progress.get_seeded_bytes();
        (std::mem::replace(&mut previous_bytes, bytes) < bytes).then(|| {
            format!(
                "seeding the inputs, {} so far",
                text::format_bytes(bytes as f64)
            )
        })
    })
}

/// Shows the progress of the runs until the result is dropped.
pub fn show_runs(store: Store) -> impl Drop {
    let (start_time, mut reported_thunks) = (Instant::now(), HashSet::new());
    let hint = "; Ctrl-C stops it and says where it is";
    spawn_display(LOG_INTERVAL, hint, move |spinner| {
        let snapshot = store.snapshot();
        for stall in find_stalls(&snapshot) {
            if reported_thunks.insert(stall.thunk) {
                spinner.suspend(|| print_diagnostic("note", &stall.message));
            }
        }
        Some(format!(
            "running for {} s, {}",
            start_time.elapsed().as_secs(),
            text::format_plural(snapshot.get_span_counts().emitted as f64, "span")
        ))
    })
}

/// Shows the result of `get_line` beside a spinner, followed by `hint`. Without a terminal it logs
/// the line instead, first after `log_delay`.
fn spawn_display(
    log_delay: Duration,
    hint: &'static str,
    mut get_line: impl FnMut(&ProgressBar) -> Option<String> + Send + 'static,
) -> impl Drop {
    let (stop, stopped) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let spinner = ProgressBar::new_spinner();
        let (mut timeout, mut next_log) = (INITIAL_DELAY, Instant::now() + log_delay);
        while stopped.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            timeout = REFRESH_INTERVAL;
            let Some(line) = get_line(&spinner) else {
                continue;
            };
            if spinner.is_hidden() && Instant::now() >= next_log {
                next_log = Instant::now() + LOG_INTERVAL;
                print_diagnostic("progress", &line);
            }
            spinner.set_message(line + hint);
            spinner.tick();
        }
        spinner.finish_and_clear();
    });
    DropGuard::new((stop, thread), |(stop, thread)| {
        drop(stop);
        // A panic there has already been reported on its own thread.
        let _ = thread.join();
    })
}
