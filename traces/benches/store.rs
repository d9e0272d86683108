//! Benchmarks of the store and the recording on the fastest loops.
//!
//! `cargo bench -p thunkscope-traces --features synthetic [-- ingest | memory | recording]`

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use thunkscope_recorder::Sink;
use thunkscope_traces::synthetic::TightLoop;
use thunkscope_traces::views::TimeWindow;
use thunkscope_traces::{Retention, Store, query_overview, query_timeline};

/// About the number of records that the collector reads from a ring on each wake-up.
const BATCH_SIZE: usize = 4096;

type BenchResult = Result<(), Box<dyn std::error::Error>>;

fn main() -> BenchResult {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["ingest"] => bench_ingest(),
        ["memory"] => bench_memory(),
        ["recording"] => bench_recording(),
        ["browse", path] => bench_browse(Path::new(path)),
        [] => ["ingest", "memory", "recording"]
            .into_iter()
            .try_for_each(|benchmark| run_in_subprocess(&[benchmark])),
        _ => Err("name one of ingest, memory and recording, or browse FILE".into()),
    }
}

/// Runs a benchmark in a subprocess, so that its peak memory is measured in isolation.
fn run_in_subprocess(arguments: &[&str]) -> BenchResult {
    let status = Command::new(std::env::current_exe()?)
        .args(arguments)
        .status()?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| format!("{arguments:?}: {status}").into())
}

fn read_peak_rss_mb() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
    kibibytes.unwrap_or(f64::NAN) * 1024.0 / 1e6
}

/// Sends at least `span_count` spans to `sink`. Returns the mean nanoseconds per span.
fn feed_spans(run: &mut TightLoop, sink: &mut dyn Sink, span_count: usize) -> f64 {
    let (mut sent, mut elapsed) = (0, Duration::ZERO);
    while sent < span_count {
        sent += run.prepare_batch(BATCH_SIZE).len();
        let start = Instant::now();
        run.send_batch(sink);
        elapsed += start.elapsed();
    }
    elapsed.as_nanos() as f64 / sent as f64
}

fn bench_ingest() -> BenchResult {
    let directory = tempfile::tempdir()?;
    let recorded =
        |retention, name| TightLoop::make_store(retention).record_to(&directory.path().join(name));
    let sinks: [(&str, Box<dyn Sink>); 4] = [
        (
            "for a report",
            Box::new(TightLoop::make_store(Retention::REPORT).sink()),
        ),
        (
            "for a dashboard",
            Box::new(TightLoop::make_store(Retention::VIEWING).sink()),
        ),
        (
            "for a report, recorded",
            Box::new(recorded(Retention::REPORT, "a")?.0),
        ),
        (
            "for a dashboard, recorded",
            Box::new(recorded(Retention::VIEWING, "b")?.0),
        ),
    ];
    for (name, mut sink) in sinks {
        let mut run = TightLoop::start(1, &mut *sink);
        let mut costs: Vec<f64> = (0..101)
            .map(|_| feed_spans(&mut run, &mut *sink, 200_000))
            .collect();
        costs.sort_by(f64::total_cmp);
        println!(
            "ingest {name}: {:.2} ns a span (median; min {:.2})",
            costs[50], costs[0]
        );
    }
    Ok(())
}

fn bench_memory() -> BenchResult {
    let store = TightLoop::make_store(Retention::VIEWING);
    let mut sink = store.sink();
    let mut run = TightLoop::start(1, &mut sink);
    for _ in 0..5 {
        for _ in 0..20 {
            feed_spans(&mut run, &mut sink, 10_000_000);
            let snapshot = store.snapshot();
            query_overview(&snapshot, snapshot.get_full_window(200));
        }
        let millions = store.snapshot().totals().spans / 1_000_000;
        println!(
            "memory after {millions} million spans: {:.0} MB at the peak",
            read_peak_rss_mb()
        );
    }
    Ok(())
}

fn bench_recording() -> BenchResult {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("long.tsr");
    let store = TightLoop::make_store(Retention::REPORT);
    let (mut sink, handle) = store.record_to(&path)?;
    let mut run = TightLoop::start(1, &mut sink);
    feed_spans(&mut run, &mut sink, 100_000_000);
    let close_start = Instant::now();
    run.finish(&mut sink);
    handle.error().map_or(Ok(()), Err)?;
    let (span_count, bytes) = (store.snapshot().totals().spans, path.metadata()?.len());
    let bytes_per_span = bytes as f64 / span_count as f64;
    println!(
        "recording: {span_count} spans, {bytes_per_span:.2} bytes a span, closed in {:.0?}",
        close_start.elapsed()
    );
    run_in_subprocess(&["browse", &path.to_string_lossy()])
}

/// Opens a recording, then queries random windows, from its full length down to 100 ns.
fn bench_browse(path: &Path) -> BenchResult {
    let open_start = Instant::now();
    let snapshot = Store::open(path)?.snapshot();
    let full_window = snapshot.get_full_window(1600);
    serde_json::to_vec(&(
        query_overview(&snapshot, full_window),
        query_timeline(&snapshot, full_window),
    ))?;
    println!("first screen: {:.0?}", open_start.elapsed());

    let mut rng = fastrand::Rng::with_seed(1);
    let length_ns = full_window.end_ns - full_window.start_ns;
    let mut times = Vec::new();
    for _ in 0..500 {
        let width_ns = length_ns * (100.0 / length_ns).powf(rng.f64());
        let start_ns = full_window.start_ns + rng.f64() * (length_ns - width_ns);
        let window = TimeWindow {
            start_ns,
            end_ns: start_ns + width_ns,
            ..full_window
        };
        let query_start = Instant::now();
        serde_json::to_vec(&query_timeline(&snapshot, window))?;
        times.push(query_start.elapsed());
    }
    times.sort();
    let (p50, p99, peak) = (times[250], times[495], read_peak_rss_mb());
    println!(
        "pan or zoom, as JSON: p50 {p50:.1?}, p99 {p99:.1?}; memory: {peak:.0} MB at the peak"
    );
    Ok(())
}
