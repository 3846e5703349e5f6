import numpy as np
import pytest

from rtvoice.workers.tts.segments import MAX_PHONEMES, estimate_phonemes, speak_in_segments
from rtvoice.workers.tts.speech import Sound, Timing

RATE = 100


def speak_text(words, count_phonemes=estimate_phonemes):
    """On a voice that takes one second for each character. Returns its inputs and the timings."""
    segments = []

    def speak(pieces):
        segments.append("".join(pieces))
        yield Timing(np.cumsum([0, *map(len, pieces)]).tolist())
        yield Sound(np.ones(len(segments[-1]) * RATE, np.float32), RATE)

    parts = list(speak_in_segments(words, count_phonemes, speak))
    return segments, [part.word_secs for part in parts if isinstance(part, Timing)]


def test_an_ordinary_chunk_is_one_segment():
    words = [" ordinary"] * 36
    assert speak_text(words)[0] == ["".join(words)]


@pytest.mark.parametrize(
    "words",
    [
        [" Say", " " + "字" * 200, "字" * 200, " and", " stop."],
        [" See", " https://example.com/" + "path/" * 36, " now."],
        [" 1984,"] * 36,
        ["A sentence of some length. " * 100],
    ],
)
def test_segments_are_bounded_and_keep_all_text_and_every_word_time(words):
    segments, timings = speak_text(words)
    assert len(segments) > 1 and "".join(segments) == "".join(words)
    assert max(map(estimate_phonemes, segments)) <= MAX_PHONEMES
    for word_secs in timings:
        assert word_secs == pytest.approx(np.cumsum([0, *map(len, words)]))


def test_long_text_is_split_between_sentences():
    assert all(segment.endswith(".") for segment in speak_text([" One, two and three." * 100])[0])


def test_a_long_number_is_read_digit_by_digit():
    assert "".join(speak_text([" " + "1234567890" * 20])[0]).split() == list("1234567890" * 20)


def test_the_work_of_splitting_is_linear():
    lengths = []
    speak_text(["字" * 20_000], lambda text: lengths.append(len(text)) or 15 * len(text))
    assert sum(lengths) < 10 * 20_000
