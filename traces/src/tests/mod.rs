//! Tests of the whole store: each query result is compared with one computed from every record.

mod corruption;
mod lost_spans;
mod queries;
mod recordings;
mod retention;
mod totals;
mod traces;
mod version_1;
mod version_2;

use std::path::Path;

use thunkscope_model::ThunkId;
use thunkscope_recorder::{Event, LaneId, Record, Sink, SpanKind, SubjectId};
use thunkscope_store::synthetic;
use thunkscope_store::synthetic::Simulation;

use crate::views::{SeekDirection, ThunkQuery, TimeWindow, Timeline, TimelineItem};
use crate::{
    Snapshot, Store, query_branches, query_conflicts, query_loops, query_overview, query_queues,
    query_retained_iteration_records, query_span_detail, query_status, query_streams,
    query_thunk_detail, query_thunks, query_timeline, seek_span,
};

#[derive(Clone, Debug, PartialEq)]
enum Message {
    Batch(Vec<(LaneId, Record)>),
    Event(Event),
}

/// Everything that a sink received.
#[derive(Debug, Default, PartialEq)]
struct MessageLog(Vec<Message>);

impl Sink for MessageLog {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        let records = batch.iter().flat_map(|&(thread_id, records)| {
            records.iter().map(move |&record| (thread_id, record))
        });
        self.0.push(Message::Batch(records.collect()));
    }

    fn event(&mut self, event: &Event) {
        self.0.push(Message::Event(event.clone()));
    }
}

impl MessageLog {
    /// Two runs of the synthetic program.
    fn from_simulation(iterations: u64) -> Self {
        let (mut message_log, mut simulation) = (Self::default(), Simulation::new(7));
        simulation.run(&mut message_log, iterations);
        simulation.run(&mut message_log, iterations);
        simulation.close(&mut message_log);
        message_log
    }

    fn replay(&self, sink: &mut dyn Sink) {
        for message in &self.0 {
            match message {
                Message::Event(event) => sink.event(event),
                Message::Batch(records) => {
                    let threads: Vec<(LaneId, Vec<Record>)> = (records.chunk_by(|a, b| a.0 == b.0))
                        .map(|thread| {
                            (
                                thread[0].0,
                                thread.iter().map(|(_, record)| *record).collect(),
                            )
                        })
                        .collect();
                    sink.records(
                        &threads
                            .iter()
                            .map(|(thread, records)| (*thread, &records[..]))
                            .collect::<Vec<_>>(),
                    );
                }
            }
        }
    }

    fn to_live_snapshot(&self) -> Snapshot {
        let store = synthetic::make_empty_store();
        self.replay(&mut store.sink());
        store.snapshot()
    }

    fn record_to(&self, path: &Path) -> Store {
        let store = synthetic::make_empty_store();
        let (mut sink, handle) = store.record_to(path).unwrap();
        self.replay(&mut sink);
        assert!(handle.error().is_none());
        store
    }

    fn iter_records(&self) -> impl Iterator<Item = Record> {
        let batches = self.0.iter().filter_map(|message| match message {
            Message::Batch(records) => Some(records),
            Message::Event(_) => None,
        });
        batches.flatten().map(|&(_, record)| record)
    }

    fn get_spans(&self, kind: SpanKind, subject: impl SubjectId) -> Vec<Record> {
        self.iter_records()
            .filter(|record| record.kind == kind as u8 && record.subject == subject.to_subject())
            .collect()
    }
}

fn iter_items(timeline: &Timeline) -> impl Iterator<Item = &TimelineItem> {
    timeline
        .lanes
        .iter()
        .flat_map(|group| &group.rows)
        .flatten()
}

fn get_span_window(snapshot: &Snapshot, record: &Record, pixels: u32) -> TimeWindow {
    TimeWindow {
        start_ns: snapshot.ns_from_ticks(record.start),
        end_ns: snapshot.ns_from_ticks(record.end),
        pixels,
    }
}

/// The result of every query, as JSON.
fn run_all_queries(snapshot: &Snapshot, window: TimeWindow) -> serde_json::Value {
    let timeline = query_timeline(snapshot, window);
    let first_items = || {
        timeline
            .lanes
            .iter()
            .flat_map(|group| &group.rows)
            .filter_map(|row| row.first())
    };
    let thunks = (0..=snapshot.program().thunks.len()).map(ThunkId::new);
    let mut overview = query_overview(snapshot, window);
    overview.status.recording = None;
    serde_json::json!({
        "overview": overview,
        "labels": first_items().map(|item| crate::labels::format_item_label(snapshot.program(), item)).collect::<Vec<_>>(),
        "spans": first_items().map(|item| query_span_detail(snapshot, item.span_ref())).collect::<Vec<_>>(),
        "next": seek_span(snapshot, synthetic::ids::FORWARD, window.start_ns, SeekDirection::Later),
        "table": query_thunks(snapshot, &ThunkQuery::default()),
        "details": thunks.map(|thunk| query_thunk_detail(snapshot, thunk, window)).collect::<Vec<_>>(),
        "queues": query_queues(snapshot, window),
        "branches": query_branches(snapshot, window),
        "loops": query_loops(snapshot),
        "streams": query_streams(snapshot, window),
        "conflicts": query_conflicts(snapshot),
        "landmarks": query_retained_iteration_records(snapshot).len(),
        "earlier": query_status(&snapshot.at_time(window.start_ns)).now_ns,
        "report": crate::report::RunReport::from_snapshot(snapshot).render_text(80),
        "timeline": timeline,
    })
}
