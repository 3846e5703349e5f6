"""Decodes the tokens of a reply to the text that should be spoken."""

from __future__ import annotations

from collections.abc import Collection

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from rtvoice.messages import ToolCall
from rtvoice.text.spans import Spans
from rtvoice.workers.llm.reasoning import THINK_TAGS


class Reply:
    """Reads the tokens of a reply that is all speech."""

    speaking = True  # not reasoning, nor calling a tool
    has_reasoning = False

    def __init__(self, tokenizer: Tokenizer, skip_special_tokens: bool = True) -> None:
        self.calls: list[ToolCall] = []
        self.forced: list[int] = []  # what must come next, whatever the model would choose
        self._tokenizer, self._stream = tokenizer, DecodeStream(skip_special_tokens=skip_special_tokens)

    def read(self, token: int) -> str:
        return self._stream.step(self._tokenizer, token) or ""

    def finish(self, stop: int | None) -> str:
        """The text that was still held back. Without a stop token, the reply was cut short."""
        return ""


class ReasoningReply(Reply):
    """Removes <think> spans. `kept_tags` are decoded even if they are special tokens, for the front to filter by."""

    def __init__(self, tokenizer: Tokenizer, kept_tags: Collection[str], starts_inside: bool) -> None:
        super().__init__(tokenizer)
        self._tags = {tokenizer.token_to_id(tag): tag for tag in (*THINK_TAGS, *kept_tags)}
        self._spans = Spans(THINK_TAGS, starts_inside)
        self.speaking = not starts_inside

    def read(self, token: int) -> str:
        text = self._spans.feed(super().read(token) or self._tags.get(token, ""))
        self.speaking, self.has_reasoning = not self._spans.inside, self._spans.has_removed_text
        return text

    def finish(self, stop: int | None) -> str:
        return self._spans.flush()
