//! The engine's own costs, each with a baseline measured in the same run.
//!
//!     cargo bench --bench engine [tracing|graphs|transfers]

mod setup;

use std::fmt::Write;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_engine::recorder::{Outcome, clock};
use thunkscope_engine::runtime::{CompileOptions, Lent, RunOptions, Session};
use thunkscope_engine::thunks::Registry;
use thunkscope_engine::{default_queue_capacity, load_text};
use thunkscope_traces::{Retention, Store};

fn measure_seconds(work: impl FnOnce()) -> f64 {
    let start_time = Instant::now();
    work();
    start_time.elapsed().as_secs_f64()
}

fn measure_minimum(mut measure: impl FnMut() -> f64) -> f64 {
    (0..5).map(|_| measure()).fold(f64::INFINITY, f64::min)
}

fn create_session(hlo: &str, traced: bool) -> (Session, Store) {
    let program = load_text(hlo, None, &Registry::default()).unwrap();
    let compile = CompileOptions {
        threads: 1,
        traced,
        open_loops: false,
    };
    let run = RunOptions {
        queue_capacity: Some(default_queue_capacity(program.info()) as usize),
        ..RunOptions::default()
    };
    setup::start_session(program, compile, run, Retention::REPORT)
}

fn time_run(session: &mut Session) -> f64 {
    let summary = session.run().unwrap();
    assert_eq!(summary.outcome, Outcome::Done);
    summary.time.as_secs_f64()
}

/// A loop over a carry of type `carry`, which `start` initializes and `body` receives as `x`.
fn make_loop_hlo(trip_count: u64, carry: &str, start: &str, body: &str) -> String {
    format!(
        r#"HloModule bench, is_scheduled=true
        test {{ s = {carry} parameter(0)  ROOT yes = pred[] constant(true) }}
        body {{ x = {carry} parameter(0)  {body} }}
        ENTRY main {{ first = {carry} {start}
            ROOT w = {carry} while(first), condition=test, body=body, backend_config={{"known_trip_count":{{"n":"{trip_count}"}}}} }}"#
    )
}

fn bench_tracing() {
    const TRIP_COUNT: u64 = 500_000;
    const CLOCK_READ_COUNT: u32 = 1_000_000;
    let read_ns = measure_minimum(|| {
        measure_seconds(|| (0..CLOCK_READ_COUNT).for_each(|_| _ = black_box(clock::now())))
    }) * 1e9
        / f64::from(CLOCK_READ_COUNT);
    let body = "a = s32[] add(x, x)  b = s32[] xor(a, x)  c = s32[] multiply(b, a)  ROOT d = s32[] subtract(c, b)";
    let hlo = make_loop_hlo(TRIP_COUNT, "s32[]", "constant(3)", body);
    let [traced, untraced] = [true, false].map(|traced| {
        let (mut session, _) = create_session(&hlo, traced);
        let thunk_count = session.executable().program().info().sequences[2]
            .thunks
            .len() as u64
            * TRIP_COUNT;
        measure_minimum(|| time_run(&mut session)) * 1e9 / thunk_count as f64
    });
    let added = traced - untraced;
    println!(
        "tracing adds {added:.1} ns to a thunk: {:.2} clock reads of {read_ns:.1} ns",
        added / read_ns
    );
}

/// A chain of layers, each read again in a backward pass.
fn make_gradient_hlo(thunk_count: usize) -> String {
    let mut hlo = String::from(
        "HloModule wide, is_scheduled=true\nENTRY main {\nf0 = f32[64] parameter(0)\n",
    );
    let layer_count = thunk_count / 2;
    for n in 1..=layer_count {
        writeln!(
            hlo,
            "f{n} = f32[64] add(f{}, f{})",
            n - 1,
            n.saturating_sub(7)
        )
        .unwrap();
    }
    for n in layer_count + 1..=2 * layer_count {
        writeln!(
            hlo,
            "f{n} = f32[64] multiply(f{}, f{})",
            n - 1,
            2 * layer_count - n
        )
        .unwrap();
    }
    hlo + "}"
}

fn bench_graphs() {
    let [small, large] = [10_000, 100_000].map(|thunk_count| {
        let hlo = make_gradient_hlo(thunk_count);
        measure_minimum(|| {
            measure_seconds(|| {
                assert!(
                    load_text(&hlo, None, &Registry::default())
                        .unwrap()
                        .thunks()
                        .len()
                        >= thunk_count
                )
            })
        })
    });
    println!(
        "100,000 thunks go from text to graph in {large:.3} s, {:.1} times as long as 10,000",
        large / small
    );
}

/// Returns the seconds per transfer.
fn time_infeed(word_count: usize, transfer_count: u64, traced: bool, lent: bool) -> f64 {
    let body = format!(
        "in = (s32[{word_count}], token[]) infeed(x)  ROOT next = token[] get-tuple-element(in), index=1"
    );
    let (mut session, _) = create_session(
        &make_loop_hlo(transfer_count, "token[]", "after-all()", &body),
        traced,
    );
    let array = Literal::from_slice(ElementType::S32, &[word_count], &vec![1_i32; word_count]);
    let transfer: &Arc<[Literal]> = &[array].into();
    measure_minimum(|| {
        let (mut feeder, leaves) = (session.handle().feeder(0).unwrap(), transfer.leaves());
        let mut send = move || match lent {
            true => feeder.lend(Arc::clone(transfer)),
            false => feeder.send(&leaves),
        };
        std::thread::scope(|scope| {
            scope.spawn(move || (0..transfer_count).for_each(|_| _ = send().unwrap()));
            time_run(&mut session) / transfer_count as f64
        })
    })
}

fn bench_transfers() {
    const WORD_COUNT: usize = 4 << 20;
    for (label, traced) in [("", true), (" untraced", false)] {
        let millions = 1e-6 / time_infeed(4, 1_000_000, traced, false);
        println!("infeed moves {millions:.1} million transfers of 16 bytes a second{label}");
    }
    let (from, mut to) = (vec![1_i32; WORD_COUNT], vec![2_i32; WORD_COUNT]);
    let memcpy = measure_minimum(|| {
        measure_seconds(|| black_box(&mut to).copy_from_slice(black_box(&from)))
    });
    for (label, lent) in [("lent", true), ("copied", false)] {
        let share = memcpy / time_infeed(WORD_COUNT, 100, true, lent);
        println!("infeed moves {label} transfers of 16 MiB at {share:.2} of the speed of memcpy");
    }
}

fn main() {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    let benchmarks: [(&str, fn()); 3] = [
        ("tracing", bench_tracing),
        ("graphs", bench_graphs),
        ("transfers", bench_transfers),
    ];
    for (name, benchmark) in benchmarks {
        if filter.as_ref().is_none_or(|filter| filter == name) {
            benchmark();
        }
    }
}
