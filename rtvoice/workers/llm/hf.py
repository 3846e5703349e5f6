"""Any chat model that transformers can run, on the CPU or a GPU."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

import jinja2
import msgspec
import numpy as np
import torch
import transformers
from safetensors import SafetensorError

from rtvoice.audio import Wave
from rtvoice.config.schema import Config, LlmConfig
from rtvoice.errors import UserError, one_line
from rtvoice.messages import Chat, ChatMessage
from rtvoice.workers.devices import torch_device
from rtvoice.workers.llm.parsed_reply import ParsedReply, ReplyFormat
from rtvoice.workers.llm.reply import Reply
from rtvoice.workers.llm.template import NO_TEMPLATE, refuse
from rtvoice.workers.llm.tool_text import CALL_OPENING, calling_view, talking_view
from rtvoice.workers.llm.torch_decoders import StaticDecoder, TorchDecoder
from rtvoice.workers.llm.writer import TokenDecoder, Writer, context_size
from rtvoice.workers.store import load_with_repair

_GPU_STEP_TOKENS = 256
_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "max_new_tokens")
_WITHOUT_EFFECT = ("pad_token_id", "use_cache")


class _OtherKwargs(msgspec.Struct, forbid_unknown_fields=True):
    do_sample: bool = True
    repetition_penalty: float = 1.0
    eos_token_id: int | list[int] | None = None


class HfLlm(Writer):
    def __init__(self, config: Config) -> None:
        llm, self._kwargs = _with_generation_kwargs(config.llm)
        device = torch_device(llm.device, llm.threads)
        self._chat_tokenizer, model = load_with_repair(llm.model, lambda: _load(llm, device))
        ends = [self._chat_tokenizer.eos_token_id, model.generation_config.eos_token_id, self._kwargs.eos_token_id]
        stops = [token for each in ends for token in (each if isinstance(each, list) else [each])]
        super().__init__(llm, self._chat_tokenizer.backend_tokenizer, stops)
        self._format = ReplyFormat(self._chat_tokenizer, llm.thinking_budget, config.tts.think_tokens or ())
        longest = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context_size = context_size(llm, longest or sys.maxsize)
        if device.type == "cuda":
            self._step_tokens = _GPU_STEP_TOKENS
        static = StaticDecoder.suits(model)
        decoders = [StaticDecoder(model, self.context_size) if static else TorchDecoder(model) for _ in range(2)]
        self._talking, self._calling = decoders
        # A cache takes its memory when it is first used.
        for decoder in decoders if config.has_tools and not self._format.has_calls else decoders[:1]:
            decoder.warm_up()
        if not decoders[0].resumes:  # each step would read the prompt from its start
            self._step_tokens = self.context_size

    def _prompts(self, chat: Chat) -> Iterator[tuple[TokenDecoder, list[int]]]:
        if self._format.has_calls:
            tools = [tool.for_model() for tool in chat.tools if chat.may_call]
            yield self._talking, self._encode(list(map(_with_parsed_arguments, chat.messages)), tools=tools or None)
            return
        if chat.tools:
            prompt = self._encode(calling_view(chat), enable_thinking=False)
            opening = self._tokenizer.encode(CALL_OPENING, add_special_tokens=False).ids
            yield self._calling, prompt + opening * (chat.messages[-1]["role"] != "assistant")
        yield self._talking, self._encode(talking_view(chat))

    def _encode(self, messages: list[ChatMessage], **fixed: Any) -> list[int]:
        first, *rest = messages
        if rest and first["role"] == rest[0]["role"]:  # a template with no system role still wants turns to alternate
            messages = [{**first, "content": f"{first['content']}\n{rest[0]['content']}"}, *rest[1:]]
        reasoning = self._config.enable_reasoning
        options = {
            **({} if reasoning is None else {"enable_thinking": reasoning}),
            **(self._config.apply_chat_template_kwargs or {}),
            **fixed,
            "add_generation_prompt": messages[-1]["role"] != "assistant",
            "sanitize_control_tokens": True,  # so that a user's text cannot end its own message
            "tokenize": True,
            "return_dict": False,
            "return_tensors": None,
        }
        try:
            return list(self._chat_tokenizer.apply_chat_template(messages, **options))
        except jinja2.TemplateError as error:
            refuse(one_line(error))

    def _reply(self, chat: Chat, prompt: list[int]) -> Reply:
        return ParsedReply(self._format, prompt, [tool.for_model() for tool in chat.tools])

    def _sample(self, logits: Wave) -> int:
        if (penalty := self._kwargs.repetition_penalty) != 1:
            seen = np.array(self._talking.tokens)
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        return super()._sample(logits)


def _with_generation_kwargs(config: LlmConfig) -> tuple[LlmConfig, _OtherKwargs]:
    given = {key: value for key, value in (config.generation_kwargs or {}).items() if key not in _WITHOUT_EFFECT}
    given = {key: value for key, value in given.items() if value is not None}
    settings = {key: given.pop(key) for key in _SETTINGS if key in given}
    try:
        others = msgspec.convert(given, _OtherKwargs)
        greedy = {} if others.do_sample else {"temperature": 0}
        return msgspec.convert({**msgspec.structs.asdict(config), **settings, **greedy}, LlmConfig), others
    except msgspec.ValidationError as error:
        known = ", ".join(_SETTINGS + _OtherKwargs.__struct_fields__)
        raise UserError(f"llm.generation_kwargs: {error}; it takes {known}") from None


def _load(config: LlmConfig, device: torch.device) -> tuple[Any, Any]:
    dtype: str = config.dtype
    if dtype == "auto":
        dtype = "float32"  # half precision is slow on most CPUs
        if device.type == "cuda":
            dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    trust = {"trust_remote_code": config.trust_remote_code}
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(config.model, **trust)
        if not tokenizer.chat_template:
            raise UserError(NO_TEMPLATE)
        model = transformers.AutoModelForCausalLM.from_pretrained(config.model, dtype=dtype, device_map=device, **trust)
    except torch.OutOfMemoryError:
        raise UserError(f"llm.model {config.model} does not fit on {device}; choose a smaller one") from None
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"llm.model {config.model} comes with code of its own; read it, then set llm.trust_remote_code to true"
            ) from None
        raise UserError(
            f"llm.model {config.model}: transformers could not load it ({one_line(error)[:200]}); "
            "check the name and the network, and set HF_TOKEN if the model is gated"
        ) from None
    return tokenizer, model.requires_grad_(False)


def _with_parsed_arguments(message: ChatMessage) -> ChatMessage:
    """History has them as JSON text, and templates want a mapping."""
    calls = [
        {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else message
