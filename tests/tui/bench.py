"""Measures the terminal dashboard's overhead on a run, and its display latency.

THUNKSCOPE=target/release/thunkscope python tests/tui/bench.py [FIXTURE...]
"""

import itertools
import os
import re
import select
import statistics
import sys
import time

from session import Session, get_tui_args

PROGRAMS = ["gated_rnn-jax0.12", "collatz-open-jax0.12", "mlp_adam-jax0.12"]
VIEWS = {"overview": "1", "timeline": "2"}
SIZE = (160, 48)
# Output within this interval counts as one frame.
FRAME_S = 0.005


def format_percentiles(seconds):
    p99 = statistics.quantiles(seconds, n=100, method="inclusive")[-1]
    return f"median {1e3 * statistics.median(seconds):.0f} ms, p99 {1e3 * p99:.0f} ms"


def read_frames(session, seconds):
    """Returns the frame times and the raw output. Emulating the screen here would take a core."""
    frames, chunks = [], []
    end = time.monotonic() + seconds
    while select.select([session.master], [], [], max(0, end - time.monotonic()))[0]:
        now = time.monotonic()
        chunks.append(os.read(session.master, 1 << 16))
        if not frames or now - frames[-1] > FRAME_S:
            frames.append(now)
    return frames, b"".join(chunks)


def measure_run_rate(session, is_live):
    """Returns the runs per second, and the frame times.

    A frozen view takes no snapshot and draws nothing, so it is the baseline.
    """
    space = " " if is_live else ""
    # Unfreezing and freezing the view takes a new snapshot.
    session.send_keys("  ")
    start = time.monotonic()
    _, first = read_frames(session, 0.05)
    session.send_keys(space)
    frames, between = read_frames(session, 0.6)
    session.send_keys(space + "  ")
    end = time.monotonic()
    _, last = read_frames(session, 0.05)
    before, after = parse_run_count(session, first), parse_run_count(session, between + last)
    return (after - before) / (end - start), frames


def parse_run_count(session, output):
    session.stream.feed(output)
    return int(re.search(r"([\d,]+) runs", session.text)[1].replace(",", ""))


def measure_overhead(name):
    with Session(".", *get_tui_args(name), size=SIZE) as session:
        session.expect(r"\d runs")
        session.send_keys(" ")
        for view, key in VIEWS.items():
            session.send_keys(key)
            slowdowns, frame_intervals = [], []
            for _ in range(11):
                baseline_rate, _ = measure_run_rate(session, is_live=False)
                live_rate, frames = measure_run_rate(session, is_live=True)
                slowdowns.append(baseline_rate / live_rate - 1)
                frame_intervals += [
                    later - earlier for earlier, later in itertools.pairwise(frames[1:])
                ]
            summary = f"slowed by {100 * statistics.median(slowdowns):.1f}%"
            print(
                f"{name}, {view}: {summary}; between frames {format_percentiles(frame_intervals)}"
            )


def measure_step_latency(name):
    with Session(".", *get_tui_args(name), size=SIZE) as session:
        session.expect("running")
        session.send_keys("p")
        times = []
        for step in range(100):
            before = session.expect(r"Paused before \S+")[0]
            session.read(0.02 + step * 37 % 50 / 1000)
            key_time = time.monotonic()
            session.send_keys("n")
            while session.read(0.3):
                frame_time = time.monotonic()
                if before + " " not in session.screen.display[2]:
                    times.append(frame_time - key_time)
                    break
        print(f"{name}: from a step's key to its frame {format_percentiles(times)}")


if __name__ == "__main__":
    names = sys.argv[1:] or PROGRAMS
    for name in names:
        measure_overhead(name)
    measure_step_latency(names[0])
