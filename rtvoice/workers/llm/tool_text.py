"""Tools for a small local model, which sees the conversation in two ways.

Left to choose between a call and a plain answer, it does whichever it did last. So in one view every reply
is a call, in the format that SmolLM2 was trained on, and merely talking is one more function. The other view
is a plain chat with the results put into words, and it writes what is spoken.
"""

from __future__ import annotations

import json
from typing import Any

from rtvoice.messages import Chat, ChatMessage, ToolCall, ToolSpec

CALL_OPENING = '<tool_call>[{"name": "'
CALL_END = "</tool_call>"
TALK = ToolSpec(
    "just_talk",
    "Greet, thank, chat, tell jokes, ask for missing details, or answer any general question. "
    "Use it whenever no other function fits.",
    {"type": "object", "properties": {"text": {"type": "string"}}},
)

_INSTRUCTIONS = """You are an expert in composing functions. Choose the function calls that the user's latest \
message needs. Never make up a value that the user has not given.

You have access to the following tools:
<tools>{tools}</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}},
... (more tool calls as required)
]</tool_call>"""
_EXAMPLE = [{"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello!"}]
# In words, because a small model would imitate tags in its own replies.
_RESULT = "The tool {name} returned: {result}\nNow tell me in plain words."


def calling_view(chat: Chat) -> list[ChatMessage]:
    tools = json.dumps([tool.for_model() for tool in (*chat.tools, TALK)], ensure_ascii=False)
    turns = []
    for message in _with_results_in_words(_EXAMPLE + chat.messages[1:]):
        if message["role"] == "assistant":
            calls = _calls(message) or [{"name": TALK.name, "arguments": {"text": message["content"]}}]
            message = {"role": "assistant", "content": f"<tool_call>{json.dumps(calls, ensure_ascii=False)}{CALL_END}"}
        turns.append(message)
    return [{**chat.messages[0], "content": _INSTRUCTIONS.format(tools=tools)}, *_merged(turns)]


def talking_view(chat: Chat) -> list[ChatMessage]:
    return [chat.messages[0], *_merged(_with_results_in_words(chat.messages[1:]))]


def parse_calls(text: str, chat: Chat) -> list[ToolCall]:
    """`text` is what the model wrote after `CALL_OPENING`. Calls that this turn has already made are left out."""
    try:
        parsed = json.loads((CALL_OPENING + text).removeprefix("<tool_call>").partition(CALL_END)[0])
        wanted: list[dict[str, Any]] = [
            {"name": str(call["name"]), "arguments": call.get("arguments") or {}} for call in parsed
        ]
    except (ValueError, TypeError, KeyError):
        return [ToolCall(text.partition('"')[0], text)]  # the tools worker tells the model what is wrong with it
    turn_start = max(index for index, message in enumerate(chat.messages) if message["role"] == "user")
    made = [call for message in chat.messages[turn_start:] for call in _calls(message)]
    fresh = [call for call in wanted if call not in made and call["name"] != TALK.name]
    return [ToolCall(call["name"], json.dumps(call["arguments"])) for call in fresh]


def _calls(message: ChatMessage) -> list[dict[str, Any]]:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [{"name": function["name"], "arguments": json.loads(function["arguments"])} for function in functions]


def _with_results_in_words(messages: list[ChatMessage]) -> list[ChatMessage]:
    names = {call["id"]: call["function"]["name"] for message in messages for call in message.get("tool_calls", ())}
    return [
        {"role": "user", "content": _RESULT.format(name=names[message["tool_call_id"]], result=message["content"])}
        if message["role"] == "tool"
        else message
        for message in messages
    ]


def _merged(messages: list[ChatMessage]) -> list[ChatMessage]:
    """With alternating roles, as chat templates demand."""
    merged: list[ChatMessage] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if content and merged and merged[-1]["role"] == role:
            content = f"{merged.pop()['content']}\n{content}"
        merged += [{"role": role, "content": content}] * bool(content)
    return merged
