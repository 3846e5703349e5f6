"""Writes replies token by token, for the models that run in the worker. Their cache survives from turn to turn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rtvoice.audio import Wave
from rtvoice.config.schema import LlmConfig
from rtvoice.errors import UserError
from rtvoice.messages import Chat
from rtvoice.text.chunker import ends_sentence
from rtvoice.workers.decoder import common_prefix
from rtvoice.workers.llm.repetition import RepetitionGuard
from rtvoice.workers.llm.reply import Reply
from rtvoice.workers.llm.stage import Finish, asked_to_go_on
from rtvoice.workers.llm.tool_text import CALL_END, TALK, parse_calls
from rtvoice.workers.llm.window import usual_context

_GUARDED_REPLIES = 6
_CANDIDATES = 50  # sampling considers only the likeliest tokens
_MOST_CANDIDATES = 1000  # where top_k is switched off; sorting a whole vocabulary would take longer than the model


class TokenDecoder(Protocol):
    tokens: list[int]

    def rewind(self, length: int) -> None:
        """Keep at most that many tokens."""

    def feed(self, tokens: Sequence[int]) -> Wave:
        """Append them, and return one row: the logits after the last."""


def context_size(config: LlmConfig, longest: int) -> int:
    """Not the longest by default, because each token gets slower and the cache larger as the context fills."""
    if (config.context_size or 0) > longest:
        raise UserError(f"{config.model} has a context of {longest} tokens; lower llm.context_size")
    return config.context_size or min(longest, usual_context(config.max_new_tokens))


def _rank_tokens(logits: Wave, count: int) -> NDArray[np.intp]:
    """The `count` likeliest tokens, the best first."""
    count = min(count, len(logits))
    best = np.argpartition(logits, -count)[-count:]
    return best[np.argsort(-logits[best])]


def _is_ordinary_word(word: str) -> bool:
    return word.replace("'", "").isalpha() and word.islower()


class Writer(ABC):
    # A cache for each view of the conversation; see tool_text.py.
    _talking: TokenDecoder
    _calling: TokenDecoder
    _step_tokens = 32  # prompt tokens between two looks for a cancel

    def __init__(self, config: LlmConfig, tokenizer: Tokenizer, stops: list[int | None]) -> None:
        self.reply_tokens = config.max_new_tokens
        self._config = config
        self._tokenizer = tokenizer
        self._stops = [token for token in stops if token is not None]
        self._random = np.random.default_rng()
        self._latest: tuple[Chat, dict[TokenDecoder, list[int]]] | None = None

    @abstractmethod
    def _prompts(self, chat: Chat) -> Iterator[tuple[TokenDecoder, list[int]]]:
        """For `_calling`, if tools need that view, and for `_talking`."""

    @abstractmethod
    def _reply(self, chat: Chat, prompt: list[int]) -> Reply:
        """The reader of the tokens that follow `prompt`."""

    def _rendered(self, chat: Chat) -> dict[TokenDecoder, list[int]]:
        """A chat is counted and then read, and need not be rendered for both."""
        if not self._latest or self._latest[0] != chat:
            self._latest = chat, dict(self._prompts(chat))
        return self._latest[1]

    def count_tokens(self, chat: Chat) -> int:
        return max(map(len, self._rendered(chat).values()))

    def prefill(self, chat: Chat, cold: bool) -> Iterator[None]:
        for decoder, prompt in self._rendered(chat).items():
            yield from self._read(decoder, prompt)

    def generate(self, chat: Chat) -> Generator[str | Finish | None, None, None]:
        prompts = self._rendered(chat)
        if self._calling in prompts and chat.may_call and not chat.opening:
            count, text = yield from self._call((yield from self._read(self._calling, prompts[self._calling])), chat)
            if text and (calls := parse_calls(text, chat)):
                yield Finish(len(prompts[self._calling]), count, calls)
                return
        prompt = prompts[self._talking]
        reply = self._reply(chat, prompt)
        if chat.opening and not reply.speaking:  # the model starts by thinking
            yield from self.generate(asked_to_go_on(chat))
            return
        prompt = prompt + self._tokenizer.encode(chat.opening, add_special_tokens=False).ids
        count = yield from self._talk((yield from self._read(self._talking, prompt)), chat, reply)
        yield Finish(len(prompt), count, reply.calls, reply.has_reasoning)

    def _read(self, decoder: TokenDecoder, prompt: list[int]) -> Generator[None, None, Wave]:
        """Feed what the cache lacks of `prompt`, at least its last token, and return the logits after it."""
        decoder.rewind(common_prefix(decoder.tokens, prompt[:-1]))
        while True:
            done = len(decoder.tokens)
            logits: Wave = decoder.feed(prompt[done : done + self._step_tokens])[0]
            if len(decoder.tokens) == len(prompt):
                return logits
            yield

    def _call(self, logits: Wave, chat: Chat) -> Generator[None, None, tuple[int, str]]:
        """The number of tokens and their text, which is empty as soon as the model is plainly going to talk."""
        tokens: list[int] = []
        text = ""
        while (token := int(logits.argmax())) not in self._stops:
            tokens.append(token)
            text = self._tokenizer.decode(tokens, skip_special_tokens=False)
            if TALK.name.startswith(text) and not any(tool.name.startswith(text) for tool in chat.tools):
                return len(tokens), ""
            if CALL_END in text or len(tokens) == self._config.max_new_tokens:
                break
            yield
            logits = self._calling.feed([token])[0]
        return len(tokens), text

    def _talk(self, logits: Wave, chat: Chat, reply: Reply) -> Generator[str, None, int]:
        """Yield the text, and return the number of tokens."""
        replies = [each["content"] for each in chat.messages if each["role"] == "assistant" and each["content"]]
        guard = self._create_guard(replies)
        # History holds interrupted replies as they were heard, and a small model would copy their broken ends.
        finish_sentence = any(len(each.split()) > 1 and not ends_sentence(each) for each in replies)
        count, text = 0, chat.opening
        while True:
            if guard and reply.speaking and self._may_penalize(int(logits.argmax()), is_first=not text):
                logits = guard.apply(logits)
            token = reply.forced.pop(0) if reply.forced else self._sample(logits)
            if token in self._stops and reply.speaking and finish_sentence:
                token = self._continue_sentence(text, logits, token)
            if token in self._stops:
                break
            count += 1
            if guard:
                guard.note(token)
            text += (piece := reply.read(token))
            yield piece
            if count == self._config.max_new_tokens:
                break
            logits = self._talking.feed([token])[0]
        if rest := reply.finish(token if token in self._stops else None):
            yield rest
        return count

    def _create_guard(self, replies: list[str]) -> RepetitionGuard | None:
        if not self._config.copy_penalty:
            return None
        recent = [self._tokenizer.encode(each, add_special_tokens=False).ids for each in replies[-_GUARDED_REPLIES:]]
        return RepetitionGuard(recent, self._config.copy_penalty)

    def _may_penalize(self, token: int, is_first: bool) -> bool:
        """Only the start of an ordinary word: a penalty on any other token would corrupt a name or a number."""
        piece = self._decode_next(token)
        return piece.strip().isalpha() if is_first else piece.startswith(" ") and _is_ordinary_word(piece.strip())

    def _continue_sentence(self, text: str, logits: Wave, stop_token: int) -> int:
        """The likeliest new word or sentence mark, or `stop_token` if `text` may end in a name, a number or a code."""
        words = text.split()
        logits[self._stops] = -np.inf
        if not words:
            return self._sample(logits)
        if _is_ordinary_word(words[-1].removesuffix(",")):
            for token in map(int, _rank_tokens(logits, _CANDIDATES)):
                piece = self._decode_next(token)
                if ends_sentence(piece) or (piece.startswith(" ") and piece.strip().isalpha()):
                    return token
        return stop_token

    def _decode_next(self, token: int) -> str:
        """With its leading space, which some tokenizers drop from the first token that they decode."""
        previous = self._talking.tokens[-1:]
        text: str = self._tokenizer.decode([*previous, token])
        return text.removeprefix(self._tokenizer.decode(previous))

    def _sample(self, logits: Wave) -> int:
        if self._config.temperature == 0:
            return int(logits.argmax())
        top_k = _CANDIDATES if self._config.top_k is None else self._config.top_k
        best = _rank_tokens(logits, top_k if top_k > 0 else _MOST_CANDIDATES)
        odds = np.exp((logits[best] - logits[best[0]]).astype(np.float64) / self._config.temperature)
        odds = odds[: np.searchsorted(odds.cumsum(), (self._config.top_p or 1) * odds.sum()) + 1]
        odds = odds[odds >= (self._config.min_p or 0)]  # the best has odds of 1
        return int(self._random.choice(best[: len(odds)], p=odds / odds.sum()))
