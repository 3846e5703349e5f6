"""A call on a simulated clock: paced output, a loudspeaker, a noisy microphone and the pause on a voice."""

from dataclasses import dataclass

import numpy as np
import soxr

from rtvoice.audio import MIC_RATE, mic_samples, to_pcm, to_wave
from rtvoice.echo.canceller import EchoCanceller
from rtvoice.stages.vad import WINDOW, Silero

RATE = 24000
FRAME = 960
BLOCK = 256
EPOCH = 5000.0


@dataclass
class Heard:
    raw: np.ndarray
    clean: np.ndarray
    voiced: list  # when each voiced window ends, in seconds


class Room:
    def __init__(self, echo_db=-15, delay=0.12, reverb_secs=0, reverb_db=0, seed=0, canceller=None):
        self.echo_db, self.delay = echo_db, delay
        self._random = np.random.default_rng(seed)
        self._canceller = canceller or EchoCanceller()
        self._vad = Silero()
        self._position = 0
        self._path = np.ones(1)
        if reverb_secs:  # 60 dB down after that long, and in all `reverb_db` beside the direct sound
            tail = self._random.normal(size=mic_samples(reverb_secs)) * np.logspace(0, -3, mic_samples(reverb_secs))
            path = np.concatenate([[1], np.zeros(40), tail / np.linalg.norm(tail) * 10 ** (reverb_db / 20)])
            self._path = path / np.linalg.norm(path)

    def reply(self, bot, person=(), person_at=0.0, pause=False, cut_at=np.inf, quiet_secs=1.0):
        """The bot starts at time 0, and stops at `cut_at` or, with `pause`, at the first voiced window."""
        length = max(len(bot), mic_samples(person_at) + len(person)) + mic_samples(quiet_secs)
        length += -length % (5 * WINDOW)
        near = self._random.normal(0, 0.001, length)
        near[mic_samples(person_at) :][: len(person)] += person
        sent = to_pcm(soxr.resample(bot, MIC_RATE, RATE))
        delay = mic_samples(self.delay + self._random.uniform(0, 0.004))
        start, echo = EPOCH + self._position / MIC_RATE, self._echo(sent, delay, length)
        raw, clean, voiced, frame, listened = [], np.zeros(0, np.int16), [], 0, 0
        for end in range(BLOCK, length + 1, BLOCK):
            now = end / MIC_RATE
            while frame < len(sent) and frame / RATE - 0.04 <= now:
                if frame / RATE >= cut_at or (pause and voiced):
                    sent = sent[: frame + FRAME // 2]
                    sent[frame:] = sent[frame:] * np.linspace(1, 0, len(sent) - frame)
                    echo = self._echo(sent, delay, length)
                self._canceller.played(sent[frame : frame + FRAME], RATE, start + frame / RATE)
                frame += FRAME
            raw.append(to_pcm(near[end - BLOCK : end] + echo[end - BLOCK : end]))
            arrival = round(start + now + self._random.exponential(0.002), 3)
            clean = np.concatenate([clean, self._canceller.process(raw[-1], arrival)])
            while listened + WINDOW <= len(clean):
                window, listened = to_wave(clean[listened : listened + WINDOW]), listened + WINDOW
                if self._vad.probability(window) >= 0.6:
                    voiced.append(listened / MIC_RATE)
        self._position += length
        return Heard(np.concatenate(raw), clean, voiced)

    def _echo(self, sent, delay, length):
        if self.echo_db is None:
            return np.zeros(length)
        wave = soxr.resample(to_wave(sent), RATE, MIC_RATE) * 10 ** (self.echo_db / 20)
        size = 1 << (length + len(self._path)).bit_length()
        wave = np.fft.irfft(np.fft.rfft(wave, size) * np.fft.rfft(self._path, size))
        return np.pad(wave, (delay, 0))[:length]
