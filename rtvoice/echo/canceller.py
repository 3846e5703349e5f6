"""WebRTC's AEC3, used only while the microphone may hold nothing but echo.

AEC3 removes an echo well, but takes much of a person's first word with it, even where there is no echo.
A voice pauses the bot, which ends the echo anyway, so a voice that stands out goes around it.
"""

from __future__ import annotations

import numpy as np
import pywebrtc_audio

from rtvoice.audio import MIC_RATE, Pcm, Wave, to_pcm, to_wave
from rtvoice.echo.detector import AUDIBLE, STEP, Detector
from rtvoice.echo.direct import DirectPath
from rtvoice.echo.track import Track

_BLOCK = 160  # AEC3 takes 10 ms at a time,
_LAG = 128  # and its output is this many samples behind
# AEC3 lets syllables through for this many blocks of speech: at first, and after a gap has shifted the delay.
_LEARNING, _RELEARNING = 300, 80


class EchoCanceller:
    """One for each call. Times are those of the server's clock."""

    def __init__(self) -> None:
        self._track = Track()
        self._detector = Detector()
        self._direct = DirectPath()
        self._aec = pywebrtc_audio.EchoCanceller(MIC_RATE)
        self._learning = _LEARNING
        self._random = np.random.default_rng(0)
        self._unseen = np.zeros((2, 0), np.float32)  # microphone and track, short of a step
        self._cancelled = 0  # how many of those AEC3 has had
        self._held = np.zeros(0, np.int16)  # not yet returned

    def played(self, pcm: Pcm, sample_rate: int, starts_at: float) -> None:
        """Note a frame that was sent to the client, and when it starts to play."""
        if not self._track.continues(starts_at):
            self._learning = max(self._learning, _RELEARNING)
            self._direct.doubt()
        self._track.write(pcm, sample_rate, starts_at)

    def process(self, mic: Pcm, now: float) -> Pcm:
        """Clean a block that arrived at `now`. Up to 18 ms are held back while cancelling, and otherwise none."""
        both = np.hstack([self._unseen, [to_wave(mic), self._track.read(len(mic), now)]])
        held, out = np.concatenate([self._held, mic]), []
        count = both.shape[1]
        for end in range(self._cancelled + _BLOCK, count + 1, _BLOCK):
            if end % STEP == 0:
                self._detector.look(*both[:, end - STEP : end])
            near: Wave = both[0, end - _BLOCK : end]
            far: Wave = both[1, end - _BLOCK : end]
            clean = self._aec.process(near, far)
            ready = len(held) - (count - end)
            if (delay := self._detector.delay) is not None:
                rest = self._direct.subtract(near, far, delay, self._detector.only_echo, self._detector.noise_level)
                held[max(0, ready - _BLOCK) : ready] = to_pcm(rest[max(0, _BLOCK - ready) :])
            due = max(0, ready - _LAG)
            if due and self._detector.only_echo and not (delay is not None and self._direct.suffices):
                held[:due] = self._suppress(held[:due], clean[-due:])
            out.append(held[:due])
            self._learning -= bool(far.std() > AUDIBLE)
            held = held[due:]
        self._unseen, self._cancelled = both[:, count - count % STEP :], count % STEP // _BLOCK * _BLOCK
        due = len(held) if self._detector.delay is None and not self._detector.only_echo else 0
        self._held = held[due:]
        return np.concatenate([*out, held[:due]])

    def _suppress(self, subtracted: Pcm, cancelled: Wave) -> Pcm:
        if self._learning > 0:  # noise, because digital silence makes the VAD slow to hear a voice
            return to_pcm(self._random.standard_normal(len(cancelled), np.float32) * self._detector.noise_level)
        return min(subtracted, to_pcm(cancelled), key=np.std)
