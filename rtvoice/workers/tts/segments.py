"""Splits a chunk into segments of bounded length, because a local voice's memory is quadratic in its phonemes."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import accumulate

from rtvoice.workers.tts.speech import Sound, Speech, Timing, as_clause
from rtvoice.workers.tts.timing import lengths

MAX_PHONEMES = 400  # about 25 s of speech; the longest chunk of ordinary words has about half as many
# espeak drops the end of a number after about 30 digits, and the end of a word after about 160 bytes.
_LONG_NUMBER = re.compile(r"\d{25,}")
_LONG_WORD = re.compile(r"(?<!\S)\S{49}")
_BOUNDARIES = [re.compile(each) for each in (r"[.!?](?=\s)|[。！？]", r"[,;:](?=\s)|[，、；]", r"\S(?=\s)", r"\W")]


def estimate_phonemes(text: str) -> int:
    """For a voice that cannot count them cheaply."""
    return lengths([text])[0]


def speak_in_segments(
    words: list[str], count_phonemes: Callable[[str], int], speak: Callable[[list[str]], Speech]
) -> Speech:
    """`speak` must yield one `Timing` before its audio, with the end of its last word."""
    words = [_LONG_NUMBER.sub(lambda match: " ".join(match[0]), word) for word in words]
    text = "".join(words)
    if _is_within_limit(text, count_phonemes):
        yield from speak(words)
        return
    offsets = list(accumulate(map(len, words), initial=0))
    word_secs: list[float] = []  # the start of each word that has begun
    elapsed_secs = 0.0
    for start, end in _split_range(text, count_phonemes):
        first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, end)
        pieces = [text[max(start, offsets[index]) : min(end, offsets[index + 1])] for index in range(first, last)]
        with closing(speak(pieces)) as speech:
            for part in speech:
                if isinstance(part, Timing):
                    *starts, end_secs = (elapsed_secs + secs for secs in part.word_secs)
                    word_secs += starts[len(word_secs) - first :]
                    # The remaining times are extrapolated, and each later segment corrects them.
                    yield Timing([*word_secs, *(end_secs * offset / end for offset in offsets[last:])])
                    continue
                if isinstance(part, Sound):
                    elapsed_secs += len(part.wave) / part.rate
                yield part


def _is_within_limit(text: str, count_phonemes: Callable[[str], int]) -> bool:
    if len(text) > MAX_PHONEMES or _LONG_WORD.search(text):
        return False
    return len(text) <= 1 or count_phonemes(as_clause([text])) <= MAX_PHONEMES


def _split_range(text: str, count_phonemes: Callable[[str], int]) -> Iterator[tuple[int, int]]:
    """Consecutive ranges that are within the limit, each split at the strongest boundary in its second half."""
    start = 0
    while start < len(text):
        stop = min(len(text), start + MAX_PHONEMES + 1)
        while not _is_within_limit(text[start:stop], count_phonemes):
            stop = _find_boundary(text, start, start + (stop - start) * 3 // 4)
        yield start, stop
        start = stop


def _find_boundary(text: str, start: int, limit: int) -> int:
    for pattern in _BOUNDARIES:
        if matches := list(pattern.finditer(text, (start + limit) // 2, limit)):
            return matches[-1].end()
    return limit
