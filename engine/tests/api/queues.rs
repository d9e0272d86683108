use std::sync::{Arc, mpsc};
use std::thread::scope;
use std::time::{Duration, Instant};

use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_engine::recorder::{Event, INFEED, OUTFEED, Outcome, SpanKind, Transfer, WaitCause};
use thunkscope_engine::runtime::{Feeder, Leaf, RunOptions, TransferError};
use thunkscope_engine::thunks::{Action, Parts, Program, Thunk};

use crate::support::{
    get_error_message, load_hlo, make_closure_op, make_s32_literal, make_s32_shape, start_session,
    wait_until,
};

/// Takes `(s32[2], s32[])` from the infeed and sends it to the outfeed, `trip_count` times.
pub fn make_echo_program(trip_count: u64) -> Program {
    let mut parts = Parts::new("echo");
    let leaves = [
        parts.add_array("pair", make_s32_shape(&[2])),
        parts.add_array("tag", make_s32_shape(&[])),
    ];
    let predicate = parts.add_array(
        "unused",
        thunkscope_engine::hlo::ArrayShape::scalar(ElementType::Pred),
    );
    let condition = parts.add_sequence("condition", Vec::new());
    let body = parts.add_sequence(
        "body",
        vec![
            Thunk::new("in", Action::Infeed, &[], &leaves),
            Thunk::new("out", Action::Outfeed, &leaves, &[]),
        ],
    );
    parts.entry().push(Thunk::new(
        "loop",
        Action::While {
            condition,
            body,
            trip_count: Some(trip_count),
        },
        &[],
        &[predicate],
    ));
    Program::new(parts).unwrap()
}

fn make_tuple(n: i32) -> [Literal; 2] {
    [
        make_s32_literal(&[2], &[n, -n]),
        make_s32_literal(&[], &[n]),
    ]
}

pub fn send_tuple(feeder: &mut Feeder, n: i32) -> Result<u64, TransferError> {
    feeder.send(&make_tuple(n).each_ref().map(Leaf::from))
}

fn make_capacity_options(transfers: usize) -> RunOptions {
    RunOptions {
        queue_capacity: Some(transfers),
        ..RunOptions::default()
    }
}

#[test]
fn tuples_from_two_feeders_are_atomic_and_ordered_per_feeder() {
    let (mut session, log) = start_session(make_echo_program(2000), 1, make_capacity_options(3));
    let handle = session.handle();
    let mut drainer = handle.drainer(0).unwrap();
    let received = scope(|scope| {
        for first in [0, 1000] {
            let mut feeder = handle.feeder(0).unwrap();
            scope.spawn(move || {
                (first..first + 1000).for_each(|n| _ = send_tuple(&mut feeder, n).unwrap())
            });
        }
        let received = scope.spawn(move || {
            (0..2000)
                .map(|_| drainer.receive().unwrap().leaves)
                .collect::<Vec<_>>()
        });
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
        received.join().unwrap()
    });
    let tags: Vec<i32> = received
        .iter()
        .map(|leaves| leaves[1].to_vec()[0])
        .collect();
    assert!(
        received
            .iter()
            .zip(&tags)
            .all(|(leaves, &tag)| *leaves == make_tuple(tag))
    );
    let (low, high): (Vec<i32>, Vec<i32>) = tags.iter().partition(|&&tag| tag < 1000);
    assert_eq!([low, high].concat(), Vec::from_iter(0..2000));
    drop(session);
    for kind in [SpanKind::Enqueue, SpanKind::Dequeue] {
        assert_eq!(log.get_spans(kind).len(), 4000);
        assert!(
            log.get_spans(kind)
                .iter()
                .all(|span| Transfer::unpack(span.arg).depth <= 3)
        );
    }
}

#[test]
fn a_full_queue_blocks_its_producer() {
    let (mut session, _) = start_session(make_echo_program(2), 1, make_capacity_options(1));
    let handle = session.handle();
    let (mut feeder, mut drainer) = (handle.feeder(0).unwrap(), handle.drainer(0).unwrap());
    send_tuple(&mut feeder, 1).unwrap();
    feeder.set_deadline(Some(Instant::now() + Duration::from_millis(5)));
    assert_eq!(send_tuple(&mut feeder, 2), Err(TransferError::TimedOut));
    feeder.set_deadline(None);
    scope(|scope| {
        let run = scope.spawn(|| session.run().unwrap().outcome);
        send_tuple(&mut feeder, 2).unwrap();
        wait_until(|| {
            handle.get_live_state().devices[0]
                .waits
                .iter()
                .find(|wait| wait.cause == WaitCause::FullQueue { queue: OUTFEED })
                .cloned()
        });
        assert_eq!(
            [(); 2].map(|()| drainer.receive().unwrap().leaves),
            [make_tuple(1), make_tuple(2)]
        );
        assert_eq!(run.join().unwrap(), Outcome::Done);
    });
}

#[test]
fn each_completion_fires_once_and_a_wrong_shape_leaves_the_queue_usable() {
    let (mut session, log) = start_session(make_echo_program(1), 1, RunOptions::default());
    let mut feeder = session.handle().feeder(0).unwrap();
    let (completion_sender, completions) = mpsc::channel();
    let transfers = [
        vec![
            make_s32_literal(&[3], &[1, 2, 3]),
            make_s32_literal(&[], &[0]),
        ],
        make_tuple(1).to_vec(),
        make_tuple(2).to_vec(),
    ];
    for (number, leaves) in transfers.iter().enumerate() {
        let completion_sender = completion_sender.clone();
        let sent = feeder.send_with(
            &leaves.iter().map(Leaf::from).collect::<Vec<_>>(),
            move |outcome| completion_sender.send((number, outcome)).unwrap(),
        );
        assert_eq!(sent.is_ok(), number > 0);
    }
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    drop((session, completion_sender));
    let completions: Vec<_> = completions
        .iter()
        .map(|(number, outcome)| (number, outcome.map_err(|error| error.to_string())))
        .collect();
    let rejection = "infeed transfer 0 is (s32[3], s32[]), but in takes (s32[2], s32[])";
    assert_eq!(
        completions,
        [
            (0, Err(rejection.to_owned())),
            (1, Ok(())),
            (2, Err(TransferError::Abandoned.to_string()))
        ]
    );
    assert!(log.get_events().iter().any(|event| matches!(event, Event::TransferFailed { number: 0, message, .. } if message == rejection)));
    assert_eq!(send_tuple(&mut feeder, 3), Err(TransferError::Closed));
}

#[test]
fn a_transfer_meant_for_another_thunk_fails_alone() {
    let mut parts = Parts::new("two shapes");
    let (one, two, token) = (
        parts.add_array("one", make_s32_shape(&[1])),
        parts.add_array("two", make_s32_shape(&[2])),
        parts.add_token("token"),
    );
    *parts.entry() = vec![
        Thunk::new("first", Action::Infeed, &[], &[one, token]),
        Thunk::new("second", Action::Infeed, &[token], &[two]),
    ];
    parts.results = vec![one, two];
    let (mut session, _) = start_session(Program::new(parts).unwrap(), 1, RunOptions::default());
    let mut feeder = session.handle().feeder(0).unwrap();
    let (completion_sender, completions) = mpsc::channel();
    feeder
        .send_with(
            &[(&make_s32_literal(&[2], &[9, 9])).into()],
            move |outcome| completion_sender.send(outcome).unwrap(),
        )
        .unwrap();
    let expected = [
        make_s32_literal(&[1], &[1]),
        make_s32_literal(&[2], &[2, 3]),
    ];
    expected
        .iter()
        .for_each(|leaf| _ = feeder.send(&[leaf.into()]).unwrap());
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    assert_eq!(session.results(0).unwrap(), expected);
    assert_eq!(
        completions.recv().unwrap().unwrap_err().to_string(),
        "infeed transfer 0 is (s32[2]), but first takes (s32[1])"
    );
}

#[test]
fn a_thunk_that_waits_on_a_queue_does_not_block_the_only_worker() {
    let (ran, has_run) = mpsc::channel();
    let mut parts = Parts::new("waits");
    let value = parts.add_array("value", make_s32_shape(&[]));
    *parts.entry() = vec![
        Thunk::new("in", Action::Infeed, &[], &[value]),
        Thunk::new(
            "beside",
            make_closure_op(move |_| Ok(ran.send(())?)),
            &[],
            &[],
        ),
    ];
    let (mut session, log) = start_session(Program::new(parts).unwrap(), 1, RunOptions::default());
    let mut feeder = session.handle().feeder(0).unwrap();
    scope(|scope| {
        scope.spawn(move || {
            has_run
                .recv()
                .map(|()| feeder.send(&[(&make_s32_literal(&[], &[7])).into()]))
        });
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    });
    assert_eq!(
        log.get_spans(SpanKind::QueueWait)
            .iter()
            .map(|span| (span.subject, span.arg))
            .collect::<Vec<_>>(),
        [(0, u64::from(INFEED.raw()))]
    );
}

#[test]
fn an_infeed_whose_feeder_has_finished_is_a_deadlock_and_the_next_run_works() {
    let (mut session, _) = start_session(make_echo_program(3), 2, RunOptions::default());
    let handle = session.handle();
    let feed =
        |count| (0..count).for_each(|n| _ = send_tuple(&mut handle.feeder(0).unwrap(), n).unwrap());
    feed(2);
    let outcome = session.run().unwrap().outcome;
    assert!(
        matches!(outcome, Outcome::Deadlocked { thunk: Some(thunk), .. } if thunk.index() == 1),
        "{outcome:?}"
    );
    assert_eq!(
        get_error_message(&outcome),
        "the run is deadlocked: in waits for transfer 2 on the empty infeed queue; no producer is left after 2 transfers"
    );
    feed(3);
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
}

#[test]
fn a_slow_feeder_is_not_a_deadlock() {
    let (mut session, _) = start_session(
        make_echo_program(1),
        1,
        RunOptions {
            timeout: Some(Duration::from_millis(80)),
            ..RunOptions::default()
        },
    );
    let _idle = session.handle().feeder(0).unwrap();
    assert!(matches!(
        session.run().unwrap().outcome,
        Outcome::TimedOut { thunk: Some(thunk), .. } if thunk.index() == 1
    ));
}

#[test]
fn transfers_are_in_logical_order_whatever_the_layout() {
    let program = load_hlo(
        "ENTRY main {
        t = token[] after-all()
        in = (s32[2,3]{0,1}, token[]) infeed(t)
        x = s32[2,3]{0,1} get-tuple-element(in), index=0
        u = token[] get-tuple-element(in), index=1
        out = token[] outfeed(x, u), outfeed_shape=s32[2,3]{0,1}
        ROOT row = s32[1,3] slice(x), slice={[0:1], [0:3]}
    }",
    );
    let (mut session, _) = start_session(program, 1, RunOptions::default());
    let matrix = make_s32_literal(&[2, 3], &[1, 2, 3, 4, 5, 6]);
    let mut drainer = session.handle().drainer(0).unwrap();
    session
        .handle()
        .feeder(0)
        .unwrap()
        .send(&[(&matrix).into()])
        .unwrap();
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    assert_eq!(
        session.results(0).unwrap(),
        [make_s32_literal(&[1, 3], &[1, 2, 3])]
    );
    assert_eq!(drainer.receive().unwrap().leaves, [matrix]);
}

#[test]
fn a_lent_transfer_reaches_each_thunk_in_its_layout_and_is_released() {
    for [first, second] in [["1,0", "0,1"], ["0,1", "1,0"], ["1,0", "1,0"]] {
        let program = load_hlo(&format!(
            "ENTRY main {{
            t = token[] after-all()
            a = (s32[2,3]{{{first}}}, token[]) infeed(t)
            x = s32[2,3]{{{first}}} get-tuple-element(a), index=0
            u = token[] get-tuple-element(a), index=1
            b = (s32[2,3]{{{second}}}, token[]) infeed(u)
            y = s32[2,3]{{{second}}} get-tuple-element(b), index=0
            ROOT sum = s32[2,3] add(x, y)
        }}"
        ));
        let (mut session, _) = start_session(program, 1, RunOptions::default());
        let lent: Arc<[Literal]> = [make_s32_literal(&[2, 3], &[1, 2, 3, 4, 5, 6])].into();
        let mut feeder = session.handle().feeder(0).unwrap();
        (0..2).for_each(|_| _ = feeder.lend(Arc::clone(&lent)).unwrap());
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
        let sum = make_s32_literal(&[2, 3], &[2, 4, 6, 8, 10, 12]);
        assert_eq!(session.results(0).unwrap(), [sum]);
        assert_eq!(Arc::strong_count(&lent), 1);
    }
}

#[test]
fn a_host_callback_sends_its_operands_and_takes_its_results_or_fails_by_name() {
    let program = load_hlo(
        r#"ENTRY main {
        x = s32[] parameter(0)
        ROOT ask = s32[] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", metadata={source_file="ask.py" source_line=7}
    }"#,
    );
    let (mut session, _) = start_session(program, 1, RunOptions::default());
    session
        .set_arguments(0, [&make_s32_literal(&[], &[20])])
        .unwrap();
    let unfed = session.run().unwrap().outcome;
    assert!(
        get_error_message(&unfed).contains("ask (ask.py:7)")
            && get_error_message(&unfed).contains("xla_ffi_python_cpu_callback"),
        "{unfed:?}"
    );

    let (mut feeder, mut drainer) = (
        session.handle().feeder(0).unwrap(),
        session.handle().drainer(0).unwrap(),
    );
    scope(|scope| {
        scope.spawn(move || {
            feeder.send(&[(&make_s32_literal(
                &[],
                &[drainer.receive().unwrap().leaves[0].to_vec::<i32>()[0] + 1],
            ))
                .into()])
        });
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    });
    assert_eq!(session.results(0).unwrap(), [make_s32_literal(&[], &[21])]);
}

#[test]
fn the_default_capacity_falls_as_transfers_grow() {
    let capacity = |word_count: usize| {
        let mut parts = Parts::new("takes");
        let batch = parts.add_array("batch", make_s32_shape(&[word_count]));
        parts
            .entry()
            .push(Thunk::new("in", Action::Infeed, &[], &[batch]));
        thunkscope_engine::default_queue_capacity(Program::new(parts).unwrap().info())
    };
    assert_eq!([0, 1 << 20, 1 << 30].map(capacity), [256, 8, 2]);
}
