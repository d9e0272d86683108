//! Starts a command with the hook, and receives its events until it ends.

use std::ffi::{OsStr, OsString};
use std::io::PipeWriter;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use thunkscope_capture::{ChildProcess, Error, Staging, with_action};
use thunkscope_traces::Trace;
use thunkscope_traces::text::format_duration;

use crate::hang_monitor::HangHandler;
use crate::listener::Listener;
use crate::process_tree::{ProcessTree, send_signal};
use crate::retained::CallSelector;
use crate::router::EventRouter;

/// The budget for the arguments of retained calls.
const RETAINED_BYTES: u64 = 1 << 30;
/// The interval at which the command's status and the timeout are checked.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The time between SIGTERM and SIGKILL.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(3);
/// Bounds the reading of buffered events, since a process may outlive the command.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The time for loading modules, importing profiles and replaying calls after the command has ended.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, when the user has asked this process to end.
const SHORT_INSPECTION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct WatchOptions {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Where the dumps and the retained calls are kept. Without it they are temporary.
    pub output_directory: Option<PathBuf>,
    pub requested_calls: Vec<CallSelector>,
    pub timeout: Option<Duration>,
    /// Receives the command's standard output and error, and leaves it without standard input.
    /// Without it the command inherits all three.
    pub output_pipes: Option<[PipeWriter; 2]>,
    /// Called while the command runs, when one of its calls is found to be stuck.
    pub hang_handler: Option<HangHandler>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptOutcome {
    Exited(ExitStatus),
    TimedOut(Duration),
    /// It was ended through the flag of [`Watcher::wait`].
    Stopped,
}

impl std::fmt::Display for ScriptOutcome {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exited(status) => match (status.code(), status.signal()) {
                (Some(code), _) => write!(formatter, "exited with status {code}"),
                (_, signal) => write!(formatter, "ended by signal {}", signal.unwrap_or(0)),
            },
            Self::TimedOut(timeout) => {
                let timeout = format_duration(timeout.as_nanos() as f64);
                write!(formatter, "ended at the timeout of {timeout}")
            }
            Self::Stopped => write!(formatter, "stopped by the user"),
        }
    }
}

pub struct WatchResult {
    pub outcome: ScriptOutcome,
    /// Whether this process received a termination signal while the command ran.
    pub is_termination_requested: bool,
    /// What was moved to the output directory.
    pub kept_files: Result<KeptFiles, Error>,
}

pub struct KeptFiles {
    /// The directory of each retained call, relative to the output directory.
    pub call_directories: Vec<PathBuf>,
    /// Where an earlier capture's files were moved, if the output directory held any.
    pub earlier_directory: Option<PathBuf>,
}

pub struct Watcher {
    child: ChildProcess,
    listener: Listener,
    staging: Staging,
    options: WatchOptions,
    start_time: Instant,
}

impl Watcher {
    pub fn start(mut options: WatchOptions) -> Result<Self, Error> {
        let staging = Staging::create(options.output_directory.as_deref())?;
        let listener = Listener::bind().map_err(with_action("create a socket for the hook"))?;
        let calls = options.requested_calls.iter().map(CallSelector::to_string);
        let mut command = staging.create_command(&options.program, &options.arguments)?;
        command
            .env("THUNKSCOPE_WATCH_SOCKET", listener.get_path())
            .env("THUNKSCOPE_WATCH_CALLS", Vec::from_iter(calls).join(","))
            .env(
                "THUNKSCOPE_WATCH_RETAINED_BYTES",
                RETAINED_BYTES.to_string(),
            );
        if let Some([stdout, stderr]) = options.output_pipes.take() {
            command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            // Python would otherwise buffer its output to a pipe.
            command.env("PYTHONUNBUFFERED", "1");
        }
        Ok(Self {
            child: ChildProcess::spawn(&mut command)?,
            listener,
            staging,
            options,
            start_time: Instant::now(),
        })
    }

    /// Builds `trace` until the command ends. Setting `stop_flag` ends the command.
    pub fn wait(mut self, trace: &Trace, stop_flag: &AtomicBool) -> Result<WatchResult, Error> {
        let script_name = format_script_name(&self.options);
        let mut router = match EventRouter::start(trace, &script_name, self.options.hang_handler) {
            Ok(router) => router,
            Err(error) => {
                send_signal(self.child.id(), libc::SIGTERM);
                return Err(with_action("start a thread")(error));
            }
        };
        let outcome = loop {
            self.receive_events(&mut router, POLL_PERIOD);
            if let Some(status) = self.child.try_wait()? {
                break ScriptOutcome::Exited(status);
            }
            let outcome = match self.options.timeout {
                Some(timeout) if self.start_time.elapsed() >= timeout => {
                    ScriptOutcome::TimedOut(timeout)
                }
                _ if stop_flag.load(Ordering::Relaxed) => ScriptOutcome::Stopped,
                _ => continue,
            };
            self.terminate_command(&mut router)?;
            break outcome;
        };
        let drain_start = Instant::now();
        while self.receive_events(&mut router, Duration::ZERO)
            && drain_start.elapsed() < DRAIN_TIMEOUT
        {}
        // Closing the socket turns off the hook in any process that is left.
        drop(self.listener);
        let is_termination_requested = self.child.is_termination_requested();
        let inspection_timeout = match is_termination_requested || outcome == ScriptOutcome::Stopped
        {
            true => SHORT_INSPECTION_TIMEOUT,
            false => INSPECTION_TIMEOUT,
        };
        let retained_calls = router.finish(
            outcome.to_string(),
            &self.options.requested_calls,
            inspection_timeout,
        );
        let keep_files = || {
            let call_directories = match self.options.output_directory {
                Some(_) => (retained_calls.arrange_files(self.staging.path()))
                    .map_err(with_action("keep the retained calls"))?,
                None => Vec::new(),
            };
            Ok(KeptFiles {
                call_directories,
                earlier_directory: self.staging.collect_files()?.earlier_directory,
            })
        };
        Ok(WatchResult {
            outcome,
            is_termination_requested,
            kept_files: keep_files(),
        })
    }

    fn receive_events(&mut self, router: &mut EventRouter, timeout: Duration) -> bool {
        (self.listener).poll(timeout, |process, message| router.route(process, message))
    }

    fn terminate_command(&mut self, router: &mut EventRouter) -> Result<(), Error> {
        let mut tree = ProcessTree::from_root(self.child.id());
        let start_time = Instant::now();
        let mut process_ids = tree.refresh();
        for &id in &process_ids {
            send_signal(id, libc::SIGTERM);
        }
        while !process_ids.is_empty() && start_time.elapsed() < TERMINATION_TIMEOUT {
            self.receive_events(router, POLL_PERIOD);
            process_ids = tree.refresh();
        }
        for id in process_ids.into_iter().chain([self.child.id()]) {
            send_signal(id, libc::SIGKILL);
        }
        self.child.wait().map(drop)
    }
}

/// `python train.py`. Other arguments are left out: they may hold secrets, and recordings are shared.
fn format_script_name(options: &WatchOptions) -> String {
    let mut arguments = options.arguments.iter().map(Path::new);
    let script = arguments.find(|path| path.extension() == Some(OsStr::new("py")));
    let paths = [Path::new(&options.program)].into_iter().chain(script);
    let names = paths.filter_map(|path| Some(path.file_name()?.to_string_lossy()));
    Vec::from_iter(names).join(" ")
}
