"""Weighs the evidence that a silence ends the turn, and says how long to wait in it before answering."""

from __future__ import annotations

import math
import re
from collections import deque
from statistics import median

from rtvoice.text.language import Language, plain_words

# Seconds of silence. Whoever asks applies the longest wait.
_ANSWER = 0.3  # "yes" to a yes-or-no question
_QUESTION = 0.36
_STATEMENT = 0.4
_ONE_WORD = 0.6  # in answer to any other question
_UNCLEAR = 0.8
_LIKELY_MORE = 1.05
_UNFINISHED = math.inf

# The audio model doubts one real ending in five, so its doubt lengthens a wait by only so much.
_DOUBT_BELOW, _DOUBT_SECS = 0.3, 0.25
_SURE_ABOVE, _SURE_SECS = 0.9, 0.04

_TAIL_LENGTH = 500  # in characters. Patterns that are anchored at the end take quadratic time in their input
_TRAILS_OFF = re.compile(r"(\.\.\.|[…,;:\-—，、])$")
_ENDS_ON_DIGITS = re.compile(r"(?<![\w$€£:.,])\d[\d-]*\.?$")  # not an amount or a time, which come whole
_LONG_NUMBER = re.compile(r"\d{3,}")
_QUESTION_MARKS = ("?", "？", "؟")
_LAST_SENTENCE = re.compile(r"[^.!?]*[.!?]*$")


def is_question(text: str) -> bool:
    return text.rstrip().endswith(_QUESTION_MARKS)


class Patience:
    """Made for each call, because it learns how long that caller pauses."""

    def __init__(self, language: Language, scale: float = 1.0) -> None:
        self._language = language
        self._scale = scale
        self._pauses = deque([0.0] * 5, maxlen=5)  # the longest of each recent turn, the open one last

    def new_turn(self) -> None:
        self._pauses.append(0.0)

    def note_pause(self, secs: float) -> None:
        """The caller went on after this much silence."""
        self._pauses[-1] = max(self._pauses[-1], secs)

    def wait_secs(self, text: str, bot_text: str = "", finished: float | None = None) -> float:
        """`finished` is the audio model's opinion, if there is one."""
        asked = _LAST_SENTENCE.findall(bot_text.strip()[-_TAIL_LENGTH:])[0]
        wait = self._by_words(text, asked)
        if len(plain_words(text)) == 1:
            finished = None  # it doubts a lone word as often when that is all as when more follows
        if wait >= _STATEMENT:
            is_sure = wait == _STATEMENT and finished is not None and finished > _SURE_ABOVE
            wait = max(wait - _SURE_SECS * is_sure, min(_LIKELY_MORE, max(median(self._pauses), self._pauses[-1])))
        return self._scale * (wait + _DOUBT_SECS * (finished is not None and finished < _DOUBT_BELOW))

    def _by_words(self, text: str, asked: str) -> float:
        language, words = self._language, plain_words(text)
        if not words or language.fillers.fullmatch(words[-1]):
            return _UNFINISHED
        said, question = " ".join(words), " ".join(plain_words(asked)) * is_question(asked)
        if is_question(text):
            return _UNCLEAR if words[-1] in language.dangling else _QUESTION
        if words[-1] in language.dangling:
            return _UNFINISHED
        if language.introduction.fullmatch(said) and not language.asks_for_name.fullmatch(question):
            return _UNFINISHED
        if _TRAILS_OFF.search(text):
            return _UNFINISHED if words[-1] in language.seldom_last else _LIKELY_MORE
        if language.opening.fullmatch(said):
            return _LIKELY_MORE
        if language.short_answer.fullmatch(said):
            if language.closed_question.fullmatch(question):
                return _ANSWER
            return _ONE_WORD if question or len(words) > 1 else _UNCLEAR
        is_dictating = language.asks_for_dictation.fullmatch(question)
        if len(words) == 1 and not (is_dictating or _LONG_NUMBER.fullmatch(said)):
            return _ONE_WORD if question else _LIKELY_MORE  # unasked, it is often a first word, and often misheard
        # People read out numbers and addresses in pieces, with long pauses between them.
        if (
            _ENDS_ON_DIGITS.search(text[-_TAIL_LENGTH:])
            or words[-1] in language.digits
            or language.dictation.fullmatch(said)
        ):
            return _LIKELY_MORE
        if is_dictating or words[-1] in language.seldom_last:
            return _UNCLEAR
        return _STATEMENT if text.endswith(tuple(".!。！।")) else _UNCLEAR
