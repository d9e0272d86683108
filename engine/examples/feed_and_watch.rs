//! Loads a program, adds a thunk of its own, feeds and drains its queues from other threads, and
//! runs it under the caller's span.
//!
//!     cargo run -p thunkscope-engine --example feed_and_watch

use std::error::Error;
use std::sync::Arc;

use thunkscope_engine::hlo::{ElementType, Literal};
use thunkscope_engine::recorder::clock::ns_per_tick;
use thunkscope_engine::recorder::{
    Event, LaneId, Outcome, ProgramInfo, Record, Recorder, Sink, SpanKind,
};
use thunkscope_engine::runtime::{CompileOptions, Cpu, Executable, RunOptions, Session};
use thunkscope_engine::thunks::{
    Action, Custom, CustomCall, CustomError, CustomThunk, Program, Registry, Thunk,
};

const HLO: &str = "
ENTRY square {
  start = token[] after-all()
  infeed = (f32[4], token[]) infeed(start)
  x = f32[4] get-tuple-element(infeed), index=0
  fed = token[] get-tuple-element(infeed), index=1
  squares = f32[4] multiply(x, x)
  ROOT outfeed = token[] outfeed(squares, fed), outfeed_shape=f32[4]
}";

/// Fails the run on a value that is not finite.
struct CheckFinite;

impl CustomThunk for CheckFinite {
    fn kind(&self) -> &str {
        "check-finite"
    }

    fn execute(&self, call: CustomCall<'_>) -> Result<(), CustomError> {
        match call.operands[0]
            .to_vec::<f32>()
            .iter()
            .position(|value| !value.is_finite())
        {
            Some(index) => Err(format!("element {index} is not finite").into()),
            None => Ok(()),
        }
    }
}

/// Prints each thunk's span. `thunkscope_traces::Store` is the sink that keeps totals and findings.
struct Print(Arc<ProgramInfo>);

impl Sink for Print {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        for span in batch
            .iter()
            .flat_map(|(_, records)| *records)
            .filter(|record| record.kind() == Some(SpanKind::Thunk))
        {
            println!(
                "{:>8} {:>9.0} ns",
                self.0.thunks[span.subject as usize].name,
                span.ticks() as f64 * ns_per_tick()
            );
        }
    }

    fn event(&mut self, _: &Event) {}
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let _span = tracing::info_span!("my experiment").entered();

    let mut parts = thunkscope_engine::load_text(HLO, None, &Registry::default())?.to_parts();
    let (sequence, position) = parts.find_thunk("squares").ok_or("no such thunk")?;
    let thunks = &mut parts.sequences[sequence].thunks;
    let check = Thunk::new(
        "check",
        Action::Custom(Custom::new(CheckFinite)),
        &thunks[position].results,
        &[],
    );
    thunks.insert(position + 1, check);
    let program = Program::new(parts)?;

    let recorder = Recorder::new(Box::new(Print(Arc::clone(program.info()))))?;
    let executable = Executable::compile(program, &Cpu, CompileOptions::default())?;
    let mut session = Session::new(executable, RunOptions::default(), Some(Arc::new(recorder)))?;

    let (mut feeder, mut drainer) = (session.handle().feeder(0)?, session.handle().drainer(0)?);
    let batch = Literal::from_slice(ElementType::F32, &[4], &[1.0_f32, 2.0, 3.0, 4.0]);
    let feeding = std::thread::spawn(move || feeder.send(&[(&batch).into()]));
    let draining = std::thread::spawn(move || drainer.receive());

    assert_eq!(session.run()?.outcome, Outcome::Done);
    feeding.join().expect("the feeder does not panic")?;
    let squares = draining.join().expect("the drainer does not panic")?.leaves[0].to_vec::<f32>();
    assert_eq!(squares, [1.0, 4.0, 9.0, 16.0]);
    println!("{squares:?}");
    Ok(())
}
