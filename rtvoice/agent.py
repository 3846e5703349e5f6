"""What outlives calls: the history, the running tool, the control messages, and the way to the workers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rtvoice.audio import mic_samples
from rtvoice.audio_log.files import AudioLog
from rtvoice.call import Call
from rtvoice.config.schema import Config
from rtvoice.control.desk import ControlDesk
from rtvoice.errors import UserError
from rtvoice.frames import Frame, Problem, Reset
from rtvoice.history import History
from rtvoice.ipc.ring import Ring
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import JobFailed, Message, ToolList, ToolSpec
from rtvoice.pipeline import Clock
from rtvoice.stages.proxy import Send
from rtvoice.stages.vad import VadBackend
from rtvoice.telemetry.timeline import Sink
from rtvoice.tool_desk import ToolDesk
from rtvoice.wire.transport import Transport

if TYPE_CHECKING:
    from rtvoice.builders import Bot

_LONGEST_PRE_ROLL = mic_samples(5)  # how far before a turn a model may be given audio


class Agent:
    def __init__(
        self, config: Config, bot: Bot, clock: Clock, vad: VadBackend, rings: tuple[Ring, Ring], send: Send
    ) -> None:
        self.config = config
        self.bot = bot
        self.clock = clock
        self.vad = vad
        self.mic_ring, self.speech_ring = rings
        self.send = send
        self.history = History(config.llm)
        self.desk = ToolDesk(self.history, send)
        self.audio_log = AudioLog(config.transport.audio_log_dir) if config.transport.record_audio_data else None
        self.sinks: list[Sink] = []
        self.runs_tools = True  # whether the pipeline has a stage for that
        self.own_tools: list[ToolSpec] = []  # those of the config, which a scenario may replace in history
        self.scenario_lost = False
        self.controls = ControlDesk(bot.handlers(self))
        self.before_call_end: Callable[[Transport], None] = lambda transport: None
        self.on_call_end: Callable[[], None] = lambda: None
        self._call: Call | None = None
        self._asked: dict[tuple[str, int], asyncio.Future[Message]] = {}

    def open_call(self, transport: Transport) -> Call:
        self._call = Call(self, transport)
        self._call.begin()
        return self._call

    def offer_tools(self, listed: Message) -> None:
        assert isinstance(listed, ToolList)
        self.history.tools = listed.tools if self.runs_tools else []

    def feed(self, frame: Frame) -> None:
        """Put a frame in at the head of the pipeline, if there is a call."""
        if self._call:
            self._call.pipeline.feed(frame)

    def fail(self, reason: str) -> None:
        """Tell the caller why the agent is about to stop."""
        if self._call:
            self._call.transport.ending = "error"
            self.feed(Problem(reason, fatal=True))

    def reset(self) -> None:
        """End the reply and the turn, and take history back to the system prompt."""
        if self._call and not self._call.pipeline.closed:
            self.feed(Reset())
        else:
            self.history.reset()
            self.desk.reported()

    def forget_caller(self) -> None:
        """Between conversations, with no tool running. Speakers and voice settings have gone with the pipeline."""
        self.history.begin(self.config.llm.with_suffix(self.config.llm.system_prompt))
        self.history.tools = self.own_tools
        self.desk.reported()
        self.scenario_lost = False
        self.mic_ring.write(np.zeros(_LONGEST_PRE_ROLL, np.int16))

    async def ask(self, worker: str, request: Message) -> Message:
        """The first result of a request that is no part of a reply."""
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._asked[worker, request.job] = answer
        try:
            self.send(worker, request)
            return await answer
        finally:
            del self._asked[worker, request.job]

    def deliver(self, worker: str, result: Message | Lost) -> None:
        """Hand on what a worker sent."""
        for (name, job), answer in self._asked.items():
            if name == worker and not answer.done() and (isinstance(result, Lost) or result.job == job):
                if isinstance(result, JobFailed | Lost):
                    answer.set_exception(UserError(f"{worker}: {result.reason}"))
                else:
                    answer.set_result(result)
        if isinstance(result, Lost):
            self.scenario_lost |= worker == "tools"
            self.feed(Problem(f"the {worker} worker was restarted ({result.reason})", recovering=True))
        settled = self.desk.settle(result) if worker == "tools" else result
        if self._call and settled:
            self._call.receive_result(worker, settled)
