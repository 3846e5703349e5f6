"""Subtracts the sound that comes straight from the loudspeaker. Unlike AEC3, this cannot harm a voice."""

from __future__ import annotations

import numpy as np

from rtvoice.audio import MIC_RATE, Wave

_TAPS = 32
_MEMORY = 0.95  # for each block
# Credit counts blocks in which only noise was left. It outlasts the soft start of a word, but not reverberation.
_PROVEN, _MOST_CREDIT, _FORFEIT = 15, 150, 4


class DirectPath:
    """A short least-squares filter around a known delay."""

    def __init__(self) -> None:
        self._far = np.zeros(MIC_RATE)
        self._covariance, self._products = np.zeros((_TAPS, _TAPS)), np.zeros(_TAPS)
        self._credit = 0

    @property
    def suffices(self) -> bool:
        """Whether it has lately left so little that any rest is a person. In a room with reverberation, it has not."""
        return self._credit >= _PROVEN

    def doubt(self) -> None:
        self._credit = 0

    def subtract(self, near: Wave, far: Wave, delay: int, learn: bool, noise_level: float) -> Wave:
        self._far = np.append(self._far[len(far) :], far)
        end = len(self._far) - max(0, delay - _TAPS // 2)
        source = self._far[np.arange(end - len(near), end)[:, None] - np.arange(_TAPS)]
        if learn:
            self._covariance = _MEMORY * self._covariance + source.T @ source
            self._products = _MEMORY * self._products + source.T @ near
        rest: Wave = near - source @ np.linalg.solve(self._covariance + 1e-4 * np.eye(_TAPS), self._products)
        left, heard = rest @ rest, near @ near
        if learn and near.std() > 4 * noise_level:
            shifted = left > 1.3 * heard  # the delay has, so that subtracting adds a second echo
            earned = 1 if rest.std() < 1.7 * noise_level else -_FORFEIT * (10 if shifted else 1)
            self._credit = min(max(self._credit + earned, 0), _MOST_CREDIT)
        return rest if left < 2 * heard else near
