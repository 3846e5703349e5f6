"""When each word of a chunk is spoken: each function gives every word's start, then the last one's end."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np

from rtvoice.audio import Wave


def from_durations(sizes: Sequence[int], durations: Wave, first: int, last: int) -> list[float]:
    """From a model's time for each token. The words share the tokens from `first` to `last` by their `sizes`.

    Spaces among the tokens are no guide: "$3.14" is five words, "of the" one.
    """
    shares = np.cumsum([0, *sizes])
    times = np.concatenate([[0], durations.cumsum()])
    return list(map(float, np.interp(first + shares / shares[-1] * (last - first), np.arange(len(times)), times)))


def from_spelling(words: list[str], secs: float) -> list[float]:
    """An estimate, for speech that lasts `secs`."""
    shares = np.cumsum([0, *lengths(words)])
    return list(map(float, shares / shares[-1] * secs))


def lengths(words: list[str]) -> list[int]:
    """How long each word takes to say, in letters."""
    paused = [not word[-1:].isalnum() for word in words[:-1]] + [False]
    return [1 + sum(map(_letters, word)) + 3 * pause for word, pause in zip(words, paused, strict=True)]


def _letters(character: str) -> int:
    if character.isdigit() or character in "%&@+=" or unicodedata.category(character) == "Sc":
        return 6  # a word in itself
    if not character.isalpha():
        return 0
    return 3 if unicodedata.east_asian_width(character) == "W" else 1
