//! Selects the times that the analysis uses: XLA's profile, else measured times, else the cost
//! model.

use rustc_hash::FxHashMap;
use thunkscope_model::{
    IndexSlice, IndexVec, Platform, ProgramInfo, ThunkId, ThunkInfo, ThunkKind, XlaProfile,
    index_vec,
};
use thunkscope_store::ThunkTotals;

use super::counts::{ExecutionCounts, sum_by_sequence, sum_nested};
use super::model::CostModel;
use super::path::LongestPaths;
use super::sampling::subtract_profiler_cost;
use super::{ModuleSamples, ProfileMatch, RunData, TimeSource, divide_or_zero};

/// Keeps a fitted path below the run time in spite of floating-point rounding.
const ROUNDING_MARGIN: f64 = 1e-9;

/// Each thunk's self time in one run, excluding nested thunks.
pub(super) struct ThunkTimeEstimates {
    pub time_source: TimeSource,
    /// Includes waits on queues, streams and ranks.
    pub span_ns: IndexVec<ThunkId, f64>,
    /// Excludes those waits.
    pub busy_ns: IndexVec<ThunkId, f64>,
    pub xla_mean_ns: IndexVec<ThunkId, Option<f64>>,
    /// For a watched module, the estimated mean of each thunk that the profile windows missed.
    pub unprofiled_mean_ns: IndexVec<ThunkId, Option<f64>>,
    pub profile_match: Option<ProfileMatch>,
}

/// The total time that a thunk waited inside its own spans.
pub(super) fn get_stalled_ns(kind: ThunkKind, totals: &ThunkTotals) -> f64 {
    let waits = totals.wait_totals();
    match kind {
        ThunkKind::AsyncDone => totals.time.total_ns,
        _ => waits.queue_wait.ns + waits.stream_wait.ns + waits.rank_wait.ns,
    }
}

impl ThunkTimeEstimates {
    pub fn new(
        program: &ProgramInfo,
        counts: &ExecutionCounts,
        run: Option<RunData>,
        samples: Option<ModuleSamples>,
    ) -> Self {
        let profile = match samples {
            Some(samples) => samples.profile.map(|profile| &profile.times),
            None => run.and_then(|run| run.profile),
        };
        let mut xla_mean_ns = profile.map_or_else(
            || index_vec![None; program.thunks.len()],
            |p| compute_profile_means(p, program),
        );
        let mut profile_match =
            profile.map(|profile| match_profile(program, counts, profile, &xla_mean_ns));
        let mut unprofiled_mean_ns = index_vec![None; program.thunks.len()];
        if let Some((samples, profile_match)) = samples.zip(profile_match.as_mut()) {
            // The windows are known to be of this module, however few of its thunks they have.
            profile_match.used = profile_match.matched > 0;
            subtract_profiler_cost(program, &mut xla_mean_ns);
            unprofiled_mean_ns =
                samples.estimate_unprofiled_means(program, counts, &xla_mean_ns, run);
        }
        let timed_run =
            run.filter(|run| run.totals.thunks.iter().any(|thunk| thunk.time.count > 0));
        let time_source = match (&profile_match, timed_run) {
            (Some(ProfileMatch { used: true, .. }), _) => TimeSource::XlaProfile,
            (_, Some(_)) => TimeSource::Clock,
            _ => TimeSource::Prediction,
        };

        let cost_model = CostModel::for_platform(program.compiled_for);
        let (mut span_ns, mut busy_ns) = (IndexVec::<ThunkId, f64>::new(), IndexVec::new());
        for (id, thunk) in program.thunks.iter_enumerated() {
            let mean_ns = xla_mean_ns[id].or(unprofiled_mean_ns[id]);
            let (span, stalled) = match (time_source, mean_ns, timed_run) {
                // The work that it waits for is on the path inside its async-start.
                _ if thunk.kind == ThunkKind::AsyncDone => (0.0, 0.0),
                (TimeSource::XlaProfile, ..) if thunk.in_small_loop => (0.0, 0.0),
                (TimeSource::XlaProfile, Some(mean_ns), _) => (mean_ns * counts.thunks[id], 0.0),
                (.., Some(run)) => {
                    let (totals, entry_count) =
                        (&run.totals.thunks[id], run.count_entry_executions(program));
                    (
                        totals.time.total_ns / entry_count,
                        get_stalled_ns(thunk.kind, totals) / entry_count,
                    )
                }
                (.., None) => (
                    cost_model.estimate_cost_ns(thunk, &counts.self_costs[id]),
                    0.0,
                ),
            };
            span_ns.push(span);
            busy_ns.push((span - stalled).max(0.0));
        }

        // A measured span includes the thunks inside it, so it counts only if those have no times.
        if time_source != TimeSource::Prediction {
            let nested = sum_by_sequence(program, &span_ns);
            for (id, thunk) in program.thunks.iter_enumerated() {
                if sum_nested(thunk, &nested) > 0.0 {
                    (span_ns[id], busy_ns[id]) = (0.0, 0.0);
                }
            }
        }
        let mut times = Self {
            time_source,
            span_ns,
            busy_ns,
            xla_mean_ns,
            unprofiled_mean_ns,
            profile_match,
        };
        // XLA's times describe XLA's run, and not this one.
        if let Some(run) = run.filter(|_| time_source != TimeSource::XlaProfile) {
            times.fit_to_run(program, run);
        }
        times
    }

    /// Shortens the times until the critical path fits into the run time that reports print.
    ///
    /// That is a median, while these times are means, which a few slow executions raise. So they
    /// first move towards each thunk's median, and are scaled down together if that is not enough.
    fn fit_to_run(&mut self, program: &ProgramInfo, run: RunData) {
        let run_ns = compute_median_ns(&run.totals.runs.seconds).unwrap_or_else(|| {
            run.compute_elapsed_ns(program) / run.count_entry_executions(program)
        });
        let measure_path = |own_ns: &IndexSlice<ThunkId, [f64]>| {
            LongestPaths::new(program, own_ns, None).get_critical_length()
        };
        let mean_path_ns = measure_path(&self.span_ns);
        if run_ns <= 0.0 || mean_path_ns <= run_ns {
            return;
        }
        let limit_ns = run_ns * (1.0 - ROUNDING_MARGIN);
        let median_times: IndexVec<ThunkId, f64> = (self.span_ns.iter().zip(&run.totals.thunks))
            .map(
                |(&ns, totals)| match totals.time.quantile_ns(0.5).zip(totals.time.mean_ns()) {
                    Some((median, mean)) if median < mean => ns * median / mean,
                    _ => ns,
                },
            )
            .collect();
        let median_path_ns = measure_path(&median_times);
        // A longest path is convex in the times, so this interpolation stays within `limit_ns`.
        let mean_weight =
            divide_or_zero(limit_ns - median_path_ns, mean_path_ns - median_path_ns).max(0.0);
        let scale = limit_ns / median_path_ns.max(limit_ns);
        let times = self.span_ns.iter_mut().zip(&mut self.busy_ns);
        for ((span_ns, busy_ns), median) in times.zip(median_times) {
            let fitted_ns = median * scale + (*span_ns - median) * mean_weight;
            *busy_ns *= divide_or_zero(fitted_ns, *span_ns);
            *span_ns = fitted_ns;
        }
    }
}

fn match_profile(
    program: &ProgramInfo,
    counts: &ExecutionCounts,
    profile: &XlaProfile,
    means: &IndexSlice<ThunkId, [Option<f64>]>,
) -> ProfileMatch {
    let mut profile_match = ProfileMatch::default();
    let mut names = rustc_hash::FxHashSet::default();
    for ((thunk, mean), &executions) in program.thunks.iter().zip(means).zip(&counts.thunks) {
        // A GPU's profile has kernels only, and nothing for the loops and branches around them.
        let expected = executions > 0.0 && !thunk.in_small_loop && thunk.children.is_empty();
        profile_match.thunks += u32::from(expected || mean.is_some());
        profile_match.matched += u32::from(mean.is_some());
        if mean.is_some() {
            names.insert(&thunk.name);
        }
    }
    profile_match.unknown = (profile.thunks.len() - names.len()) as u32;
    profile_match.used = profile_match.matched > profile_match.thunks / 2;
    profile_match
}

/// The mean time of one execution of each thunk.
fn compute_profile_means(
    profile: &XlaProfile,
    program: &ProgramInfo,
) -> IndexVec<ThunkId, Option<f64>> {
    // A sort and its copies share a name. The sort, which comes last, gets the time of all.
    let mut same_name: FxHashMap<&str, (ThunkId, f64)> = FxHashMap::default();
    for (id, thunk) in program.thunks.iter_enumerated() {
        let entry = same_name.entry(&thunk.name).or_default();
        *entry = (id, entry.1 + 1.0);
    }
    let mean = |(id, thunk): (ThunkId, &ThunkInfo)| {
        let time = profile
            .thunks
            .get(&thunk.name)
            .filter(|time| time.count > 0)?;
        let (last, same_name_count) = same_name[thunk.name.as_str()];
        let events = match program.compiled_for {
            _ if id != last => 0.0,
            Platform::Cpu => same_name_count,
            Platform::Gpu => 1.0,
        };
        Some(time.total_ns / time.count as f64 * events)
    };
    program.thunks.iter_enumerated().map(mean).collect()
}

/// The median of `seconds`, in nanoseconds.
pub fn compute_median_ns(seconds: &[f64]) -> Option<f64> {
    let mut seconds = seconds.to_vec();
    let middle = seconds.len().checked_sub(1)? / 2;
    Some(*seconds.select_nth_unstable_by(middle, f64::total_cmp).1 * 1e9)
}
