"""What the tests' child processes run. Spawning needs it in a module of its own."""

import os
import time

import numpy as np

from rtvoice.errors import UserError
from rtvoice.ipc.ring import Overrun, Ring
from rtvoice.messages import TextDelta


def pattern(start, count):
    return (np.arange(start, start + count) % 32749).astype(np.int16)


def read_at_the_tail(name, results):
    ring, counts, deadline = Ring.attach(name), [0, 0, 0], time.monotonic() + 1.5
    chance = np.random.default_rng()
    while time.monotonic() < deadline:
        start = max(0, ring.end - int(chance.integers(1024, ring.capacity + 512)))
        count = min(1024, ring.end - start)
        try:
            counts[not np.array_equal(ring.read(start, start + count), pattern(start, count))] += 1
        except Overrun:
            counts[2] += 1
    results.put(counts)
    ring.close()


def write_within_room(name, total, ends):
    ring = Ring.attach(name)
    while ring.end < total:
        if count := min(ring.room, total - ring.end, 1500):
            ends.put(ring.write(pattern(ring.end, count)))
    ring.close()


class Counter:
    """A stage that counts up to a request's `end`, and misbehaves on demand."""

    description = "counter"

    def __init__(self, config, fault=""):
        self._fault = fault
        if fault == "refuse":
            raise UserError("no model; fetch one")
        if fault == "crash":
            os._exit(3)

    def run(self, request):
        if self._fault == "waits":
            time.sleep(5)
        elif self._fault == "computes":  # in one call, which keeps every other thread from running
            began = time.process_time()
            sum(range(10**7))
            sum(range(round(10**7 * 5 / (time.process_time() - began))))
        for number in range(request.start, request.end):
            time.sleep(0.001)
            yield TextDelta(request.job, str(100 // number))
