//! A file in format 2, with two programs and a script's spans. It is never regenerated: every later
//! release must read it.

use serde_json::json;

use super::version_1::compute_fingerprint;
use crate::report::ScriptReport;
use crate::{TimeOrigin, Trace};

const PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/src/tests/version_2/script.tsr"
);

#[test]
fn every_program_has_its_spans_and_time_origin() {
    let stores = Trace::open(PATH.as_ref()).unwrap().get_stores();
    let programs: Vec<_> = (stores.iter())
        .map(|store| {
            let name = store.program().name.as_str();
            (name, store.time_origin(), compute_fingerprint(store))
        })
        .collect();
    let expected = [
        ("train", TimeOrigin::Engine, (1125, 4_214_283_533)),
        ("evaluate", TimeOrigin::XlaProfile, (2258, 3_637_974_103)),
    ];
    assert_eq!(programs, expected);
}

#[test]
fn script_spans_totals_and_counters_are_read() {
    let trace = Trace::open(PATH.as_ref()).unwrap();
    let report = serde_json::to_value(ScriptReport::from_trace(&trace)).unwrap();
    let expected = [
        ("/wall_time/total_s", json!(10.0)),
        ("/wall_time/compiling_s", json!(1.0)),
        ("/wall_time/device_s", json!(4.0)),
        ("/wall_time/blocked_s", json!(2.0)),
        ("/wall_time/python_s", json!(3.0)),
        ("/functions/0/name", json!("step")),
        ("/functions/0/call_count", json!(2)),
        ("/functions/0/compile_count", json!(1)),
        ("/waits/0/source", json!("train.py:2")),
        ("/outside_jit/operation_count", json!(5)),
        ("/dispatch_queue/max_depth", json!(2)),
        ("/peak_device_memory_bytes", json!(900)),
    ];
    for (pointer, value) in expected {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
}
