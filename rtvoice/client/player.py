"""Works out what a listener hears, and when, from a player that never flushes its queue."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from rtvoice.audio import Pcm

AUDIBLE = 328  # -40 dBFS


@dataclass(frozen=True)
class Piece:
    start: float
    end: float
    pcm: Pcm
    first_audible: float | None
    last_audible: float | None


class Player:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.sample_rate = 24000
        self.pieces: list[Piece] = []

    @property
    def plays_until(self) -> float:
        return self.pieces[-1].end if self.pieces else 0.0

    def add(self, pcm: Pcm, sample_rate: int, arrived: float) -> None:
        self.sample_rate = sample_rate or self.sample_rate
        start = max(arrived, self.plays_until)
        loud = start + np.flatnonzero(np.abs(pcm.astype(np.int32)) > AUDIBLE) / self.sample_rate
        first, last = (float(loud[0]), float(loud[-1])) if len(loud) else (None, None)
        self.pieces.append(Piece(start, start + len(pcm) / self.sample_rate, pcm, first, last))

    def audible(self, after: float, before: float = np.inf) -> list[tuple[float, float]]:
        """The first and last audible moment of each piece that sounds between the two times."""
        spans = [(p.first_audible, p.last_audible) for p in self.pieces if p.first_audible and p.last_audible]
        return [(max(first, after), min(last, before)) for first, last in spans if last >= after and first < before]

    def first_audible(self, after: float) -> float | None:
        return next((first for first, _ in self.audible(after)), None)

    def recording(self, start: float, count: int | None = None) -> Pcm:
        """What was played from `start` on, with the silences between: `count` samples, or all of it."""
        count = max(0, round((self.plays_until - start) * self.sample_rate)) if count is None else count
        track = np.zeros(count, np.int16)
        for piece in takewhile(lambda piece: piece.end > start, reversed(self.pieces)):
            offset = round((piece.start - start) * self.sample_rate)
            part = piece.pcm[max(0, -offset) : max(0, count - offset)]
            track[max(0, offset) :][: len(part)] = part
        return track

    def gap_secs(self, after: float) -> float:
        """How long the player ran dry between the pieces from then on."""
        pieces = [piece for piece in self.pieces if piece.end > after]
        return sum(later.start - earlier.end for earlier, later in pairwise(pieces))
