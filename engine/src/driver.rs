//! Runs a program repeatedly from the same inputs, feeding and draining its queues.

use std::sync::Arc;
use std::time::Instant;

use thunkscope_arrays::format_device_key;
use thunkscope_hlo::Literal;
use thunkscope_recorder::{Control, Event, Outcome, Recorder};
use thunkscope_runtime::{Executable, Handle, RunOptions, RunSummary, Runtime, Session};

use crate::comparison::ReferenceRun;
use crate::control::SessionControl;
use crate::feeding::{self, Outfeed, RateLimiter};
use crate::inputs::Feed;
use crate::warmup::{MAX_WARMUP_RUNS, WarmupFilter, WarmupOptions};
use crate::{Error, ErrorFormatter, Inputs};

#[derive(Default)]
pub struct DriverOptions {
    /// By default the driver starts its own. The recorder must be one of this runtime's.
    pub runtime: Option<Arc<Runtime>>,
    pub run: RunOptions,
    pub rate_limiter: RateLimiter,
    pub outfeed: Outfeed,
    /// For the errors of [`Driver::control`]; by default they are formatted with `Display`.
    pub error_formatter: Option<ErrorFormatter>,
}

/// The result of one run.
pub struct RepeatResult {
    pub summary: RunSummary,
    /// With [`Outfeed::Collected`], the leaves under their keys in an `.npz` file.
    pub outfeed: Vec<(String, Literal)>,
}

pub struct Driver {
    session: Session,
    recorder: Arc<Recorder>,
    control: Arc<SessionControl>,
    feeds: Vec<Arc<Feed>>,
    outfeed: Outfeed,
    /// Taken by the first run.
    warmup: Option<WarmupOptions>,
    /// XLA's reference run, taken by the first run that completes.
    expected: Option<ReferenceRun>,
}

impl Driver {
    pub fn new(
        executable: Arc<Executable>,
        inputs: Inputs,
        options: DriverOptions,
        recorder: Arc<Recorder>,
    ) -> Result<Self, Error> {
        let session_recorder = Some(Arc::clone(&recorder));
        let mut session = match options.runtime {
            Some(runtime) => {
                Session::with_runtime(runtime, executable, options.run, session_recorder)?
            }
            None => Session::new(executable, options.run, session_recorder)?,
        };
        for (device, arguments) in (0..).zip(&inputs.arguments) {
            session.set_arguments(device, arguments)?;
        }
        if let Some(callbacks) = inputs.callbacks {
            session.set_callback_handler(Box::new(callbacks))?;
        }
        let control = SessionControl::new(
            session.handle(),
            options.rate_limiter,
            !inputs.feeds.is_empty(),
            inputs.external_infeed,
            options.outfeed == Outfeed::External,
            options.error_formatter.unwrap_or(Error::to_string),
        )?;
        Ok(Self {
            session,
            recorder,
            control: Arc::new(control),
            feeds: inputs.feeds,
            outfeed: options.outfeed,
            warmup: None,
            expected: (inputs.expected).map(|run| run.with_arguments(inputs.arguments)),
        })
    }

    pub fn handle(&self) -> Handle {
        self.session.handle()
    }

    pub fn control(&self) -> Arc<dyn Control> {
        self.control.clone()
    }

    /// Adds a line to the report.
    pub fn add_note(&self, message: String) {
        self.recorder.emit_event(&Event::Note { message });
    }

    /// Has the first [`Self::run`] warm up first. This does nothing if another process uses a queue,
    /// since its transfers cannot be repeated. Custom thunks are executed in warm-up runs too.
    pub fn enable_warmup(&mut self, options: WarmupOptions) {
        self.warmup = (!self.control.has_external_queue()).then_some(options);
    }

    /// Returns the first run if it did not qualify as a warm-up, and so is the first repeat.
    fn warm_up(&mut self, options: WarmupOptions) -> Result<Option<RepeatResult>, Error> {
        let (handle, deadline) = (self.handle(), Instant::now() + options.budget);
        let filter = WarmupFilter::install(&self.recorder, self.handle(), deadline);
        let mut last_run = self.execute_once(None);
        if filter.is_committed() {
            filter.uninstall(&self.recorder);
            return last_run.map(Some);
        }
        filter.set_scratch_sink((options.create_scratch_sink)());
        let mut run_count = 0;
        while let Ok(RepeatResult { summary, .. }) = &last_run
            && summary.outcome == Outcome::Done
        {
            run_count += 1;
            if run_count == MAX_WARMUP_RUNS || Instant::now() + summary.time >= deadline {
                break;
            }
            last_run = self.execute_once(Some(&RateLimiter::default()));
        }
        filter.uninstall(&self.recorder);
        last_run?;
        self.session.reset_counts();
        if run_count > 0 {
            self.recorder.emit_event(&Event::WarmedUp { run_count });
        }
        // A stop that ended a warm-up run must end the first repeat too.
        if handle.is_stopped() {
            handle.stop();
        }
        Ok(None)
    }

    /// Runs the program once, with its feeders and drainers. `rate_limiter` overrides the
    /// configured one.
    fn execute_once(&mut self, rate_limiter: Option<&RateLimiter>) -> Result<RepeatResult, Error> {
        let handle = self.handle();
        let program = handle.executable().program();
        let (feeds, rate_limiter) = (
            &self.feeds,
            rate_limiter.unwrap_or(&self.control.rate_limiter),
        );
        // The endpoints are created before the run, so that it neither discards outfeed nor reports
        // a missing feeder.
        let feeders = feeds
            .iter()
            .map(|feed| handle.feeder(feed.device))
            .collect::<Result<Vec<_>, _>>()?;
        let drained_devices = 0..if self.outfeed == Outfeed::Collected {
            program.device_count()
        } else {
            0
        };
        let drainers = drained_devices
            .clone()
            .map(|device| handle.drainer(device))
            .collect::<Result<Vec<_>, _>>()?;
        let (summary, outfeed) = std::thread::scope(|scope| {
            for (feeder, feed) in feeders.into_iter().zip(feeds) {
                scope.spawn(move || feeding::run_feeder(feeder, feed, rate_limiter));
            }
            let drainers: Vec<_> = drainers
                .into_iter()
                .zip(0..)
                .map(|(drainer, device)| {
                    scope.spawn(move || feeding::run_drainer(drainer, program, device))
                })
                .collect();
            let summary = self.session.run();
            feeds
                .iter()
                .for_each(|feed| handle.reset_infeed(feed.device));
            drained_devices.for_each(|device| handle.close_outfeed(device));
            let drained = drainers.into_iter().flat_map(|drainer| {
                drainer
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            (summary, drained.collect())
        });
        summary
            .map(|summary| RepeatResult { summary, outfeed })
            .map_err(Error::from)
    }

    pub fn run(&mut self) -> Result<RepeatResult, Error> {
        let cold_run = match self.warmup.take() {
            Some(options) => self.warm_up(options)?,
            None => None,
        };
        let RepeatResult { summary, outfeed } =
            cold_run.map_or_else(|| self.execute_once(None), Ok)?;
        if let Some(expected) = self.expected.take_if(|_| summary.outcome == Outcome::Done) {
            expected.report_comparison(&self.session, &self.recorder)?;
        }
        Ok(RepeatResult { summary, outfeed })
    }

    /// The last run's results, under their keys in an `.npz` file.
    pub fn collect_results(&self) -> Result<Vec<(String, Literal)>, Error> {
        let devices = self.session.executable().program().device_count();
        let mut named = Vec::new();
        for device in 0..devices {
            let key = |number: usize| format_device_key(&format!("out{number}"), device, devices);
            named.extend(
                self.session
                    .results(device)?
                    .into_iter()
                    .enumerate()
                    .map(|(number, result)| (key(number), result)),
            );
        }
        Ok(named)
    }
}
