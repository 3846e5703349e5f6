"""The diarization worker: follows a turn on the microphone ring and answers with its speaker."""

from __future__ import annotations

from contextlib import suppress
from typing import Protocol

import numpy as np

from rtvoice.audio import Wave, mic_samples, to_wave
from rtvoice.config.schema import Config
from rtvoice.ipc.ring import Overrun, Ring
from rtvoice.messages import Diarize, Diarized
from rtvoice.plugins import backend_class
from rtvoice.workers.loop import Steps
from rtvoice.workers.service import device

BACKENDS = {
    "embedding": "rtvoice.workers.diar.embedding:EmbeddingDiarizer",
    "nemo": "rtvoice.workers.diar.sortformer:Sortformer",
}
NEW_SPEAKER_SECS = 1.0  # less speech than this can be a known speaker's, but makes no new one
_STEP = mic_samples(0.48)


class DiarBackend(Protocol):
    def listen(self, audio: Wave) -> None:
        """Take the next piece of the open turn, at 16 kHz."""

    def speaker(self) -> int | None:
        """Who has spoken most in the open turn, numbered in order of appearance. Asking changes nothing."""

    def end_turn(self) -> None:
        """Learn from the open turn, which may be empty, and open another."""

    def forget(self) -> None:
        """Drop the open turn and all speakers."""


class DiarStage:
    def __init__(self, config: Config, mic_ring: str) -> None:
        self._backend: DiarBackend = backend_class(config, "diar", BACKENDS, config.diar.type)(config)
        self.description = f"{config.diar.model} on {device()}"
        self._ring = Ring.attach(mic_ring)
        self._epoch: int | None = None  # so the first request forgets the warm-up
        self._start = self._heard = -1
        self._backend.listen(np.zeros(4 * _STEP, np.float32))
        self._backend.speaker()

    def run(self, request: Diarize) -> Steps:
        if (request.epoch, request.start) != (self._epoch, self._start):
            if request.epoch == self._epoch:
                self._backend.end_turn()
            else:
                self._backend.forget()
            self._epoch, self._start, self._heard = request.epoch, request.start, request.start
        while self._heard < request.end:
            end = min(self._heard + _STEP, request.end)
            with suppress(Overrun):  # a worker that is new or far behind goes by what is left of the turn
                self._backend.listen(to_wave(self._ring.read(self._heard, end)))
            self._heard = end
            yield None
        yield Diarized(request.job, self._backend.speaker())

    def close(self) -> None:
        self._ring.close()
