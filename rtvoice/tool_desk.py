"""Keeps track of the one tool that is running. It outlives calls, because a tool finishes even after a hang-up."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable

from rtvoice.frames import new_id
from rtvoice.history import History
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import AbandonTool, CallerId, JobFailed, Message, RunTool, ToolCall, ToolResult
from rtvoice.stages.proxy import Send
from rtvoice.tools.results import outcome_unknown


def call_id(job: int) -> str:
    """Our own, because servers repeat theirs. Some accept only nine letters and digits."""
    return f"call{job:05d}"


class ToolDesk:
    def __init__(self, history: History, send: Send) -> None:
        self.running: RunTool | None = None
        self.caller = CallerId()
        self._history = history
        self._send = send
        # Both by call identity, since the caller last heard a whole reply.
        self._run_counts: Counter[str] = Counter()  # without the calls that raised or never started
        self._max_run_counts: dict[str, int] = {}

    def register_round(self, calls: Iterable[ToolCall]) -> None:
        """Equal calls in one response are all intended. A later response cannot add to a call that has been made."""
        for identity, count in Counter(map(_identity, calls)).items():
            if not self._run_counts[identity]:
                self._max_run_counts[identity] = count

    def repeats(self, call: ToolCall) -> bool:
        """Whether the call has been made as often as the response that first made it requested."""
        identity = _identity(call)
        return self._run_counts[identity] >= self._max_run_counts.get(identity, 1)

    def reported(self) -> None:
        self._run_counts = Counter([_identity(self.running.call)] if self.running else [])
        self._max_run_counts = {}

    def start(self, call: ToolCall) -> int:
        self.running = RunTool(new_id(), call, self._history.messages, self.caller)
        self._run_counts[_identity(call)] += 1
        self._history.add_tool_call(call_id(self.running.job), call)
        self._send("tools", self.running)
        return self.running.job

    def abandon_call(self) -> None:
        """Keep the running call from starting, if the worker has not started it yet."""
        if self.running:
            self._send("tools", AbandonTool(self.running.job))

    def answer(self, call: ToolCall, text: str) -> int:
        """Record a call with its result, without running it."""
        job = new_id()
        self._history.add_tool_call(call_id(job), call)
        self._history.set_tool_result(call_id(job), text)
        return job

    def settle(self, message: Message | Lost) -> ToolResult | None:
        """Record what became of the running call. A call is never sent again."""
        if self.running is None or not isinstance(message, ToolResult | JobFailed | Lost):
            return None
        if not isinstance(message, Lost) and message.job != self.running.job:
            return None
        job, call, self.running = self.running.job, self.running.call, None
        result = message if isinstance(message, ToolResult) else ToolResult(job, outcome_unknown(message.reason))
        if result.may_retry:
            self._run_counts[_identity(call)] -= 1
        self._history.set_tool_result(call_id(job), result.text)
        return result


def _identity(call: ToolCall) -> str:
    try:
        return json.dumps([call.name, json.loads(call.arguments or "{}")], sort_keys=True)
    except ValueError, RecursionError:
        return call.name + call.arguments
