"""Keeps a small model from saying the same reply again and again, whatever it is asked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import compress

from rtvoice.audio import Wave

_PHRASE = 6  # tokens that two replies must share to count as a repetition
_LONGEST_RUN = 6  # the penalty stops growing here, so that the model can still repeat what it is sure of


class RepetitionGuard:
    """Lowers the odds of a token that would go on copying a reply, the more the longer the copy is.

    Only replies that have already been repeated count, because a caller may well ask to hear one again.
    """

    def __init__(self, replies: Sequence[Sequence[int]], penalty: float) -> None:
        phrases = [{tuple(reply[at : at + _PHRASE]) for at in range(len(reply) - _PHRASE + 1)} for reply in replies]
        uses = Counter(phrase for each in phrases for phrase in each)
        repeated = (any(uses[phrase] > 1 for phrase in each) for each in phrases)
        self._replies = list(compress(replies, repeated))
        self._penalty = penalty
        # (reply, index of its next token) -> how many tokens before that the new reply has just copied
        self._runs = {(number, 0): 1 for number in range(len(self._replies))}

    def apply(self, logits: Wave) -> Wave:
        runs: dict[int, int] = {}
        for (number, index), length in self._runs.items():
            for token in self._replies[number][index : index + 1]:
                runs[token] = max(runs.get(token, 0), min(length, _LONGEST_RUN))
        lowered = logits.copy()
        for token, length in runs.items():
            lowered[token] -= self._penalty * length
        return lowered

    def note(self, token: int) -> None:
        self._runs = {
            (number, index + 1): self._runs.get((number, index), 0) + 1
            for number, reply in enumerate(self._replies)
            for index, earlier in enumerate(reply)
            if earlier == token
        }
