"""Tells a worker that hangs from one that is slow.

A frozen process neither beats nor uses the CPU. A slow model may keep the beat's thread from running, but then it
uses the CPU; one that waits for a service uses none, but beats. So those are given until a step takes far too long.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

BEAT_SECS = 0.25
LOOK_SECS = 0.5
_FROZEN_LOOKS = 6  # counted, not timed, so that a machine that has been asleep blames nobody
_BEATS, _STEPS = range(2)


class Pulse:
    """Two counters in shared memory. The second is odd during a step."""

    def __init__(self) -> None:
        self.counts = multiprocessing.get_context("spawn").RawArray("Q", 2)

    def beat(self) -> None:
        self.counts[_BEATS] += 1

    @contextmanager
    def stepping(self) -> Iterator[None]:
        self.counts[_STEPS] += 1
        yield
        self.counts[_STEPS] += 1


class Watch:
    def __init__(self, pulse: Pulse, pid: int, longest_step_secs: float) -> None:
        self._pulse = pulse
        self._pid = pid
        self._longest_step_secs = longest_step_secs
        self._beats = self._steps = -1
        self._cpu_secs = 0.0
        self._still = self._stuck = 0

    def look(self) -> str | None:
        """Call it every `LOOK_SECS`. Says what is wrong, if anything."""
        beats, steps = self._pulse.counts
        self._still = self._still + 1 if beats == self._beats and not self._is_working() else 0
        self._stuck = self._stuck + 1 if steps == self._steps and steps % 2 else 0
        self._beats, self._steps = beats, steps
        if self._still >= _FROZEN_LOOKS:
            return "it stopped responding"
        if self._stuck * LOOK_SECS > self._longest_step_secs:
            return (
                f"one step took over {self._longest_step_secs:g} s; if its model is that slow, raise server.stall_secs"
            )
        return None

    def _is_working(self) -> bool:
        try:
            process = psutil.Process(self._pid)
            before, self._cpu_secs = self._cpu_secs, sum(process.cpu_times()[:2])
            return self._cpu_secs > before or process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        except psutil.Error:  # it has exited, which is noticed elsewhere
            return True
