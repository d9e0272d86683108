//! The recorder's own work lies between spans, and not in them.

use thunkscope_engine::recorder::{Outcome, SpanKind};
use thunkscope_engine::runtime::{CompileOptions, RunOptions};
use thunkscope_engine::thunks::{Action, Parts, Program, Thunk};

use crate::support::{make_closure_op, make_s32_shape, start_session_with};

const TRIP_COUNT: u64 = 20_000;

/// Runs a loop of two thunks. Each starts at the tick at which the previous one ends, except where
/// the thread buffer was refilled. Returns the number of those gaps.
fn count_gaps(create_action: impl Fn() -> Action) -> usize {
    let mut parts = Parts::new("loop");
    let [source, target] =
        ["source", "target"].map(|name| parts.add_array(name, make_s32_shape(&[2])));
    let predicate = parts.add_array(
        "predicate",
        thunkscope_engine::hlo::ArrayShape::scalar(thunkscope_engine::hlo::ElementType::Pred),
    );
    let thunks = vec![
        Thunk::new("first", create_action(), &[source], &[target]),
        Thunk::new("second", create_action(), &[target], &[source]),
    ];
    let action = Action::While {
        condition: parts.add_sequence("condition", Vec::new()),
        body: parts.add_sequence("body", thunks),
        trip_count: Some(TRIP_COUNT),
    };
    (parts.entry()).push(Thunk::new("loop", action, &[], &[predicate]));
    let options = CompileOptions {
        threads: 1,
        ..CompileOptions::default()
    };
    let program = Program::new(parts).unwrap();
    let (mut session, log) = start_session_with(program, options, RunOptions::default());
    assert_eq!(session.run().unwrap().outcome, Outcome::Done);
    let mut spans = log.get_spans(SpanKind::Thunk);
    spans.pop();
    assert_eq!(spans.len() as u64, 2 * TRIP_COUNT);
    let pairs = spans.array_windows();
    pairs.filter(|[span, next]| next.start > span.end).count()
}

#[test]
fn refilling_a_thread_buffer_is_outside_thunk_spans() {
    // An iteration writes three records, and a thread buffer is refilled after 4,096.
    let refill_count = 3 * TRIP_COUNT as usize / 4096;
    assert_eq!(count_gaps(|| Action::Copy), refill_count, "compiled loop");
    assert_eq!(
        count_gaps(|| make_closure_op(|_| Ok(()))),
        refill_count,
        "interpreted loop"
    );
}
