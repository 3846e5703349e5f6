"""The base of a processor whose work takes too long for the loop."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable
from functools import cached_property, partial
from typing import Any, ClassVar

from rtvoice import frames as f
from rtvoice.pipeline import Processor


class SlowProcessor(Processor):
    """Override `work`. What follows of a reply waits behind it, but pauses and interruptions do not."""

    takes: ClassVar[tuple[type[f.Frame], ...]] = (f.TextChunk,)
    _running: asyncio.Future[f.Frame | None] | None = None

    def work(self, frame: f.Frame) -> f.Frame | Awaitable[f.Frame | None] | None:
        """Return the frame that goes on downstream, if any. A `def` runs in a thread, an `async def` as a task."""
        raise NotImplementedError

    def process(self, frame: f.Frame) -> f.Frame | None:
        if isinstance(frame, self.takes) or (self._running and isinstance(frame, f.ReplyContent)):
            self._waiting.append(frame)
            self._advance()
            return None
        if isinstance(frame, f.ReplyEnded):
            self._drop(f.ReplyFrame)
        elif isinstance(frame, f.VoiceStarted | f.TurnClosed):  # a late final would end a turn that has gone on
            self._drop(f.Transcript)
        return frame

    @cached_property
    def _waiting(self) -> deque[f.Frame]:
        """The first is being worked on. Made here, so that a subclass need not call our constructor."""
        return deque()

    def _drop(self, kind: type[f.Frame]) -> None:
        if self._running and isinstance(self._waiting[0], kind):
            self._running.cancel()
            self._running = None
        self._waiting = deque(each for each in self._waiting if not isinstance(each, kind))
        self._advance()

    def _advance(self) -> None:
        while self._waiting and not self._running:
            if not isinstance(frame := self._waiting[0], self.takes):
                self.push(self._waiting.popleft())
                continue
            work: Any = (
                self.work(frame) if inspect.iscoroutinefunction(self.work) else asyncio.to_thread(self.work, frame)
            )
            self._running = asyncio.ensure_future(work)
            self._running.add_done_callback(lambda done: self.pipeline.run(partial(self._finish, done), self))

    def _finish(self, done: asyncio.Future[f.Frame | None]) -> None:
        if done is self._running:
            self._running = None
            self._waiting.popleft()
            if (result := done.result()) is not None:
                self.push(result)
            self._advance()
