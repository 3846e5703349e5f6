"""Collects what a voice says, from a backend or from a worker."""

from dataclasses import dataclass

import numpy as np

from rtvoice import messages as m
from rtvoice.audio import block_levels, to_wave
from rtvoice.config.loading import load_config
from rtvoice.workers.tts.speech import Sound, Timing
from rtvoice.workers.tts.stage import load_backend


@dataclass
class Said:
    wave: np.ndarray
    rate: int
    word_secs: list

    @property
    def secs(self):
        return len(self.wave) / self.rate

    @property
    def audible_secs(self):
        """When the sound starts and ends."""
        return np.flatnonzero(np.abs(self.wave) > 0.005)[[0, -1]] / self.rate

    @property
    def decibels(self):
        levels = block_levels(self.wave, self.rate // 100)
        return 10 * np.log10(np.square(levels[levels > 0.01]).mean())


def words_of(text):
    return [f" {word}" for word in text.split()]


def backend_for(*settings):
    config = load_config("default", settings)
    return load_backend(config, [config.tts.voice, *config.tts.voices])


def say(backend, text, voice, speed=1):
    parts = list(backend.speak(words_of(text), speed, voice))
    sounds = [part for part in parts if isinstance(part, Sound)]
    timings = [part for part in parts if isinstance(part, Timing)]
    return Said(np.concatenate([sound.wave for sound in sounds]), sounds[0].rate, timings[-1].word_secs)


async def say_in_worker(worker, job, text):
    rate, words = worker.config.transport.audio_out_sample_rate, words_of(text)
    result = await worker.ask(m.Synthesize(job, words, 1, worker.config.tts.voice))
    assert isinstance(result, m.ChunkBegun), result
    pieces = [np.zeros(0, np.int16)]
    while not isinstance(result, m.ChunkFinished):
        assert isinstance(result, m.ChunkBegun | m.AudioWritten), result
        if isinstance(result, m.ChunkBegun):
            timed = result.words
        else:
            pieces.append(worker.ring.read(result.start, result.end))
            worker.ring.release(result.end)
        result = await worker.receive()
    assert [word.text for word in timed] == words
    marks = [*(word.start for word in timed), timed[-1].end]
    return Said(to_wave(np.concatenate(pieces)), rate, [mark / rate for mark in marks])


def tone(secs, rate, level=0.3):
    """440 Hz, with 0.3 s of silence before it and 0.5 s after."""
    wave = level * np.sin(2 * np.pi * 440 / rate * np.arange(round(secs * rate)))
    return np.pad(wave, (round(0.3 * rate), round(0.5 * rate))).astype(np.float32)
