"""The figures behind `GET /metrics`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest

from rtvoice.messages import Worked
from rtvoice.telemetry.timeline import Sink, Turn

_SECS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.5, 2, 3, 5, 10)
_LAG_SECS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5)
_PROBE_SECS = 0.1


class Prometheus(Sink):
    def __init__(self, workers: Iterable[str]) -> None:
        self._registry = CollectorRegistry()  # its own, because a process may hold several agents

        def histogram(name: str, meaning: str, *labels: str, buckets: Iterable[float] = _SECS) -> Histogram:
            return Histogram(name, meaning, labels, "rtvoice", registry=self._registry, buckets=list(buckets))

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "rtvoice", registry=self._registry)

        self._turns = histogram("turn_seconds", "From the end of a turn to its reply's first audio", "origin")
        self._steps = histogram("stage_seconds", "The steps of that time", "stage")
        self._lag = histogram("loop_lag_seconds", "How late the front's timers are", buckets=_LAG_SECS)
        self._dropped = counter("drafts_dropped", "Drafts of answered turns that were thrown away")
        self._busy = counter("worker_busy_seconds", "Time spent on jobs", "worker")
        self._overruns = counter("ring_overruns", "Reads of audio that had been overwritten", "worker")
        self.restarts = counter("worker_restarts", "Workers that were replaced", "worker")
        for worker in workers:  # so that the first one shows as a rise from 0
            for each in (self._busy, self._overruns, self.restarts):
                each.labels(worker)
        self._probe = asyncio.create_task(self._watch_loop())

    def turn(self, turn: Turn) -> None:
        self._turns.labels(turn.origin).observe(turn.whole.secs)
        for step in turn.steps:
            self._steps.labels(step.name).observe(step.secs)
        self._dropped.inc(sum(span.name == "dropped" for span in turn.beside))

    def job(self, worker: str, job: Worked) -> None:
        self._busy.labels(worker).inc(job.end - job.start)
        self._overruns.labels(worker).inc(job.overruns)

    def close(self) -> None:
        self._probe.cancel()

    def render(self) -> tuple[bytes, str]:
        return generate_latest(self._registry), CONTENT_TYPE_LATEST

    async def _watch_loop(self) -> None:
        while True:
            due = time.monotonic() + _PROBE_SECS
            await asyncio.sleep(_PROBE_SECS)
            self._lag.observe(max(0, time.monotonic() - due))
