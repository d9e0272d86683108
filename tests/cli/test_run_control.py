"""Warm-up, seeding, signals and timeouts of `run`."""

import contextlib
import json
import signal
import time

import pytest

from support.binary import PIPED_OUTPUT, get_report, run_thunkscope, start_thunkscope
from support.fixtures import FIXTURES, INFINITE_LOOP_HLO
from support.waiting import wait_until

SMALL_HLO = "ENTRY e { x = f32[4] parameter(0)  ROOT y = f32[4] negate(x) }"
LARGE_INPUT_HLO = """ENTRY e {
  w = bf16[16384,16384] parameter(0)
  ROOT s = bf16[1,1] slice(w), slice={[0:1],[0:1]}
}"""


@contextlib.contextmanager
def start_run(directory, hlo, *options, launcher=()):
    """Yields a `run` process once it has loaded `hlo`, which is when its recording appears."""
    (directory / "f.hlo").write_text(hlo)
    recording = directory / "run.tsr"
    recording.unlink(missing_ok=True)
    sizes = set()

    # The recording grows once spans are written to it.
    def has_grown():
        sizes.add(recording.stat().st_size)
        return len(sizes) > 1

    args = ["run", "f.hlo", "--json", "--record", recording, *options]
    with start_thunkscope(*args, launcher=launcher, cwd=directory, **PIPED_OUTPUT) as process:
        wait_until(has_grown, process, retry_on=FileNotFoundError)
        yield process


def test_a_short_program_is_warmed_up_and_counts_only_its_repeats(tmp_path):
    case, recording = FIXTURES / "collatz-jax0.12", tmp_path / "run.tsr"
    cold = get_report("run", case, "--repeat", 3, "--no-warmup")
    # On a busy machine the first run may exceed the warm-up budget.
    reports = (get_report("run", case, "--repeat", 3, "--record", recording) for _ in range(20))
    warm = next(result for result in reports if result["warm"])
    assert not cold["warm"] and len(warm["run_s"]) == 3 and warm["spans"]["lost"] == 0
    for key, field in [("thunks", "count"), ("branches", "counts")]:
        assert [row[field] for row in warm[key]] == [row[field] for row in cold[key]]
    assert get_report("report", recording) == warm
    assert "(warm)" in run_thunkscope("report", recording).stdout
    assert "(cold start)" in run_thunkscope("run", case, "--no-warmup").stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_at_any_point_of_many_repeats_is_reported_as_a_stop(signal_number, tmp_path):
    for _ in range(5):
        with start_run(
            tmp_path, SMALL_HLO, "--repeat", "1000000000", "--outputs", "out.npz"
        ) as process:
            process.send_signal(signal_number)
            stdout, _ = process.communicate()
        assert process.returncode == 1 and json.loads(stdout)["outcome"]["kind"] == "stopped"
        assert not (tmp_path / "out.npz").exists()


def test_sighup_is_ignored_under_nohup(tmp_path):
    with start_run(tmp_path, INFINITE_LOOP_HLO, "--timeout", "2", launcher=["nohup"]) as process:
        process.send_signal(signal.SIGHUP)
        assert json.loads(process.communicate()[0])["outcome"]["kind"] == "timed-out"


def test_time_spent_suspended_does_not_count_against_the_timeout(tmp_path):
    with start_run(tmp_path, INFINITE_LOOP_HLO, "--timeout", "3") as process:
        process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        process.send_signal(signal.SIGCONT)
        result = json.loads(process.communicate()[0])
    # A lower bound, which a slow machine cannot break: 3 s suspended and 3 s running.
    assert result["outcome"]["kind"] == "timed-out" and result["run_s"][0] > 5.5


def test_the_timeout_cancels_seeding(tmp_path):
    (tmp_path / "f.hlo").write_text(LARGE_INPUT_HLO)
    process = run_thunkscope("run", tmp_path / "f.hlo", "--timeout", "1ms", status=1)
    assert "seeding the inputs passed the time limit of 0.001 s" in process.stderr


def test_an_error_of_the_engine_gets_a_hint_about_the_flag(tmp_path):
    training = FIXTURES / "infeed_training-jax0.5"
    starved = run_thunkscope("run", training, "--max-streams", 1, status=1)
    assert starved.stderr.endswith("; --max-streams sets that limit\n")
    missing_infeed = run_thunkscope("run", training, "--inputs", training / "inputs.npz", status=1)
    assert missing_infeed.stderr.endswith("; give --infeed FILE\n")
