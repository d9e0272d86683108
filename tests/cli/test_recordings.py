"""A recording survives a killed process, a full disk and corruption."""

import resource
import signal
import subprocess

from support.binary import get_report, run_thunkscope, start_thunkscope
from support.fixtures import FIXTURES
from support.waiting import wait_until

LOOP = FIXTURES / "collatz-open-jax0.12"
RUN_ARGS = ["run", LOOP, "--inputs", LOOP / "inputs.npz"]


def test_the_report_of_a_recording_is_that_of_its_run(tmp_path):
    recording = tmp_path / "run.tsr"
    assert get_report(*RUN_ARGS, "--repeat", 3, "--record", recording) == get_report(
        "report", recording
    )


def test_a_dashboard_rejects_options_that_do_not_apply_to_a_recording(tmp_path):
    recording = tmp_path / "run.tsr"
    run_thunkscope(*RUN_ARGS, "--record", recording)
    web = ["web", recording, "--no-open"]
    assert (
        "do not apply" in run_thunkscope(*web, "--outputs", tmp_path / "out.npz", status=2).stderr
    )
    assert "thunkscope export" in run_thunkscope(*web, "--otlp", status=2).stderr


def test_completed_runs_survive_sigkill(tmp_path):
    recording = tmp_path / "run.tsr"
    args = [*RUN_ARGS, "--repeat", 100_000_000, "--record", recording]
    with start_thunkscope(*args, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: recording.exists() and recording.stat().st_size > 500_000, process)
        process.kill()
    assert "cut short" in run_thunkscope("report", recording).stdout
    recorded = get_report("report", recording)
    spans_per_run = get_report(*RUN_ARGS)["spans"]["emitted"]
    assert len(recorded["run_s"]) > 0
    assert recorded["spans"]["emitted"] >= len(recorded["run_s"]) * spans_per_run


def test_a_full_disk_fails_the_command_and_preserves_written_data(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    recording = tmp_path / "run.tsr"
    process = run_thunkscope(
        *RUN_ARGS, "--repeat", 300, "--record", recording, status=1, preexec_fn=limit_file_size
    )
    assert str(recording) in process.stderr
    assert "cut short" in run_thunkscope("report", recording).stdout
    assert 0 < len(get_report("report", recording)["run_s"]) < 300


def test_a_corrupt_chunk_is_reported_and_the_totals_stay_exact(tmp_path):
    recording = tmp_path / "run.tsr"
    intact = get_report(*RUN_ARGS, "--repeat", 100, "--record", recording)
    corrupted = bytearray(recording.read_bytes())
    corrupted[len(corrupted) // 2] ^= 1
    recording.write_bytes(corrupted)
    assert "1 damaged chunk" in run_thunkscope("report", recording).stdout
    assert get_report("report", recording)["thunks"] == intact["thunks"]
