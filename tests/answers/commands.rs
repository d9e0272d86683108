//! Runs the binary and parses its output.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use thunkscope_engine::arrays::write_npz;
use thunkscope_engine::hlo::{ElementType, Literal};

/// A directory in tests/fixtures, or among the dumps that programs.py writes.
pub fn get_fixture_path(name: &str) -> String {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let directories =
        ["fixtures", "answers/dumps"].map(|directory| tests.join(directory).join(name));
    directories
        .iter()
        .find(|directory| directory.exists())
        .expect(name)
        .display()
        .to_string()
}

pub fn run_cli(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_thunkscope"))
        .args(args)
        .output()
        .unwrap()
}

pub fn run_text(args: &[&str]) -> String {
    String::from_utf8(run_cli(args).stdout).unwrap()
}

pub fn run_json_with_status(status: i32, args: &[&str]) -> Value {
    let output = run_cli(&[args, &["--json"]].concat());
    assert_eq!(
        output.status.code(),
        Some(status),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn run_json(args: &[&str]) -> Value {
    run_json_with_status(0, args)
}

/// Runs a fixture on the inputs that XLA ran it on.
pub fn run_fixture(fixture: &str, options: &[&str]) -> Value {
    let (directory, inputs) = (
        get_fixture_path(fixture),
        format!("{}/inputs.npz", get_fixture_path(fixture)),
    );
    run_json(&[&["run", &directory, "--inputs", &inputs], options].concat())
}

pub fn graph_fixture(name: &str) -> Value {
    run_json(&["graph", &get_fixture_path(name)])
}

pub fn iter_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

pub fn get_finding_kinds(report: &Value) -> Vec<&str> {
    iter_array(&report["findings"])
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

/// Asserts that the first finding of `kind` names its Python line and contains all of `phrases`.
#[track_caller]
pub fn assert_finding(report: &Value, kind: &str, phrases: &[&str]) {
    let found = iter_array(&report["findings"]).find(|finding| finding["kind"] == kind);
    let finding = found.unwrap_or_else(|| panic!("no {kind} in {:#}", report["findings"]));
    let message = finding["message"].as_str().unwrap();
    assert!(
        message.contains(finding["source"].as_str().unwrap()),
        "{finding:#}"
    );
    assert!(message.split(". ").count() <= 2, "{message}");
    for phrase in phrases {
        assert!(message.contains(phrase), "no `{phrase}` in: {message}");
    }
}

#[track_caller]
pub fn assert_no_findings(report: &Value) {
    assert!(
        get_finding_kinds(report).is_empty(),
        "{}: {:#}",
        report["name"],
        report["findings"]
    );
}

pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn get_path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Returns the path of the new file.
    pub fn write_file(&self, name: &str, content: &str) -> String {
        let path = self.get_path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn write_npz(&self, name: &str, arrays: &[(String, Literal)]) -> String {
        let path = self.get_path(name);
        write_npz(
            File::create(&path).unwrap(),
            arrays.iter().map(|(key, array)| (key.clone(), array)),
        )
        .unwrap();
        path
    }
}

pub fn make_zeros(key: &str, dims: &[usize]) -> (String, Literal) {
    (key.into(), Literal::zeros(ElementType::F32, dims))
}
