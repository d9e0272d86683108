"""The binary in a pseudo-terminal, and the screen that a user would see."""

import fcntl
import os
import re
import select
import subprocess
import termios

import pyte

from support.binary import get_binary
from support.fixtures import FIXTURES
from support.terminal import READ_SIZE, open_terminal
from support.waiting import SHORT_TIMEOUT_S, wait_until


def get_tui_args(name):
    return ["tui", FIXTURES / name, "--inputs", FIXTURES / name / "inputs.npz"]


class Session:
    def __init__(self, directory, *args, size=(80, 24), binary=None, **env):
        self.screen = pyte.Screen(*size)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.master, self.slave = open_terminal(*size)
        self.modes = termios.tcgetattr(self.slave)
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            [binary or get_binary(), *map(str, args)],
            cwd=directory,
            env=inherited | {"TERM": "xterm-256color"} | env,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            # Makes it the controlling terminal, so that resizing and hanging up send their signals.
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.slave)
        self.hang_up()

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        termios.tcsetwinsize(self.master, (lines, columns))

    def read(self, seconds):
        """Waits up to `seconds` for output, reads all that is ready, and returns whether any was."""
        before = len(self.output)
        while select.select([self.master], [], [], seconds)[0]:
            chunk = os.read(self.master, READ_SIZE)
            self.output += chunk
            self.stream.feed(chunk)
            seconds = 0
        return len(self.output) > before

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def wait_until(self, condition):
        return wait_until(
            condition, timeout_s=SHORT_TIMEOUT_S, sleep=self.read, describe=lambda: self.text
        )

    def expect(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.text, re.MULTILINE))

    def expect_change(self, pattern):
        first = self.expect(pattern)[0]
        self.wait_until(lambda: self.expect(pattern)[0] != first)

    def send_keys(self, keys):
        os.write(self.master, keys.encode())

    def click(self, label):
        self.expect(re.escape(label))
        line = next(index for index, text in enumerate(self.screen.display) if label in text)
        coordinates = f"{self.screen.display[line].index(label) + 1};{line + 1}"
        self.send_keys(f"\x1b[<0;{coordinates}M\x1b[<0;{coordinates}m")

    def wait_for_clean_exit(self):
        """Waits for the exit, checks that the terminal is restored, and returns the exit status."""
        self.wait_until(lambda: self.process.poll() is not None)
        self.read(0.05)
        assert termios.tcgetattr(self.slave) == self.modes
        for mode, last in [(b"1049", b"l"), (b"1000", b"l"), (b"25", b"h")]:
            assert re.findall(rb"\x1b\[\?" + mode + rb"([hl])", self.output)[-1] == last
        return self.process.returncode
