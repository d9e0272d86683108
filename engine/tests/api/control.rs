//! Conditionals, loops and execution control, both in the executor and inside generated code.

use std::thread::scope;
use std::time::Duration;

use thunkscope_engine::recorder::{
    Breakpoint, FAILED, OUT_OF_RANGE, Outcome, SpanKind, ThunkId, ThunkKind, UNFINISHED,
};
use thunkscope_engine::runtime::{CompileOptions, RunOptions};
use thunkscope_engine::thunks::{Action, Parts, Program, Thunk};

use crate::support::{
    find_thunk_id, get_error_message, load_hlo, make_closure_op, make_s32_literal, start_session,
    start_session_with, wait_until,
};

/// Counts from -1 to the parameter, and switches on the count. With a `known_trip_count` below 16,
/// the executor runs the loop.
fn make_switch_loop(known_trip_count: Option<u32>, small: bool) -> Program {
    let trips = known_trip_count
        .map_or_default(|n| format!(r#", backend_config={{"known_trip_count":{{"n":"{n}"}}}}"#));
    load_hlo(&format!(
        r#"first {{ a = s32[] parameter(0)  ROOT doubled = s32[] add(a, a) }}
        second {{ b = s32[] parameter(0)  ROOT negated = s32[] negate(b) }}
        test {{
            s = (s32[], s32[], s32[]) parameter(0)
            at = s32[] get-tuple-element(s), index=0
            to = s32[] get-tuple-element(s), index=2
            ROOT more = pred[] compare(at, to), direction=NE
        }}
        body {{
            t = (s32[], s32[], s32[]) parameter(0)
            i = s32[] get-tuple-element(t), index=0
            x = s32[] get-tuple-element(t), index=1
            end = s32[] get-tuple-element(t), index=2
            switch = s32[] conditional(i, x, x), branch_computations={{first, second}}
            two = s32[] constant(1)
            next = s32[] add(i, two)
            ROOT u = (s32[], s32[], s32[]) tuple(next, switch, end)
        }}
        wrapper {{ w = (s32[], s32[], s32[]) parameter(0)  ROOT loop = (s32[], s32[], s32[]) while(w), condition=test, body=body{trips} }}
        ENTRY main {{
            n = s32[] parameter(0)
            from = s32[] constant(-1)
            three = s32[] constant(3)
            init = (s32[], s32[], s32[]) tuple(from, three, n)
            call = (s32[], s32[], s32[]) call(init), to_apply=wrapper, frontend_attributes={{xla_cpu_small_call="{small}"}}
            ROOT r = s32[] get-tuple-element(call), index=1
        }}"#
    ))
}

#[test]
fn an_index_out_of_range_runs_the_last_branch_and_is_counted() {
    for (known_trip_count, small, open_loops) in [
        (Some(5), false, false),
        (None, false, false),
        (None, true, true),
        (None, true, false),
    ] {
        let program = make_switch_loop(known_trip_count, small);
        let switch = find_thunk_id(&program, "switch");
        let counters = program.info().thunks[switch].counters.unwrap() as usize;
        let (mut session, log) = start_session_with(
            program,
            CompileOptions {
                open_loops,
                ..CompileOptions::default()
            },
            RunOptions::default(),
        );
        session
            .set_arguments(0, [&make_s32_literal(&[], &[4])])
            .unwrap();
        assert_eq!(session.run().unwrap().outcome, Outcome::Done);
        assert_eq!(session.results(0).unwrap(), [make_s32_literal(&[], &[6])]);
        assert_eq!(
            session.handle().get_live_state().devices[0].counters[counters..][..3],
            [1, 4, 3]
        );
        let branch_indices: Vec<u64> = log
            .get_spans(SpanKind::Thunk)
            .iter()
            .filter(|span| span.thunk_id() == switch)
            .map(|span| span.arg)
            .collect();
        let out_of_range = 1 | OUT_OF_RANGE;
        assert_eq!(
            branch_indices,
            if small && !open_loops {
                vec![]
            } else {
                vec![out_of_range, 0, 1, out_of_range, out_of_range]
            }
        );
    }
}

/// Starts a loop that ends only when its 32-bit counter wraps around, which no test waits for.
fn start_endless_loop(
    small: bool,
    options: RunOptions,
) -> (
    thunkscope_engine::runtime::Session,
    crate::support::MemorySink,
) {
    let (mut session, log) = start_session(make_switch_loop(None, small), 2, options);
    session
        .set_arguments(0, [&make_s32_literal(&[], &[-2])])
        .unwrap();
    (session, log)
}

#[test]
fn a_small_loop_can_be_cancelled_and_its_span_is_kept() {
    let (mut session, log) = start_endless_loop(
        true,
        RunOptions {
            timeout: Some(Duration::from_millis(1)),
            ..RunOptions::default()
        },
    );
    let outcome = session.run().unwrap().outcome;
    assert_eq!(
        get_error_message(&outcome),
        "the run passed its time limit of 0.001 s: call is still open"
    );
    let unfinished: Vec<_> = log
        .get_spans(SpanKind::Thunk)
        .into_iter()
        .filter(|span| span.flags == UNFINISHED)
        .collect();
    let kinds: Vec<_> = unfinished
        .iter()
        .map(|span| session.executable().program().info().thunks[span.subject as usize].kind)
        .collect();
    assert_eq!(kinds, [ThunkKind::SmallLoop]);
}

#[test]
fn a_branch_breakpoint_pauses_and_step_advances_one_thunk() {
    let (mut session, _) = start_endless_loop(false, RunOptions::default());
    let handle = session.handle();
    let program = handle.executable().program();
    let switch = find_thunk_id(program, "switch");
    let breakpoint = Breakpoint {
        thunk: switch,
        branch: Some(0),
    };
    handle.set_breakpoints(vec![breakpoint]).unwrap();
    scope(|scope| {
        let run = scope.spawn(|| session.run().unwrap().outcome);
        let pause = wait_until(|| handle.get_live_state().paused);
        let index = handle.read_value(0, program.thunks()[switch].operands[0]);
        handle.step();
        let next = wait_until(|| handle.get_live_state().paused);
        handle.stop();
        assert_eq!((pause.thunk, pause.breakpoint), (switch, Some(breakpoint)));
        assert_eq!(index.unwrap(), make_s32_literal(&[], &[0]));
        assert_eq!(
            (next.thunk, next.breakpoint),
            (ThunkId::new(switch.index() + 1), None)
        );
        assert!(matches!(run.join().unwrap(), Outcome::Stopped { .. }));
    });
}

#[test]
fn the_first_error_ends_the_run_and_marks_enclosing_spans() {
    for fail in [
        make_closure_op(|_| Err("no".into())),
        make_closure_op(|_| panic!("no")),
    ] {
        let mut parts = Parts::new("fails");
        let token = parts.add_token("token");
        let body = parts.add_sequence("body", vec![Thunk::new("bad", fail, &[], &[token])]);
        *parts.entry() = vec![
            Thunk::new("call", Action::Call { body, small: false }, &[], &[]),
            Thunk::new("never", make_closure_op(|_| Ok(())), &[token], &[]),
        ];
        let (mut session, log) =
            start_session(Program::new(parts).unwrap(), 2, RunOptions::default());
        let outcome = session.run().unwrap().outcome;
        assert!(
            matches!(&outcome, Outcome::Failed { thunk: Some(thunk), message } if thunk.index() == 1 && message.starts_with("bad ") && message.ends_with(": no")),
            "{outcome:?}"
        );
        assert_eq!(
            log.get_spans(SpanKind::Thunk)
                .iter()
                .map(|span| (span.subject, span.flags))
                .collect::<Vec<_>>(),
            [(1, FAILED), (0, FAILED)]
        );
    }
}

#[test]
fn an_unknown_custom_call_fails_only_when_it_is_reached() {
    let program = load_hlo(
        r#"
        fine { a = s32[] parameter(0)  ROOT b = s32[] negate(a) }
        odd { c = s32[] parameter(0)  ROOT d = s32[] custom-call(c), custom_call_target="mystery", metadata={source_file="m.py" source_line=3} }
        ENTRY main { i = s32[] parameter(0)  ROOT r = s32[] conditional(i, i, i), branch_computations={fine, odd} }"#,
    );
    let (mut session, _) = start_session(program, 1, RunOptions::default());
    session
        .set_arguments(0, [&make_s32_literal(&[], &[0])])
        .unwrap();
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    session
        .set_arguments(0, [&make_s32_literal(&[], &[1])])
        .unwrap();
    let outcome = session.run().unwrap().outcome;
    assert!(
        get_error_message(&outcome).starts_with("d (m.py:3) cannot be run")
            && get_error_message(&outcome).contains("mystery"),
        "{outcome:?}"
    );
}
