"""Pseudo-terminals."""

import errno
import os
import termios

READ_SIZE = 1 << 16


def open_terminal(columns, rows):
    """Returns the master and slave file descriptors."""
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (rows, columns))
    return master, slave


def drain_terminal(master):
    """Reads until every slave descriptor is closed, closes `master`, and returns the output."""
    output = b""
    try:
        while chunk := os.read(master, READ_SIZE):
            output += chunk
    except OSError as error:
        if error.errno != errno.EIO:
            raise
    finally:
        os.close(master)
    return output
