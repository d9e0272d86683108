"""The terminal dashboard, as the real binary in a pseudo-terminal."""

import re
import signal

import pytest
from session import Session, get_tui_args

from support.binary import get_binary, run_thunkscope
from support.fixtures import FIXTURES
from support.waiting import SHORT_TIMEOUT_S

SPANS = r"\S+ spans"


def test_the_demo_is_live_and_can_be_frozen_resized_clicked_saved_and_reopened(tmp_path):
    with Session(tmp_path) as demo:
        for panel in [
            "running",
            "Findings",
            "Queues",
            "infeed",
            "Branches",
            "Conflicts",
            "Streams",
            "Costliest",
        ]:
            demo.expect(panel)
        demo.expect_change(SPANS)
        demo.send_keys(" ")
        demo.expect("View held")
        while demo.read(0.3):
            pass
        assert not demo.read(0.5)
        demo.send_keys(" ")
        demo.expect_change(SPANS)

        demo.resize(160, 48)
        demo.expect("Spans a second")
        demo.click("Queues")
        demo.expect("Ledger")
        demo.send_keys("r25\r")
        demo.expect("fed 25/s")
        demo.send_keys("S\x15saved here.tsr\r")
        demo.expect("saved saved here.tsr")
        demo.send_keys("q")
        assert demo.wait_for_clean_exit() == 0

    with Session(tmp_path, "tui", "saved here.tsr") as recording:
        recording.expect("finished")
        recording.expect("infeed")
        recording.send_keys("p")
        recording.expect("a recording cannot be steered")


def test_a_branch_breakpoint_pauses_steps_and_shows_values(tmp_path):
    with Session(tmp_path, *get_tui_args("switch_machine-open-jax0.12"), size=(120, 40)) as session:
        session.expect("running")
        session.send_keys("5jjb")
        session.expect(r"Took branch 1 of \S+ Paused before")
        session.send_keys("Bn")
        session.expect("^▐ Paused before")
        for _ in range(2):
            before = session.expect(r"Paused before (\S+)")[1]
            session.send_keys("n")
            session.wait_until(
                lambda before=before: session.expect(r"Paused before (\S+)")[1] != before
            )
        session.send_keys("i")
        session.expect(r"from \S+ to \S+, 0 NaN")
        session.send_keys("p")
        session.expect("running")
        session.send_keys("X")
        session.expect("finished")


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, None]
)
def test_a_signal_or_ctrl_c_restores_the_terminal(tmp_path, signal_number):
    with Session(tmp_path, *get_tui_args("gated_rnn-jax0.12")) as session:
        session.expect("running")
        if signal_number:
            session.process.send_signal(signal_number)
        else:
            session.send_keys("\x03")
        assert session.wait_for_clean_exit() == 0
        assert b"panicked" not in session.output


@pytest.mark.parametrize("thread", ["own", "other"])
def test_a_panic_restores_the_terminal_and_leaves_its_message(tmp_path, thread):
    binary = get_binary().parent / "examples" / "panicking-dashboard"
    with Session(tmp_path, thread, binary=binary) as session:
        session.expect("jit_faulty")
        session.send_keys("\r")
        assert session.wait_for_clean_exit() == (101 if thread == "own" else 0)
        assert b"jit_faulty broke" in session.output.rsplit(b"\x1b[?1049l", 1)[1]


def test_a_terminal_hangup_exits_without_a_panic(tmp_path):
    with Session(tmp_path) as session:
        session.expect("running")
        session.hang_up()
        # The output is lost, so a failed write may give status 1. A panic gives 101 or SIGABRT.
        assert session.process.wait(SHORT_TIMEOUT_S) in (0, 1)


def test_no_color_disables_colour(tmp_path):
    for value, coloured in [("", True), ("1", False)]:
        with Session(tmp_path, NO_COLOR=value) as session:
            session.expect("running")
            assert bool(re.search(rb"\x1b\[[\d;]*[34]8;5;", session.output)) == coloured


def test_a_directory_of_several_modules_offers_a_choice(tmp_path):
    for index, name in enumerate(["gated_rnn-jax0.12", "ensemble-jax0.12"]):
        for file in (FIXTURES / name).glob("module_*.txt"):
            (tmp_path / file.name.replace("0000", f"000{index}")).write_bytes(file.read_bytes())
    with Session(tmp_path, "tui", ".") as session:
        session.expect("jit_ensemble")
        session.expect("jit_gated_rnn")
        session.send_keys("\r")
        first = session.expect(r"running +(\S+) +made-up inputs")[1]
        session.send_keys("mj\r")
        session.expect(rf"running +(?!{first})\S+ +made-up inputs")


def test_a_missing_terminal_is_an_error():
    process = run_thunkscope(*get_tui_args("gated_rnn-jax0.12"), status=None)
    assert process.returncode in (1, 2) and "needs a terminal" in process.stderr
    assert "\x1b" not in process.stdout


def test_a_load_error_is_shown_on_the_screen_and_after_exit(tmp_path):
    (tmp_path / "broken.txt").write_text("HloModule broken\n\nENTRY main {\n  ROOT x = f32[ add(\n")
    with Session(tmp_path, "tui", "broken.txt") as session:
        session.expect("Cannot load")
        session.expect("broken.txt")
        session.send_keys("q")
        assert session.wait_for_clean_exit() == 1
        assert b"error" in session.output.rsplit(b"\x1b[?1049l", 1)[1]
