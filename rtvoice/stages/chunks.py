"""Turns the LLM's tokens into chunks of speakable words."""

from __future__ import annotations

import re

from msgspec.structs import replace

from rtvoice import frames as f
from rtvoice.config.schema import Config
from rtvoice.pipeline import Processor
from rtvoice.text.chunker import Chunker
from rtvoice.text.language import language_for
from rtvoice.text.spans import Spans
from rtvoice.workers.llm.reasoning import NO_ANSWER


class Chunks(Processor):
    """It also removes the text between `tts.think_tokens` from `LlmText`, so that no observer or client gets it."""

    def __init__(self, config: Config) -> None:
        self._language = language_for(config.language)
        self._think_tokens = config.tts.think_tokens
        self._apology = config.llm.apology or ""
        self._ignored = re.compile("|".join(map(re.escape, config.tts.ignore_strings or ())) or "(?!)")
        self._words: list[str] = []  # of the chunks of this call of the LLM
        self._reset_stream()

    def process(self, frame: f.Frame) -> f.Frame | None:
        match frame:
            case f.ReplyDrafted():
                self._reset_stream()
                self._words = []
                if frame.origin == "announcement":
                    self._emit(frame.reply, self._chunker.feed(frame.text) + self._chunker.flush())
                    self.push(f.TextDone(frame.reply))
            case f.LlmText():
                text = self._reasoning.feed(frame.text)
                self._has_text |= bool(text.strip())
                self._emit(frame.reply, self._chunker.feed(text))
                return replace(frame, text=text) if text else None
            case f.LlmBrokeOff():
                self._reset_stream()
                self.push_upstream(f.TextKept(frame.reply, "".join(self._words)))
            case f.LlmDone():
                return self._finish_stream(frame)
        return frame

    def _reset_stream(self) -> None:
        self._reasoning = Spans(self._think_tokens)
        self._chunker = Chunker(self._language)
        self._has_text = False

    def _finish_stream(self, frame: f.LlmDone) -> f.Frame:
        """Returns `frame`, or the remaining text with `frame` queued after it."""
        text = self._reasoning.flush()
        has_reasoning = self._reasoning.has_removed_text or self._reasoning.inside
        if has_reasoning and not (text or self._has_text or self._words or frame.calls):
            self.push(f.ReplyProblem(frame.reply, f"llm: {NO_ANSWER}"))
            text = self._apology
        if text:
            self.push(frame)
        self._emit(frame.reply, self._chunker.feed(text) + self._chunker.flush())
        self._reset_stream()  # after a tool, the first words are urgent again
        self._words = []
        self.push(f.ToolsWanted(frame.reply, frame.calls) if frame.calls else f.TextDone(frame.reply))
        return f.LlmText(frame.reply, text) if text else frame

    def _emit(self, reply: int, chunks: list[list[str]]) -> None:
        for words in chunks:
            self._words += words
            kept, removed = self._ignored.subn("", "".join(words))
            if kept.strip():
                self.push(f.TextChunk(reply, re.findall(r" ?\S+", kept) if removed else words))
