"""One transport, with the pipeline that is built for it. No I/O here."""

from __future__ import annotations

import logging
import uuid
from functools import partial
from typing import TYPE_CHECKING

from rtvoice.errors import UserError
from rtvoice.frames import CallEnded, ClientAudio, ClientMessage, Greeting, KeyPressed, Problem, new_id
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import CallerId, EndedCall, Ending, Message, RunHook
from rtvoice.observers.minutes import Minutes
from rtvoice.pipeline import Pipeline, Processor, Timer
from rtvoice.stages.idle import Idle
from rtvoice.stages.input import Input
from rtvoice.stages.keypad import Keypad
from rtvoice.stages.proxy import Proxy
from rtvoice.stages.time_limit import TimeLimit
from rtvoice.wire import rtvi
from rtvoice.wire.transport import Transport

if TYPE_CHECKING:
    from rtvoice.agent import Agent

log = logging.getLogger(__name__)

_FIRST_INPUT_TIMEOUT_SECS = 20  # NVIDIA's bridge may retry its other bot for 15 s before it greets this one
_ROLES = {"input": "takes the caller's audio", "turns": "owns the turn", "output": "plays the reply"}


class Call:
    """Builders get one, and take from it what their stage needs."""

    def __init__(self, agent: Agent, transport: Transport) -> None:
        self.agent, self.config, self.history = agent, agent.config, agent.history
        self.transport = transport
        self.peer = rtvi.Peer()
        self.caller = transport.caller or CallerId(uuid.uuid4().hex)
        self._began_at = agent.clock.time()
        self._first_input_timer: Timer | None = None
        # These three are no builders' business: a bot with its own list of stages must not lose them.
        settings = self.config.call
        self._keypad = Keypad(settings.keypad_secs) if transport.caller else None
        self._limit = TimeLimit(settings.max_secs, settings.goodbye, transport) if settings.max_secs else None
        self._minutes = Minutes() if settings.on_end else None
        processors = [self._keypad, *agent.bot.processors(self), self._limit]
        self.pipeline = Pipeline(processors, [*agent.bot.observers(self), self._minutes], agent.clock, self._fail)
        self.proxies = {stage.worker: stage for stage in self.pipeline.processors if isinstance(stage, Proxy)}
        self._inputs = [stage for stage in self.pipeline.processors if isinstance(stage, Input)]
        _check_roles(self.pipeline.processors)

    @property
    def is_behind(self) -> bool:
        return any(stage.is_behind for stage in self._inputs)

    def begin(self) -> None:
        self.agent.desk.caller = self.caller
        if self._limit:
            self._limit.start()
        for stage in self.pipeline.processors:
            if isinstance(stage, Idle):
                stage.start()
        self._first_input_timer = self.agent.clock.call_later(_FIRST_INPUT_TIMEOUT_SECS, self._drop_silent_client)
        if self.config.server.talk_first and not self.transport.speaks_rtvi:
            self.pipeline.feed(Greeting())

    def receive_audio(self, data: bytes, sample_rate: int, channels: int) -> None:
        self._cancel_first_input_timer()
        self.pipeline.feed(ClientAudio(data, sample_rate, channels))

    def receive_message(self, text: str) -> None:
        self._cancel_first_input_timer()
        self.pipeline.feed(ClientMessage(text))

    def receive_key(self, key: str) -> None:
        self._cancel_first_input_timer()
        self.pipeline.feed(KeyPressed(key))

    def receive_junk(self, reason: str) -> None:
        self.pipeline.feed(Problem(reason))

    def receive_result(self, worker: str, result: Message | Lost) -> None:
        if worker in self.proxies:
            self.pipeline.run(partial(self.proxies[worker].receive, result), self.proxies[worker])

    def end(self) -> None:
        self.agent.before_call_end(self.transport)  # it may set transport.ending
        self._cancel_first_input_timer()
        if self._minutes:  # first, as the end of the call sets the caller's last words aside
            caller, secs = self.caller, self.agent.clock.time() - self._began_at
            ending, lines = self.transport.ending or "caller", self._minutes.lines
            if self._keypad and self._keypad.unsent:
                lines.append({"role": "user", "content": self._keypad.unsent})
            ended = EndedCall(caller.call_id, caller.number, caller.own_number, secs, ending, lines)
            self.agent.send("hook", RunHook(new_id(), ended))
        self.pipeline.feed(CallEnded())
        self.pipeline.close()
        self.history.end_reply()  # a processor that raised may have kept the end of the call from the others
        self.agent.on_call_end()

    def _cancel_first_input_timer(self) -> None:
        if self._first_input_timer:
            self._first_input_timer.cancel()
            self._first_input_timer = None

    def _drop_silent_client(self) -> None:
        """Pings show only that a client is connected. One that never sends anything would hold the line for ever."""
        reason = f"the client sent no audio and no message within {_FIRST_INPUT_TIMEOUT_SECS} s"
        log.info("the call ends: %s", reason)
        self._hang_up(reason, "idle")

    def _hang_up(self, reason: str, ending: Ending) -> None:
        self.transport.send(rtvi.message("error", {"error": reason, "fatal": True}))
        self.transport.hang_up(ending)

    def _fail(self, culprit: object, error: Exception) -> None:
        """The call ends, because going on without a stage could say what that stage was there to hold back."""
        reason = f"{type(culprit).__name__} raised {type(error).__name__}; the server's log has the traceback"
        log.error("the call ends: %s", reason, exc_info=error, extra={"brief": f"the call ends: {reason}"})
        self._hang_up(reason, "error")


def _check_roles(processors: list[Processor]) -> None:
    for role, job in _ROLES.items():
        names = [type(processor).__name__ for processor in processors if processor.role == role]
        if len(names) != 1:
            found = f"it has {len(names)} ({', '.join(names)}); keep one" if names else f"add build_{role}(call)"
            raise UserError(f"a pipeline needs exactly one processor that {job}: {found}")
    if [processor.role for processor in processors if processor.role] != list(_ROLES):
        raise UserError(f"a pipeline's processors are out of order; it needs {', then '.join(_ROLES)}")
