//! Span counts of one export, by outcome.

use std::fmt;

use thunkscope_traces::text::format_count;

/// Outcome counts for the spans passed to a collector or a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryStats {
    pub sent: u64,
    /// Spans that the collector rejected.
    pub rejected: u64,
    /// Spans dropped because the collector was unreachable or stayed busy.
    pub undelivered: u64,
    /// The message of the first delivery error.
    pub first_error: Option<String>,
}

/// `recorded + added` equals `folded` plus the three counts of `delivery`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExportStats {
    pub recorded: u64,
    /// Phase spans, aggregate spans, and placeholders for a parent in another trace.
    pub added: u64,
    pub folded: u64,
    pub delivery: DeliveryStats,
    /// The number of traces other than the main trace.
    pub linked_traces: u64,
    /// The id of the main trace, in hex.
    pub trace_id: Option<String>,
}

impl fmt::Display for ExportStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} spans recorded and {} added: {} sent, {} folded, {} rejected",
            format_count(self.recorded),
            format_count(self.added),
            format_count(self.delivery.sent),
            format_count(self.folded),
            format_count(self.delivery.rejected),
        )?;
        if self.delivery.undelivered > 0 {
            write!(
                f,
                ", {} not delivered",
                format_count(self.delivery.undelivered)
            )?;
        }
        if let Some(id) = self.trace_id.as_ref().filter(|_| self.delivery.sent > 0) {
            write!(f, "; trace {id}")?;
            if self.linked_traces > 0 {
                write!(f, " and {} linked to it", format_count(self.linked_traces))?;
            }
        }
        Ok(())
    }
}
