"""The conversation so far. The front owns it, and it outlives a connection.

It is valid for a strict server at every moment: roles alternate, and each tool call is followed by a result.
"""

from __future__ import annotations

import copy
import json
from itertools import dropwhile

from rtvoice.config.schema import LlmConfig
from rtvoice.messages import Chat, ChatMessage, ToolCall, ToolSpec

Span = tuple[int, int]  # of the microphone ring

_MOST_MESSAGES, _LONGEST_MESSAGE = 4000, 200_000  # far more than a model is shown; these only bound the memory
_RUNNING = json.dumps({"status": "still running", "note": "Do not call it again."})


class History:
    """Messages are replaced, never changed, so a list that was handed out stays a snapshot."""

    def __init__(self, config: LlmConfig) -> None:
        self.messages: list[ChatMessage] = [
            {"role": config.system_role, "content": config.with_suffix(config.system_prompt)}
        ]
        self.greeting = str(config.dummy_user_message)
        self.tools: list[ToolSpec] = []
        # Lists of fragments, because += on a string attribute copies the whole string.
        self.planned: list[str] = []  # what the live reply is going to say, since its last tool call
        self.heard: list[str] = []  # and what the caller has heard of all of it
        self._conversation = 0
        self._before_calls: list[int] = []  # the messages that hold the live reply's earlier words

    @property
    def last_reply(self) -> str:
        last = self.messages[-1]
        return str(last["content"]) if last["role"] == "assistant" else ""

    @property
    def awaits_tool_answer(self) -> bool:
        return bool(self.messages[-1]["role"] == "tool")

    def forget_last_question(self) -> None:
        if self.messages[1:] and self.messages[-1]["role"] == "user":
            self.messages = self.messages[:-1]

    def reset(self) -> None:
        self.begin(self.messages[0]["content"])

    def begin(self, prompt: str) -> None:
        self.messages = [{**self.messages[0], "content": prompt}]
        self._conversation += 1

    def so_far(self) -> list[ChatMessage]:
        """As it would be if the live reply ended now."""
        (ended := copy.copy(self)).end_reply()
        return ended.messages

    def chat(self, user: str = "", assistant: str = "", may_call: bool = True, audio: Span | None = None) -> Chat:
        """A snapshot, as it would be with that text added."""
        messages = self._with("assistant", assistant) if assistant else self._with("user", user, audio)
        return Chat(messages, self._conversation, self.tools, may_call)

    def add_user(self, text: str, audio: Span | None = None) -> None:
        self.messages = self._with("user", text, audio)

    def correct_user(self, wrong: str, right: str) -> None:
        """In the user's latest message."""
        index = max((index for index, each in enumerate(self.messages) if each["role"] == "user"), default=0)
        content = right.join(self.messages[index]["content"].rsplit(wrong, 1))
        if index:
            self.messages = [
                *self.messages[:index],
                {**self.messages[index], "content": content},
                *self.messages[index + 1 :],
            ]

    def add_tool_call(self, call_id: str, call: ToolCall) -> None:
        function = {"name": call.name, "arguments": call.arguments if _is_object(call.arguments) else "{}"}
        calls = [{"id": call_id, "type": "function", "function": function}]
        self._before_calls.append(len(self.messages))
        self.messages = [
            *self.messages,
            {"role": "assistant", "content": "".join(self.planned).strip(), "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": _RUNNING},
        ]
        self.planned = []

    def set_tool_result(self, call_id: str, text: str) -> None:
        self.messages = [
            {**message, "content": text} if message.get("tool_call_id") == call_id else message
            for message in self.messages
        ]

    def end_reply(self) -> None:
        """Keep only what the caller heard of it. Its tool calls stay whatever happened."""
        self.messages, heard = list(self.messages), "".join(self.heard)
        for index in self._before_calls:
            heard, message = heard.lstrip(), self.messages[index]
            length = len(message["content"])
            self.messages[index], heard = {**message, "content": heard[:length]}, heard[length:]
        self.messages = self._with("assistant", heard)
        self.planned, self.heard, self._before_calls = [], [], []
        if len(self.messages) > _MOST_MESSAGES:
            recent = dropwhile(lambda message: message["role"] != "user", self.messages[-_MOST_MESSAGES // 2 :])
            self.messages = [self.messages[0], *recent]
            self._conversation += 1  # the worker's window counts by position

    def _with(self, role: str, text: str, audio: Span | None = None) -> list[ChatMessage]:
        """What one side says with nothing from the other between is one message."""
        *earlier, last = self.messages
        if not (text := text.strip()):
            return self.messages
        if earlier and last["role"] == role:
            # Audio stands for a whole message, so one that is partly typed has none.
            spans = {"audio": [*last["audio"], audio]} if audio and "audio" in last else {}
            return [*earlier, {"role": role, "content": f"{last['content']} {text}"[-_LONGEST_MESSAGE:], **spans}]
        opening = [{"role": "user", "content": self.greeting}] if role == "assistant" and not earlier else []
        return [*self.messages, *opening, {"role": role, "content": text, **({"audio": [audio]} if audio else {})}]


def _is_object(text: str) -> bool:
    """Servers parse the arguments of earlier calls, and refuse the whole request over broken ones."""
    try:
        return isinstance(json.loads(text), dict)
    except ValueError, RecursionError:
        return False
