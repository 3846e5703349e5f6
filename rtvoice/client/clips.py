"""Speech for a caller to say: read from a file, or synthesised."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import soxr

from rtvoice.audio import MIC_RATE, Wave, block_levels
from rtvoice.config.loading import load_config
from rtvoice.config.schema import Config
from rtvoice.stages.vad import WINDOW, Silero
from rtvoice.workers.tts.speech import Sound
from rtvoice.workers.tts.stage import load_backend

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")  # what `call --out` can write
_BLOCK = MIC_RATE // 100


def read_clip(path: Path) -> Wave:
    """As 16 kHz mono."""
    from rtvoice.client.audio_file import decode_audio_file  # loading FFmpeg would delay calls that have no file

    return decode_audio_file(path)


class Voice:
    """Says text in the configured voice, or in the default one where that saves a bill or a second large model."""

    def __init__(self, config: Config) -> None:
        if config.tts.backend != "piper" and (default := load_config()).language == config.language:
            config = default
        self._name = config.tts.voice
        self._backend = load_backend(config, [self._name])

    def say(self, text: str) -> Wave:
        sounds = [part for part in self._backend.speak([text], 1, self._name) if isinstance(part, Sound)]
        if not sounds:
            return np.zeros(0, np.float32)
        clip: Wave = soxr.resample(np.concatenate([sound.wave for sound in sounds]), sounds[0].rate, MIC_RATE)
        return clip


def voice_end_secs(clip: Wave) -> float | None:
    """Where the VAD last hears a voice, moved back to the last loud 10 ms. None if it hears none."""
    vad, padded = Silero(), np.pad(clip, (0, WINDOW))
    ends = [end for end in range(WINDOW, len(padded), WINDOW) if vad.probability(padded[end - WINDOW : end]) > 0.5]
    if not ends:
        return None
    levels = block_levels(padded[: ends[-1]], _BLOCK)
    return float(np.flatnonzero(levels >= levels.max() / 30)[-1] + 1) * _BLOCK / MIC_RATE
