"""A list of synchronous processors, and the one dispatcher that runs frames through it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Protocol

from rtvoice.frames import Frame, ReplyCommitted, ReplyDrafted, ReplyEnded, ReplyFrame

_UNSTOPPABLE = ReplyEnded  # every stage must learn of it, or the next reply would find the last one's state


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    """An event loop is one. Tests use a simulated one."""

    def time(self) -> float: ...

    def call_later(self, delay: float, callback: Callable[..., object], /, *args: Any) -> Timer: ...


class Processor:
    """Never blocks and never awaits: slow work goes to a worker or a timer, and comes back as a frame."""

    role: ClassVar[Literal["input", "turns", "output"] | None] = None  # a pipeline has exactly one of each
    pipeline: Pipeline

    @property
    def going_upstream(self) -> bool:
        """Whether the frame in hand is."""
        return self.pipeline.step < 0

    def process(self, frame: Frame) -> Frame | None:
        """Return the frame to pass it on, another to replace it, or None to stop it here."""
        return frame

    def push(self, frame: Frame) -> None:
        """Send a frame downstream, after the one in hand has finished its trip."""
        self.pipeline.enqueue(frame, self, step=1)

    def push_upstream(self, frame: Frame) -> None:
        self.pipeline.enqueue(frame, self, step=-1)

    def after(self, delay_secs: float, callback: Callable[[], None]) -> Timer:
        return self.pipeline.clock.call_later(delay_secs, self.pipeline.run, callback, self)


class Observer:
    """Sees each frame that completes its trip. A draft's frames are shown only if it is committed."""

    sees_drafts: ClassVar[bool] = False

    def observe(self, frame: Frame) -> None:
        raise NotImplementedError


class Pipeline:
    def __init__(
        self,
        processors: Sequence[Processor | None],
        observers: Sequence[Observer | None],
        clock: Clock,
        on_fault: Callable[[object, Exception], None],
    ) -> None:
        self.processors = [processor for processor in processors if processor is not None]
        self.clock = clock
        self.step = 1  # the direction of the frame in hand
        self.closed = False
        self._observers = [observer for observer in observers if observer is not None]
        self._on_fault = on_fault
        self._queue: deque[tuple[Frame, list[Processor], int]] = deque()
        self._deferred: deque[Callable[[], None]] = deque()
        self._running = False
        self._reply: int | None = None
        self._held: list[Frame] | None = None  # the frames of a reply that is still a draft
        for processor in self.processors:
            processor.pipeline = self

    def feed(self, frame: Frame) -> None:
        """Put a frame in at the head."""
        self.run(lambda: self._queue.append((frame, self.processors, 1)))

    def enqueue(self, frame: Frame, origin: Processor, step: int) -> None:
        if self.closed:
            return
        index = self.processors.index(origin)
        route = self.processors[index + 1 :] if step > 0 else self.processors[:index][::-1]
        self.run(lambda: self._queue.append((frame, route, step)))

    def run(self, action: Callable[[], None], owner: object = None) -> None:
        """Call `action`, then dispatch what it pushed. No processor is ever entered twice at once."""
        if self.closed:
            return
        if self._running:
            action()
            return
        self._running = True
        try:
            self._guarded(owner or self, action)
            while self._queue or self._deferred:
                if self._queue:
                    self._dispatch(*self._queue.popleft())
                else:
                    self._guarded(self, self._deferred.popleft())
        finally:
            self._running = False

    def defer(self, action: Callable[[], None]) -> None:
        """Call `action` once every frame so far, and all that they give rise to, has been dispatched."""
        self.run(lambda: self._deferred.append(action))

    def close(self) -> None:
        """From now on, timers and late results do nothing."""
        self.closed = True
        # This breaks the cycles, so that a call's buffers are freed now and not at some later collection.
        self.processors, self._observers, self._on_fault = [], [], lambda owner, error: None

    def _dispatch(self, frame: Frame, route: list[Processor], step: int) -> None:
        self.step = step
        if isinstance(frame, ReplyDrafted):
            self._reply, self._held = frame.reply, []
        elif isinstance(frame, ReplyFrame) and frame.reply != self._reply:
            return
        elif isinstance(frame, ReplyEnded):
            self._reply = None
        for processor in route:
            passed = self._guarded(processor, processor.process, frame)
            if passed is None and not isinstance(frame, _UNSTOPPABLE):
                return
            frame = passed or frame
        self._show(frame)

    def _show(self, frame: Frame) -> None:
        released = [frame]
        if isinstance(frame, ReplyFrame) and self._held is not None:
            self._held.append(frame)
            released = []
            if isinstance(frame, ReplyCommitted):
                released, self._held = self._held, None
        for observer in self._observers:
            for shown in [frame] if observer.sees_drafts else released:
                self._guarded(observer, observer.observe, shown)

    def _guarded(self, owner: object, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            self._on_fault(owner, error)
            return None
