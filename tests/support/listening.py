"""Recognisers under test: tones for words, and the real front pipeline around a real STT worker."""

import itertools

import numpy as np

from rtvoice.agent import Agent
from rtvoice.audio import MIC_RATE, mic_samples, to_pcm
from rtvoice.builders import Bot
from rtvoice.frames import new_id
from rtvoice.messages import Transcribe
from tests.support.simulation import BLOCK, LoudnessVad, Simulation

STAGE = "stt.stage:SttStage"
PITCHES = {"low": 400, "mid": 1200, "high": 3000}


def quiet(secs, seed=0):
    return np.random.default_rng(seed).normal(0, 0.001, mic_samples(secs)).astype(np.float32)


def tones(words, secs=0.32):
    time = np.arange(mic_samples(secs)) / MIC_RATE
    wave = np.concatenate([0.2 * np.sin(2 * np.pi * PITCHES[word] * time) for word in words.split()])
    return (wave + quiet(len(wave) / MIC_RATE)).astype(np.float32)


def name_tones(wave):
    """The recogniser of the stand-in servers."""
    blocks = wave[: len(wave) // 320 * 320].reshape(-1, 320)
    pitches = [np.abs(np.fft.rfft(block)).argmax() * 50 for block in blocks if block.std() > 0.05]
    names = {pitch: name for name, pitch in PITCHES.items()}
    return " ".join(name for name, _ in itertools.groupby(names[pitch] for pitch in pitches if pitch in names))


async def hear(worker, wave, start=None, flush=True):
    """Write `wave` to the ring and ask about it, as an utterance of its own unless `start` is given."""
    start = worker.ring.end if start is None else start
    return await worker.ask(Transcribe(new_id(), start, worker.ring.write(to_pcm(wave)), flush))


class Listening(Simulation):
    """The clock is simulated, and stands still while the worker thinks. The other workers are scripted."""

    def __init__(self, worker, *settings):
        self._worker, self._outbox = worker, []
        self.loses_marks = False
        super().__init__(*settings)
        self._own_ring, self.rings = self.rings[0], (worker.ring, self.rings[1])
        self.config.stt = worker.config.stt
        self.agent = Agent(self.config, Bot(), self.clock, LoudnessVad(), self.rings, self._send)
        self.connect()

    def close(self):
        self._own_ring.close()
        self.rings[1].close()

    async def play(self, *waves):
        """Returns when the last of them ended."""
        pcm = to_pcm(np.concatenate(waves))
        for offset in range(0, len(pcm), BLOCK):
            self.clock.advance(len(block := pcm[offset : offset + BLOCK]) / MIC_RATE)
            self.call.receive_audio(block.tobytes(), MIC_RATE, 1)
            await self._exchange()
        return self.clock.now

    async def hang_up(self):
        self.call.end()
        await self._exchange()

    def said(self):
        return [text for role, text in self.history if role == "user"]

    async def _exchange(self):
        while self._outbox:
            if isinstance(request := self._outbox.pop(0), Transcribe):
                result = await self._worker.ask(request)
                if self.loses_marks:
                    result.text = result.text.replace("<EOU>", "")
                self.agent.deliver("stt", result)
            else:
                self._worker.send(request)

    def _send(self, worker, request):
        if worker == "stt":
            self.requests.append(request)
            self._outbox.append(request)
        else:
            super()._send(worker, request)
