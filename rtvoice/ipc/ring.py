"""A lock-free ring of 16-bit samples in shared memory, with one writer and any number of readers.

Layout: four 64-bit counters (capacity, claimed, committed, released), then the samples. Positions count
samples from the ring's creation and never wrap. Each counter has one writer.

Writing: advance `claimed`, copy, advance `committed`, then send the end position in a control frame.
Reading: copy a range that a control frame named, then check that `claimed` has not come near it.

Python has no memory fence, so two rules keep this right on processors that reorder, such as ARM:

- A reader stops at a position that came through the control channel, whose system calls order the samples
  before it. It never goes by `committed`.
- The counters may be seen late, so the oldest eighth of the ring already counts as overwritten, and the
  writer claims at most half of that margin at a time.

The writer overwrites. Where nothing may be lost, the one reader calls `release` and the writer keeps to `room`.
"""

from __future__ import annotations

import os
import secrets
from multiprocessing.shared_memory import SharedMemory

import numpy as np
from numpy.typing import NDArray

from rtvoice.errors import UserError
from rtvoice.ipc.leftovers import SEGMENTS, claim, own_prefix
from rtvoice.ipc.signals import block_stop_signals

_CAPACITY, _CLAIMED, _COMMITTED, _RELEASED = range(4)
_HEADER_BYTES = 64  # segments start on a page, so the counters are aligned and their stores cannot tear


class Overrun(Exception):
    """The start of the range has been overwritten."""

    count = 0  # in this process, since it was last reported

    def __init__(self, lost: int) -> None:
        Overrun.count += 1
        super().__init__(f"{lost} samples were overwritten before they were read")
        self.lost = lost


class Ring:
    def __init__(self, memory: SharedMemory, *, owner: bool) -> None:
        assert memory.buf is not None
        self._memory = memory
        self._owner = owner
        self._claimed: int | None = None
        # Item assignment is one store; struct.pack_into would zero the counter first.
        self._counters = memory.buf[:_HEADER_BYTES].cast("Q")
        self.capacity: int = self._counters[_CAPACITY]
        self._margin = self.capacity // 8
        self._samples = np.frombuffer(memory.buf, np.int16, self.capacity, _HEADER_BYTES)

    @classmethod
    def create(cls, capacity: int) -> Ring:
        if capacity < 16 or capacity & (capacity - 1):
            raise ValueError(f"a ring's capacity must be a power of two from 16 up, not {capacity}")
        name = own_prefix() + secrets.token_hex(4)  # macOS allows 30 characters
        with block_stop_signals():  # it starts the resource tracker, which a SIGHUP to the group would kill
            memory = SharedMemory(name, create=True, size=_HEADER_BYTES + 2 * capacity)
        claimed = _reserve(memory) if (SEGMENTS / name).exists() else None  # only Linux shows segments as files
        assert memory.buf is not None
        with memory.buf[:_HEADER_BYTES].cast("Q") as counters:
            counters[_CAPACITY] = capacity  # the segment's own size may be rounded up
        ring = cls(memory, owner=True)
        ring._claimed = claimed
        ring._samples.fill(0)  # take the page faults now, not during a call
        return ring

    @classmethod
    def attach(cls, name: str) -> Ring:
        """Attach from a `multiprocessing` child. Any other process would unlink the segment when it exits."""
        return cls(SharedMemory(name), owner=False)

    @property
    def name(self) -> str:
        return self._memory.name

    @property
    def end(self) -> int:
        """Where the next write will start."""
        return self._counters[_COMMITTED]

    @property
    def room(self) -> int:
        """How many samples can be written without harm to those not yet released."""
        return self.capacity - self._margin - (self.end - self._counters[_RELEASED])

    def release(self, position: int) -> None:
        self._counters[_RELEASED] = position

    def write(self, samples: NDArray[np.int16]) -> int:
        """Append `samples` and return the position after them."""
        step = self._margin // 2
        for offset in range(0, len(samples), step):
            piece, start = samples[offset : offset + step], self.end
            self._counters[_CLAIMED] = start + len(piece)
            head, tail = self._views(start, len(piece))
            head[:], tail[:] = piece[: len(head)], piece[len(head) :]
            self._counters[_COMMITTED] = start + len(piece)
        return self.end

    def read(self, start: int, end: int) -> NDArray[np.int16]:
        """Copy the samples from `start` up to `end`, or raise `Overrun`."""
        if not 0 <= start <= end <= self.end:
            raise ValueError(f"samples {start} to {end} have not been written")
        samples = np.concatenate(self._views(start, end - start))
        oldest = self._counters[_CLAIMED] - self.capacity + self._margin
        if start < oldest:
            raise Overrun(min(oldest, end) - start)
        return samples

    def close(self) -> None:
        del self._samples
        self._counters.release()
        self._memory.close()
        if self._owner:
            self._memory.unlink()
        if self._claimed is not None:
            os.close(self._claimed)

    def _views(self, start: int, count: int) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
        index = start % self.capacity
        head = self._samples[index : index + count]
        return head, self._samples[: count - len(head)]


def _reserve(memory: SharedMemory) -> int:
    """Without this, a full /dev/shm would show only as a SIGBUS, at the first touch of a page."""
    descriptor = claim(SEGMENTS / memory.name)
    try:
        os.posix_fallocate(descriptor, 0, memory.size)
    except OSError as error:
        os.close(descriptor)
        memory.close()
        memory.unlink()
        raise UserError(
            f"cannot take {memory.size / 1e6:.0f} MB in {SEGMENTS} ({error.strerror}); "
            "free some space there, or give the container more with --shm-size"
        ) from None
    return descriptor
