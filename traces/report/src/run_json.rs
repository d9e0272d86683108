//! The object that `run --json` and `report --json` print.

use serde::Serialize;
use thunkscope_analysis::{BranchSummary, Cause, ProfileMatch, Stall, find_stalls, get_analysis};
use thunkscope_model::{Direction, ThunkId, ThunkKind};
use thunkscope_recorder::{InputOrigin, Outcome};
use thunkscope_store::{
    BranchRun, DurationSum, Iteration, QueueTotals, RejectedTransfer, StreamTotals,
};
use thunkscope_text as text;

use crate::RunReport;
use crate::sections::{AnalysisReport, LazySequence, NamedThunk, attach_thunk_name};

#[derive(Serialize)]
struct RunJson<'a, Thunks> {
    name: &'a str,
    device: &'a str,
    devices: u32,
    workers: u32,
    inputs: &'a InputOrigin,
    outcome: Option<&'a Outcome>,
    comparison: Option<&'a thunkscope_recorder::ResultComparison>,
    notes: Vec<String>,
    load_s: f64,
    run_s: &'a [f64],
    /// Whether warm-up runs came before the runs that are reported.
    warm: bool,
    spans: SpanCountsJson,
    thunks: Thunks,
    branches: Vec<BranchJson<'a>>,
    queues: Vec<QueueJson<'a>>,
    streams: &'a [StreamTotals],
    /// The spans that had not ended when the run was aborted.
    open: Vec<NamedThunk<'a, OpenSpanJson>>,
    stalls: Vec<Stall>,
    xla_profile: &'a Option<ProfileMatch>,
    #[serde(flatten)]
    results: AnalysisReport<'a>,
}

/// The set of individually retained spans differs between a run and its recording, so the report
/// omits it.
#[derive(Serialize)]
struct SpanCountsJson {
    emitted: u64,
    lost: u64,
}

#[derive(Serialize)]
struct SlowIteration {
    number: u64,
    device: u16,
    ns: f64,
}

#[derive(Serialize)]
struct ThunkJson<'a> {
    kind: ThunkKind,
    count: u64,
    total_ns: f64,
    mean_ns: Option<f64>,
    xla_mean_ns: Option<f64>,
    on_critical_path: bool,
    wait: Option<WaitJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slowest_iterations: Option<Vec<SlowIteration>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<RankTimesJson>,
}

#[derive(Serialize)]
struct WaitJson<'a> {
    blocked_ns: f64,
    ready_ns: f64,
    stalled_ns: f64,
    running_ns: f64,
    last_blocker: Option<&'a str>,
    cause: Option<Cause>,
    #[serde(rename = "derived")]
    is_derived: bool,
}

#[derive(Serialize)]
struct RankTimesJson {
    wait_ns: f64,
    transfer_ns: f64,
}

#[derive(Serialize)]
struct BranchJson<'a> {
    #[serde(flatten)]
    summary: &'a BranchSummary,
    source: Option<String>,
    first_choices: &'a [BranchRun],
}

#[derive(Serialize)]
struct QueueJson<'a> {
    direction: Direction,
    device: u16,
    enqueued: u64,
    dequeued: u64,
    dropped: u64,
    left: u64,
    max_depth: u32,
    mean_depth: f64,
    mean_in_queue_ns: Option<f64>,
    starved: DurationSum,
    blocked: DurationSum,
    #[serde(rename = "refused")]
    rejected: &'a [RejectedTransfer],
}

#[derive(Serialize)]
struct OpenSpanJson {
    device: u16,
    open_ns: f64,
}

impl<'a> RunReport {
    fn describe_thunk(&'a self, id: ThunkId) -> NamedThunk<'a, ThunkJson<'a>> {
        let program = self.snapshot.program();
        let kind = program.thunks[id].kind;
        let totals = &self.snapshot.totals().thunks[id];
        let analysis = &get_analysis(&self.snapshot).thunks[id];
        let details = ThunkJson {
            kind,
            count: totals.count,
            total_ns: totals.time.total_ns,
            mean_ns: totals.time.mean_ns(),
            xla_mean_ns: analysis.xla_mean_ns,
            on_critical_path: analysis.on_critical_path,
            wait: analysis.wait.as_ref().map(|wait| WaitJson {
                blocked_ns: wait.blocked_ns,
                ready_ns: wait.ready_ns,
                stalled_ns: wait.stalled_ns,
                running_ns: wait.running_ns,
                last_blocker: wait
                    .last_blocker
                    .map(|edge| program.thunks[edge.from].name.as_str()),
                cause: wait.cause,
                is_derived: wait.is_derived,
            }),
            slowest_iterations: totals.loop_totals.as_ref().map(|loop_totals| {
                loop_totals
                    .slowest
                    .iter()
                    .map(describe_slow_iteration)
                    .collect()
            }),
            ranks: (kind == ThunkKind::Collective).then(|| RankTimesJson {
                wait_ns: totals.wait_totals().rank_wait.ns,
                transfer_ns: totals.wait_totals().rank_transfer.ns,
            }),
        };
        attach_thunk_name(program, id, details)
    }

    fn describe_branch(&'a self, summary: &'a BranchSummary) -> BranchJson<'a> {
        let totals = &self.snapshot.totals().thunks[summary.thunk];
        BranchJson {
            summary,
            source: text::format_full_location(self.snapshot.program(), summary.thunk),
            first_choices: totals
                .conditional
                .as_ref()
                .map_or(&[], |totals| &totals.first),
        }
    }

    fn collect_open_spans(&'a self) -> Vec<NamedThunk<'a, OpenSpanJson>> {
        let (program, live) = (self.snapshot.program(), &self.snapshot.totals().live);
        let mut open = Vec::new();
        for (device, state) in (0..).zip(&live.devices) {
            for &(thunk, since) in state
                .open
                .iter()
                .filter(|open| open.0.index() < program.thunks.len())
            {
                let open_ns = self
                    .snapshot
                    .setup()
                    .timebase
                    .duration_ns(live.ticks.saturating_sub(since));
                open.push(attach_thunk_name(
                    program,
                    thunk,
                    OpenSpanJson { device, open_ns },
                ));
            }
        }
        open
    }
}

fn describe_slow_iteration(iteration: &Iteration) -> SlowIteration {
    SlowIteration {
        number: iteration.number,
        device: iteration.device,
        ns: iteration.end_ns - iteration.start_ns,
    }
}

fn describe_queue((direction, totals): (Direction, &QueueTotals)) -> QueueJson<'_> {
    let (starved, blocked) = totals.get_starved_and_blocked(direction);
    QueueJson {
        direction,
        device: totals.device,
        enqueued: totals.enqueued,
        dequeued: totals.dequeued,
        dropped: totals.dropped,
        left: totals.depth(),
        max_depth: totals.max_depth,
        mean_depth: totals.mean_depth,
        mean_in_queue_ns: totals.in_queue.mean_ns(),
        starved,
        blocked,
        rejected: &totals.rejected,
    }
}

impl Serialize for RunReport {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let snapshot = &self.snapshot;
        let (program, setup, totals) = (snapshot.program(), snapshot.setup(), snapshot.totals());
        let (analysis, spans) = (get_analysis(snapshot), snapshot.get_span_counts());
        let mut branches: Vec<_> = analysis
            .branches
            .iter()
            .map(|summary| self.describe_branch(summary))
            .collect();
        branches.sort_by_key(|branch| branch.summary.thunk);
        let json = RunJson {
            name: &program.name,
            device: &setup.device,
            devices: program.devices,
            workers: setup.workers,
            inputs: &setup.inputs,
            outcome: totals.runs.last_outcome(),
            comparison: totals.comparison.as_deref(),
            notes: self.collect_notes(),
            load_s: setup.load_s,
            run_s: &totals.runs.seconds,
            warm: totals.runs.warmup_count > 0,
            spans: SpanCountsJson {
                emitted: spans.emitted,
                lost: spans.lost,
            },
            thunks: LazySequence(program.thunks.indices().map(|id| self.describe_thunk(id))),
            branches,
            queues: self.iter_used_queues().map(describe_queue).collect(),
            streams: &totals.streams,
            open: self.collect_open_spans(),
            stalls: find_stalls(snapshot),
            xla_profile: &analysis.xla_profile,
            results: AnalysisReport::new(program, analysis),
        };
        json.serialize(serializer)
    }
}
