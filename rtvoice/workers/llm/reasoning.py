"""Keeps a model's reasoning out of its reply, when the server leaves it in."""

from __future__ import annotations

from rtvoice.text.spans import Spans

THINK_TAGS = THINK, END_THINK = "<think>", "</think>"
NO_ANSWER = (
    "the LLM spent all its tokens on reasoning; "
    "raise llm.max_new_tokens, set llm.thinking_budget, or set llm.enable_reasoning to false"
)


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith(THINK)


class ReasoningFilter:
    """A template may open <think> in the prompt, and then reasoning looks like a reply until </think> comes.

    So text is buffered until that tag, unless the prompt or an earlier reply has shown that none will come.
    The first reply is the warm-up at the start, which nobody waits to hear.
    """

    def __init__(self, is_enabled: bool | None) -> None:
        self._is_enabled = is_enabled
        self._starts_inside: bool | None = None  # whether replies start inside reasoning; None is unknown
        self._is_parsed = False  # the server sends reasoning apart from the content
        self.begin()

    def begin(self, is_warm_up: bool = False) -> None:
        """The warm-up does not trust `is_enabled`, because some templates ignore it."""
        self._trusts_setting = not is_warm_up
        self._spans = Spans(THINK_TAGS)
        self._buffer: list[str] = []
        self._tail = ""  # long enough for the prefix of a tag
        self._has_tag = self._has_reasoning = False

    @property
    def has_reasoning(self) -> bool:
        """Whether the current reply had any."""
        return self._has_reasoning or self._spans.has_removed_text

    @property
    def is_ambiguous(self) -> bool:
        """Whether the buffered text could be either reasoning or an answer."""
        return self._starts_inside is None and any(map(str.strip, self._buffer))

    def note_prompt(self, prompt: str) -> None:
        self._starts_inside = opens_reasoning(prompt)

    def note_parsed(self, reasoning: str) -> None:
        self._is_parsed = True
        self._has_reasoning |= bool(reasoning.strip())

    def feed(self, piece: str) -> str:
        self._buffer.append(piece)
        if not self._has_tag:
            self._detect_tag(piece)
        is_disabled = self._starts_inside is None and self._is_enabled is False and self._trusts_setting
        is_streaming = self._has_tag or self._is_parsed or self._starts_inside is False or is_disabled
        return self._release() if is_streaming else ""

    def finish(self, cut_short: bool) -> str:
        """Buffered text is an answer only if the model itself ended it without </think>."""
        if cut_short:
            self._has_reasoning |= any(map(str.strip, self._buffer))
            return self._spans.flush()
        if self.is_ambiguous:
            self._starts_inside = False
        return self._release() + self._spans.flush()

    def _detect_tag(self, piece: str) -> None:
        window = self._tail + piece
        self._tail = window[-len(END_THINK) :]
        before, closing_tag, after = window.partition(END_THINK)
        if THINK in before and not self._starts_inside:  # reasoning may quote the tag
            self._has_tag, self._starts_inside = True, False
        elif closing_tag:
            self._has_tag = self._starts_inside = True
            self._has_reasoning |= bool("".join(self._buffer).partition(END_THINK)[0].strip())
            self._buffer, self._spans = [after], Spans(THINK_TAGS)

    def _release(self) -> str:
        text, self._buffer = "".join(self._buffer), []
        return self._spans.feed(text)
