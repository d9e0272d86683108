"""The hook profiles warm and stuck calls, and retains the arguments of selected calls."""

from pathlib import Path

import numpy as np
import pytest
from hook_support import watch_script, watch_until, write_script

from support.binary import run_thunkscope


def load_inputs(event):
    [path] = Path(event["directory"]).glob("*.inputs.npz")
    return {name: array.tolist() for name, array in np.load(path).items()}


def test_short_script_is_profiled(tmp_path):
    source = """
    step = jax.jit(lambda x: jnp.tanh(x @ x))
    for _ in range(3):
        step(np.eye(64, dtype="f")).block_until_ready()
    """
    _, events = watch_script(write_script(tmp_path, source))
    profile, warm_call = events.select("profile")[0], events.get_calls("<lambda>")[1]
    assert (
        profile["start_ns"] <= warm_call.device_start <= warm_call.device_end <= profile["end_ns"]
    )
    assert b"jit__lambda" in Path(profile["path"]).read_bytes()


def test_scripts_own_profile_has_priority(tmp_path):
    source = f"""
    @jax.jit
    def first(x):
        return jnp.tanh(x @ x)

    @jax.jit
    def second(x):
        return jnp.sin(x @ x)

    x = np.eye(64, dtype="f")
    first(first(x))
    with jax.profiler.trace("{tmp_path}/profile"):
        second(second(second(x))).block_until_ready()
    """
    _, events = watch_script(write_script(tmp_path, source))
    [own_profile] = tmp_path.glob("profile/**/*.xplane.pb")
    assert b"hlo_op" in own_profile.read_bytes()
    [window] = events.select("profile")
    assert window["end_ns"] < events.get_calls("second")[0].dispatch_start


def test_requested_call_keeps_donated_and_reused_arguments(tmp_path):
    source = """
    @jax.jit(donate_argnums=0, static_argnums=1)
    def step(state, label, unused, *, key, batch):
        return state + batch + 0 * jax.random.bits(key)

    state, batch = jnp.zeros(2), np.zeros(2, "f")
    for index in range(8):
        batch[:] = index
        state = step(state, "a", 1.0, key=jax.random.key(index), batch=batch).block_until_ready()
    """
    script = write_script(tmp_path, source)
    _, events = watch_script(script, THUNKSCOPE_WATCH_CALLS="step:5,step:0,other:1")
    first, later = events.select("retained", reason="requested")
    assert (first["index"], later["index"]) == (0, 5)
    assert load_inputs(later) == {"arg0": [10, 10], "arg1": [5, 5], "arg2": [0, 5]}
    run_thunkscope("run", later["directory"], "--outputs", tmp_path / "results.npz")
    assert np.load(tmp_path / "results.npz")["out0"].tolist() == [15, 15]

    limits = {"THUNKSCOPE_WATCH_CALLS": "step:5", "THUNKSCOPE_WATCH_RETAINED_BYTES": "8"}
    _, events = watch_script(script, **limits)
    assert events.select("retained") == []
    [not_retained] = events.select("not-retained", index=5)
    assert "budget of 8 bytes" in not_retained["reason"]


def test_retained_call_replays_its_callback_results(tmp_path):
    source = """
    import itertools
    from jax.experimental import io_callback
    counter = itertools.count()

    @jax.jit
    def draw(x):
        return x + io_callback(lambda: np.float32(next(counter)), x, ordered=True)

    for _ in range(6):
        draw(np.float32(100)).block_until_ready()
    """
    _, events = watch_script(write_script(tmp_path, source), THUNKSCOPE_WATCH_CALLS="draw:4")
    for index in 0, 4:
        [event] = events.select("retained", index=index)
        run_thunkscope("run", event["directory"], "--outputs", tmp_path / f"{index}.npz")
        assert np.load(tmp_path / f"{index}.npz")["out0"] == 100 + index


# XLA runs the smaller module on the calling thread.
@pytest.mark.parametrize("size", [2, 256])
def test_stuck_call_is_reported_profiled_and_retained(tmp_path, size):
    source = f"""
    @jax.jit
    def solve(x, limit):
        advance = lambda carry: (jnp.tanh(carry[0] @ carry[0]), (carry[1] + 1) % 5)
        return jax.lax.while_loop(lambda carry: carry[1] < limit, advance, (x, 0))[0]

    x = jnp.eye({size})
    for limit in 1, 2, 3:
        solve(x, np.int32(limit)).block_until_ready()
    solve(jnp.eye(3), np.int32(1)).block_until_ready()
    solve(x, np.int32(9)).block_until_ready()
    """

    def is_inspected(events):
        is_profiled = any(event["pending"] for event in events.select("profile"))
        return is_profiled and events.select("retained", reason="stuck", index=4)

    events = watch_until(write_script(tmp_path, source), is_inspected)
    pending = events.select("pending")[-1]
    assert (pending["index"], pending["module"]) == (4, events.get_calls("solve")[0].module)
    assert events.get_line(pending["source"]) == "solve(x, np.int32(9)).block_until_ready()"
    assert load_inputs(events.select("retained", reason="stuck", index=4)[0])["arg1"] == 9


def test_slowest_call_is_retained(tmp_path):
    source = """
    @jax.jit
    def iterate(x, trip_count):
        return jax.lax.fori_loop(0, trip_count, lambda _, x: jnp.tanh(x @ x), x)

    for trip_count in 0, 0, 0, 0, 0, 2000, 0:
        iterate(jnp.eye(128), trip_count).block_until_ready()
    """
    _, events = watch_script(write_script(tmp_path, source))
    assert load_inputs(events.select("retained", reason="slowest", index=5)[0])["arg1"] == 2000
