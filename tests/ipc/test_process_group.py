"""The subprocesses of a worker that has a process group of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

import psutil

from tests.support import process_groups
from tests.support.listeners import until
from tests.support.processes import is_gone


def test_a_subprocess_that_uses_the_terminal_does_not_stop_its_worker():
    primary, secondary = os.openpty()
    try:
        result = subprocess.run([sys.executable, "-m", process_groups.__name__], stdin=secondary, timeout=120)
        os.write(secondary, b"\n")  # so that the read cannot block
        assert result.returncode == 0, os.read(primary, 4096).decode(errors="replace")
    finally:
        os.close(primary)
        os.close(secondary)


async def test_the_subprocesses_of_a_worker_that_dies_are_terminated():
    async with process_groups.run_worker(process_groups.start_subprocess) as worker_pid:
        worker = psutil.Process(worker_pid)
        (child,) = worker.children()
        worker.kill()
        try:
            await until(partial(is_gone, child), 30)
        finally:
            with suppress(psutil.NoSuchProcess):
                child.kill()
