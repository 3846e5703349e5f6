"""The one loop of every worker: load, warm up, say ready, then take small steps with a look for cancels between."""

from __future__ import annotations

import logging
import pkgutil
import threading
import time
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol

from rtvoice.config.schema import Config
from rtvoice.errors import BrokeOff, UserError, with_type
from rtvoice.ipc.channel import Link
from rtvoice.ipc.pulse import Pulse
from rtvoice.ipc.ring import Overrun
from rtvoice.ipc.supervisor import Failed, Ready
from rtvoice.logs import configure_logging
from rtvoice.messages import Cancel, JobFailed, Message, Worked

log = logging.getLogger(__name__)

Steps = Generator[Message | None, None, None]


class Stage(Protocol):
    """Joins a backend to the rings and the control frames. Its constructor loads and warms the model."""

    description: str

    def run(self, request: Any) -> Steps:
        """Do one job, yielding results, or None where a cancel may come between two steps."""


@dataclass
class _Job:
    request: Message
    steps: Steps
    start: float | None = None

    def step(self, link: Link) -> bool:
        """Take one, and say whether there are more."""
        self.start = self.start or time.monotonic()
        try:
            result = next(self.steps)
        except StopIteration:
            self.end(link, "done")
            return False
        except (UserError, Overrun) as error:  # the worker itself is sound
            link.send(JobFailed(self.request.job, str(error), isinstance(error, BrokeOff)))
            self.end(link, "failed")
            return False
        if result is not None:
            link.send(result)
        return True

    def end(self, link: Link, outcome: str) -> None:
        self.steps.close()
        if self.start:
            kind, overruns, Overrun.count = type(self.request).__name__, Overrun.count, 0
            link.send(Worked(self.request.job, kind, self.start, time.monotonic(), outcome, overruns))


def serve(stage_path: str, config: Config, arguments: tuple[str, ...], link: Link, pulse: Pulse) -> None:
    """The stage is named, not imported by the front, so that model libraries load only here."""
    configure_logging(config.server)
    try:
        stage = pkgutil.resolve_name(stage_path)(config, *arguments)
        link.send(Ready(stage.description))
        _work(stage, link, pulse)
    except BaseException as error:  # its model may be left in any state, so the supervisor replaces the whole worker
        link.send(Failed(_report(error)))
        threading.Event().wait()  # to be killed. An exit could overtake that frame


def _work(stage: Stage, link: Link, pulse: Pulse) -> None:
    jobs: deque[_Job] = deque()
    while True:
        for request in link.receive(0 if jobs else None):
            if isinstance(request, Cancel):
                for job in [job for job in jobs if job.request.job == request.job]:
                    jobs.remove(job)
                    with pulse.stepping():
                        job.end(link, "cancelled")
            else:
                jobs.append(_Job(request, stage.run(request)))
        with pulse.stepping():
            if jobs and not jobs[0].step(link):
                jobs.popleft()


def _report(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    log.debug("the stage raised an exception", exc_info=error)
    return f"{with_type(error)[:300]} (server.log_level=DEBUG shows the traceback)"
