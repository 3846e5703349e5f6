"""Brings the client's audio to 16 kHz mono, takes the bot's echo out, and writes it to the microphone ring."""

from __future__ import annotations

from collections import deque

import numpy as np

from rtvoice.audio import MIC_RATE, Pcm, mic_samples
from rtvoice.config.schema import Config
from rtvoice.echo.canceller import EchoCanceller
from rtvoice.frames import AudioSent, CallEnded, ClientAudio, Frame, MicAudio, Problem
from rtvoice.ipc.ring import Ring
from rtvoice.pipeline import Processor, Timer
from rtvoice.resampler import Resampler

_STALL_SECS = 0.5
# A burst is taken in pieces, so that it blocks neither the loop nor outruns the recogniser.
_PIECE_SECS, _BURST_SECS, _FASTEST = 0.1, 0.3, 8


class Input(Processor):
    role = "input"

    def __init__(self, config: Config, ring: Ring) -> None:
        self._ring = ring
        self._default_rate = config.transport.audio_in_sample_rate
        self._longest_wait_secs = config.max_endpointing_delay_secs
        self._echo = EchoCanceller() if config.transport.echo_cancellation else None
        self._resampler = Resampler(MIC_RATE)
        self._stall: Timer | None = None
        self._last_problem = ""
        self._waiting: deque[tuple[Pcm, int]] = deque()
        self._taken_until = -np.inf  # by the clock, were all audio so far played at the fastest rate

    @property
    def is_behind(self) -> bool:
        return bool(self._waiting)

    def process(self, frame: Frame) -> Frame | None:
        if isinstance(frame, AudioSent) and self._echo:
            self._echo.played(frame.pcm, frame.sample_rate, frame.starts_at)
        if isinstance(frame, CallEnded) and self._stall:
            self._stall.cancel()
        if not isinstance(frame, ClientAudio):
            return frame
        rate, channels = frame.sample_rate or self._default_rate, frame.channels or 1
        if not 8000 <= rate <= 192000 or channels > 2:
            return self._refuse(f"audio must be mono or stereo at 8 to 192 kHz, not {channels} x {rate} Hz")
        if len(frame.data) % (2 * channels):
            return self._refuse("an audio frame must hold whole 16-bit samples for each channel")
        pcm = np.frombuffer(frame.data, "<i2").reshape(-1, channels).mean(axis=1).astype(np.int16)
        size, was_behind = round(_PIECE_SECS * rate), self.is_behind
        self._waiting.extend((pcm[start : start + size], rate) for start in range(0, len(pcm), size))
        if not was_behind:
            self._catch_up()
        return None

    def _catch_up(self) -> None:
        now = self.pipeline.clock.time()
        while self._waiting and self._taken_until < now + _BURST_SECS / _FASTEST:
            pcm, rate = self._waiting.popleft()
            self._taken_until = max(self._taken_until, now) + len(pcm) / rate / _FASTEST
            self._take(self._resampler.process(pcm, rate))
        if self._waiting:
            self.after(_PIECE_SECS / _FASTEST, self._catch_up)

    def _take(self, pcm: Pcm) -> None:
        if self._stall:
            self._stall.cancel()
        self._watch_for_stall(self._longest_wait_secs + 2 * _STALL_SECS)
        self.push(self._write(self._echo.process(pcm, self.pipeline.clock.time()) if self._echo else pcm))

    def _write(self, pcm: Pcm) -> MicAudio:
        return MicAudio(pcm, self._ring.write(pcm))

    def _refuse(self, reason: str) -> Problem | None:
        """Say it once: the same fault comes with every frame."""
        repeated, self._last_problem = reason == self._last_problem, reason
        return None if repeated else Problem(reason)

    def _watch_for_stall(self, silence_secs: float) -> None:
        """Turns are timed in samples, so a client that stops sending, as on Mute, counts as silent."""

        def fill() -> None:
            self.push(self._write(np.zeros(mic_samples(_STALL_SECS), np.int16)))
            self._watch_for_stall(silence_secs - _STALL_SECS)

        self._stall = self.after(_STALL_SECS, fill) if silence_secs > 0 else None
