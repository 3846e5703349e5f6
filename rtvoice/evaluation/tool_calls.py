"""Extracts the tool calls from an agent's history, and classifies their results."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from enum import Enum
from typing import Any

from rtvoice.tools.results import UNKNOWN, is_not_run

_EXCEPTION = re.compile(r'\{"error": "\w+: ')  # the tools worker reports one as "Type: message"


class Status(Enum):
    SUCCEEDED = "succeeded"
    RETURNED_ERROR = "returned an error"
    RAISED = "raised an exception"
    UNKNOWN = "has no known outcome"  # it timed out, is still running, or its worker died


@dataclass(frozen=True)
class RecordedCall:
    name: str
    arguments: dict[str, Any]
    status: Status | None  # None if the tool never started

    @property
    def may_have_succeeded(self) -> bool:
        return self.status not in (None, Status.RETURNED_ERROR)


def extract_tool_calls(context: list[dict[str, Any]]) -> list[RecordedCall]:
    calls: list[RecordedCall] = []
    results: dict[str, Any] = {}
    for message in reversed(context):  # each call gets the next result with its id, because servers reuse ids
        if "tool_call_id" in message:
            results[message["tool_call_id"]] = message.get("content")
        for call in reversed(message.get("tool_calls") or ()):
            function, status = call["function"], _classify_result(results.pop(call["id"], None))
            calls.append(RecordedCall(function["name"], _parse_object(function["arguments"]), status))
    return calls[::-1]


def _classify_result(content: Any) -> Status | None:
    if is_not_run(str(content)):
        return None
    result = _parse_object(content)
    if content is None or result.get("status") == "still running" or str(result.get("error")).startswith(UNKNOWN):
        return Status.UNKNOWN
    if _EXCEPTION.match(str(content)):
        return Status.RAISED
    return Status.RETURNED_ERROR if result.get("error") else Status.SUCCEEDED


def _parse_object(text: Any) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except TypeError, ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}
