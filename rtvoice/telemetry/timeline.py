"""What is measured. Times are those of the monotonic clock, which all processes of a machine share."""

from __future__ import annotations

from dataclasses import dataclass

from rtvoice.messages import Worked


@dataclass(frozen=True)
class Span:
    name: str
    start: float
    end: float

    @property
    def secs(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Turn:
    """From the end of the caller's voice, or the arrival of their text, to the reply's first audio."""

    origin: str
    steps: list[Span]  # each starts where the last one ended
    beside: list[Span]  # drafts that were dropped, and tools

    @property
    def whole(self) -> Span:
        return Span("turn", self.steps[0].start, self.steps[-1].end)


class Sink:
    """Its methods run on the loop."""

    def turn(self, turn: Turn) -> None:
        pass

    def job(self, worker: str, job: Worked) -> None:
        pass

    def close(self) -> None:
        pass
