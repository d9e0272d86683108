//! The analysis computations, on programs with exact times.

use thunkscope_recorder::EdgeReason::{Communicator, Data, Reuse};
use thunkscope_recorder::*;
use thunkscope_store::{DurationSum, FinishedRun, QueueTotals, WaitTotals};

use super::*;
use crate::testing::{MS, ProgramBuilder};

fn get_path_thunks(analysis: &Analysis) -> Vec<ThunkId> {
    analysis
        .critical_path
        .steps
        .iter()
        .map(|step| step.thunk)
        .collect()
}

fn get_finding_kinds(analysis: &Analysis) -> Vec<FindingKind> {
    analysis
        .findings
        .iter()
        .map(|finding| finding.kind)
        .collect()
}

#[test]
fn critical_path_enters_loops_and_weights_branches_by_frequency() {
    let mut builder = ProgramBuilder::new();
    builder.add_thunk(30.0 * MS, &[]);
    let outer = builder.add_loop(10, &[], |builder| {
        builder.add_thunk(3.0 * MS, &[]);
        builder.add_conditional(&[(9, 1.0 * MS), (1, 31.0 * MS), (0, 99.0 * MS)], &[]);
    });
    let last = builder.add_thunk(5.0 * MS, &[(ThunkId::new(0), Data), (outer, Data)]);
    let analysis = builder.analyse();
    assert_eq!(
        get_path_thunks(&analysis),
        [
            outer,
            ThunkId::new(3),
            ThunkId::new(4),
            ThunkId::new(5),
            last
        ]
    );
    let CriticalPath {
        path_ns, work_ns, ..
    } = analysis.critical_path;
    assert_eq!((path_ns, work_ns), (45.0 * MS, 105.0 * MS));
    assert_eq!(analysis.loops[0].thunks_per_iteration, 3.0);
}

#[test]
fn conflict_on_the_critical_path_outranks_those_off_it() {
    let mut builder = ProgramBuilder::new();
    let mut small = builder.add_thunk(1.0 * MS, &[]);
    for _ in 0..5 {
        small = builder.add_thunk(1.0 * MS, &[(small, Reuse)]);
    }
    let first = builder.add_thunk(40.0 * MS, &[]);
    let second = builder.add_thunk(30.0 * MS, &[(first, Reuse)]);
    let analysis = builder.analyse();
    let top = &analysis.conflicts[0];
    assert_eq!(
        (top.edge.from, top.thunk, top.added_ns),
        (first, second, 30.0 * MS)
    );
    assert!(
        analysis.conflicts[1..]
            .iter()
            .all(|conflict| conflict.added_ns == 0.0)
    );
    assert_eq!(analysis.conflict_totals[0].edges, 6);
    assert_eq!(get_finding_kinds(&analysis), [FindingKind::BufferReuse]);
}

#[test]
fn buffer_reuse_is_reported_only_if_removing_it_would_gain() {
    let find_with = |adapt: fn(&mut ProgramBuilder)| {
        let mut builder = ProgramBuilder::new();
        let first = builder.add_thunk(10.0 * MS, &[]);
        (first.index()..11)
            .map(ThunkId::new)
            .for_each(|previous| _ = builder.add_thunk(10.0 * MS, &[(previous, Reuse)]));
        builder.program.sequences[0].serial_in_xla = Some(SerialReason::Chain);
        adapt(&mut builder);
        builder.analyse().findings
    };
    let message = &find_with(|_| {})[0].message;
    let expected = "2.0 times as long (predicted: 120 ms against 60.0 ms, on 2 workers)";
    assert!(message.contains(expected), "{message}");
    assert_eq!(find_with(|builder| builder.setup.workers = 1), []);
    assert_eq!(
        find_with(|builder| builder.program.schedule_is_inferred = true),
        []
    );
    let make_large_products = |builder: &mut ProgramBuilder| {
        for thunk in &mut builder.program.thunks {
            (thunk.kind, thunk.flops) = (ThunkKind::Dot, 1 << 30);
        }
    };
    assert_eq!(find_with(make_large_products), []);
    let keep_eight_thunks = |builder: &mut ProgramBuilder| {
        builder.program.thunks.truncate(8);
        builder.program.sequences[0].thunks.truncate(8);
        builder.totals.thunks.truncate(8);
    };
    assert_eq!(find_with(keep_eight_thunks), []);
}

#[test]
fn critical_path_fits_the_median_run_at_any_variance() {
    let analyse_runs = |runs: &[[u64; 2]]| {
        let mut builder = ProgramBuilder::new();
        let first = builder.add_thunk(0.0, &[]);
        builder.add_thunk(0.0, &[(first, Data)]);
        for (index, totals) in builder.totals.thunks.iter_mut().enumerate() {
            totals.time = Default::default();
            runs.iter()
                .for_each(|run| totals.time.add_span(run[index], 1.0));
        }
        let mut run_ns: Vec<f64> = runs.iter().map(|run| (run[0] + run[1]) as f64).collect();
        builder.totals.runs.started = runs.len() as u64;
        builder.totals.runs.seconds = run_ns.iter().map(|ns| ns / 1e9).collect::<Vec<_>>().into();
        run_ns.sort_by(f64::total_cmp);
        (
            builder.analyse().critical_path,
            run_ns[(runs.len() - 1) / 2],
        )
    };
    // One slow execution of the short thunk must not make it the long one.
    let (path, _) = analyse_runs(&[[420_030, 100_000], [30_000, 100_000], [30_000, 100_000]]);
    assert!((129_000.0..=130_000.0).contains(&path.path_ns), "{path:?}");
    assert!((path.steps[1].ns - 100_000.0).abs() < 5_000.0, "{path:?}");

    let mut rng = fastrand::Rng::with_seed(13);
    for _ in 0..200 {
        let runs: Vec<_> = (0..rng.usize(1..8))
            .map(|_| [(); 2].map(|()| 100 << rng.u32(0..16)))
            .collect();
        let (path, median_ns) = analyse_runs(&runs);
        assert!(path.path_ns <= median_ns * (1.0 + 1e-12), "{runs:?}");
    }
}

#[test]
fn a_counted_loop_is_no_hang_in_a_live_or_a_stopped_run() {
    for (is_stopped, tense) in [(false, "is"), (true, "was")] {
        let mut builder = ProgramBuilder::new();
        let id = builder.add_loop(12_000, &[], |builder| _ = builder.add_thunk(1.0 * MS, &[]));
        let thunk = &mut builder.program.thunks[id];
        (thunk.trip_count, thunk.trip_bound) = (None, Some(TripBound::Exact(1_000_000)));
        builder.totals.live.devices = vec![DeviceState {
            open: vec![(id, 0)],
            ..DeviceState::default()
        }];
        builder.totals.runs.spans.ns = 12e9;
        builder.totals.runs.current = (!is_stopped).then_some((0, 0.0));
        builder
            .totals
            .runs
            .retained
            .extend(is_stopped.then(|| FinishedRun {
                run: 0,
                start_ticks: 0,
                end_ticks: 0,
                run_s: 12.0,
                outcome: Outcome::Stopped {
                    message: String::new(),
                    thunk: None,
                },
            }));
        let analysis = builder.analyse();
        assert_eq!(get_finding_kinds(&analysis), []);
        assert_eq!(
            analysis.loop_progress[0].message,
            format!("The loop t0 {tense} at iteration 12,000 of 1,000,000.")
        );
    }
}

#[test]
fn an_inner_loop_is_a_hang_only_if_its_current_execution_has_lasted() {
    let find_kinds = |inner_start_ticks| {
        let mut s = ProgramBuilder::new();
        let outer = s.add_loop(100, &[], |s| {
            _ = s.add_loop(12_000, &[], |s| _ = s.add_thunk(1.0 * MS, &[]))
        });
        s.program.thunks[outer.index() + 1].trip_count = None;
        s.totals.live.ticks = 12_000_000_000;
        s.totals.live.devices = vec![DeviceState {
            open: vec![
                (outer, 0),
                (ThunkId::new(outer.index() + 1), inner_start_ticks),
            ],
            ..DeviceState::default()
        }];
        s.totals.runs.spans.ns = 12e9;
        get_finding_kinds(&s.analyse())
    };
    assert_eq!(find_kinds(11_950_000_000), []);
    assert_eq!(find_kinds(6_000_000_000), [FindingKind::Hang]);
}

#[test]
fn dropping_communicator_edges_keeps_implied_data_edges() {
    let mut builder = ProgramBuilder::new();
    let input = builder.add_thunk(10.0 * MS, &[]);
    let first = builder.add_thunk(4.0 * MS, &[(input, Data)]);
    let second = builder.add_thunk(5.0 * MS, &[(first, Communicator)]);
    builder.program.thunks[second].needs.push(input);
    assert_eq!(builder.analyse().conflict_totals[0].added_ns, 4.0 * MS);
}

#[test]
fn predictions_are_limited_by_workers_and_by_the_graph() {
    let mut builder = ProgramBuilder::new();
    let mut last = builder.add_thunk(10.0 * MS, &[]);
    for _ in 0..5 {
        last = builder.add_thunk(10.0 * MS, &[(last, Reuse)]);
    }
    let predicted: Vec<_> = builder
        .analyse()
        .what_if
        .iter()
        .map(|w| (w.no_reuse, w.workers, w.speedup))
        .collect();
    assert_eq!(predicted, [(true, 2, 2.0), (false, 8, 1.0), (true, 8, 6.0)]);
}

#[test]
fn serial_sequence_derives_waits_from_preceding_thunks() {
    let mut builder = ProgramBuilder::new();
    let a = builder.add_thunk(2.0 * MS, &[]);
    let b = builder.add_thunk(7.0 * MS, &[(a, Reuse)]);
    let c = builder.add_thunk(1.0 * MS, &[(a, Data)]);
    let analysis = builder.analyse();
    let wait = |id: ThunkId| {
        let wait = analysis.thunks[id].wait.clone().unwrap();
        (wait.blocked_ns, wait.ready_ns, wait.cause)
    };
    assert_eq!(wait(a), (0.0, 0.0, None));
    assert_eq!(wait(b), (2.0 * MS, 0.0, Some(Cause::Reuse)));
    assert_eq!(wait(c), (2.0 * MS, 7.0 * MS, Some(Cause::Worker)));
}

#[test]
fn xla_profile_is_used_only_if_most_thunks_match() {
    let mut builder = ProgramBuilder::new();
    for ms in [5.0, 2.0, 1.0] {
        builder.add_thunk(ms * MS, &[]);
    }
    let profile = |times: &[(&str, f64)]| {
        let times = times.iter().map(|&(name, ms)| {
            (
                name.into(),
                XlaTime {
                    count: 2,
                    total_ns: 2.0 * ms * MS,
                },
            )
        });
        Some(XlaProfile {
            thunks: times.collect(),
        })
    };
    builder.profile = profile(&[("t1", 9.0), ("stranger", 1.0)]);
    let analysis = builder.analyse();
    assert_eq!(
        (analysis.time_source, get_path_thunks(&analysis)),
        (TimeSource::Clock, vec![ThunkId::new(0)])
    );
    assert_eq!(
        analysis.xla_profile,
        Some(ProfileMatch {
            matched: 1,
            thunks: 3,
            unknown: 1,
            used: false
        })
    );
    builder.profile = profile(&[("t0", 3.0), ("t1", 9.0)]);
    let analysis = builder.analyse();
    assert_eq!(
        (analysis.time_source, analysis.critical_path.path_ns),
        (TimeSource::XlaProfile, 9.0 * MS)
    );
}

#[test]
fn a_slow_start_of_the_feeder_is_not_starvation() {
    let with_waits = |waits: DurationSum| {
        let mut builder = ProgramBuilder::new();
        let infeed = builder.add_thunk(waits.ns, &[]);
        builder.program.queues.push(QueueInfo {
            direction: Direction::Infeed,
            users: vec![(infeed, String::new())],
        });
        builder.totals.thunks[0].wait_totals = Some(Box::new(WaitTotals {
            queue_wait: waits,
            ..WaitTotals::default()
        }));
        builder.totals.queues.push(QueueTotals {
            thunk_wait: waits,
            ..QueueTotals::default()
        });
        builder.totals.runs.spans = DurationSum {
            count: 1,
            ns: waits.ns,
        };
        get_finding_kinds(&builder.analyse())
    };
    assert_eq!(
        with_waits(DurationSum {
            count: 1,
            ns: 20.0 * MS
        }),
        []
    );
    assert_eq!(
        with_waits(DurationSum {
            count: 100_000,
            ns: 300.0 * MS
        }),
        []
    );
    assert_eq!(
        with_waits(DurationSum {
            count: 20,
            ns: 20.0 * MS
        }),
        [FindingKind::QueueStarved]
    );
}

#[test]
fn reports_token_that_serializes_independent_effects() {
    let with_edge = |reason| {
        let mut builder = ProgramBuilder::new();
        let first = builder.add_thunk(10.0 * MS, &[]);
        builder.add_thunk(10.0 * MS, &[(first, reason)]);
        builder.analyse()
    };
    let analysis = with_edge(EdgeReason::Token);
    assert_eq!(get_finding_kinds(&analysis), [FindingKind::TokenOrder]);
    let message = &analysis.findings[0].message;
    assert!(
        message.contains("2.0 times as long (predicted: 20.0 ms against 10.0 ms); t1 waits for t0"),
        "{message}"
    );
    assert_eq!(get_finding_kinds(&with_edge(Data)), []);
}

#[test]
fn unbounded_queue_with_high_mean_depth_is_backed_up() {
    let with_queue = |capacity, mean_depth| {
        let mut builder = ProgramBuilder::new();
        let outfeed = builder.add_thunk(1.0 * MS, &[]);
        builder.program.queues.push(QueueInfo {
            direction: Direction::Outfeed,
            users: vec![(outfeed, String::new())],
        });
        let mut queue = QueueTotals {
            mean_depth,
            max_depth: 9_000,
            ..QueueTotals::default()
        };
        queue.in_queue.add_span((500.0 * MS) as u64, 1.0);
        builder.totals.queues.push(queue);
        builder.setup.queue_capacity = capacity;
        builder.analyse()
    };
    let analysis = with_queue(None, 4_000.0);
    assert_eq!(get_finding_kinds(&analysis), [FindingKind::QueueBackedUp]);
    assert!(analysis.findings[0].message.contains("9,000 transfers"));
    assert_eq!(get_finding_kinds(&with_queue(None, 40.0)), []);
    assert_eq!(get_finding_kinds(&with_queue(Some(9_000), 4_000.0)), []);
}

#[test]
fn long_running_unbounded_loop_is_a_hang() {
    let is_hang_after = |seconds: f64, trips, stopped: bool| {
        let mut builder = ProgramBuilder::new();
        let id = builder.add_loop(trips, &[], |builder| _ = builder.add_thunk(1.0 * MS, &[]));
        builder.program.thunks[id].trip_count = None;
        builder.totals.live.devices = vec![DeviceState {
            open: vec![(id, 0)],
            ..DeviceState::default()
        }];
        builder.totals.runs.spans.ns = seconds * 1e9;
        builder
            .totals
            .runs
            .retained
            .extend(stopped.then(|| FinishedRun {
                run: 0,
                start_ticks: 0,
                end_ticks: 0,
                run_s: seconds,
                outcome: Outcome::Stopped {
                    message: String::new(),
                    thunk: None,
                },
            }));
        get_finding_kinds(&builder.analyse()) == [FindingKind::Hang]
    };
    assert!(is_hang_after(3.0, 3_000, true) && is_hang_after(12.0, 12_000, false));
    assert!(
        !is_hang_after(1.5, 1_500, true)
            && !is_hang_after(3.0, 3_000, false)
            && !is_hang_after(12.0, 12, true)
    );
}

#[test]
fn bytes_that_values_share_count_once_at_the_peak() {
    let mut builder = ProgramBuilder::new();
    (0..4).for_each(|_| _ = builder.add_thunk(1.0, &[]));
    let value = |offset, size, live| ValueInfo {
        slice: Slice {
            allocation: AllocationId::new(0),
            offset,
            size,
        },
        live,
        ..ValueInfo::default()
    };
    builder.program.values = index_vec![
        value(0, 100, (ThunkId::new(0), ThunkId::new(1))),
        value(0, 100, (ThunkId::new(1), ThunkId::new(2))),
        value(100, 300, (ThunkId::new(2), ThunkId::new(3))),
        value(100, 50, (ThunkId::new(0), ThunkId::new(1))),
    ];
    let peak = builder.analyse().memory;
    assert_eq!(
        (peak.peak_bytes, peak.thunk, peak.values),
        (
            400,
            Some(ThunkId::new(2)),
            [2, 1].map(ValueId::new).to_vec()
        )
    );
}

#[test]
fn on_random_graphs_predictions_lie_between_the_bounds_and_conflicts_add_up() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let mut builder = ProgramBuilder::new();
        for id in 0..rng.u32(1..25) {
            let earlier: Vec<ThunkId> = (0..id)
                .map(ThunkId::from_raw)
                .filter(|_| rng.u8(..) < 30)
                .collect();
            let after: Vec<_> = earlier
                .into_iter()
                .map(|from| (from, if rng.bool() { Data } else { Reuse }))
                .collect();
            builder.add_thunk(f64::from(rng.u32(1..50)) * MS, &after);
        }
        let analysis = builder.analyse();
        let CriticalPath {
            path_ns,
            work_ns,
            steps,
            ..
        } = &analysis.critical_path;
        assert_eq!(steps.iter().map(|step| step.ns).sum::<f64>(), *path_ns);
        let added_ns = analysis
            .conflict_totals
            .first()
            .map_or(0.0, |total| total.added_ns);
        assert!(
            (analysis.conflicts.iter().map(|c| c.added_ns).sum::<f64>() - added_ns).abs() < 1.0
        );
        for what_if in &analysis.what_if {
            let path_ns = path_ns - if what_if.no_reuse { added_ns } else { 0.0 };
            let shared_ns = work_ns / f64::from(what_if.workers);
            // Graham's bounds, which hold for any work-conserving schedule.
            assert!((path_ns.max(shared_ns)..=path_ns + shared_ns).contains(&what_if.predicted_ns));
        }
    }
}

#[test]
fn a_program_with_no_thunks_has_an_empty_analysis() {
    let analysis = ProgramBuilder::new().analyse();
    assert_eq!(
        (analysis.findings.len(), analysis.critical_path.parallelism),
        (0, 1.0)
    );
}

#[test]
fn a_diff_follows_lines_that_an_edit_moved() {
    let program = |lines: [(u32, Option<&str>); 2], bytes_read| {
        let mut builder = ProgramBuilder::new();
        builder.add_loop(10, &[], |builder| _ = builder.add_thunk(1.0, &[]));
        for (thunk, (line, text)) in builder.program.thunks.iter_mut().zip(lines) {
            (thunk.source, thunk.bytes_read) =
                (Some(FrameId::new(builder.program.frames.len())), bytes_read);
            builder.program.frames.push(Frame {
                file: "f.py".into(),
                line,
                text: text.map(Into::into),
                ..Frame::default()
            });
        }
        builder.program
    };
    let (old, new) = (
        program([(9, None), (5, Some("y = g(x)"))], 100),
        program([(12, None), (9, Some("  y = g(x)"))], 120),
    );
    let diff = diff::Diff::new(
        &diff::DiffSide::from_program(&old),
        &diff::DiffSide::from_program(&new),
    );
    let sources: Vec<_> = diff.rows.iter().map(|row| row.source.as_str()).collect();
    assert_eq!(sources, ["", "f.py:12", "f.py:9"]);
    assert!(
        diff.rows
            .iter()
            .flat_map(|row| &row.changes)
            .all(|change| change.before.and(change.after).is_some())
    );
    assert_eq!(
        (
            diff.find_regressions(19.0, true).len(),
            diff.find_regressions(21.0, true).len()
        ),
        (1, 0)
    );
}
