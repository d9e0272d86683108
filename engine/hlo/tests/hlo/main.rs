//! Tests of HLO text and buffer assignments through the public API.

mod assignment;
mod errors;
mod header;
mod inferred_buffers;
mod symbolic;
mod text;

use std::path::{Path, PathBuf};

use thunkscope_hlo::{Module, parse, read_text};

fn parse_module(text: &str) -> Module {
    parse(text, "test.hlo").unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A real dump.
struct Fixture {
    path: PathBuf,
    text: String,
    assignment: String,
}

fn load_fixture(name: &str) -> Fixture {
    let read = |suffix: &str| {
        let mut paths = list_directory(&get_fixtures_directory().join(name));
        let path = paths.find(|path| path.to_string_lossy().ends_with(suffix))?;
        Some((read_text(&path).unwrap(), path))
    };
    let (text, path) = read("after_optimizations.txt").unwrap();
    Fixture {
        path,
        text,
        assignment: read("buffer-assignment.txt").unwrap().0,
    }
}

fn load_fixtures() -> impl Iterator<Item = Fixture> {
    list_directory(&get_fixtures_directory())
        .filter(|path| path.join("xla.json").exists())
        .map(|path| load_fixture(path.file_name().unwrap().to_str().unwrap()))
}

fn get_fixtures_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}
