"""A chat model that runs in the worker, on onnxruntime."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from rtvoice.config.schema import Config
from rtvoice.messages import Chat
from rtvoice.workers.llm.guessing import GuessingDecoder
from rtvoice.workers.llm.local_convert import convert
from rtvoice.workers.llm.reasoning import opens_reasoning
from rtvoice.workers.llm.reply import ReasoningReply, Reply
from rtvoice.workers.llm.template import ChatTemplate
from rtvoice.workers.llm.tool_text import CALL_OPENING, calling_view, talking_view
from rtvoice.workers.llm.writer import TokenDecoder, Writer, context_size
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import Recipe, converted

_RECIPE = Recipe(
    "llm.model", "llama1", convert, ("model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json")
)
_PROMPT_SUFFIX_TOKENS = 16  # enough for a <think> tag and the whitespace after it


class LocalLlm(Writer):
    def __init__(self, config: Config) -> None:
        folder = converted(_RECIPE, config.llm.model)
        shape = json.loads((folder / "config.json").read_bytes())
        self.context_size = context_size(config.llm, shape["max_position_embeddings"])
        self._think_tokens = config.tts.think_tokens or ()
        self._template = ChatTemplate(folder)
        tokenizer = self._template.tokenizer
        end_of_turn = tokenizer.token_to_id(self._template.marks["eos_token"])
        super().__init__(config.llm, tokenizer, [end_of_turn, *np.atleast_1d(shape.get("eos_token_id")).tolist()])
        session = open_session(folder / "model.onnx", config.llm.threads)
        # Memory is taken only as a cache fills.
        self._talking, self._calling = (GuessingDecoder(session, self.context_size) for _ in range(2))

    def _prompts(self, chat: Chat) -> Iterator[tuple[TokenDecoder, list[int]]]:
        if chat.tools:
            yield self._calling, self._template.encode(calling_view(chat), reply_opening=CALL_OPENING)
        yield self._talking, self._template.encode(talking_view(chat))

    def _reply(self, chat: Chat, prompt: list[int]) -> Reply:
        suffix = self._tokenizer.decode(prompt[-_PROMPT_SUFFIX_TOKENS:], skip_special_tokens=False)
        return ReasoningReply(self._tokenizer, self._think_tokens, opens_reasoning(suffix))
