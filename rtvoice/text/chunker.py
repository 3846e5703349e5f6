"""Groups streamed text into chunks for the voice: short at first, for speed, then whole sentences."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rtvoice.text.language import Language
from rtvoice.text.markup import Words

_CLOSERS = "\"')”’»"
_SENTENCE_MARKS = tuple(".!?…。！？।؟")
_CLAUSE_MARKS = tuple(",;:—，、；")
_INITIALS = re.compile(r"\(?([^\W\d_]\.){2,}|[A-HJ-Z]\.")  # "p.m.", "U.S.", "J."


@dataclass(frozen=True)
class _Size:
    """The words from which a chunk may end at each kind of place. A sentence's end always ends it."""

    clause: int
    phrase: int
    anywhere: int


# Each chunk must be written and voiced in the time that those before it take to play.
_SIZES = [_Size(1, 5, 10), _Size(3, 9, 16), _Size(12, 24, 32)]


class Chunker:
    def __init__(self, language: Language) -> None:
        self._language = language
        self._words = Words()
        self._chunk: list[str] = []
        self._count = 0

    def feed(self, text: str) -> list[list[str]]:
        return self._group(self._words.feed(text, hurry=not self._count))

    def flush(self) -> list[list[str]]:
        return self._group(self._words.feed(" ")) + self._release()

    def _group(self, words: list[str]) -> list[list[str]]:
        chunks = []
        for word in words:
            opens_phrase = word.strip() in self._language.phrase_openers and not self._ends_with_opener()
            if word.startswith("\n") or (opens_phrase and len(self._chunk) >= self._size.phrase):
                chunks += self._release()
            self._chunk.append(word.replace("\n", " "))
            if self._ends_here(word.strip().rstrip(_CLOSERS), starts_line=word.startswith("\n")):
                chunks += self._release()
        return chunks

    @property
    def _size(self) -> _Size:
        return _SIZES[min(self._count, len(_SIZES) - 1)]

    def _ends_with_opener(self) -> bool:
        return bool(self._chunk) and self._chunk[-1].strip() in self._language.phrase_openers

    def _ends_here(self, word: str, starts_line: bool) -> bool:
        if word.endswith(".") and (
            word[:-1].lower() in self._language.abbreviations
            or _INITIALS.fullmatch(word)
            or (word[:-1].isdecimal() and len(word) <= 3 and (starts_line or self._language.ordinals_have_stop))
        ):
            return False
        if word.endswith(_SENTENCE_MARKS):
            return True
        if word.endswith(_CLAUSE_MARKS) and len(self._chunk) >= self._size.clause:
            return True
        # Not after "the" or "of", unless there seems to be no better place at all.
        leads_on = word in self._language.dangling or word in self._language.seldom_last
        return len(self._chunk) >= self._size.anywhere + 4 * leads_on

    def _release(self) -> list[list[str]]:
        chunk, self._chunk = self._chunk, []
        if not any(character.isalnum() for character in "".join(chunk)):
            return []
        self._count += 1
        return [chunk]


def ends_sentence(text: str) -> bool:
    return text.rstrip(_CLOSERS).endswith(_SENTENCE_MARKS)
