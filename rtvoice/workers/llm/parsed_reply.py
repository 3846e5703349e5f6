"""Parts a model's speech from its reasoning and its tool calls, with transformers' response parser."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any

import jinja2
from transformers.utils.chat_parsing import ResponseParser

from rtvoice.messages import ToolCall, ToolSpec
from rtvoice.workers.decoder import common_prefix
from rtvoice.workers.llm.reasoning import END_THINK, THINK, opens_reasoning
from rtvoice.workers.llm.reply import Reply

_JSON_CALL = {"content": "json", "transform": {"function": "{content}"}}
# For tokenizers that do not describe their replies.
_CALL_FORMATS: list[dict[str, Any]] = [
    {"open": "<tool_call>", "close": "</tool_call>", **_JSON_CALL},  # Qwen, Hermes
    {  # Nemotron 3, Qwen3-Coder
        "open_pattern": r"<tool_call>\s*<function=(?P<name>[^>]+)>",
        "close": "</tool_call>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<parameter=(?P<key>[^>]+)>\n?(?P<value>.*?)\n?</parameter>"},
        "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
    },
    {"open": "<TOOLCALL>", "close": "</TOOLCALL>", **_JSON_CALL},  # Nemotron 2
    {"open_pattern": r'(?=\{"(?:name|type)":)', **_JSON_CALL},  # Llama 3
]
_FIELDS = {"thinking": {"open": THINK, "close": END_THINK}, "content": {}}
_PROBE = ToolSpec("probe", "A test.", {"type": "object", "properties": {"n": {"type": "integer", "description": "A."}}})


class ReplyFormat:
    def __init__(self, tokenizer: Any, thinking_budget: int | None, kept_tags: Collection[str]) -> None:
        """`kept_tags` stay in the speech even if they are special tokens, for the front to filter by."""
        self.tokenizer = tokenizer
        self.thinking_budget = thinking_budget
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        special = [token for token in special if token not in kept_tags]
        self.special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self.template: dict[str, Any] = tokenizer.response_template
        if not self.template:
            self._find_template()
        self.has_calls = "tool_calls" in self.template["fields"]

    @property
    def closes_calls(self) -> bool:
        """If not, a call runs up to the stop token, which is no part of it."""
        return any(key.startswith("close") for key in self.template["fields"]["tool_calls"])

    def _find_template(self) -> None:
        """The format of calls is the one that reads back a call which the chat template has written."""
        tokens = self._written_call()
        for calls in _CALL_FORMATS:
            self.template = {
                "start_anchor_pattern": "^",
                "fields": {**_FIELDS, "tool_calls": {**calls, "repeats": True}},
            }
            reply = ParsedReply(self, [], [_PROBE.for_model()])
            for token in tokens:
                reply.read(token)
            reply.finish(self.tokenizer.eos_token_id)
            if reply.calls == [ToolCall(_PROBE.name, '{"n": 1}')]:
                return
        self.template["fields"] = _FIELDS

    def _written_call(self) -> list[int]:
        question = {"role": "user", "content": "Hi."}
        call = {"id": "123456789", "type": "function", "function": {"name": _PROBE.name, "arguments": {"n": 1}}}
        try:
            before, after = (
                self.tokenizer.apply_chat_template(messages, tools=[_PROBE.for_model()], return_dict=False)
                for messages in ([question], [question, {"role": "assistant", "content": "", "tool_calls": [call]}])
            )
        except (jinja2.TemplateError, TypeError):
            return []
        return list(after[common_prefix(before, after) :])


class ParsedReply(Reply):
    def __init__(self, form: ReplyFormat, prompt: list[int], tools: list[Any]) -> None:
        super().__init__(form.tokenizer.backend_tokenizer, skip_special_tokens=False)
        self._form = form
        self._field = "content"
        self._body = ""
        self._thoughts = 0
        self._broken = False
        text = self._tokenizer.decode(prompt, skip_special_tokens=False)
        prefix = text if form.tokenizer.response_template else THINK * opens_reasoning(text)
        self._parser = ResponseParser(form.template, prefix, tools=tools)
        self._speech(self._parser.initial_events)

    def read(self, token: int) -> str:
        speech = self._parse(super().read(token))
        if self._thinking:
            self._thoughts += 1
            close = self._form.template["fields"][self._field].get("close")
            if self._thoughts == self._form.thinking_budget and close:
                mark = close if isinstance(close, str) else close[0]
                self.forced = self._tokenizer.encode(f"\n{mark}", add_special_tokens=False).ids
        return speech

    def finish(self, stop: int | None) -> str:
        self.has_reasoning |= stop is None and self._thinking
        return ("" if stop is None else self._parse(super().read(stop))) + self._parse(None)

    @property
    def _thinking(self) -> bool:
        return self._field not in ("content", "tool_calls")

    def _parse(self, text: str | None) -> str:
        """None is the end."""
        if self._broken:
            return ""
        if text and self._field == "tool_calls" and not self._form.closes_calls:
            text = self._form.special.sub("", text)
        try:
            return self._speech(self._parser.finalize()[1] if text is None else self._parser.feed(text))
        except (ValueError, KeyError, TypeError):
            self._broken = True
            if self._field == "tool_calls":  # the tools worker tells the model what is wrong with it
                name = re.search(r'"name":\s*"([^"]*)', self._body)
                self.calls.append(ToolCall(name[1] if name else "unknown", self._body))
            return ""

    def _speech(self, events: list[dict[str, Any]]) -> str:
        speech = ""
        for event in events:
            match event:
                case {"type": "region_open", "field": field}:
                    self._field, self._body = field, ""
                case {"type": "region_chunk", "field": "content", "text": text}:
                    speech += self._form.special.sub("", text)
                case {"type": "region_chunk", "text": text}:
                    self._body += text
                    self.has_reasoning |= self._thinking and bool(text.strip())
                case {"type": "region_close", "field": field, "value": value}:
                    self.calls += _calls(value) if field == "tool_calls" else []
                    self._field = "content"
        self.speaking = self._field == "content" and not self.calls
        return speech


def _calls(value: Any) -> list[ToolCall]:
    if isinstance(value, list):
        return [call for each in value for call in _calls(each)]
    if "name" not in value:
        return _calls(value["function"])
    arguments = value.get("arguments", value.get("parameters")) or {}
    return [ToolCall(str(value["name"]), arguments if isinstance(arguments, str) else json.dumps(arguments))]
