"""`tui -- COMMAND`: the script's output has a pane, and is printed at the end."""

from session import Session

LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"


def test_the_output_has_a_pane_and_is_printed_with_the_report(tmp_path):
    script = "seq 100; printf 'last \\033[31mline\\033[0m\\n'; exit 3"
    with Session(tmp_path, "tui", "--", "sh", "-c", script) as session:
        session.expect("Script output · exited with status 3")
        session.expect("last line")
        session.send_keys("q")
        assert session.wait_for_clean_exit() == 3
    printed = session.output.rpartition(LEAVE_ALTERNATE_SCREEN)[2]
    expected = "".join(f"{number}\r\n" for number in range(1, 101)) + "last \x1b[31mline"
    assert expected.encode() in printed
    assert b"sh: exited with status 3" in printed


def test_quitting_ends_the_script(tmp_path):
    with Session(tmp_path, "tui", "--", "sh", "-c", "echo ready >&2; sleep 600") as session:
        session.expect("Script output · running")
        session.expect("ready")
        session.send_keys("q")
        assert session.wait_for_clean_exit() == 0
    assert b"sh: stopped by the user" in session.output
