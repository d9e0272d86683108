//! Generates the page's types and label tables from the Rust ones, and fails if a file is stale.

mod label_cases;
mod label_tables;

use std::collections::BTreeMap;

use thunkscope_recorder::BufferSummary;
use thunkscope_traces::analysis::Analysis;
use thunkscope_traces::analysis::diff::Diff;
use thunkscope_traces::labels::SpanFormat;
use thunkscope_traces::views::{
    Overview, ProgramView, SeekDirection, SpanDetail, SpanRef, ThunkDetail, ThunkQuery, ThunkTable,
    Timeline,
};
use ts_rs::{TS, TypeVisitor};

use crate::control::Command;
use crate::packed::PackedHead;
use crate::snapshot_pins::Hold;
use crate::state::WorkbenchState;

const UPDATE: &str = "UPDATE_TYPES=1 cargo test -p thunkscope-web";

/// The declarations of each visited type and its dependencies, by name.
#[derive(Default)]
struct Declarations(BTreeMap<String, String>);

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        if T::output_path().is_none() {
            return;
        }
        let config = ts_rs::Config::default();
        let declaration = format!(
            "{}export {}\n",
            T::docs().unwrap_or_default(),
            T::decl(&config)
        );
        match self.0.insert(T::ident(&config), declaration.clone()) {
            None => T::visit_dependencies(self),
            Some(previous) => assert_eq!(previous, declaration, "two types share a name"),
        }
    }
}

#[test]
fn the_pages_types_are_current() {
    let mut visitor = Declarations::default();
    visitor.visit::<WorkbenchState>();
    visitor.visit::<Command>();
    visitor.visit::<Hold>();
    visitor.visit::<ProgramView>();
    visitor.visit::<BufferSummary>();
    visitor.visit::<Analysis>();
    visitor.visit::<Diff>();
    visitor.visit::<Overview>();
    visitor.visit::<Timeline>();
    visitor.visit::<PackedHead>();
    visitor.visit::<SpanRef>();
    visitor.visit::<SpanDetail>();
    visitor.visit::<SeekDirection>();
    visitor.visit::<ThunkQuery>();
    visitor.visit::<ThunkTable>();
    visitor.visit::<ThunkDetail>();
    visitor.visit::<SpanFormat>();
    let declarations: Vec<String> = visitor.0.into_values().collect();
    let text = format!(
        "// Generated from the Rust types by `{UPDATE}`.\n\nexport as namespace Api;\n\n{}",
        declarations.join("\n")
    );
    check_generated_file("web-static/api-types.d.ts", &text);
}

#[test]
fn the_pages_label_tables_are_current() {
    let header = format!("// Generated from traces/report/src/labels by `{UPDATE}`.\n");
    check_generated_file(
        "web-static/lib/labels.js",
        &(header + &label_tables::generate_module()),
    );
}

#[test]
fn the_pages_label_test_cases_are_current() {
    check_generated_file("tests/web/label-cases.json", &label_cases::generate_json());
}

/// Asserts that the file at `path`, relative to the repository, holds `expected`. With
/// `UPDATE_TYPES` set, writes it first.
fn check_generated_file(path: &str, expected: &str) {
    let full_path = format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_TYPES").is_some() {
        std::fs::write(&full_path, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(full_path).is_ok_and(|actual| actual == expected),
        "{path} is out of date; run `{UPDATE}`"
    );
}
