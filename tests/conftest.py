"""Configuration for every pytest suite. This file's location makes `support` importable."""

import os
import signal

import pytest

pytest.register_assert_rewrite("support", "capture_support")
os.environ["JAX_PLATFORMS"] = "cpu"
# The tests' processes would inherit signals that a background job or `nohup` ignores.
signal.signal(signal.SIGINT, signal.default_int_handler)
for signal_number in (signal.SIGHUP, signal.SIGQUIT):
    signal.signal(signal_number, signal.SIG_DFL)
