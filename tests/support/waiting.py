"""Polls for a condition."""

import time

# Only a hang reaches either timeout: that of a whole command, or that of a quick state change.
TIMEOUT_S = 600
SHORT_TIMEOUT_S = 60
POLL_INTERVAL_S = 0.02


def wait_until(
    condition, process=None, *, timeout_s=TIMEOUT_S, retry_on=(), sleep=time.sleep, describe=str
):
    """Returns the first true result of `condition()`. Exceptions in `retry_on` count as false.

    Fails if `process` exits first or `timeout_s` elapses, with `describe()` in the message.
    Calls `sleep(seconds)` between attempts.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if result := condition():
                return result
        except retry_on:
            pass
        assert process is None or process.poll() is None, f"the process exited\n{describe()}"
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s\n{describe()}"
        sleep(POLL_INTERVAL_S)
