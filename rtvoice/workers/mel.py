"""Whisper's log-mel features."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtvoice.audio import MIC_RATE, Wave

HOP = 160
DYNAMIC_RANGE = 2.0  # 80 dB, in the units of the result
_WINDOW = np.hanning(401)[:-1].astype(np.float32)


def log_mel(audio: Wave, bins: int) -> Wave:
    """Features shaped (bins, len(audio) // HOP)."""
    frames = sliding_window_view(np.pad(audio, len(_WINDOW) // 2, "reflect"), len(_WINDOW))[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * _WINDOW)) ** 2
    features = (np.log10(np.maximum(_filters(bins) @ power.T, 1e-10)) + 4) / 4
    clamped: Wave = np.maximum(features, features.max() - DYNAMIC_RANGE).astype(np.float32)
    return clamped


@cache
def _filters(bins: int) -> Wave:
    """Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz (15 mel)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(MIC_RATE / 2000) / step, bins + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(len(_WINDOW), 1 / MIC_RATE)
    corners = sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, corner, [0, 2 / np.ptp(corner), 0]) for corner in corners], np.float32)
