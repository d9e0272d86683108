//! Runs a job's repeats and writes its output files.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use thunkscope_engine::Driver;
use thunkscope_engine::arrays::write_npz;
use thunkscope_engine::hlo::Literal;
use thunkscope_engine::runtime::Handle;
use thunkscope_recorder::{Control, Outcome};
use thunkscope_traces::{RecordingHandle, Store, replace_file};

use crate::{Error, JobOptions};

pub struct Recording {
    pub path: PathBuf,
    /// Holds the error, if writing the file failed.
    pub handle: RecordingHandle,
}

/// The store and the recording that remain after a job's runs.
pub struct JobOutput {
    pub store: Store,
    pub recording: Option<Recording>,
}

pub struct Job {
    pub(crate) driver: Driver,
    pub(crate) output: JobOutput,
    pub(crate) options: JobOptions,
}

impl Job {
    pub fn store(&self) -> &Store {
        &self.output.store
    }

    /// Returns a handle for stopping the job from another thread.
    pub fn get_handle(&self) -> Handle {
        self.driver.handle()
    }

    /// Returns the control interface for a dashboard.
    pub fn get_control(&self) -> Arc<dyn Control> {
        self.driver.control()
    }

    /// Adds a line to the report.
    pub fn add_note(&self, message: String) {
        self.driver.add_note(message);
    }

    /// Runs until all repeats are done or one does not complete, and returns the last outcome.
    pub fn run(&mut self) -> Result<Outcome, Error> {
        let repeat_count = self.options.repeat_count.map(u64::from);
        for number in 1.. {
            let repeat = self.driver.run()?;
            let is_done = repeat.summary.outcome == Outcome::Done;
            // A stop between two repeats ends the next one at once, so that its outcome says so.
            let is_last = !is_done || repeat_count == Some(number);
            // Repeats give the same arrays. An endless job writes those of its first, since its
            // last is interrupted.
            if repeat_count.map_or(number == 1, |_| is_last) {
                let outfeed_path = self.options.outfeed.as_path();
                if let Some(path) = outfeed_path.filter(|path| is_done || !path.exists()) {
                    write_arrays(path, &repeat.outfeed)?;
                }
                if let Some(path) = self.options.outputs.as_deref().filter(|_| is_done) {
                    write_arrays(path, &self.driver.collect_results()?)?;
                }
            }
            if is_last {
                return Ok(repeat.summary.outcome);
            }
        }
        unreachable!("the repeat range is unbounded")
    }

    /// Frees the program's memory and closes its store.
    pub fn close(self) -> JobOutput {
        self.output
    }
}

fn write_arrays(path: &Path, arrays: &[(String, Literal)]) -> Result<(), Error> {
    let arrays = arrays.iter().map(|(key, array)| (key.clone(), array));
    replace_file(path, |file| write_npz(BufWriter::new(file), arrays)).map_err(|source| {
        let path = path.to_owned();
        Error::Write { path, source }
    })
}
