//! A job without the command line.

use std::num::NonZeroU64;
use std::sync::mpsc;

use thunkscope_engine::arrays::is_npz;
use thunkscope_engine::runtime::Runtime;
use thunkscope_job::{EmbeddedProgram, Error, JobBuilder, JobOptions, LoadProgress, ProgramSource};
use thunkscope_recorder::{Event, LaneId, Outcome, Record, Sink};
use thunkscope_traces::{Retention, Store, Trace};

fn create_source(element_count: usize) -> ProgramSource {
    let shape = format!("f32[{element_count}]");
    ProgramSource::Embedded(EmbeddedProgram {
        name: "negate".into(),
        hlo: format!("ENTRY e {{ x = {shape} parameter(0)  ROOT y = {shape} negate(x) }}"),
        buffer_assignment: None,
        source_files: Default::default(),
    })
}

fn load_job(
    source: &ProgramSource,
    options: JobOptions,
    progress: &LoadProgress,
) -> Result<JobBuilder, Error> {
    let (runtime, trace) = (Runtime::new(2)?, Trace::new(Retention::REPORT));
    JobBuilder::load(source, options, progress, &runtime, &trace)
}

/// Sends the number of each run that finishes.
struct RunObserver(mpsc::Sender<u64>);

impl Sink for RunObserver {
    fn records(&mut self, _: &[(LaneId, &[Record])]) {}

    fn event(&mut self, event: &Event) {
        if let Event::RunFinished { run, .. } = event {
            self.0.send(*run).unwrap();
        }
    }
}

#[test]
fn the_repeats_reach_the_store_the_recording_and_an_extra_sink() {
    let directory = tempfile::tempdir().unwrap();
    let [outputs, recording] = ["out.npz", "run.tsr"].map(|name| directory.path().join(name));
    let options = JobOptions {
        repeat_count: NonZeroU64::new(3),
        outputs: Some(outputs.clone()),
        ..JobOptions::default()
    };
    let progress = LoadProgress::default();
    let mut builder = load_job(&create_source(4), options, &progress).unwrap();
    let (sender, finished_runs) = mpsc::channel();
    builder.add_sink(Box::new(RunObserver(sender)));
    builder.record_to(&recording).unwrap();
    let mut job = builder.build();
    assert_eq!(job.run().unwrap(), Outcome::Done);
    for store in [job.close().store, Store::open(&recording).unwrap()] {
        assert_eq!(store.snapshot().totals().thunks[0].count, 3);
    }
    assert_eq!(Vec::from_iter(finished_runs.try_iter()), [0, 1, 2]);
    assert!(is_npz(&outputs));
}

#[test]
fn a_cancelled_load_stops_seeding() {
    let progress = LoadProgress::default();
    progress.cancel();
    let result = load_job(&create_source(1 << 24), JobOptions::default(), &progress);
    assert!(matches!(
        result,
        Err(Error::Engine(thunkscope_engine::Error::SeedingCancelled(_)))
    ));
    assert!((1..1 << 24).contains(&progress.get_seeded_bytes()));
}
