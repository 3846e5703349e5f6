"""Says whether the microphone hears the bot, and whether it hears a person as well."""

from __future__ import annotations

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtvoice.audio import Wave

STEP = 320  # 20 ms between looks; counts below are in looks
_NEAR = 2048  # the last 128 ms of the microphone are sought in what was played,
_FAR = 10240  # up to 512 ms earlier
# Sharp ends would match each other.
_NEAR_FADE, _FAR_FADE = (np.minimum(np.bartlett(size) * size / 128, 1).astype(np.float32) for size in (_NEAR, _FAR))
_BAND = slice(100, 2600)  # 150 Hz to 4 kHz, which even a phone line carries
_FOUND, _STILL_THERE = 0.12, 0.07  # another voice scores about 0.05, an echo 0.15 to 0.3
_FIRST_PATIENCE, _PATIENCE = 35, 100  # this much of the bot's speech without an echo shows that there is none
AUDIBLE = 0.003  # -50 dBFS
_ALIKE = 0.5  # a correlation that two voices seldom reach
_EDGES = [2, 8, 16, 28, 48, 80, 120]  # of the bands in which powers are compared, in steps of 50 Hz
_TAPER = np.hanning(STEP)
_MARGIN, _SHARE = 5.0, 0.1  # a person: this share of the power lies 7 dB over the expected echo
_DECAY = 0.75 ** np.arange(30)[::-1, None]  # a room's reverberation, every 10 ms
_HANGOVER = 15  # keeps the weak end of a word


class Detector:
    def __init__(self) -> None:
        self._near, self._far = np.zeros(_NEAR, np.float32), np.zeros(_FAR, np.float32)
        self._scores = np.zeros(_FAR - _NEAR + 1)  # for each place in `_far`
        self._place = 0
        self._gains: deque[Wave] = deque(maxlen=50)  # empty until an echo is found
        self._levels: deque[float] = deque(maxlen=100)
        self._patience = _FIRST_PATIENCE
        self._streak = self._person = 0

    @property
    def delay(self) -> int | None:
        """In samples, while there is an echo that could be sounding."""
        return _FAR - _NEAR - self._place if self._gains and self._far.any() else None

    @property
    def only_echo(self) -> bool:
        """Whether any sound is to be taken for echo. So it is at first, until there is evidence."""
        return bool(self._patience and not self._person and self._far.any())

    @property
    def noise_level(self) -> float:
        return min(self._levels, default=0.0) / 2**0.5  # a difference of two samples has twice the power

    def look(self, near: Wave, far: Wave) -> None:
        """Take the next `STEP` samples of the microphone, and of what played meanwhile."""
        self._near, self._far = np.append(self._near[STEP:], near), np.append(self._far[STEP:], far)
        self._levels.append(float(np.diff(near).std()))
        if self._far.any():
            self._seek_echo()
        loud = near.std() > AUDIBLE and self._levels[-1] > 3 * min(self._levels)
        other = loud and self._patience and (self._exceeds_echo() if self._gains else self._likeness() < _ALIKE)
        self._streak = self._streak + 1 if other else 0
        self._person = _HANGOVER if self._streak >= 2 else max(0, self._person - 1)  # one look may be an onset

    def _seek_echo(self) -> None:
        """Cross-correlate by phase alone (GCC-PHAT), so that neither pitch nor a loudspeaker's tone matters."""
        cross = np.fft.rfft(self._far * _FAR_FADE) * np.fft.rfft(self._near * _NEAR_FADE, _FAR).conj()
        phases = np.zeros_like(cross)
        phases[_BAND] = cross[_BAND] / (np.abs(cross[_BAND]) + 1e-12)
        self._scores += 0.1 * (2 * np.fft.irfft(phases)[: len(self._scores)] - self._scores)
        place = int(np.abs(self._scores).argmax())
        if abs(self._scores[place]) > (_STILL_THERE if self._gains else _FOUND):
            self._place, self._patience = place, _PATIENCE
            if (source := self._far[place : place + _NEAR]).std() > AUDIBLE:
                self._gains.append(_powers(self._near).sum(axis=0) / (_powers(source).sum(axis=0) + 1e-9))
        elif self._patience and self._far[-STEP:].std() > AUDIBLE:
            self._patience -= 1
            if not self._patience:
                self._gains.clear()

    def _exceeds_echo(self) -> bool:
        end = self._place + _NEAR + STEP // 2  # the delay may have shifted since it was measured
        played = _powers(self._far[end % (STEP // 2) : end][-(len(_DECAY) + 1) * STEP // 2 :])
        gains = np.sort(self._gains, axis=0)[len(self._gains) // 2]  # the median, which a person does not sway
        expected = gains * (played * _DECAY[-len(played) :]).max(axis=0)
        heard = _powers(self._near[-STEP:])[0]
        return bool(np.maximum(heard - _MARGIN * expected, 0).sum() > _SHARE * heard.sum())

    def _likeness(self) -> float:
        """Until an echo is found, a sound is judged by its best plain correlation: less sure, but immediate."""
        near, far = np.diff(self._near, prepend=self._near[0]), np.diff(self._far, prepend=self._far[0])
        products = np.fft.irfft(np.fft.rfft(far) * np.fft.rfft(near, _FAR).conj())[: _FAR - _NEAR]
        energy = np.cumsum(np.square(far), dtype=np.float64)
        return float((np.abs(products) / np.sqrt((energy[_NEAR:] - energy[:-_NEAR]) * (near @ near) + 1e-9)).max())


def _powers(wave: Wave) -> Wave:
    """In each band, every 10 ms."""
    frames = sliding_window_view(wave, STEP)[:: STEP // 2] * _TAPER
    powers: Wave = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, _EDGES, axis=1)
    return powers
