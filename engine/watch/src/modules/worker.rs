//! Threads that run at low priority while the script runs, and at normal priority afterwards.

use std::{io, thread};

use thunkscope_job::LOAD_STACK_BYTES;

use super::state::Phase;

/// On a contended core, a thread with this niceness gets a tenth of the time of a normal one.
#[cfg(target_os = "linux")]
const NICENESS: libc::c_int = 10;

pub(super) trait Worker: Send + 'static {
    /// Returns when `phase` has ended, or has no work left.
    fn run_phase(&mut self, phase: Phase);
}

/// A thread cannot raise its priority again, so each phase has its own thread.
pub(super) fn spawn_worker(name: &'static str, mut worker: impl Worker) -> io::Result<()> {
    let create_builder = move || {
        thread::Builder::new()
            .name(name.into())
            .stack_size(LOAD_STACK_BYTES)
    };
    create_builder().spawn(move || {
        thread::scope(|scope| {
            // If the thread cannot start, all work is left to the last phase.
            let _ = create_builder().spawn_scoped(scope, || {
                lower_thread_priority();
                worker.run_phase(Phase::Watching);
            });
        });
        worker.run_phase(Phase::Finishing);
    })?;
    Ok(())
}

/// The threads that this thread spawns inherit the priority. A failure leaves it unchanged.
fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointer. On Linux it applies to the calling thread alone.
    unsafe {
        libc::nice(NICENESS);
    }
    #[cfg(target_os = "macos")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0);
    }
}
