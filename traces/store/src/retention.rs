//! What a live store retains.

/// What a live store retains besides its totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub(crate) retains_spans: bool,
    /// The maximum length of [`crate::RunTotals::seconds`].
    pub(crate) max_run_times: usize,
}

impl Retention {
    /// Retains a summary of the whole run, checkpoints, and individual spans for the start, the
    /// most recent time and each loop's first, last and slowest iterations.
    pub const VIEWING: Self = Self {
        retains_spans: true,
        max_run_times: 1 << 17,
    };

    /// Retains only the totals, which are all that a report needs.
    pub const REPORT: Self = Self {
        retains_spans: false,
        max_run_times: 1 << 22,
    };
}
