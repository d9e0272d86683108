//! Runs the command as a child process, transparently forwarding signals and its exit status.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::{Error, with_action};

const FORWARDED_SIGNALS: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// A running command. Signals are forwarded to it only while it is waited for or polled.
pub struct ChildProcess {
    child: Child,
    signals: SignalsInfo<WithRawSiginfo>,
    interrupt_count: u32,
    is_termination_requested: bool,
}

impl ChildProcess {
    pub fn spawn(command: &mut Command) -> Result<Self, Error> {
        let context = with_action(format!("run {}", command.get_program().display()));
        // A signal that we ignore, as under nohup, must stay ignored for the command.
        let handled = FORWARDED_SIGNALS
            .into_iter()
            .filter(|&signal| !is_ignored(signal));
        SignalsInfo::new(handled.chain([SIGCHLD]))
            .and_then(|signals| {
                Ok(Self {
                    child: command.spawn()?,
                    signals,
                    interrupt_count: 0,
                    is_termination_requested: false,
                })
            })
            .map_err(context)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether this process has received a signal that asks it to end.
    pub fn is_termination_requested(&self) -> bool {
        self.is_termination_requested
    }

    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        loop {
            if let Some(status) = self.try_wait()? {
                return Ok(status);
            }
            let signals = self.signals.wait();
            self.forward_signals(signals);
        }
    }

    /// Must not be called again once it has returned a status.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>, Error> {
        let signals = self.signals.pending();
        self.forward_signals(signals);
        (self.child.try_wait()).map_err(with_action("wait for the command"))
    }

    fn forward_signals(&mut self, signals: impl Iterator<Item = libc::siginfo_t>) {
        for signal in signals.filter(|signal| signal.si_signo != SIGCHLD) {
            // SAFETY: the system fills in the sender of these signals, as 0 if it is the terminal.
            let from_process = unsafe { signal.si_pid() } != 0;
            // The terminal sends Ctrl-C to the command too, and a second one would interrupt its
            // cleanup.
            if from_process || signal.si_signo == SIGHUP {
                // SAFETY: the child has not been reaped, so its pid cannot have been reused.
                unsafe { libc::kill(self.id() as libc::pid_t, signal.si_signo) };
            }
            self.is_termination_requested |= !matches!(signal.si_signo, SIGUSR1 | SIGUSR2);
            self.interrupt_count += u32::from(signal.si_signo == SIGINT);
            if signal.si_signo == SIGINT && self.interrupt_count == 2 {
                // With standard error closed, the command must still be waited for.
                let _ = writeln!(
                    io::stderr(),
                    "\nthunkscope: Python ignores Ctrl-C inside an XLA call. If the command is stuck \
                     in one, end it with Ctrl-\\ or `kill {}`; what was recorded is kept.",
                    self.id()
                );
            }
        }
    }
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Exits with the command's `status`. After a termination signal, this process raises the same
/// signal, so that a calling shell stops its script; a crash becomes 128 plus the signal, as in a
/// shell.
pub fn propagate_exit_status(status: ExitStatus) -> ExitCode {
    if let Some(signal @ (SIGHUP | SIGINT | SIGTERM)) = status.signal() {
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}
