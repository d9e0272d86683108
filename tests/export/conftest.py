import os

import numpy as np
import pytest
from collector import Collector
from runner import LONG, Runner

from support.fixtures import FIXTURES


@pytest.fixture(scope="session")
def long_inputs(tmp_path_factory):
    path = tmp_path_factory.mktemp("inputs") / "long.npz"
    starts = np.load(FIXTURES / LONG / "inputs.npz")["arg0"]
    np.savez(path, arg0=np.resize(np.int32([77031, 52527, 35655]), starts.shape))
    return path


@pytest.fixture
def runner(tmp_path, monkeypatch, long_inputs):
    """Runs in `tmp_path`, without the caller's OpenTelemetry variables."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("OTEL_", "TRACEPARENT", "TRACESTATE")):
            monkeypatch.delenv(name)
    return Runner(long_inputs)


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
