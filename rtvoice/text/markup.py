"""Reduces a model's streamed text to the words that should be spoken, however its tokens fall."""

from __future__ import annotations

import re
import unicodedata

_LONGEST_WORD = 200  # it bounds the work of each match, so splitting is linear in the length of the text
# A word is complete once a space follows it. Scripts without spaces end one at their punctuation.
_WORD = re.compile(
    rf"[^\s。！？，、；]{{0,{_LONGEST_WORD - 1}}}+[。！？，、；]{{1,{_LONGEST_WORD}}}"
    rf"|\S{{1,{_LONGEST_WORD}}}+(?=\s)|\S{{{_LONGEST_WORD}}}"
)
_SPACE = re.compile(r"\s+")
_PLAINLY_WHOLE = re.compile(r"[^\W\d_]++(?:['’][^\W\d_]++)?[,!?]\Z")
_SILENT = re.compile(
    r"(?<=\])\([^)]*\)"  # the target of a link
    r"|</?speaker_\d+>|</?(b|i|u|p|br|em|strong|li|ul|ol) ?/?>"
    r"|^```\w*|^•$|^[-=|:]{3,}$"
    r"|\*\*+|(?<=[^\d])\*|\*(?=[^\d])|^\*(?=\d)|(?<=\d)\*$|[`\[\]|]|~~|(?<![^\W_])_+|_+(?![^\W_])"
    r"|[\u200d\ufe0f\u20e3\U0001f3fb-\U0001f3ff]"  # the glue inside emoji
)
_LINE_MARK = re.compile(r"#+|>+|[-+*]")  # elsewhere in a line, these are arithmetic
_PRONOUNCED_SYMBOLS = "°©®™"


class Words:
    """Splits text into clean words. Each starts with a space, a newline, or nothing, as in the text."""

    def __init__(self) -> None:
        self._text = ""  # an incomplete word
        self._space = "\n"  # stands for the whitespace since the last word that was returned

    def feed(self, text: str, hurry: bool = False) -> list[str]:
        """In a hurry, a word such as "Sure," does not wait for the token after it."""
        text, position, words = self._text + text, 0, []
        while True:
            if space := _SPACE.match(text, position):
                self._space = "\n" if "\n" in self._space + space[0] else " "
                position = space.end()
            match = _WORD.match(text, position) or (hurry and self._space and _PLAINLY_WHOLE.match(text, position))
            if not match:
                break
            position = match.end()
            if not (self._space == "\n" and _LINE_MARK.fullmatch(match[0])) and (word := _clean(match[0])):
                words.append(self._space + word)
                self._space = ""
        self._text = text[position:]
        return words


def _clean(word: str) -> str:
    word = _SILENT.sub("", word)
    return "".join(c for c in word if unicodedata.category(c) != "So" or c in _PRONOUNCED_SYMBOLS)
