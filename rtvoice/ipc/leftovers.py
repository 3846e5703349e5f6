"""Removes the segments and sockets of an agent that was killed together with all that would have cleaned up."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil

SEGMENTS, SOCKETS = Path("/dev/shm"), Path("/tmp")
_NEW_SECS = 10


def own_prefix() -> str:
    return f"rtvoice-{os.getpid()}-"


def claim(path: Path) -> int:
    """Mark it as in use, until the descriptor is closed. The pid in its name means nothing to another container."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def sweep() -> None:
    for path in (*SEGMENTS.glob("rtvoice-*"), *SOCKETS.glob("rtvoice-*")):
        if name := re.fullmatch(r"rtvoice-(\d{1,7})-\w{8}", path.name):
            with suppress(OSError):  # it is in use, or somebody else's
                # A new one may be about to be claimed. An old one's pid may be in use again, as in a container.
                if time.time() - path.lstat().st_mtime > _NEW_SECS or not psutil.pid_exists(int(name[1])):
                    _remove_if_free(path)


def _remove_if_free(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not path.is_dir():
            path.unlink()
        elif set(os.listdir(path)) <= {"control"}:
            shutil.rmtree(path)
    finally:
        os.close(descriptor)
