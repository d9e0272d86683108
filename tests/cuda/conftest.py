"""Replaces NVIDIA's libraries with mocks. mock/settings.h lists their settings."""

import collections
import os
import sys
from pathlib import Path

import pytest

CUDA_TOOLS = Path(os.environ["CUDA_TOOLS"])


class MockCuda:
    """Configures the CUDA libraries that the binary loads."""

    def __init__(self, monkeypatch, directory):
        self.monkeypatch, self.directory = monkeypatch, directory
        self.configure(COUNTS=directory / "counts", MISUSES=directory / "misuses")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(CUDA_TOOLS / "mock"))

    def configure(self, **settings):
        for name, value in settings.items():
            self.monkeypatch.setenv(f"MOCK_{name}", str(value))

    def expose_only(self, *libraries):
        """Hides every mock except `libraries`, and clears the binary's other search paths."""
        library_directory = self.directory / "libraries"
        library_directory.mkdir()
        for library in libraries:
            for file in (CUDA_TOOLS / "mock").glob(f"lib{library}.so*"):
                (library_directory / file.name).symlink_to(file)
        self.monkeypatch.setenv("LD_LIBRARY_PATH", str(library_directory))
        self.monkeypatch.setenv("VIRTUAL_ENV", str(self.directory / "venv"))
        for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"):
            self.monkeypatch.delenv(name, raising=False)

    def use_real_nvrtc(self):
        """Makes the binary load NVRTC from pip's installation directory."""
        self.expose_only("cuda", "cublas")
        self.monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
        self.monkeypatch.setenv("PYTHONPATH", str(CUDA_TOOLS / "packages"))

    def use_empty_cache(self):
        self.monkeypatch.setenv("XDG_CACHE_HOME", str(self.directory / "cache"))
        return self.directory / "cache" / "thunkscope" / "cuda"

    def read_call_counts(self):
        """Returns the last process's count of calls to each driver function, and of some events."""
        lines = (self.directory / "counts").read_text().splitlines()
        return collections.Counter({name: int(n) for name, n in map(str.split, lines)})

    def take_misuses(self):
        file = self.directory / "misuses"
        text = file.read_text() if file.exists() else ""
        file.unlink(missing_ok=True)
        return text


@pytest.fixture(autouse=True)
def mock(monkeypatch, tmp_path):
    # Compiled kernels are cached until the mocks are rebuilt.
    monkeypatch.setenv("XDG_CACHE_HOME", str(CUDA_TOOLS / "mock" / "cache"))
    (tmp_path / "mock").mkdir()
    mock = MockCuda(monkeypatch, tmp_path / "mock")
    yield mock
    assert mock.take_misuses() == ""
