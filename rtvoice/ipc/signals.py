"""The signals that stop an agent. They may be sent to all its processes, but only the front acts on them."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """A process that is started meanwhile inherits the mask."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def enter_own_process_group() -> None:
    """On a terminal that is a background group, which job control would stop whole when a subprocess used the terminal.

    A new session would avoid that, but under Linux's autogroup scheduling it would also cancel the worker's niceness.
    """
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)  # subprocesses inherit it
    if os.isatty(0):
        with open(os.devnull, "rb") as null_device:
            os.dup2(null_device.fileno(), 0)  # they read an end of file, not EIO
    os.setpgid(0, 0)


def disregard_stop_signals() -> None:
    """For a worker. It uses a handler: subprocesses would inherit SIG_IGN or the mask, and could not be terminated."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
