//! Inputs and Rust's outputs for the formatters that the page implements too.
//! `tests/web/labels.test.js` checks the page against them.

use serde_json::{Value, json};
use thunkscope_model::ProgramInfo;
use thunkscope_recorder::{BorrowInfo, OUT_OF_RANGE, Priority, SpanKind, StreamPurpose};
use thunkscope_traces::labels::SpanFormat;
use thunkscope_traces::synthetic::ids;
use thunkscope_traces::views::TimelineItem;
use thunkscope_traces::{labels, synthetic, text};

/// Each side of every threshold, and exact ties, which the two languages round differently.
const VALUES: [f64; 36] = [
    0.0,
    0.0004,
    0.004,
    0.005,
    0.0625,
    0.094,
    0.125,
    0.25,
    0.5,
    0.994,
    0.995,
    1.0,
    1.04,
    2.5,
    2.96,
    99.94,
    99.96,
    100.5,
    999.4,
    999.5,
    1015.0,
    1024.0,
    1125.0,
    1152.0,
    9994.0,
    9996.0,
    10_250.0,
    99_949.0,
    99_999.0,
    100_500.0,
    999_600.0,
    12_345_678.0,
    5e9,
    7.2e12,
    999.4e12,
    2e15,
];

/// Each case is a function's name in `web-static/lib/format.js`, its arguments and its result.
fn build_number_cases() -> Vec<Value> {
    let mut cases = vec![json!([
        "formatDuration",
        [-1500],
        text::format_duration(-1500.0)
    ])];
    for value in VALUES {
        cases.extend([
            json!(["formatDuration", [value], text::format_duration(value)]),
            json!(["formatBytes", [value], text::format_bytes(value)]),
            json!(["formatMean", [value], text::format_mean(value)]),
            json!(["formatRate", [value], text::format_rate(value)]),
        ]);
        if value <= 2.5 {
            cases.push(json!([
                "formatPercent",
                [value],
                text::format_percent(value)
            ]));
        }
        if value.fract() == 0.0 {
            let count = value as u64;
            cases.push(json!(["formatCount", [count], text::format_count(count)]));
            cases.push(json!([
                "formatShortCount",
                [count],
                text::format_short_count(count)
            ]));
        }
    }
    for value in [0.0, 1.0, 1.04, 2.5, 1200.0] {
        for noun in ["thunk", "copy", "branch"] {
            cases.push(json!([
                "formatPlural",
                [value, noun],
                text::format_plural(value, noun)
            ]));
        }
    }
    cases
}

/// Each case is the fields of an item that its label depends on, and that label.
fn build_item_cases(program: &ProgramInfo) -> Vec<Value> {
    let mut spans = vec![
        (SpanKind::Thunk, Some(ids::TRAIN.raw()), 1200),
        (SpanKind::Thunk, Some(ids::CLIP.raw()), 1),
        (SpanKind::Thunk, Some(ids::CLIP.raw()), OUT_OF_RANGE | 1),
        (SpanKind::StreamWait, None, 0),
        (SpanKind::QueueWait, Some(ids::LOSS.raw()), 1),
    ];
    spans.extend(SpanKind::ALL.map(|kind| {
        let has_queue_subject = SpanFormat::for_kind(kind).has_queue_subject;
        (
            kind,
            Some(if has_queue_subject {
                1
            } else {
                ids::FORWARD.raw()
            }),
            1536,
        )
    }));
    spans.extend(StreamPurpose::ALL.map(|purpose| {
        let borrow = BorrowInfo {
            stream: 3,
            priority: Priority::Highest,
            purpose,
        };
        (SpanKind::StreamBorrow, None, borrow.pack())
    }));
    let mut cases = Vec::new();
    for (kind, subject, arg) in spans {
        for (count, open, failed) in [
            (1, false, false),
            (1, true, false),
            (1, false, true),
            (1204, false, false),
        ] {
            let item = TimelineItem {
                start_ns: 0.0,
                end_ns: 1.0,
                count,
                busy: 1.0,
                kind,
                subject,
                device: 0,
                arg,
                critical: false,
                failed,
                open,
            };
            let fields = json!({"kind": kind, "subject": subject, "arg": arg, "count": count, "open": open, "failed": failed});
            cases.push(json!([fields, labels::format_item_label(program, &item)]));
        }
    }
    cases
}

/// A JSON array with one element on each line.
fn format_array(elements: impl IntoIterator<Item = Value>) -> String {
    let lines: Vec<_> = elements
        .into_iter()
        .map(|element| element.to_string())
        .collect();
    format!("[\n{}\n]", lines.join(",\n"))
}

pub(super) fn generate_json() -> String {
    let program = synthetic::make_program();
    let thunks =
        (program.thunks.iter()).map(|thunk| json!({"name": thunk.name, "kind": thunk.kind}));
    let queues = (program.queues.iter()).map(|queue| json!({"direction": queue.direction}));
    format!(
        "{{\"thunks\": {}, \"queues\": {}, \"numbers\": {}, \"items\": {}}}\n",
        format_array(thunks),
        format_array(queues),
        format_array(build_number_cases()),
        format_array(build_item_cases(&program)),
    )
}
