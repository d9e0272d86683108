//! Runs, cancellations, injected errors and dashboard connections, for a long time. Fails on
//! a hang, on a completion that does not fire exactly once, and on growth in memory, threads or
//! open files. Linux only.
//!
//!     cargo bench --bench soak -- [SECONDS]

mod setup;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_engine::recorder::Outcome;
use thunkscope_engine::runtime::{CompileOptions, Feeder, RunOptions, StreamPool, TransferError};
use thunkscope_engine::thunks::{CustomCall, CustomError, CustomThunk, Registry};
use thunkscope_traces::{Retention, TraceSession, Workbench, WorkbenchStage};

const TRIP_COUNT: usize = 200;
const RUNS_PER_SESSION: usize = 25;
const HLO: &str = r#"HloModule soak, is_scheduled=true
test { s = (f32[96,96], token[]) parameter(0)  ROOT yes = pred[] constant(true) }
body {
  t = (f32[96,96], token[]) parameter(0)
  w = f32[96,96] get-tuple-element(t), index=0
  before = token[] get-tuple-element(t), index=1
  in = (s32[], token[]) infeed(before)
  n = s32[] get-tuple-element(in), index=0
  fed = token[] get-tuple-element(in), index=1
  checked = s32[] custom-call(n), custom_call_target="flaky"
  a = f32[96,96] dot(w, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = f32[96,96] dot(w, w), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  next = f32[96,96] subtract(a, b)
  out = token[] outfeed(checked, fed), outfeed_shape=s32[]
  ROOT u = (f32[96,96], token[]) tuple(next, out)
}
ENTRY main {
  first = f32[96,96] iota(), iota_dimension=0
  start = token[] after-all()
  init = (f32[96,96], token[]) tuple(first, start)
  ROOT loop = (f32[96,96], token[]) while(init), condition=test, body=body, backend_config={"known_trip_count":{"n":"200"}}
}"#;

static SENT_COUNT: AtomicU64 = AtomicU64::new(0);
static COMPLETED_COUNT: AtomicU64 = AtomicU64::new(0);
static RUN_COUNT: AtomicU64 = AtomicU64::new(0);
static REQUEST_COUNT: AtomicU64 = AtomicU64::new(0);

/// Fails on a negative number.
struct Flaky;

impl CustomThunk for Flaky {
    fn kind(&self) -> &str {
        "flaky"
    }

    fn execute(&self, call: CustomCall<'_>) -> Result<(), CustomError> {
        if call.operands[0].to_vec::<i32>()[0] < 0 {
            Err("injected".into())
        } else {
            Ok(())
        }
    }
}

struct SoakWorkbench(Mutex<WorkbenchStage>);

impl Workbench for SoakWorkbench {
    fn get_state(&self) -> WorkbenchStage {
        self.0.lock().unwrap().clone()
    }
}

/// Occasionally sends too few transfers, one of the wrong shape, or one that fails the run.
fn feed_transfers(mut feeder: Feeder, mut rng: Rng) {
    for _ in 0..if rng.u8(..8) == 0 {
        TRIP_COUNT / 2
    } else {
        TRIP_COUNT + 20
    } {
        let dims: &[usize] = if rng.u16(..100) == 0 { &[1] } else { &[] };
        let transfer = Literal::from_slice(ElementType::S32, dims, &[rng.i32(-1..1000)]);
        SENT_COUNT.fetch_add(1, Relaxed);
        if feeder.send_with(&[(&transfer).into()], |_| {
            _ = COMPLETED_COUNT.fetch_add(1, Relaxed)
        }) == Err(TransferError::Closed)
        {
            return;
        }
    }
}

fn run_session(workbench: &SoakWorkbench, rng: &mut Rng, outcomes: &mut BTreeMap<&str, u64>) {
    let mut registry = Registry::default();
    registry.register("flaky", |_| Ok(Flaky));
    let program = thunkscope_engine::load_text(HLO, None, &registry).unwrap();
    let compile = CompileOptions {
        threads: rng.usize(1..=4),
        ..CompileOptions::default()
    };
    let run = RunOptions {
        borrower: Some(StreamPool::new(Some(rng.usize(2..=5)))),
        queue_capacity: Some(rng.usize(1..=16)),
        timeout: None,
    };
    let (mut session, store) = setup::start_session(program, compile, run, Retention::VIEWING);
    *workbench.0.lock().unwrap() = WorkbenchStage::Ready(TraceSession::from(store));
    let handle = session.handle();
    for _ in 0..RUNS_PER_SESSION {
        let (feeder, mut drainer) = (handle.feeder(0).unwrap(), handle.drainer(0).unwrap());
        let (seed, intervention, delay) = (
            rng.fork(),
            rng.u8(..5),
            Duration::from_micros(rng.u64(..5000)),
        );
        let outcome = scope(|scope| {
            scope.spawn(move || feed_transfers(feeder, seed));
            scope.spawn(move || while drainer.receive().is_ok() {});
            scope.spawn(|| {
                sleep(delay);
                match intervention {
                    0 => handle.stop(),
                    1 => {
                        handle.pause();
                        sleep(delay);
                        handle.step();
                        handle.resume();
                    }
                    _ => {}
                }
            });
            let outcome = session.run().unwrap().outcome;
            handle.reset_infeed(0);
            handle.close_outfeed(0);
            outcome
        });
        let kind = match outcome {
            Outcome::Done => "done",
            Outcome::Stopped { .. } => "cancelled",
            Outcome::Failed { message, .. } if message.ends_with("injected") => "failed",
            Outcome::Deadlocked { message, .. } if message.contains("no producer is left") => {
                "starved"
            }
            other => panic!("{other:?}"),
        };
        *outcomes.entry(kind).or_default() += 1;
        assert_eq!(
            SENT_COUNT.load(Relaxed),
            COMPLETED_COUNT.load(Relaxed),
            "completions"
        );
        RUN_COUNT.fetch_add(1, Relaxed);
    }
}

/// Sends a request as the dashboard does, and often disconnects before the response is complete.
fn send_request(address: &str, rng: &mut Rng) {
    let (host, token) = address
        .trim_start_matches("http://")
        .split_once('/')
        .unwrap();
    let route = rng
        .choice([
            "events", "overview", "timeline", "thunks", "queues", "analysis",
        ])
        .unwrap();
    let mut stream = TcpStream::connect(host).unwrap();
    write!(
        stream,
        "GET /{token}api/{route} HTTP/1.1\r\nHost: {host}\r\n\r\n"
    )
    .unwrap();
    if rng.bool() {
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert!(
            status.ends_with(b"200") || status.ends_with(b"409"),
            "{route}: {}",
            status.escape_ascii()
        );
    }
    sleep(Duration::from_millis(rng.u64(..40)));
    REQUEST_COUNT.fetch_add(1, Relaxed);
}

/// Resident MiB, threads and open files.
fn measure_resource_usage() -> [usize; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| {
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(name)?
                    .split_whitespace()
                    .next()?
                    .parse::<usize>()
                    .ok()
            })
            .unwrap()
    };
    [
        field("VmRSS:") >> 10,
        field("Threads:"),
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
    ]
}

fn main() {
    let duration = Duration::from_secs(
        std::env::args()
            .find_map(|argument| argument.parse().ok())
            .unwrap_or(600),
    );
    let workbench = Arc::new(SoakWorkbench(Mutex::new(WorkbenchStage::SelectingModule)));
    let server = thunkscope_web::Server::start(workbench.clone(), 0).unwrap();
    let address = server.get_url().to_string();
    let (start_time, is_finished) = (Instant::now(), AtomicBool::new(false));
    let (mut rng, mut outcomes, mut usage_samples) =
        (Rng::with_seed(1), BTreeMap::new(), Vec::new());
    // A panic inside a scope would otherwise wait for the other threads.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        std::process::exit(1);
    }));
    scope(|scope| {
        for mut rng in [rng.fork(), rng.fork()] {
            let (address, is_finished) = (&address, &is_finished);
            scope.spawn(move || {
                while !is_finished.load(Relaxed) {
                    send_request(address, &mut rng)
                }
            });
        }
        scope.spawn(|| {
            let mut last = (0, Instant::now());
            while !is_finished.load(Relaxed) {
                sleep(Duration::from_millis(200));
                if RUN_COUNT.load(Relaxed) != last.0 {
                    last = (RUN_COUNT.load(Relaxed), Instant::now());
                }
                assert!(last.1.elapsed() < Duration::from_secs(60), "a run hangs");
            }
        });
        while start_time.elapsed() < duration {
            run_session(&workbench, &mut rng, &mut outcomes);
            usage_samples.push(measure_resource_usage());
        }
        is_finished.store(true, Relaxed);
    });
    println!(
        "{outcomes:?}; {} transfers, each completed once; {} requests",
        SENT_COUNT.load(Relaxed),
        REQUEST_COUNT.load(Relaxed)
    );
    let quarters: Vec<_> = usage_samples
        .chunks(usage_samples.len().div_ceil(4))
        .collect();
    for (index, (name, tolerance)) in [("resident MiB", 16), ("threads", 4), ("open files", 4)]
        .into_iter()
        .enumerate()
    {
        let median = |quarter: &&[[usize; 3]]| {
            let mut samples: Vec<_> = quarter.iter().map(|sample| sample[index]).collect();
            samples.sort_unstable();
            samples[samples.len() / 2]
        };
        let medians: Vec<_> = quarters.iter().map(median).collect();
        println!("{name}, the median of each quarter: {medians:?}");
        assert!(medians[3] <= medians[1] + tolerance, "{name} grow");
    }
}
