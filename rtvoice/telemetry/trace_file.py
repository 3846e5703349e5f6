"""A file in the Trace Event format, which Perfetto opens, even if a crash leaves out the closing bracket."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rtvoice.errors import UserError
from rtvoice.messages import Worked
from rtvoice.telemetry.timeline import Sink, Span, Turn

log = logging.getLogger(__name__)

_START = b'[{"ph": "M"'


class TraceFile(Sink):
    def __init__(self, path: Path, pid_of: Callable[[str], int]) -> None:
        try:
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as earlier:
                    if earlier.read(len(_START)) != _START:
                        raise UserError(f"{path} exists and is not a trace; choose another name for the trace")
            self._file = path.open("w", encoding="ascii")
        except OSError as error:
            raise UserError(f"cannot write the trace {path} ({error.strerror}); choose another path") from None
        self._pid_of = pid_of
        self._named: set[int] = set()
        self._separator = "["
        self._writer = ThreadPoolExecutor(1)
        self._name(os.getpid(), "front")

    def turn(self, turn: Turn) -> None:
        # Slices on one track must nest, and a tool may outlast a step, so those are left to the tools' own track.
        for span in (turn.whole, *turn.steps, *(span for span in turn.beside if span.name == "dropped")):
            self._slice(os.getpid(), span, {"origin": turn.origin})

    def job(self, worker: str, job: Worked) -> None:
        self._name(pid := self._pid_of(worker), worker)
        self._slice(pid, Span(job.kind, job.start, job.end), {"job": job.job, "outcome": job.outcome})

    def close(self) -> None:
        self._writer.submit(self._write, "]\n")
        self._writer.shutdown()
        with suppress(OSError):  # it has been reported
            self._file.close()

    def _name(self, pid: int, name: str) -> None:
        if pid not in self._named:
            self._named.add(pid)
            self._add({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})

    def _slice(self, pid: int, span: Span, details: dict[str, Any]) -> None:
        start, end = round(span.start * 1e6), round(span.end * 1e6)
        self._add(
            {"ph": "X", "name": span.name, "pid": pid, "tid": pid, "ts": start, "dur": end - start, "args": details}
        )

    def _add(self, event: dict[str, Any]) -> None:
        self._writer.submit(self._write, self._separator + json.dumps(event))
        self._separator = ",\n"

    def _write(self, text: str) -> None:
        try:
            if not self._file.closed:
                print(text, end="", file=self._file, flush=True)
        except OSError as error:
            log.error("the trace has stopped: %s", error.strerror)
            with suppress(OSError):
                self._file.close()
