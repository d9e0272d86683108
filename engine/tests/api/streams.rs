use std::thread::scope;

use thunkscope_engine::recorder::{BorrowInfo, Outcome, Priority, SpanKind, StreamPurpose};
use thunkscope_engine::runtime::{RunOptions, StreamPool, StreamRequest};
use thunkscope_engine::thunks::{Action, Parts, Program, Thunk};

use crate::queues::{make_echo_program, send_tuple};
use crate::support::{
    get_error_message, load_hlo, make_s32_literal, make_s32_shape, start_session, wait_until,
};

/// Two async copies in flight at once.
fn make_two_async_copies() -> Program {
    let mut parts = Parts::new("async");
    let from = parts.add_parameter("from", make_s32_shape(&[]));
    let mut dones = Vec::new();
    for label in 0..2 {
        let to = parts.add_array("to", make_s32_shape(&[]));
        let body = parts.add_sequence(
            "body",
            vec![Thunk::new("copy", Action::Copy, &[from], &[to])],
        );
        parts.entry().push(Thunk::new(
            "start",
            Action::AsyncStart {
                body,
                label,
                priority: Priority::Highest,
            },
            &[from],
            &[to],
        ));
        dones.push(Thunk::new(
            "done",
            Action::AsyncDone { label },
            &[from, to],
            &[to],
        ));
        parts.results.push(to);
    }
    parts.entry().extend(dones);
    Program::new(parts).unwrap()
}

fn make_capped_options(max_streams: usize) -> RunOptions {
    RunOptions {
        borrower: Some(StreamPool::new(Some(max_streams))),
        ..RunOptions::default()
    }
}

fn run_async(options: RunOptions) -> (Outcome, Vec<BorrowInfo>, usize) {
    let (mut session, log) = start_session(make_two_async_copies(), 1, options);
    session
        .set_arguments(0, [&make_s32_literal(&[], &[5])])
        .unwrap();
    let outcome = session.run().unwrap().outcome;
    if outcome == Outcome::Done {
        assert_eq!(
            session.results(0).unwrap(),
            [make_s32_literal(&[], &[5]), make_s32_literal(&[], &[5])]
        );
    }
    let borrows = log
        .get_spans(SpanKind::StreamBorrow)
        .iter()
        .map(|span| BorrowInfo::unpack(span.arg).unwrap())
        .collect();
    (outcome, borrows, log.get_spans(SpanKind::StreamWait).len())
}

#[test]
fn a_run_and_each_async_operation_borrow_a_stream() {
    let borrow = |stream, priority, purpose| BorrowInfo {
        stream,
        priority,
        purpose,
    };
    let expected = [
        borrow(1, Priority::Highest, StreamPurpose::Async),
        borrow(2, Priority::Highest, StreamPurpose::Async),
        borrow(0, Priority::Default, StreamPurpose::Main),
    ];
    assert_eq!(
        run_async(RunOptions::default()),
        (Outcome::Done, expected.to_vec(), 0)
    );
}

#[test]
fn at_the_cap_a_borrower_waits_without_blocking_the_only_worker() {
    let (outcome, borrows, waits) = run_async(make_capped_options(2));
    assert_eq!(
        (
            outcome,
            borrows.iter().map(|borrow| borrow.stream).collect(),
            waits
        ),
        (Outcome::Done, vec![1, 1, 0], 1)
    );
}

#[test]
fn a_cap_that_leaves_no_stream_is_a_deadlock_that_names_it() {
    assert!(
        get_error_message(&run_async(make_capped_options(1)).0).ends_with(
            "start waits for a stream; the limit allows 1 stream, held by the main stream"
        )
    );
}

#[test]
fn borrowing_with_no_borrower_is_unimplemented() {
    assert!(
        get_error_message(
            &run_async(RunOptions {
                borrower: None,
                ..RunOptions::default()
            })
            .0
        )
        .contains("unimplemented")
    );
}

#[test]
fn a_feeder_and_a_drainer_share_one_stream() {
    let (mut session, _) = start_session(
        make_echo_program(500),
        1,
        RunOptions {
            queue_capacity: Some(2),
            ..make_capped_options(2)
        },
    );
    let (mut feeder, mut drainer) = (
        session.handle().feeder(0).unwrap(),
        session.handle().drainer(0).unwrap(),
    );
    scope(|scope| {
        scope.spawn(move || (0..500).for_each(|n| _ = send_tuple(&mut feeder, n).unwrap()));
        scope.spawn(move || {
            (0..500).for_each(|n| {
                assert_eq!(
                    drainer.receive().unwrap().leaves[1],
                    make_s32_literal(&[], &[n])
                )
            })
        });
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    });
}

/// Rank 0 takes the first branch and rank 1 the second.
fn run_divergent_ranks(second: &str) -> (Outcome, Vec<i32>) {
    let program = load_hlo(&format!(
        "HloModule m, replica_count=2
        add {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }}
        one {{ x = s32[] parameter(0)  ROOT sum = s32[] all-reduce(x), replica_groups={{}}, to_apply=add }}
        other {{ y = s32[] parameter(0)  ROOT also = s32[] {second} }}
        ENTRY main {{
            id = u32[] replica-id()
            rank = s32[] convert(id)
            ROOT r = s32[] conditional(rank, rank, rank), branch_computations={{one, other}}
        }}"
    ));
    let (mut session, _) = start_session(program, 1, RunOptions::default());
    let outcome = session.run().unwrap().outcome;
    (
        outcome,
        [0, 1]
            .map(|device| session.results(device).unwrap()[0].to_vec()[0])
            .to_vec(),
    )
}

#[test]
fn ranks_rendezvous_in_the_same_collective_from_different_branches() {
    assert_eq!(
        run_divergent_ranks("all-reduce(y), replica_groups={}, to_apply=add"),
        (Outcome::Done, vec![1, 1])
    );
}

#[test]
fn mismatched_collectives_deadlock_and_report_each_ranks_location() {
    let (outcome, _) =
        run_divergent_ranks("collective-permute(y), source_target_pairs={{0,1},{1,0}}");
    assert_eq!(
        get_error_message(&outcome),
        "the run is deadlocked: on device 0, sum waits for other ranks: rank 0 arrived, but rank 1 is in also; \
         on device 1, also waits for other ranks: rank 1 arrived, but rank 0 is in sum"
    );
}

#[test]
fn a_stream_that_another_holder_will_return_is_not_a_deadlock() {
    let options = make_capped_options(2);
    let request = StreamRequest {
        device: 0,
        priority: Priority::Default,
        purpose: StreamPurpose::Main,
        thunk: None,
    };
    let lease = options
        .borrower
        .as_ref()
        .unwrap()
        .try_borrow(request)
        .unwrap();
    scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            drop(lease);
        });
        assert_eq!(run_async(options).0, Outcome::Done);
    });
}

#[test]
fn a_task_that_would_wait_on_a_queue_leaves_the_last_stream_to_the_feeder() {
    let mut parts = Parts::new("two infeeds");
    let values = ["a", "b"].map(|name| parts.add_array(name, make_s32_shape(&[])));
    *parts.entry() = values
        .map(|value| Thunk::new("in", Action::Infeed, &[], &[value]))
        .into();
    let (mut session, _) = start_session(Program::new(parts).unwrap(), 1, make_capped_options(2));
    let handle = session.handle();
    let mut feeder = handle.feeder(0).unwrap();
    scope(|scope| {
        scope.spawn(|| {
            wait_until(|| handle.get_live_state().devices[0].waits.first().cloned());
            std::thread::sleep(std::time::Duration::from_millis(20));
            (0..2).try_for_each(|n| {
                feeder
                    .send(&[(&make_s32_literal(&[], &[n])).into()])
                    .map(drop)
            })
        });
        let outcome = session.run().unwrap().outcome;
        handle.reset_infeed(0);
        assert_eq!(outcome, Outcome::Done);
    });
}
