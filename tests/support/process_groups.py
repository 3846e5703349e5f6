"""Workers that have a process group of their own and start a subprocess. As a program, it runs one on a terminal."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

from rtvoice import messages as m
from rtvoice.ipc.supervisor import Ready, Supervisor, WorkerSpec

# As ssh and ffmpeg do. In a background process group, either call would stop the whole group.
_USE_TERMINAL = "import sys, termios; sys.stdin.read(); termios.tcsetattr(2, termios.TCSANOW, termios.tcgetattr(2))"


def use_terminal(link, pulse):
    subprocess.run([sys.executable, "-c", _USE_TERMINAL], check=True)
    link.send(Ready(""))
    threading.Event().wait()


def start_subprocess(link, pulse):
    subprocess.Popen(["sleep", "600"])
    link.send(Ready(""))
    threading.Event().wait()


@asynccontextmanager
async def run_worker(main):
    """Yields the pid of the worker once it is ready."""
    supervisor = Supervisor({"tools": WorkerSpec(main, m.Request, own_group=True)}, m.Result, lambda *_: None)
    try:
        supervisor.start()
        await supervisor.wait_until_ready()
        yield supervisor.health()["tools"]["pid"]
    finally:
        supervisor.stop()


async def _run_worker_on_terminal():
    os.login_tty(0)
    async with run_worker(use_terminal):
        pass


if __name__ == "__main__":
    asyncio.run(_run_worker_on_terminal())
