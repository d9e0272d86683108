//! The tables of [`thunkscope_traces::labels`] as a JavaScript module.
//!
//! Each table is typed as a `Record` over its enum, so `tsc` reports a variant that a list here lacks.

use serde::Serialize;
use serde_json::{Map, Value};
use thunkscope_model::{CommandBufferOrigin, Direction, QueueId};
use thunkscope_recorder::{OUT_OF_RANGE, Outcome, SpanKind, StreamPurpose};
use thunkscope_traces::analysis::diff::DiffScope;
use thunkscope_traces::analysis::{Cause, TimeSource};
use thunkscope_traces::labels::{Label, SpanFormat};
use thunkscope_traces::views::TrackGroupKind;
use thunkscope_traces::{labels, text};

const BASES: [TimeSource; 5] = [
    TimeSource::Structure,
    TimeSource::Clock,
    TimeSource::XlaProfile,
    TimeSource::Prediction,
    TimeSource::Estimate,
];
const CAUSES: [Cause; 10] = [
    Cause::Data,
    Cause::Reuse,
    Cause::Token,
    Cause::Communicator,
    Cause::EmptyQueue {
        queue: QueueId::new(0),
    },
    Cause::FullQueue {
        queue: QueueId::new(0),
    },
    Cause::Stream,
    Cause::Rank { last: 0 },
    Cause::Async,
    Cause::Worker,
];
const DIFF_SCOPES: [DiffScope; 4] = [
    DiffScope::Program,
    DiffScope::Loop,
    DiffScope::Branch,
    DiffScope::Operation,
];
static OUTCOMES: [Outcome; 5] = [
    Outcome::Done,
    Outcome::Failed {
        message: String::new(),
        thunk: None,
    },
    Outcome::Deadlocked {
        message: String::new(),
        thunk: None,
    },
    Outcome::TimedOut {
        message: String::new(),
        thunk: None,
    },
    Outcome::Stopped {
        message: String::new(),
        thunk: None,
    },
];
const DIRECTIONS: [Direction; 2] = [Direction::Infeed, Direction::Outfeed];
const LANE_KINDS: [TrackGroupKind; 4] = [
    TrackGroupKind::Device,
    TrackGroupKind::Worker,
    TrackGroupKind::Stream,
    TrackGroupKind::Queue,
];

/// The serialized name of `variant`. That of a [`Cause`] or an [`Outcome`] is in its tag.
fn get_variant_name(variant: impl Serialize) -> String {
    let json = serde_json::to_value(variant).unwrap();
    json.get("on")
        .or(json.get("kind"))
        .unwrap_or(&json)
        .as_str()
        .unwrap()
        .to_owned()
}

fn declare_constant(name: &str, value: impl Serialize) -> String {
    let json = serde_json::to_string_pretty(&value).unwrap();
    format!("\nexport const {name} = {json};\n")
}

fn declare_table<K: Serialize + Copy, V: Serialize>(
    name: &str,
    js_type: &str,
    keys: &[K],
    get_value: fn(K) -> V,
) -> String {
    let to_entry = |&key| {
        (
            get_variant_name(key),
            serde_json::to_value(get_value(key)).unwrap(),
        )
    };
    let table: Map<String, Value> = keys.iter().map(to_entry).collect();
    format!(
        "\n/** @type {{{js_type}}} */{}",
        declare_constant(name, table)
    )
}

pub(super) fn generate_module() -> String {
    let thunk_details: Map<String, Value> = (labels::THUNK_DETAILS.iter())
        .map(|&(kind, template)| (get_variant_name(kind), template.into()))
        .collect();
    [
        declare_constant("ABSENT", text::ABSENT),
        declare_constant("DURATION_UNITS", text::DURATION_UNITS),
        declare_constant("BYTE_UNITS", text::BYTE_UNITS),
        declare_constant("COUNT_UNITS", text::COUNT_UNITS),
        declare_constant("PLURAL_SUFFIXES", text::PLURAL_SUFFIXES),
        declare_table(
            "BASIS_LABELS",
            "Record<Api.TimeSource, string>",
            &BASES,
            TimeSource::label,
        ),
        declare_table(
            "COMMAND_BUFFER_ORIGIN_LABELS",
            "Record<Api.CommandBufferOrigin, string>",
            &[CommandBufferOrigin::Dump, CommandBufferOrigin::DefaultRule],
            CommandBufferOrigin::label,
        ),
        declare_table(
            "CAUSE_LABELS",
            r#"Record<Api.Cause["on"], string>"#,
            &CAUSES,
            Cause::label,
        ),
        declare_table(
            "OUTCOME_LABELS",
            r#"Record<Api.Outcome["kind"], string>"#,
            &OUTCOMES.each_ref(),
            Label::label,
        ),
        declare_table(
            "DIFF_SCOPE_LABELS",
            "Record<Api.DiffScope, string>",
            &DIFF_SCOPES,
            DiffScope::label,
        ),
        declare_table(
            "DIRECTION_LABELS",
            "Record<Api.Direction, string>",
            &DIRECTIONS,
            Direction::label,
        ),
        declare_table(
            "QUEUE_WAIT_LABELS",
            "Record<Api.Direction, string>",
            &DIRECTIONS,
            labels::get_queue_wait_label,
        ),
        declare_table(
            "LANE_DEPTH_LABELS",
            "Record<Api.TrackGroupKind, string>",
            &LANE_KINDS,
            labels::get_lane_depth_label,
        ),
        declare_table(
            "PURPOSE_LABELS",
            "Record<Api.StreamPurpose, string>",
            &StreamPurpose::ALL,
            StreamPurpose::label,
        ),
        declare_table(
            "REQUESTER_LABELS",
            "Record<Api.StreamPurpose, string>",
            &StreamPurpose::ALL,
            labels::get_requester_label,
        ),
        declare_table(
            "IS_REQUIRED_BY_XLA",
            "Record<Api.StreamPurpose, boolean>",
            &StreamPurpose::ALL,
            StreamPurpose::is_required_by_xla,
        ),
        "\n/** @type {Api.StreamPurpose[]} */".into(),
        declare_constant("PURPOSES", StreamPurpose::ALL),
        declare_table(
            "SPAN_FORMATS",
            "Record<Api.SpanKind, Api.SpanFormat>",
            &SpanKind::ALL,
            SpanFormat::for_kind,
        ),
        "\n/** @type {Partial<Record<Api.ThunkKind, string>>} */".into(),
        declare_constant("THUNK_DETAILS", thunk_details),
        declare_constant("DETAIL_SEPARATOR", labels::DETAIL_SEPARATOR),
        declare_constant("AGGREGATE_TEMPLATE", labels::AGGREGATE_TEMPLATE),
        declare_constant("BRANCH_TEMPLATE", labels::BRANCH_TEMPLATE),
        declare_constant("OUT_OF_RANGE", OUT_OF_RANGE),
        declare_constant("OUT_OF_RANGE_LABEL", labels::OUT_OF_RANGE_LABEL),
        declare_constant("UNKNOWN_BORROWER", labels::UNKNOWN_BORROWER),
    ]
    .concat()
}
