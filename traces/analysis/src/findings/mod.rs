//! Performance problems and hangs of a program, as messages, ranked by the fraction of the run that
//! they affect.
//!
//! Findings describe the program under XLA. This engine dispatches a thunk faster than XLA does, so
//! small thunks are weighted by the cost model, and only long ones by measured times.

mod loops;
mod order;
mod pending_call;
mod queues;
mod ranks;
mod stalls;

use rustc_hash::FxHashMap;
use thunkscope_model::{
    IndexVec, Platform, ProgramInfo, SequenceId, ThunkId, ThunkInfo, ThunkKind,
};
use thunkscope_text as text;

use super::counts::{ExecutionCounts, sum_by_sequence, sum_nested};
use super::model::CostModel;
use super::sampling::CountAccuracy;
use super::times::{ThunkTimeEstimates, get_stalled_ns};
use super::{Finding, FindingKind, ModuleSamples, RunData, TimeSource, divide_or_zero};

pub use pending_call::find_replay_end;

/// The minimum fraction of the run that a cause must affect to be reported.
const MIN_SHARE: f64 = 0.2;
const MAX_FINDINGS_PER_KIND: usize = 3;
/// Above this duration, this engine's overhead is negligible in a measured time.
const CLOCK_FLOOR_NS: f64 = 20_000.0;
/// Above this duration, the profiler's overhead is negligible in XLA's profile.
const PROFILE_FLOOR_NS: f64 = 5_000.0;

pub(super) fn collect_findings(
    program: &ProgramInfo,
    counts: &ExecutionCounts,
    times: &ThunkTimeEstimates,
    run: Option<RunData>,
    samples: Option<ModuleSamples>,
) -> Vec<Finding> {
    let context = FindingContext::new(program, counts, times, run, samples);
    let mut findings = Vec::new();
    if counts.accuracy != CountAccuracy::Assumed {
        loops::add_findings(&context, &mut findings);
        order::add_findings(&context, &mut findings);
    }
    // A replay runs at low priority under a short timeout, so its waits are not the script's.
    if let Some(samples) = samples {
        findings.splice(..0, pending_call::find_stuck_call(&context, samples.usage));
    } else if let Some(run) = run {
        // The cost model excludes waits, so its shares are scaled to the time that remains after
        // them.
        let mut waits = Vec::new();
        stalls::add_findings(&context, run, &mut waits);
        queues::add_findings(&context, run, &mut waits);
        let remaining_share = 1.0 - waits.iter().map(|wait| wait.share).fold(0.0, f64::max);
        findings
            .iter_mut()
            .for_each(|finding| finding.share *= remaining_share.max(0.01));
        ranks::add_findings(&context, run, &mut waits);
        findings.splice(..0, waits);
    }
    findings.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut seen: FxHashMap<FindingKind, usize> = FxHashMap::default();
    findings.retain(|finding| {
        let count = seen.entry(finding.kind).or_default();
        *count += 1;
        *count <= MAX_FINDINGS_PER_KIND
    });
    findings
}

/// The evidence that findings share. Times are what one run would take under XLA.
struct FindingContext<'a> {
    program: &'a ProgramInfo,
    counts: &'a ExecutionCounts,
    run: Option<RunData<'a>>,
    /// The number of threads that the program's devices share, if it is known.
    core_count: Option<u32>,
    cost_model: CostModel,
    /// Each thunk's own work, without dispatch and synchronisation.
    work_ns: IndexVec<ThunkId, f64>,
    /// `work_ns` plus dispatch and synchronisation.
    cost_ns: IndexVec<ThunkId, f64>,
    /// `cost_ns` over each sequence and all that is nested in it.
    sequence_ns: IndexVec<SequenceId, f64>,
    /// The source of the long thunks' times.
    time_source: TimeSource,
}

impl<'a> FindingContext<'a> {
    fn new(
        program: &'a ProgramInfo,
        counts: &'a ExecutionCounts,
        times: &ThunkTimeEstimates,
        run: Option<RunData<'a>>,
        samples: Option<ModuleSamples>,
    ) -> Self {
        let cost_model = CostModel::for_platform(program.compiled_for);
        let mut time_source = TimeSource::Prediction;
        let mut work = |(id, thunk): (ThunkId, &ThunkInfo)| {
            let modelled_ns = cost_model.estimate_work_ns(thunk);
            let profiled = times.xla_mean_ns[id]
                .or(times.unprofiled_mean_ns[id])
                .filter(|&ns| {
                    times.time_source == TimeSource::XlaProfile && ns >= PROFILE_FLOOR_NS
                });
            let get_measured = || get_measured_ns(program, run?, id, modelled_ns);
            let measured = (profiled.map(|ns| (ns, TimeSource::XlaProfile)))
                .or_else(|| Some((get_measured()?, TimeSource::Clock)));
            let ns = match measured.filter(|_| thunk.children.is_empty()) {
                Some((ns, from)) => {
                    time_source = if time_source == TimeSource::XlaProfile {
                        time_source
                    } else {
                        from
                    };
                    ns
                }
                None => modelled_ns,
            };
            ns * counts.thunks[id]
        };
        let work_ns: IndexVec<ThunkId, f64> =
            program.thunks.iter_enumerated().map(&mut work).collect();
        let cost_ns: IndexVec<ThunkId, f64> = work_ns
            .iter()
            .zip(&counts.self_costs)
            .map(|(ns, own)| ns + cost_model.estimate_overhead_ns(own))
            .collect();
        let sequence_ns = sum_by_sequence(program, &cost_ns);
        Self {
            program,
            counts,
            run,
            core_count: (samples.map(|samples| samples.usage.core_count))
                .or(run.map(|run| run.setup.workers)),
            cost_model,
            work_ns,
            cost_ns,
            sequence_ns,
            time_source,
        }
    }

    fn get_thunk(&self, id: ThunkId) -> &'a ThunkInfo {
        &self.program.thunks[id]
    }

    /// The cost of thunk `id`, including nested thunks.
    fn get_inclusive_ns(&self, id: ThunkId) -> f64 {
        self.cost_ns[id] + sum_nested(self.get_thunk(id), &self.sequence_ns)
    }

    fn compute_share(&self, ns: f64) -> f64 {
        divide_or_zero(ns, self.sequence_ns.first().copied().unwrap_or(0.0))
    }

    /// `loop at train.py:12`, or `loop while.3` if it has no line.
    fn format_thunk_name(&self, noun: &str, id: ThunkId) -> String {
        match text::get_thunk_frame(self.program, id) {
            Some(frame) => format!("{noun} at {}", text::format_short_location(frame)),
            None => format!("{noun} {}", self.get_thunk(id).name),
        }
    }

    fn create_finding(
        &self,
        kind: FindingKind,
        id: Option<ThunkId>,
        share: f64,
        time_source: TimeSource,
        message: String,
    ) -> Finding {
        let thunk = id.and_then(|id| self.program.thunks.get(id));
        Finding {
            kind,
            message,
            thunk: thunk.map(|thunk| thunk.name.clone()),
            thunk_id: id.filter(|_| thunk.is_some()),
            source: id.and_then(|id| text::format_full_location(self.program, id)),
            share: share.clamp(0.0, 1.0),
            time_source,
        }
    }
}

/// The measured time of one execution, if it is representative of XLA. A short thunk may measure
/// long because it was preempted, so the cost model must agree unless the thunk is opaque to it.
fn get_measured_ns(
    program: &ProgramInfo,
    run: RunData,
    id: ThunkId,
    modelled_ns: f64,
) -> Option<f64> {
    let (thunk, totals) = (&program.thunks[id], &run.totals.thunks[id]);
    let same_hardware = (program.compiled_for == Platform::Gpu) == run.setup.device_timed;
    let is_reliable = match thunk.kind {
        ThunkKind::Custom => true,
        ThunkKind::CustomCall => same_hardware,
        ThunkKind::Collective | ThunkKind::HostCallback => false,
        _ => same_hardware && modelled_ns >= CLOCK_FLOOR_NS,
    };
    if !is_reliable || get_stalled_ns(thunk.kind, totals) > 0.0 {
        return None;
    }
    totals
        .time
        .quantile_ns(0.5)
        .filter(|&ns| ns >= CLOCK_FLOOR_NS || modelled_ns >= CLOCK_FLOOR_NS)
}
