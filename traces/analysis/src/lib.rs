//! Why a program is slow, why a thunk waited and why a run hangs. Views only present these results.

mod attribution;
mod conflicts;
mod control_flow;
mod counts;
pub mod diff;
mod findings;
mod hang;
mod loop_progress;
mod memory;
mod model;
mod path;
mod results;
mod sampling;
pub mod script;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod times;
mod waits;
mod what_if;

use thunkscope_model::{IndexVec, ProgramInfo, ThunkId, XlaProfile};
use thunkscope_recorder::RunSetup;
use thunkscope_store::{Snapshot, TimeOrigin, Totals};

use counts::ExecutionCounts;
use path::LongestPaths;
use sampling::ModuleSamples;
use times::ThunkTimeEstimates;

pub use conflicts::{describe_edge, describe_shared_resource};
pub use counts::{format_sequence_label, is_copy};
pub use findings::find_replay_end;
pub use hang::find_stalls;
pub use results::*;
pub use sampling::has_data_dependent_count;
pub use times::compute_median_ns;
pub use waits::explain_wait;

/// The run-time data of a program.
#[derive(Clone, Copy)]
struct RunData<'a> {
    setup: &'a RunSetup,
    totals: &'a Totals,
    profile: Option<&'a XlaProfile>,
}

impl<'a> RunData<'a> {
    /// Returns `None` before the first run starts.
    fn from_snapshot(snapshot: &'a Snapshot) -> Option<Self> {
        let totals = snapshot.totals();
        let run = Self {
            setup: snapshot.setup(),
            totals,
            profile: snapshot.xla_profile(),
        };
        (totals.runs.started > 0).then_some(run)
    }

    /// The run count times the device count: the divisor that turns totals into means.
    fn count_entry_executions(&self, program: &ProgramInfo) -> f64 {
        self.totals.runs.started as f64 * f64::from(program.devices.max(1))
    }

    /// The time of all runs on all devices, including the current run.
    fn compute_elapsed_ns(&self, program: &ProgramInfo) -> f64 {
        let runs = &self.totals.runs;
        let current = runs
            .current
            .map_or(0.0, |(_, start_ns)| self.totals.now_ns - start_ns);
        runs.spans.ns + current * f64::from(program.devices.max(1))
    }
}

/// The analysis of `snapshot`, computed on first use and shared by its clones.
pub fn get_analysis(snapshot: &Snapshot) -> &Analysis {
    snapshot.get_or_compute(|| Analysis::from_snapshot(snapshot))
}

impl Analysis {
    pub const MAX_CONFLICTS: usize = 200;

    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        let samples = ModuleSamples::from_snapshot(snapshot);
        // XLA's spans cover parts of calls, so their totals are not those of whole runs.
        let run = RunData::from_snapshot(snapshot).filter(|_| {
            samples.is_none_or(|samples| {
                snapshot.time_origin() == TimeOrigin::Engine
                    && samples.usage.replayed_call_count > 0
            })
        });
        Self::new(snapshot.program(), run, samples)
    }

    /// The static analysis, which needs no run.
    pub fn from_program(program: &ProgramInfo) -> Self {
        Self::new(program, None, None)
    }

    fn new(program: &ProgramInfo, run: Option<RunData>, samples: Option<ModuleSamples>) -> Self {
        let counts = match samples {
            Some(samples) => ExecutionCounts::from_samples(program, samples),
            None => ExecutionCounts::from_run(program, run),
        };
        let times = ThunkTimeEstimates::new(program, &counts, run, samples);
        let paths = LongestPaths::new(program, &times.span_ns, None);
        let steps = paths.collect_steps(program);
        let (conflicts, conflict_totals) =
            conflicts::rank_conflicts(program, &times.span_ns, &paths, &steps);

        let work = counts::sum_by_sequence(program, &times.busy_ns);
        let mut waits = run.map_or_default(|run| waits::split_waits(program, run.totals));
        let mut thunks: IndexVec<ThunkId, ThunkAnalysis> = (program.thunks.iter_enumerated())
            .map(|(id, thunk)| ThunkAnalysis {
                executions: counts.thunks[id],
                work_ns: times.busy_ns[id] + counts::sum_nested(thunk, &work),
                on_critical_path: false,
                wait: waits.get_mut(id).and_then(Option::take),
                xla_mean_ns: times.xla_mean_ns[id],
            })
            .collect();
        for step in &steps {
            thunks[step.thunk].on_critical_path = true;
        }

        let work_ns = work.first().copied().unwrap_or(0.0);
        let what_if = run.filter(|run| !run.setup.device_timed).map(|run| {
            what_if::predict_what_ifs(program, &counts, &times.span_ns, run.setup.workers)
        });
        Self {
            time_source: times.time_source,
            findings: findings::collect_findings(program, &counts, &times, run, samples),
            thunks,
            loop_progress: run.map_or_default(|run| loop_progress::find_progress(program, run)),
            critical_path: CriticalPath {
                path_ns: paths.get_critical_length(),
                work_ns,
                parallelism: divide_or_zero(work_ns, paths.get_critical_length()).max(1.0),
                steps,
            },
            conflicts,
            conflict_totals,
            what_if: what_if.unwrap_or_default(),
            loops: control_flow::summarize_loops(program, &counts, run),
            branches: control_flow::summarize_branches(program, &counts, run),
            lines: attribution::attribute_to_lines(program, &times.busy_ns),
            scopes: attribution::attribute_to_scopes(program, &times.busy_ns),
            memory: memory::find_peak(program),
            xla_profile: times.profile_match,
        }
    }
}

/// Returns zero unless `denominator` is positive, since JSON has no NaN.
pub fn divide_or_zero(numerator: f64, denominator: f64) -> f64 {
    if denominator > 0.0 {
        numerator / denominator
    } else {
        0.0
    }
}
