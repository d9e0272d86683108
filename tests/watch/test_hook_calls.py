"""The hook reports every call, and leaves the script's behavior unchanged."""

import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from hook_support import run_alone, watch_processes, watch_script, write_script

FOUR_DEVICES = {"JAX_NUM_CPU_DEVICES": "4"}
# It takes several milliseconds, so that XLA runs it asynchronously.
SLOW_FUNCTION = """
    def iterate(x):
        return jax.lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x @ x), x)
"""


def test_flax_training_has_exact_counts_and_equal_results(tmp_path):
    script = Path(shutil.copy(Path(__file__).with_name("flax_training.py"), tmp_path))
    output, events = watch_script(script)
    assert output == run_alone(script).stdout
    assert events.count_calls() == {"train_step": 21, "evaluate": 3}
    calls = events.get_calls("train_step")
    assert [call.index for call in calls] == list(range(21))
    assert [call.module != calls[0].module for call in calls] == ([False] * 6 + [True]) * 3
    assert len(events.get_compilations("evaluate")) == 1
    assert [event["reason"] for event in events.get_compilations("train_step")] == [
        None,
        (
            "argument batch['features'] changed from f32[32,16] to f32[8,16]; "
            "argument batch['labels'] changed from s32[32] to s32[8]"
        ),
    ]
    samples = {event["module"] for event in events.select("retained", reason="sample")}
    assert samples == {event["id"] for event in events.select("module")}


def test_library_wrappers_report_the_users_function(tmp_path):
    source = """
    import equinox as eqx
    from flax import nnx

    @nnx.jit
    def nnx_step(model, x):
        model.bias[...] += model(x).sum()

    @eqx.filter_jit
    def equinox_step(model, x):
        return model(x)

    nnx_model, equinox_model = nnx.Linear(3, 2, rngs=nnx.Rngs(0)), eqx.nn.Identity()
    for _ in range(3):
        nnx_step(nnx_model, np.ones(3, "f"))
        equinox_step(equinox_model, np.ones(3, "f"))
    """
    _, events = watch_script(write_script(tmp_path, source))
    assert events.count_calls() == {"nnx_step": 3, "equinox_step": 3}
    definitions = [events.get_line(event["source"]) for event in events.select("function")]
    assert definitions == ["@nnx.jit", "@eqx.filter_jit"]
    assert events.get_line(events.get_calls("nnx_step")[2].source).startswith("nnx_step(nnx_model")


def test_jitted_object_behaves_as_before(tmp_path):
    source = '''
    import copy, functools, inspect, pickle, weakref
    import cloudpickle

    @jax.jit
    def double(x, scale=2):
        """Doubles."""
        print("tracing")
        return x * scale

    class Model:
        @functools.partial(jax.jit, static_argnums=0)
        def apply(self, x):
            return x + 1

    x = np.ones(3, "f")
    print(double.__name__, double.__doc__, inspect.signature(double), double.__wrapped__.__name__)
    print(isinstance(double, jax.stages.Wrapped), isinstance(double, type(jnp.sin)))
    print(double.eval_shape(x), double.trace(x).jaxpr, double.lower(x).as_text())
    print(double(x), double(x=x), double._cache_size(), weakref.ref(double)() is double)
    double.clear_cache()
    print(double(x), copy.copy(double)(x), Model().apply(x))
    print(pickle.loads(cloudpickle.dumps(jax.jit(lambda x: -x)))(x))
    print(jax.vmap(double)(x), jax.grad(double)(1.0), jax.jit(double).eval_shape(x))
    with jax.disable_jit():
        print(double(x))

    @jax.jit
    def outer(x):
        return double(x) + double(1.0)

    compiled = outer.lower(x).compile()
    print(outer(x), compiled(x), compiled(x))
    for function, invalid_argument in (outer, "text"), (compiled, np.ones((2, 2))):
        try:
            function(invalid_argument)
        except TypeError as error:
            print(str(error)[:40])
    print(outer(x))
    '''
    script = write_script(tmp_path, source)
    output, events = watch_script(script)
    assert output == run_alone(script).stdout
    assert events.count_calls() == {"double": 4, "apply": 1, "outer": 4}
    assert [call.index for call in events.get_calls("outer")] == [0, 1, 2, 3]
    assert len(events.get_compilations("outer")) == 1


def test_result_pytrees_are_unchanged_on_the_fast_path(tmp_path):
    source = """
    import collections, dataclasses
    Pair = collections.namedtuple("Pair", "left right")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        value: object
        label: str = dataclasses.field(metadata={"static": True})

    @jax.jit(static_argnums=1)
    def build(x, case):
        return [
            None,
            {"z": x, "a": [None, Pair(x, State(x[0], "label"))]},
            collections.OrderedDict(z=x, a=x[0]),
            (x, jax.random.key(0)),
        ][case]

    for case in 0, 1, 2, 3, 0, 1, 2, 3:
        print(build(np.ones(9, "f"), case))
    """
    script = write_script(tmp_path, source)
    output, events = watch_script(script)
    assert output == run_alone(script).stdout
    assert [call.module for call in events.get_calls("build")] == [0, 1, 2, 3] * 2


def test_fast_path_donation_and_lifetimes_are_unchanged(tmp_path):
    source = """
    import time, weakref
    from jax._src import pjit

    step = jax.jit(iterate, donate_argnums=0)
    x = step(step(jnp.eye(200)))
    slow_path_calls = []
    original = pjit._infer_params
    pjit._infer_params = lambda *args: slow_path_calls.append(1) or original(*args)
    address = x.unsafe_buffer_pointer()
    for _ in range(40):
        previous, x = x, step(x)
        assert previous.is_deleted()
    assert not slow_path_calls and x.block_until_ready().unsafe_buffer_pointer() == address
    pure_step = jax.jit(iterate)
    references = [weakref.ref(x), weakref.ref(pure_step(x)), weakref.ref(pure_step)]
    del x, previous, pure_step
    while any(reference() is not None for reference in references):
        time.sleep(0.01)
    """
    _, events = watch_script(write_script(tmp_path, SLOW_FUNCTION + source))
    calls = events.get_calls("iterate")
    assert [call.index for call in calls] == list(range(43))
    for call in calls:
        assert call.dispatch_start <= call.dispatch_end <= call.device_end
        assert call.dispatch_start <= call.device_start <= call.device_end


def test_threads_and_several_devices(tmp_path):
    source = """
    from concurrent.futures import ThreadPoolExecutor

    @jax.jit
    def increment(x):
        return x + 1

    @jax.pmap
    def square(x):
        return x * x

    def run(device):
        x = jax.device_put(np.float32(0), device)
        for _ in range(200):
            x = increment(x)
        return int(x)

    print(list(ThreadPoolExecutor(4).map(run, jax.devices())))
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    sharded = jax.device_put(np.arange(8.0), jax.NamedSharding(mesh, jax.P("data")))
    print(increment(increment(sharded)), square(square(np.arange(4.0))))
    """
    output, events = watch_script(write_script(tmp_path, source), **FOUR_DEVICES)
    assert output.startswith("[200, 200, 200, 200]")
    assert events.count_calls() == {"increment": 802, "square": 2}
    calls = events.get_calls("increment")
    assert [call.index for call in calls] == list(range(802))
    assert sorted(Counter(call.module for call in calls).values()) == [2, 200, 200, 200, 200]


def test_forked_and_spawned_processes_connect_separately(tmp_path):
    source = """
    import multiprocessing

    @jax.jit
    def negate(x):
        return -x

    def run(call_count):
        for _ in range(call_count):
            negate(1.0)

    if __name__ == "__main__":
        for method, call_count in ("fork", 2), ("spawn", 3):
            process = multiprocessing.get_context(method).Process(target=run, args=[call_count])
            process.start()
            process.join()
        run(4)
    """
    process, processes = watch_processes(write_script(tmp_path, source))
    assert process.returncode == 0, process.stderr
    assert [events.count_calls()["negate"] for events in processes] == [4, 2, 3]
    assert len({events[0]["dump_directory"] for events in processes}) == 3


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("step(np.ones((2, 3)))", 1),
        ("x.delete(); float(x.sum())", 1),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    ],
)
def test_exit_status_and_error_output_are_unchanged(tmp_path, ending, status):
    source = f"""
    import signal, sys
    step = jax.jit(iterate)
    x = step(step(np.eye(300, dtype="f")))
    {ending}
    """
    script = write_script(tmp_path, SLOW_FUNCTION + source)
    process, [events] = watch_processes(script)
    assert (process.returncode, process.stderr) == (status, run_alone(script).stderr)
    assert events.count_calls() == {"iterate": 2}


def test_script_continues_after_the_socket_closes(tmp_path):
    source = """
    import signal, threading
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    increment = jax.jit(lambda x: x + 1)
    increment(0)
    while any(thread.name == "thunkscope-monitor" for thread in threading.enumerate()):
        increment(0)
    print(increment(1), jax.jit(lambda x: x * 3)(2))
    """
    process, _ = watch_processes(write_script(tmp_path, source), close_after="calls")
    assert (process.returncode, process.stdout, process.stderr) == (0, "2 6\n", "")


def test_script_continues_if_the_hook_does_not_fit_jax(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import jax; print(jax.jit(3))")
    (tmp_path / "jax.py").write_text("jit = str")
    process, _ = watch_processes(script)
    assert (process.returncode, process.stdout) == (0, "3\n")
    assert "The script is not watched." in process.stderr


def test_host_activity_has_its_line(tmp_path):
    source = """
    import time
    step = jax.jit(iterate)

    @jax.jit
    def call_back(x):
        return jax.pure_callback(np.sqrt, x, x)

    x = jax.device_put(np.eye(400, dtype="f"))
    for _ in range(3):
        step(x).block_until_ready()
        step(x).tolist()
        np.asarray(step(x))
        call_back(x).block_until_ready()
    for _ in range(25):
        x = jnp.sin(x) + x
    time.sleep(1)
    """
    _, events = watch_script(write_script(tmp_path, SLOW_FUNCTION + source))
    reads = events.count_interval_lines("blocking-read")
    assert {"step(x).block_until_ready()", "step(x).tolist()"} <= reads.keys()
    assert "np.asarray(step(x))" in reads or sys.version_info < (3, 12)
    assert (
        events.count_interval_lines("transfer")['x = jax.device_put(np.eye(400, dtype="f"))'] == 1
    )
    callbacks = events.count_interval_lines("callback")
    assert callbacks == {"return jax.pure_callback(np.sqrt, x, x)": 3}
    assert "time.sleep(1)" in events.count_interval_lines("python")
    eager_counts = Counter()
    for source_id, count in (row for event in events.select("eager") for row in event["rows"]):
        eager_counts[events.get_line(source_id)] += count
    assert eager_counts == {"x = jnp.sin(x) + x": 50}
    assert max(event["bytes"] for event in events.select("memory")) >= 400 * 400 * 4
