"""The dependency rules of docs/architecture.md."""

import graphlib
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
CRATES = [".", *WORKSPACE["members"]]


def list_dependencies(crate):
    """The directories of the workspace crates that `crate` needs outside its tests."""
    names = tomllib.loads((ROOT / crate / "Cargo.toml").read_text())["dependencies"]
    paths = WORKSPACE["dependencies"]
    return {paths[name]["path"] for name in names if name.startswith("thunkscope-")}


def test_each_crate_depends_only_on_earlier_rows_of_the_code_map():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.split("## Code map")[1].split("##")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    names = [name for cell in cells for name in re.findall("`(.*?)`", cell)]
    order = ["." if name == "src" else name for name in names]
    assert sorted(order) == sorted(CRATES)
    for index, crate in enumerate(order):
        assert list_dependencies(crate) <= set(order[:index]), crate


def read_source(path):
    """The code of a file or directory, without comments and tests."""
    files = [path] if path.is_file() else path.rglob("*.rs")
    texts = (file.read_text() for file in files if not file.stem.endswith("tests"))
    code = "".join(re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", text)[0] for text in texts)
    return re.sub("//.*", "", code)


def find_imported_names(code, prefix):
    """The first segment of each path in `code` that starts with `prefix`."""
    names = set(re.findall(rf"\b{prefix}::(\w+)", code))
    for group in re.findall(rf"\b{prefix}::\{{(.*?)\}};", code, re.DOTALL):
        names.update(re.findall(r"(?<![:\w])(\w+)", re.sub(r"::\{.*?\}", "", group)))
    return names


def build_import_graph(source_directory):
    """Maps each top-level module to those that it imports, directly or through a re-export."""
    paths = {path.stem: path for path in source_directory.iterdir()}
    root_code = read_source(paths.pop("lib", None) or paths.pop("main"))
    sources = {name: read_source(path) for name, path in paths.items() if "test" not in name}
    owners = {name: name for name in sources}
    for name, code in sources.items():
        exported = find_imported_names(root_code, name)
        if f"use {name}::*" in root_code:
            exported.update(re.findall(r"^pub (?:\w+ )+(\w+)", code, re.MULTILINE))
        owners = dict.fromkeys(exported, name) | owners
    graph = {}
    for name, code in sources.items():
        imported = find_imported_names(code, "crate" if paths[name].is_dir() else "(?:crate|super)")
        graph[name] = {owners[item] for item in imported if item in owners} - {name}
    return graph


@pytest.mark.parametrize("crate", CRATES)
def test_top_level_modules_have_no_import_cycle(crate):
    graph = build_import_graph(ROOT / crate / "src")
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
