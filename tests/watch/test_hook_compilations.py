"""The hook reports each compilation with its reason, and dumps the module."""

from pathlib import Path
from shutil import rmtree

from hook_support import run_alone, watch_script, write_script


def get_cache_environment(directory):
    return {
        "JAX_COMPILATION_CACHE_DIR": str(directory / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def test_reason_names_what_changed(tmp_path):
    source = """
    @jax.jit(static_argnames="mode")
    def score(state, mode):
        return state["w"] * len(mode)

    score({"w": np.ones(8, "f")}, "a")
    score({"w": np.ones(9, "f")}, "a")
    score({"w": np.ones(9, "i")}, "a")
    score({"w": np.ones(9, "i")}, "b")
    score({"w": jax.device_put(np.ones(9, "i"), jax.devices()[1])}, "b")
    score({"w": np.ones(8, "f"), "extra": 1}, "a")
    score({"w": np.ones(8, "f")}, "a")
    for _ in range(2):
        jax.jit(lambda x: x + 1)(1.0)

    def negate(x):
        return -x

    for _ in range(3):
        jax.jit(negate)(1.0)
    jnp.cos(1.0)
    """
    _, events = watch_script(write_script(tmp_path, source), JAX_NUM_CPU_DEVICES="2")
    assert [event["reason"] for event in events.get_compilations("score")] == [
        None,
        "argument state['w'] changed from f32[8] to f32[9]",
        "argument state['w'] changed from f32[9] to s32[9]",
        "static argument mode changed from 'a' to 'b'",
        "the sharding of argument state['w'] changed from uncommitted to cpu:1",
        "argument state['extra'] was added",
    ]
    reasons = [event["reason"] for event in events.get_compilations("<lambda>")]
    assert reasons == [None, "the function was created anew"]
    [negate_id] = events.get_function_ids("negate")
    phases = events.select("compilation", function=negate_id)
    assert [event["phase"] for event in phases] == ["trace", "lower", "compile"]
    assert phases[-1]["end_ns"] <= events.get_calls("negate")[0].dispatch_start
    [eager] = events.select("compilation", function=None, phase="compile")
    assert events.get_line(eager["source"]) == "jnp.cos(1.0)"

    # Only the user's modules are dumped, each as its program and its buffer assignment.
    programs = {Path(event["program"]) for event in events.select("module")}
    files = set(Path(events[0]["dump_directory"]).parent.glob("*/module*/*"))
    assert len(programs) == 9 and programs < files and len(files) == 18


def test_persistent_cache_of_an_unwatched_run_is_used(tmp_path):
    source = """
    @jax.jit
    def shift(x):
        return jnp.sin(x) + np.arange(50, dtype="f") ** 2

    print(shift(np.ones(50, "f")))
    """
    script = write_script(tmp_path, source)
    cache = get_cache_environment(tmp_path)
    expected_output = run_alone(script, **cache).stdout
    output, events = watch_script(script, **cache)
    assert output == expected_output
    assert [event["cache_hit"] for event in events.get_compilations("shift")] == [True]
    program = Path(events.select("module")[0]["program"]).read_text()
    assert "is_scheduled=true" in program and "2304, 2401}" in program


def test_cache_entry_of_a_watched_run_does_not_dump_later(tmp_path):
    script = write_script(tmp_path, "print(jax.jit(lambda x: jnp.sin(x) * 2)(1.0))")
    cache = get_cache_environment(tmp_path)
    output, events = watch_script(script, **cache)
    rmtree(events[0]["dump_directory"])
    process = run_alone(script, JAX_LOG_COMPILES="1", **cache)
    assert process.stdout == output and "Persistent compilation cache hit" in process.stderr
    assert not Path(events[0]["dump_directory"]).exists()
