"""A client that behaves like a person on the line: its microphone is always on, and runs in real time."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtvoice.audio import MIC_RATE, Pcm, Wave, to_pcm
from rtvoice.client.connection import Connection, SocketConnection
from rtvoice.client.echo import Echo
from rtvoice.client.opening import open_socket
from rtvoice.client.player import Player
from rtvoice.config.masking import mask_url
from rtvoice.errors import UserError
from rtvoice.wire import rtvi
from rtvoice.wire.transport import Conversation

_BLOCK = 256  # 16 ms
_NOISE_FLOOR = 0.001  # -60 dBFS: no microphone is digitally silent, and that would flatter turn detectors
_CONTROL_SECS = 15
_AFTER_REFUSAL_SECS = 1
_READY_SECS = 600  # the agent may still be downloading its models


class Refused(UserError):
    """The agent answered a request with an error, or not at all."""


@dataclass(frozen=True)
class Event:
    time: float
    type: str
    data: Any
    id: str | None


class Caller:
    """Times are those of `time.monotonic`."""

    def __init__(self, connection: Connection) -> None:
        self.events: list[Event] = []
        self.player = Player()
        self.microphone = Player()  # what `say` was given, and when it was spoken
        self.on_event: Callable[[Event], None] = lambda event: None
        self.on_audio: Callable[[Pcm, int], None] = self._record
        self.echo: Echo | None = None
        self.connection = connection
        self._ids = itertools.count(1)
        self._control_ids: set[str] = set()
        self._to_say = np.zeros(0, np.float32)
        self._next_block_at = time.monotonic()

    def say(self, audio: Wave) -> float:
        """Queue 16 kHz audio for the simulated microphone, and return when its first sample is spoken."""
        start = self._next_block_at + len(self._to_say) / MIC_RATE
        self._to_say = np.concatenate([self._to_say, audio])
        self.microphone.add(to_pcm(audio), MIC_RATE, start)
        return start

    async def send(self, kind: str, data: Any) -> str:
        message_id = str(next(self._ids))
        await self.connection.send_message(rtvi.message(kind, data, message_id))
        return message_id

    async def control(self, name: str, payload: dict[str, Any] | None = None) -> Any:
        """The result of a `client-message`."""
        asked = await self.send("client-message", {"t": name, "d": payload or {}})
        self._control_ids.add(asked)
        if not await self.wait(lambda: any(event.id == asked for event in self.events), _CONTROL_SECS):
            raise Refused(f"the agent did not answer {name}; see its log")
        answer = next(event for event in self.events if event.id == asked)
        if answer.type != "server-response":
            raise Refused(f"the agent refused a request ({answer.data['error']})")
        return answer.data["d"]

    async def send_audio(self, pcm: Pcm, sample_rate: int = MIC_RATE, channels: int = 1) -> None:
        await self.connection.send_audio(pcm, sample_rate, channels)

    def find(self, kind: str, after: float = 0.0) -> list[Event]:
        return [event for event in self.events if event.type == kind and event.time >= after]

    def failures(self, after: float) -> list[Event]:
        """Errors, and refusals of requests other than those of `control`, which raises them itself."""
        errors = [event for event in self.find("error", after) if not event.data.get("recovering")]
        return errors + [event for event in self.find("error-response", after) if event.id not in self._control_ids]

    @property
    def conversation(self) -> Conversation | None:
        """None if the client asked for no id, or the agent gives none."""
        match [event.data for event in self.find("bot-ready")]:
            case [{"conversation": {"id": str(conversation_id), "resumed": bool(is_resumed)}}, *_]:
                return Conversation(conversation_id, is_resumed)
        return None

    async def wait(self, condition: Callable[[], object], timeout_secs: float) -> bool:
        """Whether the condition came true in time. Raises if the agent hangs up first."""
        deadline = time.monotonic() + timeout_secs
        while not condition():
            self.connection.raise_if_closed()
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def hear_out(self, after: float, timeout_secs: float = 10, quiet_secs: float = 0.4) -> float | None:
        """Wait for the whole of the next reply. Returns when it first became audible, or None if it never did."""
        patience_secs = after + timeout_secs - time.monotonic()
        await self.wait(lambda: self.player.audible(after) or self.failures(after), patience_secs)
        await self.wait(lambda: not self.bot_is_busy and time.monotonic() > self.player.plays_until + quiet_secs, 600)
        return self.player.first_audible(after)

    @property
    def bot_is_busy(self) -> bool:
        for started, stopped in (
            ("bot-started-speaking", "bot-stopped-speaking"),
            ("bot-llm-started", "bot-llm-stopped"),
        ):
            kinds = (started, stopped, "bot-interrupted")
            if next((event.type for event in reversed(self.events) if event.type in kinds), None) == started:
                return True
        return False

    async def simulate_microphone(self) -> None:
        noise = np.random.default_rng(0)
        self._next_block_at = time.monotonic()
        while True:
            # A block is sent when its last sample has been spoken, as a real microphone would.
            block, self._to_say = self._to_say[:_BLOCK], self._to_say[_BLOCK:]
            start, self._next_block_at = self._next_block_at, self._next_block_at + _BLOCK / MIC_RATE
            await asyncio.sleep(self._next_block_at - time.monotonic())
            wave = np.pad(block, (0, _BLOCK - len(block))) + noise.normal(0, _NOISE_FLOOR, _BLOCK).astype(np.float32)
            await self.send_audio(to_pcm(wave + self.echo.hear(start, _BLOCK) if self.echo else wave))

    async def listen(self) -> None:
        async for arrival in self.connection.arrivals():
            if isinstance(arrival, dict):
                self.events.append(
                    Event(time.monotonic(), arrival.get("type", ""), arrival.get("data"), arrival.get("id"))
                )
                self.on_event(self.events[-1])
            else:
                self.on_audio(*arrival)

    def _record(self, pcm: Pcm, sample_rate: int) -> None:
        self.player.add(pcm, sample_rate, time.monotonic())


@asynccontextmanager
async def dial(url: str, simulate_microphone: bool = True, conversation_id: str | None = None) -> AsyncIterator[Caller]:
    """`conversation_id` is one to resume, `NEW_CONVERSATION`, or None to call as NVIDIA's clients do."""
    connection = SocketConnection(await open_socket(url, conversation_id))
    async with calling(connection, mask_url(url), simulate_microphone) as caller:
        yield caller


@asynccontextmanager
async def calling(connection: Connection, name: str, simulate_microphone: bool = True) -> AsyncIterator[Caller]:
    caller = Caller(connection)
    tasks = [asyncio.create_task(caller.listen())]
    try:
        if connection.speaks_rtvi:
            await caller.send("client-ready", {"version": rtvi.VERSION, "about": {"library": "rtvoice"}})
            await caller.wait(lambda: caller.find("bot-ready") or caller.find("error-response"), _READY_SECS)
            # An agent that refuses the version may still go on with its own.
            if not await caller.wait(lambda: caller.find("bot-ready"), _AFTER_REFUSAL_SECS):
                if refusals := caller.find("error-response"):
                    raise Refused(f"{name} refused the RTVI handshake ({refusals[0].data['error']})")
                raise UserError(f"{name} did not answer the RTVI handshake; check that it is a voice agent")
        if simulate_microphone:
            tasks.append(asyncio.create_task(caller.simulate_microphone()))
            await asyncio.sleep(0)  # its clock starts now
        yield caller
    finally:
        for task in tasks:
            task.cancel()
        await connection.close()
