//! Handles termination signals.

use std::mem::DropGuard;

use signal_hook::consts::{SIGHUP, TERM_SIGNALS};
use signal_hook::iterator::Signals;

/// The first signal calls `stop`, so that the command can still report. A second one ends the
/// process, for when a thunk never returns. This lasts until the result is dropped.
pub fn install_interrupt_handler(
    stop: impl FnOnce() + Send + 'static,
) -> std::io::Result<impl Drop> {
    let hangup = (!thunkscope_capture::is_ignored(SIGHUP)).then_some(&SIGHUP);
    let mut signals = Signals::new(TERM_SIGNALS.iter().chain(hangup))?;
    let guard = DropGuard::new(signals.handle(), |handle| handle.close());
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            let mut received = signals.forever();
            if received.next().is_some() {
                stop();
            }
            // A terminal that closes sends SIGHUP twice: from the kernel, and from the shell.
            if let Some(signal) = received.find(|&signal| signal != SIGHUP) {
                std::process::exit(128 + signal);
            }
        })?;
    Ok(guard)
}

/// Installs the interrupt handler, and returns a function that blocks until the first signal.
/// The handler lasts until that function is dropped.
pub fn create_interrupt_waiter() -> std::io::Result<impl Fn()> {
    let (interrupt, interrupted) = std::sync::mpsc::channel::<()>();
    let signal_guard = install_interrupt_handler(move || drop(interrupt))?;
    Ok(move || {
        let _signal_guard = &signal_guard;
        // Nothing is ever sent: this returns when the sender is dropped.
        let _ = interrupted.recv();
    })
}
