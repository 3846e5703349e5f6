"""Runs a command, and ends it and all its children when standard input closes: keeper.py LOCK_FILE COMMAND...

A worker that is killed cannot clean up, but its pipes close however it ends. Start this in a session of its own.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from filelock import FileLock

STOP_SECS = 2  # after SIGTERM, before SIGKILL


def main(lock_file: str, *command: str) -> None:
    over = threading.Event()
    started: list[subprocess.Popen[bytes]] = []
    lock = FileLock(lock_file)  # held to the end, so that the next worker can tell when this server is gone

    def run() -> None:
        try:
            lock.acquire()
            started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
            print(f"exit status {started[0].wait()}", flush=True)
        except BrokenPipeError:  # the worker is gone
            pass
        except OSError as error:
            print(f"error: {error}", flush=True)
        finally:
            over.set()

    def watch() -> None:
        os.read(0, 1)
        over.set()

    signal.signal(signal.SIGTERM, lambda *_: over.set())
    for task in (run, watch):
        threading.Thread(target=task, daemon=True).start()
    over.wait()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        for process in started:
            process.wait(STOP_SECS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
