"""Tells the sounds of a listener ("mm-hmm", "yeah, okay") from the words of someone who wants to speak."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rtvoice.text.language import Language, plain_words


class PhraseList:
    """Matches text that is nothing but the listed phrases and hesitation sounds. An empty list matches no words."""

    def __init__(self, language: Language, phrases: Iterable[str]) -> None:
        choices = sorted((re.escape(_normalise(phrase)) for phrase in phrases if plain_words(phrase)), key=len)
        self._sounds = re.compile(f"((?:{language.fillers.pattern}) )*+" if choices else "")
        self._phrases = re.compile("|".join(reversed(choices)) or "(?!)")

    def only_sounds(self, text: str) -> bool:
        return bool(self._sounds.fullmatch(_normalise(text)))

    def matches(self, text: str) -> bool:
        return bool(self._sounds.fullmatch(re.sub(rf"(?<!\S)(?:{self._phrases.pattern})", "", _normalise(text))))


def _normalise(text: str) -> str:
    return "".join(f"{word} " for word in plain_words(text))
