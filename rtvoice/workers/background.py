"""Runs what blocks for long beside the worker's loop, which can then still see a cancel."""

from __future__ import annotations

import asyncio
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

POLL_SECS = 0.005  # how long a cancel can wait


class Background:
    """Always the same thread: CUDA libraries keep their plans per thread, and two calls must not share a model."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def run[T](
        self, work: Callable[[], T], abort: Callable[[], object], limit_secs: float = math.inf
    ) -> Generator[None, None, T]:
        """`abort` must make `work` end soon. It is called on a timeout, and if the generator is closed."""
        future = self._thread.submit(work)
        try:
            yield from waiting(lambda secs: wait([future], secs).done, limit_secs)
            return future.result()
        finally:
            if not future.cancel() and not future.done():
                abort()


def waiting(is_over: Callable[[float], object], limit_secs: float) -> Generator[None, None, None]:
    """`is_over` may block for the seconds that it is given. Raises TimeoutError at the limit."""
    deadline = time.monotonic() + limit_secs
    while not is_over(POLL_SECS):
        if time.monotonic() > deadline:
            raise TimeoutError
        yield


@functools.cache
def request_loop() -> asyncio.AbstractEventLoop:
    """Requests run on a loop of their own, where a cancel closes the connection at any point."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def streamed[Piece, T](
    request: Callable[[Callable[[Piece], None]], Coroutine[Any, Any, T]],
) -> Generator[Piece | None, None, T]:
    """Yields each piece that `request` hands to its argument, and None while there is none. Closing it cancels."""
    pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
    future = asyncio.run_coroutine_threadsafe(request(pieces.put), request_loop())
    future.add_done_callback(lambda _: pieces.put(None))
    try:
        while not (future.done() and pieces.empty()):
            try:
                yield pieces.get(timeout=POLL_SECS)
            except queue.Empty:
                yield None
        return future.result()
    finally:
        future.cancel()
