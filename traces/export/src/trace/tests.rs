use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use thunkscope_recorder::{LaneId, Record, Sink, SpanKind};
use thunkscope_traces::Store;
use thunkscope_traces::synthetic::{self, Simulation, ids};

use super::forest::SpanForest;
use super::*;
use crate::ExportStats;
use crate::exporter::SpanExporter;

#[derive(Clone, Default)]
struct MockExporter(Arc<Mutex<Vec<Span>>>);

impl SpanExporter for MockExporter {
    fn export_spans(&mut self, spans: Vec<Span>) {
        self.0.lock().extend(spans);
    }
}

fn get_int_attribute(span: &Span, key: &str) -> Option<u64> {
    let pair = span.attributes.iter().find(|pair| pair.key == key)?;
    match pair.value.as_ref()?.value {
        Some(Value::IntValue(number)) => Some(number as u64),
        _ => None,
    }
}

struct ExportFixture {
    store: Store,
    spans: Vec<Span>,
    stats: ExportStats,
}

impl ExportFixture {
    fn run_live(detail: Detail, script: impl FnOnce(&mut Simulation, &mut dyn Sink)) -> Self {
        let (store, mut exporter, progress) = (
            synthetic::make_empty_store(),
            MockExporter::default(),
            Arc::default(),
        );
        let root = SpanAddress::in_new_trace();
        let mut writer = SegmentWriter::new(exporter.clone(), Arc::clone(&progress), Some(root));
        writer.write_root(root.make_span(None, "root", (1, 1)));
        let export_sink = ExportSink::new(store.clone(), writer, detail, true);
        let mut sinks: Vec<Box<dyn Sink>> = vec![Box::new(store.sink()), Box::new(export_sink)];
        let mut simulation = Simulation::new(3);
        script(&mut simulation, &mut sinks);
        simulation.close(&mut sinks);
        Self::collect_and_verify(store, &mut exporter, &progress)
    }

    fn reexport_store(&self, detail: Detail) -> Self {
        let (mut exporter, progress) = (MockExporter::default(), Arc::default());
        write_recording(&self.store, detail, exporter.clone(), &progress, None).unwrap();
        Self::collect_and_verify(self.store.clone(), &mut exporter, &progress)
    }

    /// Asserts that every span is sent or counted exactly once, with its duration, and that its
    /// parent and link targets exist.
    fn collect_and_verify(
        store: Store,
        exporter: &mut MockExporter,
        progress: &Mutex<ExportProgress>,
    ) -> Self {
        let (spans, stats) = (
            exporter.0.lock().split_off(0),
            progress.lock().stats.clone(),
        );
        let snapshot = store.fresh_snapshot();
        assert_eq!(stats.recorded, snapshot.totals().spans);
        assert_eq!(
            stats.recorded + stats.added,
            spans.len() as u64 + stats.folded
        );
        let sum = |key| {
            spans
                .iter()
                .filter_map(|s| get_int_attribute(s, key))
                .sum::<u64>()
        };
        assert_eq!(sum("thunkscope.folded.count"), stats.folded);
        let total_ns: f64 = snapshot
            .totals()
            .get_span_sums()
            .iter()
            .map(|t| t.2.ns)
            .sum();
        let sent_ns = sum("thunkscope.duration_ns") + sum("thunkscope.folded.total_ns");
        assert_eq!(sent_ns, total_ns as u64);

        let span_ids: HashSet<_> = spans.iter().map(|s| (&s.trace_id, &s.span_id)).collect();
        assert_eq!(span_ids.len(), spans.len());
        let mut sizes = HashMap::<_, usize>::new();
        for span in &spans {
            let parent = (&span.trace_id, &span.parent_span_id);
            assert!(parent.1.is_empty() || span_ids.contains(&parent));
            assert!(
                span.links
                    .iter()
                    .all(|l| span_ids.contains(&(&l.trace_id, &l.span_id)))
            );
            assert!(span.start_time_unix_nano <= span.end_time_unix_nano);
            *sizes.entry(&span.trace_id).or_default() += 1;
        }
        assert_eq!(sizes.len() as u64, stats.linked_traces + 1);
        assert!(sizes.values().all(|&size| size < 20_000));
        Self {
            store,
            spans,
            stats,
        }
    }

    fn find_by_name(&self, name: &str) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.name == name)
    }

    fn get_children(&self, parent: &Span) -> Vec<&Span> {
        let all = self.spans.iter();
        let mut children: Vec<_> = all.filter(|s| s.parent_span_id == parent.span_id).collect();
        children.sort_by_key(|span| span.start_time_unix_nano);
        children
    }

    fn format_tree(&self, span: &Span, depth: usize) -> String {
        let status = span.status.as_ref().map(|s| format!(": {}", s.message));
        let line = format!(
            "{}{}{}\n",
            "  ".repeat(depth),
            span.name,
            status.unwrap_or_default()
        );
        let children = self.get_children(span).into_iter();
        line + &children
            .map(|child| self.format_tree(child, depth + 1))
            .collect::<String>()
    }
}

#[test]
fn a_short_run_is_one_tree_and_what_failed_says_why() {
    let export = ExportFixture::run_live(Detail::Folded, |simulation, sink| {
        simulation.run_partially(sink, 2);
        simulation.fail(sink);
    });
    assert_eq!((export.stats.folded, export.stats.added), (0, 1));
    insta::assert_snapshot!(export.format_tree(&export.spans[0], 0));
}

#[test]
fn long_run_exports_first_last_and_slowest_iterations_in_full() {
    let live = ExportFixture::run_live(Detail::Folded, |simulation, sink| {
        simulation.run(sink, 3000)
    });
    let totals = live.store.fresh_snapshot().totals().clone();
    let slowest = totals.thunks[ids::TRAIN]
        .loop_totals
        .as_ref()
        .unwrap()
        .slowest[0]
        .number;
    for export in [live.reexport_store(Detail::Folded), live] {
        assert!(export.spans.len() < 300);
        let iterations = export.get_children(export.find_by_name("while.2").next().unwrap());
        let non_iterations = iterations
            .iter()
            .filter(|span| !span.name.contains("iteration"));
        let non_iterations: Vec<_> = non_iterations.map(|span| span.name.as_str()).collect();
        assert_eq!(non_iterations, ["compare_fusion"]);
        for expected_iteration in [0, slowest, 2999] {
            let mut all = iterations.iter();
            let iteration = all.find(|span| {
                get_int_attribute(span, "thunkscope.iteration") == Some(expected_iteration)
            });
            let tree = export.format_tree(iteration.unwrap(), 0);
            for part in [
                "compare_fusion",
                "receive infeed",
                ": branch ",
                "send outfeed",
            ] {
                assert!(tree.contains(part), "{tree}");
            }
        }
        assert!(
            export
                .find_by_name("receive infeed")
                .all(|span| span.links.len() == 1)
        );
        let marked = export.find_by_name("slowest iteration").next().unwrap();
        assert_eq!(
            get_int_attribute(marked, "thunkscope.iteration"),
            Some(slowest)
        );
    }
}

#[test]
fn short_runs_are_exported_in_full_until_rate_limited() {
    let export_runs = |count| {
        ExportFixture::run_live(Detail::Folded, move |simulation, sink| {
            (0..count).for_each(|_| simulation.run(sink, 200));
        })
    };
    let few = export_runs(5);
    for export in [few.reexport_store(Detail::Folded), few] {
        assert_eq!(export.stats.folded, 0);
        assert!(export.stats.linked_traces > 0);
    }
    let many = export_runs(100);
    assert!(many.spans.len() < 115_000 && many.stats.folded > 200_000);
}

#[test]
fn run_in_progress_is_flushed_every_ten_seconds() {
    let export = ExportFixture::run_live(Detail::Folded, |simulation, sink| {
        simulation.run_partially(sink, 1000);
        (0..8).for_each(|_| simulation.hang(sink));
    });
    let placeholders = export.find_by_name("while.2 (in part)");
    assert_eq!(placeholders.count(), 1);
    assert!(export.stats.folded > 0);
}

#[test]
fn all_spans_are_split_into_linked_traces() {
    let live = ExportFixture::run_live(Detail::AllSpans, |simulation, sink| {
        simulation.run(sink, 1500)
    });
    for export in [live.reexport_store(Detail::AllSpans), live] {
        assert_eq!(export.stats.folded, 0);
        assert!(export.stats.linked_traces >= 4);
        let parts = export
            .spans
            .iter()
            .skip(1)
            .filter(|s| s.parent_span_id.is_empty());
        assert!(parts.clone().all(|part| !part.links.is_empty()));
    }
}

#[test]
fn delayed_device_execution_is_child_of_its_launch() {
    let program = synthetic::make_program();
    let span = |kind, start, end| {
        (
            LaneId::new(0),
            Record::new(kind, ids::INIT, 0, start, end, 0),
        )
    };
    let spans = vec![
        span(SpanKind::Thunk, 10, 11),
        span(SpanKind::Thunk, 12, 13),
        span(SpanKind::DeviceExecution, 20, 30),
        span(SpanKind::DeviceExecution, 30, 40),
    ];
    let forest = SpanForest::new(&program, spans, &[]);
    assert_eq!(
        [forest.nodes[2].parent, forest.nodes[3].parent],
        [Some(0), Some(1)]
    );
}
