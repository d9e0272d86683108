//! Writes the traces of a finished store.

use std::sync::Arc;

use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use thunkscope_traces::views::SeekDirection;
use thunkscope_traces::{Snapshot, Store, query_status};

use super::sink::{BURST_SPANS, ExportSink, MIN_SEGMENT_COST};
use super::span_builder::SpanAddress;
use super::writer::{ExportProgress, Segment, SegmentWriter};
use super::{Detail, MAX_UNSAMPLED_SPANS};
use crate::Error;
use crate::attributes::Attributes;
use crate::exporter::{PRODUCT, SpanExporter};

/// The main trace gets its own root span, a child of `caller` if that is given.
pub fn write_recording<O: SpanExporter>(
    store: &Store,
    detail: Detail,
    exporter: O,
    progress: &Arc<Mutex<ExportProgress>>,
    caller: Option<SpanAddress>,
) -> Result<(), Error> {
    let root = caller.map_or_else(SpanAddress::in_new_trace, SpanAddress::new_in_same_trace);
    let snapshot = store.fresh_snapshot();
    let mut writer = SegmentWriter::new(exporter, Arc::clone(progress), Some(root));
    writer.write_root(build_root_span(&snapshot, root, caller));
    match detail {
        Detail::Folded => write_short_runs(&snapshot, &mut writer),
        Detail::AllSpans => {
            let mut sink = ExportSink::new(store.clone(), writer, detail, false);
            store.replay(&mut sink)?;
            writer = sink.into_writer();
        }
    }
    // After a replay, the remainder is the spans that a saved store counted but did not retain.
    let remainder = Segment {
        outcome: snapshot.totals().runs.last_outcome(),
        ..writer.build_remaining_segment(&snapshot, Vec::new())
    };
    writer.write_segment(&snapshot, remainder);
    Ok(())
}

/// Writes complete runs in order, stopping before the last run or the first that is too long.
fn write_short_runs(snapshot: &Snapshot, writer: &mut SegmentWriter<impl SpanExporter>) {
    let runs = &snapshot.totals().runs;
    let mut written_count = 0;
    for (number, run) in (0..runs.started.saturating_sub(1)).zip(&runs.retained) {
        let spans = writer.get_unexported_spans(snapshot, run.end_ticks, SeekDirection::Later);
        if run.run != number
            || spans.is_empty()
            || spans.len() > MAX_UNSAMPLED_SPANS
            || written_count > BURST_SPANS as usize
        {
            break;
        }
        let segment = Segment {
            outcome: Some(&run.outcome),
            ..writer.build_complete_segment(snapshot, spans)
        };
        written_count += MIN_SEGMENT_COST.max(writer.write_segment(snapshot, segment));
        if !writer.has_main_trace_capacity() {
            writer.close_main_trace();
        }
    }
}

fn build_root_span(snapshot: &Snapshot, root: SpanAddress, caller: Option<SpanAddress>) -> Span {
    let (setup, status) = (snapshot.setup(), query_status(snapshot));
    let unix_ns = |ns: f64| setup.timebase.origin_unix_ns.saturating_add(ns as u64);
    let mut attributes = Attributes::default();
    attributes
        .add_number("thunkscope.load_ns", (setup.load_s * 1e9) as u64)
        .add_number("thunkscope.runs", status.runs_finished)
        .add_flag("thunkscope.inputs.made_up", setup.inputs.is_synthetic);
    let name = format!("{PRODUCT} {}", status.name);
    let interval = (status.start_ns, status.end_ns.max(status.start_ns));
    Span {
        attributes: attributes.0,
        ..root.make_span(caller, &name, (unix_ns(interval.0), unix_ns(interval.1)))
    }
}
