//! Reports a stuck call while it is stuck.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use thunkscope_traces::Trace;
use thunkscope_traces::analysis::FindingKind;
use thunkscope_traces::analysis::script::summarize_modules;

const MIN_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// The period is at least this multiple of the time that a check takes, which bounds its CPU use.
const PERIOD_PER_CHECK_TIME: u32 = 50;

/// Receives the message of a `hang` finding.
pub type HangHandler = fn(&str);

pub(crate) struct HangMonitor {
    trace: Trace,
    handler: Option<HangHandler>,
    next_check_time: Instant,
    reported_sources: BTreeSet<Option<String>>,
}

impl HangMonitor {
    pub fn new(trace: Trace, handler: Option<HangHandler>) -> Self {
        Self {
            trace,
            handler,
            next_check_time: Instant::now(),
            reported_sources: BTreeSet::new(),
        }
    }

    /// To be called while a call is pending. Each line is reported once.
    pub fn check_findings(&mut self) {
        let start_time = Instant::now();
        let Some(handler) = self.handler.filter(|_| start_time >= self.next_check_time) else {
            return;
        };
        for finding in summarize_modules(&self.trace).findings {
            if finding.kind == FindingKind::Hang && self.reported_sources.insert(finding.source) {
                handler(&finding.message);
            }
        }
        let period = MIN_CHECK_PERIOD.max(start_time.elapsed() * PERIOD_PER_CHECK_TIME);
        self.next_check_time = start_time + period;
    }
}
