"""What the client was playing while its microphone recorded each sample."""

from __future__ import annotations

import math

import numpy as np
import soxr

from rtvoice.audio import MIC_RATE, Pcm, Wave, mic_samples, to_wave

_KEPT = mic_samples(10)
_OVERLAP_SECS = 0.02  # of the previous frame, resampled again so that the join is smooth
_SETTLE_SECS = 0.3  # audio that stays late for this long has lost samples, and will not catch up
_TOLERANCE = mic_samples(0.03)


class Track:
    """Sent audio is kept by the clock, and read by a cursor that the microphone's samples move on."""

    def __init__(self) -> None:
        self._ring = np.zeros(_KEPT, np.float32)
        self._end = 0
        self._ends_at = -math.inf
        self._tail = np.zeros(0, np.float32)
        self._cursor: int | None = None
        self._lateness: list[int] = []
        self._late_since = 0.0

    def continues(self, starts_at: float) -> bool:
        return abs(starts_at - self._ends_at) < 0.5 / MIC_RATE

    def write(self, pcm: Pcm, sample_rate: int, starts_at: float) -> None:
        if not self.continues(starts_at):
            start = mic_samples(starts_at)
            self._ring[np.arange(max(self._end, start - _KEPT), start) % _KEPT] = 0
            self._end, self._tail = start, self._tail[:0]
        joined = np.concatenate([self._tail, to_wave(pcm)])
        wave = soxr.resample(joined, sample_rate, MIC_RATE)
        overlap = mic_samples(len(self._tail) / sample_rate)
        start, self._end = self._end - overlap // 2, self._end - overlap + len(wave)
        self._ring[np.arange(start, self._end) % _KEPT] = wave[overlap - overlap // 2 :]
        self._tail = joined[-round(_OVERLAP_SECS * sample_rate) :]
        self._ends_at = starts_at + len(pcm) / sample_rate

    def read(self, count: int, now: float) -> Wave:
        """What played during the next `count` microphone samples, which arrived at `now`."""
        latest = mic_samples(now) - count
        if self._cursor is None or self._cursor > latest + _TOLERANCE:  # nothing arrives before it is recorded
            self._cursor, self._lateness = latest, []
        if not self._lateness:
            self._late_since = now
        self._lateness.append(latest - self._cursor)
        if now - self._late_since >= _SETTLE_SECS:
            # The promptest block shows the drift. A small one is left until silence, as a jump upsets the filter.
            drift, self._lateness = min(self._lateness), []
            if abs(drift) > _TOLERANCE or now > self._ends_at:
                self._cursor += drift
        positions = np.arange(self._cursor, self._cursor + count)
        self._cursor += count
        wave: Wave = self._ring[positions % _KEPT] * ((positions < self._end) & (positions >= self._end - _KEPT))
        return wave
