//! The built-in program: a real dump of `demo/train.py`, fed in bursts.

use thunkscope_job::{EmbeddedProgram, JobOptions, ProgramSource};

const TRANSFERS_PER_SECOND: f64 = 200.0;
const MAX_BURST_LEN: u32 = 60;

pub fn create_source() -> ProgramSource {
    ProgramSource::Embedded(EmbeddedProgram {
        name: "the demo".into(),
        hlo: include_str!("demo/after_optimizations.txt").into(),
        buffer_assignment: Some(include_str!("demo/buffer-assignment.txt").into()),
        source_files: [("train.py".into(), include_str!("demo/train.py").into())].into(),
    })
}

pub fn configure_infeed(options: &mut JobOptions) {
    options.infeed_rate.get_or_insert(TRANSFERS_PER_SECOND);
    options.max_burst_len = MAX_BURST_LEN;
}
