//! The program's status, and the notices that qualify its data.

use thunkscope_analysis::{Stall, find_stalls};
use thunkscope_recorder::Outcome;
use thunkscope_report::format_notices;
use thunkscope_store::spans::Interval;
use thunkscope_store::summary::Track;

use crate::Snapshot;
use crate::views::{OpenSpan, OpenWait, Phase, Status};

/// The window over which rates are computed.
const RATE_WINDOW_NS: f64 = 1e9;
/// The bounds of a rate's window may be off by its length divided by this.
const RATE_BIN_COUNT: u64 = 100;

pub fn query_status(snapshot: &Snapshot) -> Status {
    let (program, setup, totals) = (snapshot.program(), snapshot.setup(), snapshot.totals());
    let (aggregates, runs) = (&snapshot.aggregates(), &totals.runs);
    let start_ns = snapshot.ns_from_ticks(aggregates.start_ticks);
    let since_ns = (totals.now_ns - RATE_WINDOW_NS).max(start_ns);
    let last_run = runs.retained.last();
    let stalls = find_stalls(snapshot);
    let open = (0..).zip(&totals.live.devices).flat_map(|(device, state)| {
        state.open.iter().map(move |&(thunk, since)| OpenSpan {
            thunk,
            device,
            start_ns: snapshot.ns_from_ticks(since),
        })
    });
    let all_spans = || {
        aggregates
            .pages
            .iter()
            .flat_map(|page| page.get_bins(Track::ALL_SPANS).last())
    };
    Status {
        name: program.name.clone(),
        phase: compute_phase(snapshot, &stalls),
        recording: snapshot.provenance().file.clone(),
        device: setup.device.clone(),
        devices: program.devices,
        workers: setup.workers,
        inputs: setup.inputs.clone(),
        notices: format_notices(snapshot),
        start_ns,
        now_ns: totals.now_ns,
        end_ns: aggregates.totals.now_ns,
        last_span_ns: (all_spans().map(|bin| bin.span.end).max())
            .map_or(totals.now_ns, |end| snapshot.ns_from_ticks(end)),
        runs_finished: runs.finished,
        runs_per_s: compute_runs_per_s(snapshot, since_ns),
        spans_per_s: compute_spans_per_s(snapshot, since_ns),
        last_run_s: last_run.map(|run| run.run_s),
        latest_run_ns: (runs.current.map(|(_, start_ns)| (start_ns, totals.now_ns))).or(last_run
            .map(|run| {
                (
                    snapshot.ns_from_ticks(run.start_ticks),
                    snapshot.ns_from_ticks(run.end_ticks),
                )
            })),
        outcome: runs.last_outcome().cloned(),
        spans: snapshot.get_span_counts(),
        pause: totals.live.paused.filter(|_| runs.current.is_some()),
        open: open.collect(),
        waits: iter_open_waits(snapshot).collect(),
        stalls,
    }
}

fn compute_phase(snapshot: &Snapshot, stalls: &[Stall]) -> Phase {
    let totals = snapshot.totals();
    let is_last_recorded = snapshot.provenance().file.is_some()
        && totals.now_ns >= snapshot.aggregates().totals.now_ns;
    match (totals.runs.current, totals.runs.last_outcome()) {
        (None, None) => Phase::Empty,
        (Some(_), _) if totals.live.paused.is_some() => Phase::Paused,
        (Some(_), _) if !stalls.is_empty() => Phase::Hung,
        (
            None,
            Some(Outcome::Failed { .. } | Outcome::Deadlocked { .. } | Outcome::TimedOut { .. }),
        ) => Phase::Failed,
        (None, Some(Outcome::Stopped { .. })) => Phase::Finished,
        _ if totals.closed || is_last_recorded => Phase::Finished,
        _ => Phase::Running,
    }
}

/// Computed from the retained runs that ended after `since_ns`, or from the last run alone if
/// there are none.
fn compute_runs_per_s(snapshot: &Snapshot, since_ns: f64) -> f64 {
    let (runs, since) = (&snapshot.totals().runs, snapshot.ticks_from_ns(since_ns));
    let first = runs.retained.iter().find(|run| run.end_ticks >= since);
    let Some((first, last)) = first.or(runs.retained.last()).zip(runs.retained.last()) else {
        return 0.0;
    };
    let ticks = last.end_ticks.saturating_sub(first.start_ticks).max(1);
    (last.run.saturating_sub(first.run) as f64 + 1.0) * 1e9
        / snapshot.setup().timebase.duration_ns(ticks)
}

fn compute_spans_per_s(snapshot: &Snapshot, since_ns: f64) -> f64 {
    let interval = Interval::new(
        snapshot.ticks_from_ns(since_ns),
        snapshot.ticks_from_ns(snapshot.totals().now_ns),
    );
    let pages = snapshot
        .aggregates()
        .pages
        .iter()
        .filter(|page| page.extent.overlaps(interval));
    let bin_ticks = interval.ticks() / RATE_BIN_COUNT;
    let tracks = pages.flat_map(|page| {
        page.iter_tracks_at_resolution(bin_ticks, |track| track == Track::ALL_SPANS)
    });
    let bins = tracks.flat_map(|(_, bins)| bins);
    let spans: f64 = (bins.filter(|bin| interval.contains(bin.span.end)))
        .map(|bin| bin.count as f64)
        .sum();
    spans * 1e9
        / snapshot
            .setup()
            .timebase
            .duration_ns(interval.ticks().max(1))
}

pub(super) fn iter_open_waits(snapshot: &Snapshot) -> impl Iterator<Item = OpenWait> {
    (0..)
        .zip(&snapshot.totals().live.devices)
        .flat_map(move |(device, state)| {
            state.waits.iter().map(move |wait| OpenWait {
                thunk: wait.thunk,
                device,
                start_ns: snapshot.ns_from_ticks(wait.since),
                cause: wait.cause.clone(),
            })
        })
}
