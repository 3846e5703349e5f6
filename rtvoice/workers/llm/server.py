"""A streaming client for any OpenAI-compatible server: vLLM, NIM, llama.cpp, Ollama and others."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import msgspec
import openai
from msgspec.structs import replace
from openai.types.chat.chat_completion_chunk import ChoiceDelta, ChoiceDeltaToolCall

from rtvoice.config.masking import mask_url
from rtvoice.config.schema import Config
from rtvoice.errors import BrokeOff, Rejection, UserError
from rtvoice.messages import Chat, ToolCall
from rtvoice.workers.background import POLL_SECS, request_loop, streamed
from rtvoice.workers.llm.caller_audio import audio_secs, without_audio_data
from rtvoice.workers.llm.launch import ensure_vllm
from rtvoice.workers.llm.reasoning import ReasoningFilter
from rtvoice.workers.llm.server_options import limit_key, request_options
from rtvoice.workers.llm.stage import Finish
from rtvoice.workers.llm.window import usual_context
from rtvoice.workers.openai_api import openai_error

_HOSTED_CONTEXT = 32768  # NVIDIA's catalogue reports none
_HOSTED_RETRIES = 3  # it is rate-limited. The SDK heeds Retry-After, and backs off without one
_BAD_PROMPT = (400, 413, 422)
_COLD_LOAD_SECS = 300  # a server may load its model on the first request
_SETTLE_SECS = 0.02  # a draft follows a final transcript at once, and must not find a prefill in its way
# The server's tokenizer is unknown, so lengths are estimated, and corrected by the usage that it reports.
_LEAST_TOKENS_PER_BYTE = 0.25
_TOKENS_PER_AUDIO_SEC = 25
_TEMPLATE_BYTES = 200
_PROBE_TOKENS = 1024  # the token limit of a request that must show whether replies start inside reasoning


class ServerLlm:
    def __init__(self, config: Config) -> None:
        self._config = llm = config.llm
        self._billed = llm.type == "nvidia"
        self._options = request_options(llm)
        self._headers = self._options.pop("extra_headers", None)
        self._reasoning = ReasoningFilter(self._options.get("chat_template_kwargs", {}).get("enable_thinking"))
        self._marks_its_end = False  # with a finish_reason; not every server does
        self._tokens_per_byte = _LEAST_TOKENS_PER_BYTE
        self._warmed: Chat | None = None
        self._answering = False  # before that, the SDK does the retrying
        self._client = openai.AsyncOpenAI(
            base_url=llm.base_url,
            api_key=llm.api_key or "none",
            default_headers=llm.default_headers,
            max_retries=_HOSTED_RETRIES if self._billed else 1,
            timeout=openai.Timeout(None, connect=5),
        )
        if llm.start_vllm_on_init and not self._billed:
            ensure_vllm(llm, self._models)
        if (models := self._models()) is None:  # one that came up later would be taken for another kind of server
            raise UserError(
                f"cannot reach the LLM server at {mask_url(llm.base_url)}; start it, or correct llm.base_url"
            )
        model = models.get(llm.model, {})
        self._is_vllm = model.get("owned_by") == "vllm"
        # The first is vLLM's name for it, the second llama.cpp's.
        reported = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")
        self.reply_tokens: int = self._options[limit_key(self._options)]
        assumed = max(usual_context(self.reply_tokens), _HOSTED_CONTEXT * self._billed)
        self.context_size: int = llm.context_size or int(reported or assumed)

    def count_tokens(self, chat: Chat) -> int:
        return round(_size(chat) * self._tokens_per_byte + audio_secs(chat) * _TOKENS_PER_AUDIO_SEC)

    def prefill(self, chat: Chat, cold: bool) -> Iterator[None]:
        """vLLM drops a request the moment that its client leaves, and keeps the blocks that it has computed.

        Another server might make a reply wait for it, so there only a trimmed history is worth a request.
        """
        if self._billed or not (cold or self._is_vllm) or chat == self._warmed:
            return
        settled = time.monotonic() + _SETTLE_SECS
        while time.monotonic() < settled:
            time.sleep(POLL_SECS)
            yield None
        question = [{"role": "user", "content": "."}] * (chat.messages[-1]["role"] not in ("user", "tool"))
        with closing(self._request(replace(chat, messages=chat.messages + question), warming=True)) as steps:
            yield from (None for _ in steps)
        self._warmed = chat

    def generate(self, chat: Chat) -> Generator[str | Finish | None, None, None]:
        return self._request(chat, warming=False)

    def _request(self, chat: Chat, warming: bool) -> Generator[str | Finish | None, None, None]:
        try:
            finish = yield from streamed(partial(self._complete_chat, chat, warming))
        except (openai.APIError, TimeoutError) as error:
            refused = isinstance(error, openai.APIStatusError | TimeoutError) or not self._answering
            kind = Rejection if getattr(error, "status_code", 0) in _BAD_PROMPT else UserError if refused else BrokeOff
            raise kind(str(openai_error(self._config, error))) from None
        except Exception as error:  # the SDK passes on what its HTTP library and its JSON parser raise in mid-stream
            raise BrokeOff(f"the LLM server broke off its answer ({type(error).__name__}); check its log") from None
        yield finish

    def _body(self, chat: Chat, warming: bool, token_limit: int) -> dict[str, Any]:
        body = {"stream_options": {"include_usage": True}, **self._options}
        if chat.tools:
            body["tools"] = [tool.for_model() for tool in chat.tools]
            body["tool_choice"] = body.get("tool_choice", "auto") if chat.may_call else "none"
        body[limit_key(body)] = token_limit
        if self._is_vllm and not warming:
            body["return_prompt_text"] = True  # it shows whether the template opens <think>
        return {**body, "messages": chat.messages, "stream": True}

    async def _complete_chat(self, chat: Chat, warming: bool, deliver: Callable[[str], None]) -> Finish:
        """A truncated reply with no tag may be all reasoning, so it is withheld and requested with a higher limit.

        The first reply that has a tag or is complete settles the question for all later ones.
        """
        finish = await self._stream(chat, warming, 1 if warming else self.reply_tokens, deliver)
        if not warming and self._reasoning.is_ambiguous and not finish.calls:
            token_limit = min(max(_PROBE_TOKENS, 2 * self.reply_tokens), self.context_size - self.count_tokens(chat))
            if token_limit > self.reply_tokens:
                return await self._stream(chat, warming, token_limit, deliver)
        return finish

    async def _stream(self, chat: Chat, warming: bool, token_limit: int, deliver: Callable[[str], None]) -> Finish:
        reasoning = ReasoningFilter(False) if warming else self._reasoning
        reasoning.begin(is_warm_up=chat.patient)
        self._answering = False
        usage, deltas, ending = None, 0, None
        first_timeout_secs = max(_COLD_LOAD_SECS * chat.patient, self._config.timeout_secs)
        calls: dict[int, ToolCall] = {}
        async with (
            asyncio.timeout(first_timeout_secs) as deadline,
            await self._client.chat.completions.create(
                model=self._config.model,
                messages=[],
                stream=True,
                extra_body=self._body(chat, warming, token_limit),
                extra_headers=self._headers,
            ) as stream,
        ):
            self._answering = True
            async for chunk in stream:
                usage = chunk.usage or usage
                if prompt_text := getattr(chunk, "prompt_text", None):
                    reasoning.note_prompt(prompt_text)
                ending = next((choice.finish_reason for choice in chunk.choices or () if choice.finish_reason), ending)
                for delta in (choice.delta for choice in chunk.choices or () if choice.delta):
                    if thought := _get_reasoning(delta):
                        reasoning.note_parsed(thought)
                    deltas += bool(thought or delta.content or delta.tool_calls)
                    if _is_progress(delta):
                        deadline.reschedule(request_loop().time() + self._config.timeout_secs)
                    if delta.content and (text := reasoning.feed(delta.content)):
                        deliver(text)
                    _collect_calls(calls, delta.tool_calls or ())
        if not ending and (self._marks_its_end or not (deltas or warming)):
            raise EOFError
        self._marks_its_end = bool(ending)
        if usage and usage.prompt_tokens:
            of_text = usage.prompt_tokens - audio_secs(chat) * _TOKENS_PER_AUDIO_SEC
            self._tokens_per_byte = max(of_text / _size(chat) * 1.1, _LEAST_TOKENS_PER_BYTE)
        prompt, completion = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, deltas)
        cut_short = ending == "length" if ending else completion >= token_limit
        deliver(reasoning.finish(cut_short))
        # A server that does not send its reasoning shows it only by reaching the limit.
        return Finish(prompt, completion, list(calls.values()), reasoning.has_reasoning or cut_short)

    def _models(self) -> dict[str, dict[str, Any]] | None:
        """By name, or None if no server answers."""

        async def ask() -> dict[str, dict[str, Any]] | None:
            try:
                page = await self._client.with_options(max_retries=0).models.list(timeout=5)
            except openai.APIConnectionError:
                return None
            except openai.APIError:  # not every server lists its models; the first request reports real faults
                return {}
            return {model.id: model.to_dict() for model in page.data or ()}

        return asyncio.run_coroutine_threadsafe(ask(), request_loop()).result()


def _size(chat: Chat) -> int:
    text = [without_audio_data(chat), [tool.for_model() for tool in chat.tools]]
    return len(msgspec.json.encode(text)) + _TEMPLATE_BYTES


def _get_reasoning(delta: ChoiceDelta) -> str:
    return str(getattr(delta, "reasoning", None) or getattr(delta, "reasoning_content", None) or "")


def _is_progress(delta: ChoiceDelta) -> bool:
    """A stuck server or its proxy may keep sending deltas that are empty or only whitespace."""
    functions = [call.function for call in delta.tool_calls or () if call.function]
    texts = [
        delta.content,
        _get_reasoning(delta),
        *(text for each in functions for text in (each.name, each.arguments)),
    ]
    return any(text and text.strip() for text in texts)


def _collect_calls(calls: dict[int, ToolCall], fragments: Iterable[ChoiceDeltaToolCall]) -> None:
    for fragment in fragments:
        if function := fragment.function:
            so_far = calls.get(fragment.index, ToolCall("", ""))
            calls[fragment.index] = ToolCall(
                function.name or so_far.name, so_far.arguments + (function.arguments or "")
            )
