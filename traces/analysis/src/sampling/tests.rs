use thunkscope_model::{CallActivity, PendingCall, ReplayEnd, XlaTime};

use super::*;
use crate::testing::{MS, ProgramBuilder};
use crate::{FindingKind, TimeSource};

/// Each entry is a thunk, its execution count and its mean time.
fn create_times(entries: &[(ThunkId, u64, f64)]) -> XlaProfile {
    let mut times = XlaProfile::default();
    for &(thunk, count, mean_ns) in entries {
        let total_ns = count as f64 * mean_ns;
        times.add_time(&format!("t{thunk}"), XlaTime { count, total_ns });
    }
    times
}

fn create_partial_profile(entries: &[(ThunkId, u64, f64)]) -> SampledProfile {
    SampledProfile {
        times: create_times(entries),
        ..SampledProfile::default()
    }
}

fn create_complete_profile(call_count: u64, entries: &[(ThunkId, u64, f64)]) -> SampledProfile {
    SampledProfile {
        times: create_times(entries),
        complete_call_times: create_times(entries),
        complete_call_count: call_count,
    }
}

fn create_usage(call_ns: f64) -> ModuleUsage {
    ModuleUsage {
        function_name: "f".into(),
        call_count: 10,
        device_ns: 10.0 * call_ns,
        longest_call_ns: call_ns,
        core_count: 1,
        ..ModuleUsage::default()
    }
}

/// Adds a loop with no known trip count. Returns it and the one thunk of its body.
fn add_unbounded_loop(builder: &mut ProgramBuilder) -> (ThunkId, ThunkId) {
    let id = builder.add_loop(1, &[], |body| _ = body.add_thunk(1.0, &[]));
    builder.program.thunks[id].trip_count = None;
    (id, ThunkId::new(id.index() + 1))
}

#[test]
fn profiler_cost_is_measured_on_tiny_thunks_and_subtracted() {
    let mut builder = ProgramBuilder::new();
    let [tiny, large] = [(); 2].map(|()| builder.add_thunk(1.0, &[]));
    builder.program.thunks[tiny].kind = ThunkKind::Kernel;
    let profile = create_complete_profile(4, &[(tiny, 4, 900.0), (large, 4, 5900.0)]);
    let analysis = builder.analyse_samples(&create_usage(MS), &profile);
    assert_eq!(analysis.time_source, TimeSource::XlaProfile);
    assert_eq!(
        [tiny, large].map(|id| analysis.thunks[id].work_ns),
        [15.0, 5000.0]
    );
}

#[test]
fn thunk_that_outlasts_every_window_gets_the_unexplained_time() {
    let mut builder = ProgramBuilder::new();
    let [profiled, cut_off] = [(); 2].map(|()| builder.add_thunk(1.0, &[]));
    builder.program.thunks[cut_off].flops = 160_000_000;
    let profile = create_partial_profile(&[(profiled, 3, 20.0 * MS + DEFAULT_PROFILER_COST_NS)]);
    let analysis = builder.analyse_samples(&create_usage(500.0 * MS), &profile);
    assert_eq!((analysis.thunks[cut_off].work_ns / MS).round(), 480.0);
    assert_eq!(analysis.thunks[cut_off].xla_mean_ns, None);
}

#[test]
fn trip_counts_come_from_complete_calls_then_replays_then_partial_calls() {
    let mut builder = ProgramBuilder::new();
    let (id, body) = add_unbounded_loop(&mut builder);
    let replayed = ModuleUsage {
        replayed_call_count: 2,
        replay_counters: vec![2, 600],
        ..create_usage(MS)
    };
    let complete = create_complete_profile(4, &[(id, 4, MS), (body, 28, 1e4)]);
    let partial = create_partial_profile(&[(body, 50, 1e4)]);
    for (usage, profile, expected) in [
        (&replayed, &complete, 7.0),
        (&replayed, &partial, 300.0),
        (&create_usage(MS), &partial, 50.0),
    ] {
        assert_eq!(
            builder.analyse_samples(usage, profile).thunks[body].executions,
            expected
        );
    }
}

#[test]
fn profile_locates_a_stuck_call_only_in_an_unbounded_loop() {
    let mut builder = ProgramBuilder::new();
    let mut inner = None;
    let outer = builder.add_loop(1, &[], |body| inner = Some(add_unbounded_loop(body)));
    builder.program.thunks[outer].trip_count = None;
    let (inner, inner_body) = inner.unwrap();
    let counted = builder.add_loop(1, &[], |body| _ = body.add_thunk(1.0, &[]));
    builder.program.thunks[counted].trip_count = Some(1_000_000_000);
    let counted_body = ThunkId::new(counted.index() + 1);
    let find_hang = |entries: &[(ThunkId, u64, f64)], replay_end| {
        let pending_call = PendingCall {
            index: 10,
            duration_ns: 5000.0 * MS,
            activity: Some(CallActivity {
                times: create_times(entries),
                duration_ns: 20.0 * MS,
            }),
            replay_end,
        };
        let usage = ModuleUsage {
            pending_call: Some(pending_call),
            ..create_usage(MS)
        };
        let findings = builder
            .analyse_samples(&usage, &create_partial_profile(entries))
            .findings;
        findings
            .iter()
            .find(|it| it.kind == FindingKind::Hang)?
            .thunk_id
    };
    let in_inner = [(inner_body, 100, 1e3)];
    assert_eq!(find_hang(&in_inner, None), Some(inner));
    assert_eq!(
        find_hang(&[(inner_body, 100, 1e3), (inner, 20, 5e3)], None),
        Some(outer)
    );
    assert_eq!(find_hang(&[(counted_body, 100, 1e3)], None), None);
    // XLA has done about 25,000 iterations.
    let complete_after = |trip_count| Some(ReplayEnd::Completed { trip_count });
    assert_eq!(find_hang(&in_inner, complete_after(50_000)), None);
    assert_eq!(find_hang(&in_inner, complete_after(30)), Some(inner));
}
