"""Runs a reply's tool calls one after another, once it is safe to, and then has the LLM go on."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import msgspec

from rtvoice import frames as f
from rtvoice.config.schema import ToolsConfig
from rtvoice.history import History
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import Message, ToolCall, ToolResult
from rtvoice.stages.proxy import Proxy, Send
from rtvoice.tool_desk import ToolDesk, call_id
from rtvoice.tools.results import format_not_run

_SLOW_SECS = 0.6  # a tool that takes longer has its holding line spoken
_MAX_CALLS_PER_ROUND = 16


@dataclass
class _Work:
    reply: int
    waiting: deque[ToolCall] = field(default_factory=deque)
    excess_calls: list[ToolCall] = field(default_factory=list)  # past _MAX_CALLS_PER_ROUND
    job: int | None = None
    in_round: bool = False
    rounds: int = 0
    committed: bool = False
    settled: bool = False
    paused: bool = False
    held: bool = False


class Tools(Proxy):
    worker = "tools"

    def __init__(self, send: Send, config: ToolsConfig, desk: ToolDesk, history: History) -> None:
        super().__init__(send)
        self._config = config
        self._desk = desk
        self._history = history
        self._work: _Work | None = None
        self._started: dict[int, str] = {}  # the tools' names, by job. This call is owed their events

    def process(self, frame: f.Frame) -> f.Frame | None:
        work = self._work
        match frame:
            case f.ReplyDrafted():
                self._work = _Work(frame.reply)
            case f.ToolsWanted() if work:
                self._desk.register_round(frame.calls)
                work.waiting.extend(frame.calls[:_MAX_CALLS_PER_ROUND])
                work.excess_calls = frame.calls[_MAX_CALLS_PER_ROUND:]
                work.in_round = True
            case f.ReplyCommitted() if work:
                work.committed = True
            case f.ReplySettled() if work:
                work.settled = True
            case f.ReplyPaused() | f.ReplyResumed() if work:
                work.paused = isinstance(frame, f.ReplyPaused)
            case f.ReplyEnded():
                self._work = None
                if work and work.job is not None:
                    self._desk.abandon_call()
                if frame.outcome == "played":
                    self._desk.reported()
            case f.Reset():
                self._desk.reported()
            case _:
                return frame
        self._advance()
        return frame

    def receive(self, result: Message | Lost) -> None:
        """The desk has already put it in history, and made a result of any fault."""
        assert isinstance(result, ToolResult)
        work, effects = self._work, result.effects
        if result.job in self._started:
            self.push(f.ToolFinished(call_id(result.job), self._started.pop(result.job)))
            self.push(f.VoiceChanged(effects.speed, effects.voice))
            for message in effects.messages:
                self.push(f.ServerMessage(msgspec.json.decode(message)))
        if work and work.job == result.job:
            work.job = None
            if effects.hang_up:
                self.push(f.LastReply(work.reply))
        self._advance()

    def _advance(self) -> None:
        work = self._work
        while work and work.in_round and work.committed and not work.paused and self._desk.running is None:
            if not work.waiting:
                for call in work.excess_calls:
                    self._reject_call(call, f"over {_MAX_CALLS_PER_ROUND} calls at once; call it again")
                work.in_round, work.rounds = False, work.rounds + 1
                chat = self._history.chat(may_call=work.rounds < self._config.max_rounds)
                self.push_upstream(f.ReplyContinued(work.reply, chat))
                return
            spec = next((each for each in self._history.tools if each.name == work.waiting[0].name), None)
            changes_things = spec is not None and not spec.read_only
            if changes_things and not work.settled:
                return
            call = work.waiting.popleft()
            if spec and changes_things and not spec.repeatable and self._desk.repeats(call):
                self._reject_call(call, "this call was already made; use its result above")
                continue
            work.job = self._desk.start(call)
            self._started[work.job] = call.name
            self.push(f.ToolStarted(call_id(work.job)))
            if line := (spec and spec.holding_line) or self._config.holding_line:
                self.after(_SLOW_SECS, partial(self._hold, work, work.job, line))

    def _reject_call(self, call: ToolCall, reason: str) -> None:
        job = self._desk.answer(call, format_not_run(reason))
        self.push(f.ToolStarted(call_id(job)))
        self.push(f.ToolFinished(call_id(job), call.name))

    def _hold(self, work: _Work, job: int, line: str) -> None:
        if work.job == job and not work.held:
            work.held = True
            self.push(f.TextChunk(work.reply, re.findall(r" \S+", f" {line}")))
