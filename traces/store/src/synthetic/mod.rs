//! A synthetic program and seeded runs of it, for tests and benchmarks of the store's consumers.

mod program;
mod simulation;
mod tight_loop;

use std::sync::Arc;

use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::{InputOrigin, RunSetup};

pub use program::{ids, make_program};
pub use simulation::Simulation;
pub use tight_loop::TightLoop;

use crate::{Retention, Store};

/// A tick is a nanosecond.
pub fn make_setup() -> RunSetup {
    RunSetup {
        timebase: Timebase {
            origin_ticks: 1_000_000,
            origin_unix_ns: 1_700_000_000_000_000_000,
            ns_per_tick: 1.0,
        },
        device: "cpu".into(),
        device_timed: false,
        workers: 2,
        inputs: InputOrigin {
            label: "seeded values".into(),
            is_synthetic: true,
        },
        open_loops: false,
        traced: true,
        queue_capacity: Some(simulation::QUEUE_CAPACITY as u32),
        max_streams: Some(4),
        load_s: 0.012,
    }
}

pub fn make_empty_store() -> Store {
    Store::new(
        Arc::new(make_program()),
        make_setup(),
        None,
        Retention::VIEWING,
    )
}

/// A store after two complete runs of 200 iterations, and whatever `extend` adds.
fn make_store(extend: impl FnOnce(&mut Simulation, &mut crate::StoreSink)) -> Store {
    let store = make_empty_store();
    let (mut simulation, mut sink) = (Simulation::new(1), store.sink());
    simulation.run(&mut sink, 200);
    simulation.run(&mut sink, 200);
    extend(&mut simulation, &mut sink);
    store
}

pub fn make_finished_store() -> Store {
    make_store(|simulation, sink| simulation.close(sink))
}

pub fn make_running_store() -> Store {
    make_store(|simulation, sink| simulation.run_partially(sink, 120))
}

pub fn make_paused_store() -> Store {
    make_store(|simulation, sink| {
        simulation.run_partially(sink, 120);
        simulation.pause(sink);
    })
}

/// The infeed has been empty for three seconds.
pub fn make_hung_store() -> Store {
    make_store(|simulation, sink| {
        simulation.run_partially(sink, 120);
        simulation.hang(sink);
    })
}

pub fn make_failed_store() -> Store {
    make_store(|simulation, sink| {
        simulation.run_partially(sink, 120);
        simulation.fail(sink);
        simulation.close(sink);
    })
}
