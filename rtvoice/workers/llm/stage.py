"""The LLM worker: fits history to the model's context and streams the reply."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

import msgspec
from msgspec.structs import replace

from rtvoice.config.schema import Config
from rtvoice.errors import Rejection, UserError
from rtvoice.messages import Chat, Generate, Generated, Prefill, PromptRejected, TextDelta, ToolCall
from rtvoice.plugins import backend_class
from rtvoice.workers.llm.caller_audio import CallerAudio
from rtvoice.workers.llm.reasoning import NO_ANSWER
from rtvoice.workers.llm.window import Window
from rtvoice.workers.loop import Steps
from rtvoice.workers.service import describe_model

log = logging.getLogger(__name__)

BACKENDS = {
    "local": "rtvoice.workers.llm.local:LocalLlm",
    "hf": "rtvoice.workers.llm.hf:HfLlm",
    "vllm": "rtvoice.workers.llm.server:ServerLlm",
    "nvidia": "rtvoice.workers.llm.server:ServerLlm",
}
_GO_ON = "Your reply was cut off. Give only the rest of it, without repeating anything or mentioning this."


@dataclass(frozen=True)
class Finish:
    prompt_tokens: int
    completion_tokens: int
    calls: list[ToolCall]
    has_reasoning: bool = False  # the backend removed some from the text


class LlmBackend(Protocol):
    """A subclass needs only a constructor, which gets the config, and `generate`."""

    context_size: int = 8192
    reply_tokens: int = 512  # at most

    def count_tokens(self, chat: Chat) -> int:
        """The prompt's length, or an estimate that errs on the long side."""
        return len(msgspec.json.encode(chat)) // 3

    def prefill(self, chat: Chat, cold: bool) -> Iterator[None]:
        """Get ready for a prompt that starts like this one. `cold` says that old turns were just dropped."""
        return iter(())

    def generate(self, chat: Chat) -> Generator[str | Finish | None, None, None]:
        """Yield text as it comes and None while there is none, then perhaps a `Finish`. Closing it aborts."""


def asked_to_go_on(chat: Chat) -> Chat:
    """For a model that cannot be handed the start of its own reply."""
    turns = [{"role": "assistant", "content": chat.opening}, {"role": "user", "content": _GO_ON}]
    return replace(chat, messages=chat.messages + turns, opening="") if chat.opening else chat


class LlmStage:
    """It is warmed by the runtime's first request, which can include the tools."""

    def __init__(self, config: Config, mic_ring: str) -> None:
        llm = config.llm
        self._backend: LlmBackend = backend_class(config, "llm", BACKENDS, llm.type)(config)
        self.description = describe_model(llm)
        self._resumes = llm.type in ("local", "hf")
        self._audio = CallerAudio(llm, mic_ring)
        self._window = Window(self._count_tokens, self._backend.context_size, self._backend.reply_tokens)

    def run(self, request: Prefill | Generate) -> Steps:
        try:
            yield from self._run(request)
        except Rejection as error:
            yield PromptRejected(request.job, str(error))

    def _run(self, request: Prefill | Generate) -> Steps:
        start = self._window.start
        chat = self._window.fit(request.chat, isinstance(request, Prefill) and request.spare_time)
        self._audio.keep_only(chat)
        chat = self._audio.attach(chat)
        if isinstance(request, Prefill):
            yield from self._backend.prefill(chat, cold=self._window.start > max(start, 1))
            return
        finish, has_text = Finish(0, 0, []), bool(chat.opening)
        chat = chat if self._resumes else asked_to_go_on(chat)
        with closing(self._backend.generate(chat)) as pieces:
            for piece in pieces:
                if isinstance(piece, Finish):
                    finish = piece
                else:
                    has_text = has_text or bool(piece and piece.strip())
                    yield TextDelta(request.job, piece) if piece else None
        if finish.has_reasoning and not (has_text or finish.calls):
            if not chat.patient:
                raise UserError(NO_ANSWER)
            log.warning(NO_ANSWER)  # the warm-up must not stop the agent: other prompts may need fewer tokens
        yield Generated(request.job, finish.prompt_tokens, finish.completion_tokens, finish.calls)

    def _count_tokens(self, chat: Chat) -> int:
        return self._backend.count_tokens(self._audio.attach(chat))
