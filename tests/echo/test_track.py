import tracemalloc

import numpy as np
import pytest

from rtvoice.audio import MIC_RATE, to_pcm
from rtvoice.echo.track import Track


def click_heard_at(arrival, click_at, blocks):
    """The microphone time at which the track has a click, when block `n` of 20 ms arrives at `arrival(n)`."""
    track, read, sent = Track(), [], False
    for block in range(blocks):
        if not sent and arrival(block) > click_at - 0.08:
            sent = True
            track.write(to_pcm(np.eye(1, 960, 480)[0]), 24000, 100 + click_at - 0.02)
        read.append(track.read(320, 100 + arrival(block)))
    return np.concatenate(read).argmax() / MIC_RATE


def test_frames_join_smoothly():
    tone = to_pcm(0.5 * np.sin(2 * np.pi * 440 * np.arange(24000) / 24000))
    track = Track()
    for start in range(0, 24000, 960):
        track.write(tone[start : start + 960], 24000, 7 + start / 24000)
    error = track.read(MIC_RATE, 8) - 0.5 * np.sin(2 * np.pi * 440 * np.arange(MIC_RATE) / MIC_RATE)
    assert np.abs(error[200:-200]).max() < 0.001


@pytest.mark.parametrize(
    ("arrival", "expected"),
    [
        pytest.param(lambda n: 0.02 * (n + 1) + 0.015 * (n % 3 == 0), 3, id="jitter"),
        pytest.param(lambda n: 0.1 * (n // 5 + 1), 3, id="bursts"),
        pytest.param(lambda n: 4 if 100 < n < 200 else 0.02 * (n + 1), 3, id="a stall that catches up"),
        pytest.param(lambda n: 0.02 * (n + 1) + (n > 40), 2, id="a second lost"),
        pytest.param(lambda n: max(0.5, 0.02 * (n + 1)), 3, id="a late start"),
        pytest.param(lambda n: 0.0201 * (n + 1), 3 / 1.005, id="a slow clock"),
        pytest.param(lambda n: 0.0199 * (n + 1), 3 / 0.995, id="a fast clock"),
    ],
)
def test_follows_the_microphone(arrival, expected):
    assert click_heard_at(arrival, 3, 250) == pytest.approx(expected, abs=0.004)


def test_old_audio_does_not_come_round_again():
    track = Track()
    track.write(np.full(24000, 9000, np.int16), 24000, 0)
    track.write(np.zeros(960, np.int16), 24000, 12)
    assert not track.read(12 * MIC_RATE, 14).any()


def test_memory_is_bounded_without_a_microphone():
    track, frame = Track(), np.ones(960, np.int16)
    tracemalloc.start()
    for index in range(1000):
        track.write(frame, 24000, index * 0.04)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 200_000
