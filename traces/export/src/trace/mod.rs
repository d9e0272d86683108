//! Converts recorded spans to OpenTelemetry traces that Jaeger can open.
//!
//! Time is divided into segments, and each recorded span belongs to exactly one: it is sent
//! individually, or counted in one of that segment's aggregate spans. Segments are added to the
//! main trace while it has capacity; later ones become separate traces, linked to it.

mod describe;
mod forest;
mod layout;
mod recording;
mod select;
mod sink;
mod span_builder;
mod span_key;
#[cfg(test)]
mod tests;
mod writer;

use thunkscope_recorder::{Record, SpanKind, Transfer};

pub(crate) use describe::SpanDescriber;
pub(crate) use forest::ThreadRecord;
pub(crate) use recording::write_recording;
pub(crate) use sink::ExportSink;
pub(crate) use span_builder::SpanAddress;
pub(crate) use span_key::SpanKey;
pub(crate) use writer::{ExportProgress, SegmentWriter};

/// Which spans are sent individually.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Every span of a run of up to 5,000 spans; of a longer run, the first, last and slowest
    /// iterations.
    #[default]
    Folded,
    AllSpans,
}

/// A segment of up to this many spans is exported without aggregation.
const MAX_UNSAMPLED_SPANS: usize = 5_000;

/// Queue, device and number: the same for a transfer's enqueue and its dequeue.
pub(crate) type TransferKey = (u32, u16, u64);

pub(crate) fn get_transfer_key(record: &Record) -> Option<TransferKey> {
    let number = Transfer::unpack(record.arg).number;
    matches!(record.kind()?, SpanKind::Enqueue | SpanKind::Dequeue).then_some((
        record.subject,
        record.device,
        number,
    ))
}
