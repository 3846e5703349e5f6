"""Sample formats that all processes agree on."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

MIC_RATE = 16000  # what Silero and the recognisers take; all microphone positions count these samples

Pcm = NDArray[np.int16]
Wave = NDArray[np.float32]  # full scale is 1.0


def to_wave(pcm: Pcm) -> Wave:
    return pcm.astype(np.float32) / np.float32(32768)


def to_pcm(wave: Wave) -> Pcm:
    pcm: Pcm = np.clip(np.rint(wave * 32768), -32768, 32767).astype(np.int16)
    return pcm


def mic_samples(secs: float) -> int:
    return round(secs * MIC_RATE)


def block_levels(wave: Wave, size: int) -> Wave:
    """The RMS level of each whole block of `size` samples."""
    blocks = wave[: len(wave) // size * size].reshape(-1, size)
    levels: Wave = np.sqrt(np.square(blocks).mean(axis=1))
    return levels
