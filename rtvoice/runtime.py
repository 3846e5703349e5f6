"""Starts the rings, the workers and the listeners, connects calls to them, and takes it all down again."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rtvoice.agent import Agent
from rtvoice.builders import Bot
from rtvoice.call import Call
from rtvoice.config.endpoints import Endpoints
from rtvoice.config.needs import check_needs
from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.frames import new_id
from rtvoice.ipc.leftovers import sweep
from rtvoice.ipc.ring import Ring
from rtvoice.ipc.supervisor import Lost, Supervisor, WorkerSpec
from rtvoice.isolation import Isolation
from rtvoice.listeners import Listeners, announce, listening
from rtvoice.logs import configure_logging
from rtvoice.messages import (
    AbandonTool,
    AwaitHooks,
    Cancel,
    Generate,
    ListTools,
    Message,
    Request,
    Result,
    ToolResult,
    Worked,
)
from rtvoice.stages.vad import load_vad
from rtvoice.tasks import first_to_finish, join_tasks, run_until_signalled
from rtvoice.telemetry.prometheus import Prometheus
from rtvoice.telemetry.terminal import TurnLog
from rtvoice.telemetry.trace_file import TraceFile
from rtvoice.tool_tracker import ToolTracker
from rtvoice.tools.results import ABANDONED_RESULT
from rtvoice.wire.line import Line
from rtvoice.wire.transport import Transport
from rtvoice.workers.loop import serve

log = logging.getLogger(__name__)

_MIC_SAMPLES = 1 << 21  # two minutes
_SPEECH_SAMPLES = 1 << 19
_LAST_HOOK_SECS = 5
_CHORES = ("Prefill", "EndStream")  # they may succeed in a worker that dies of all real work


class Runtime:
    listeners: Listeners

    def __init__(self, config: Config, bot: Bot, mic_ring: Ring, speech_ring: Ring, requires_token: bool) -> None:
        self.agent = Agent(
            config, bot, asyncio.get_running_loop(), load_vad(config), (mic_ring, speech_ring), self._send
        )
        # A trial call shows a faulty pipeline before any download, and which workers the pipeline needs.
        proxies = Call(self.agent, Transport()).proxies
        self.agent.runs_tools = "tools" in proxies
        self._needed = {*proxies, *["tools"] * config.server.evaluation, *["hook"] * bool(config.call.on_end)}
        specs = _worker_specs(config, mic_ring, speech_ring)
        self.supervisor = Supervisor(
            {name: specs[name] for name in specs if name in self._needed}, Result, self._deliver
        )
        self._started = asyncio.Event()
        self._tools = ToolTracker(self.agent)
        self._has_killed_tool = False
        self._isolation = Isolation(self.agent, self.supervisor, self._tools, requires_token)
        self.agent.on_call_end = self._isolation.end_call
        self._prometheus = Prometheus(self._needed)
        self.agent.sinks += [TurnLog(), self._prometheus]

    @property
    def websocket_url(self) -> str:
        return self.listeners.websocket_url

    @property
    def page_url(self) -> str:
        return self.listeners.page_url

    async def start(self) -> None:
        self._open_sinks()
        self.supervisor.start()
        await self.supervisor.wait_until_ready()
        await first_to_finish(self._warm_up(), self.supervisor.watch())
        self._started.set()

    async def watch(self) -> None:
        """Raise when a worker is lost for good, and tell the client first."""
        try:
            await self.supervisor.watch()
        except UserError as error:
            self.agent.fail(str(error))
            raise

    async def finish(self) -> None:
        """Let running tools and hooks end. A signal that comes meanwhile does not cut that short."""
        self._isolation.cancel()
        await join_tasks([asyncio.create_task(self._finish_tools()), asyncio.create_task(self._finish_hooks())])

    def raise_if_tool_killed(self) -> None:
        if self._has_killed_tool:
            raise UserError("the agent stopped before a tool had finished; the log names it")

    async def _finish_tools(self) -> None:
        if self._tools.has_unfinished_tools:
            log.info("waiting for running tools before stopping")
            self._has_killed_tool = not await self._tools.drain_tools()

    async def _finish_hooks(self) -> None:
        if "hook" in self._needed and self._started.is_set():
            try:
                await asyncio.wait_for(self.agent.ask("hook", AwaitHooks(new_id())), _LAST_HOOK_SECS)
            except TimeoutError, UserError:
                log.warning("the agent stops before call.on_end has finished")

    def stop(self) -> None:
        self.supervisor.stop()
        for sink in self.agent.sinks:
            sink.close()
        if self.agent.audio_log:
            self.agent.audio_log.close()

    def metrics(self) -> tuple[bytes, str]:
        return self._prometheus.render()

    async def open_call(self, transport: Transport) -> Call:
        await self._started.wait()
        await self._isolation.begin_call(transport)
        try:
            return self.agent.open_call(transport)
        except Exception:  # in the user's own builders or constructors
            log.exception("the call's pipeline could not be built")
            raise

    def health(self) -> tuple[bool, dict[str, Any]]:
        return self._started.is_set() and self.supervisor.ready, {"workers": self.supervisor.health()}

    def _send(self, worker: str, request: Message) -> None:
        if isinstance(request, AbandonTool) and self.supervisor.withdraw(worker, lambda each: each.job == request.job):
            # A worker that is still loading would get both at once, and could start the tool before it read this.
            not_run = ToolResult(request.job, ABANDONED_RESULT, may_retry=True)
            asyncio.get_running_loop().call_soon(self._deliver, worker, not_run)
            return
        if worker == "tools":
            self._tools.record_request(request)
        self.supervisor.send(worker, request)

    def _open_sinks(self) -> None:
        server = self.agent.config.server
        if server.trace_file:
            path = Path(server.trace_file).expanduser()
            self.agent.sinks.append(TraceFile(path, lambda worker: self.supervisor.health()[worker]["pid"]))
        if server.otlp_endpoint:
            from rtvoice.telemetry.otel import OpenTelemetry  # an extra

            self.agent.sinks.append(OpenTelemetry(server.otlp_endpoint))

    async def _warm_up(self) -> None:
        agent = self.agent
        if agent.runs_tools:
            agent.offer_tools(await agent.ask("tools", ListTools(new_id())))
            agent.own_tools = agent.history.tools
        if "llm" in self._needed:
            # A real first token warms the cache, and shows now whatever would fail on the first turn.
            opening = Generate(new_id(), replace(agent.history.chat(user=agent.history.greeting), patient=True))
            await agent.ask("llm", opening)
            agent.send("llm", Cancel(opening.job))

    def _deliver(self, worker: str, result: Message | Lost) -> None:
        if isinstance(result, Worked):
            if result.outcome == "done" and result.kind not in _CHORES:
                self.supervisor.note_success(worker)
            for sink in self.agent.sinks:
                sink.job(worker, result)
            return
        if isinstance(result, Lost):
            self._prometheus.restarts.labels(worker).inc()
        if worker == "tools":
            self._tools.record_result(result)
        self.agent.deliver(worker, result)


def _worker_specs(config: Config, mic_ring: Ring, speech_ring: Ring) -> dict[str, WorkerSpec]:
    def spec(stage: str, niceness: int, *rings: Ring, optional: bool = False, own_group: bool = False) -> WorkerSpec:
        main = partial(serve, f"rtvoice.workers.{stage}", config, tuple(ring.name for ring in rings))
        # A tool has its own time limit.
        longest_secs = config.server.stall_secs + config.llm.function_call_timeout_secs * stage.startswith("tools")
        return WorkerSpec(main, Request, niceness, optional, longest_secs, own_group)

    # On few cores, the LLM's next words and its cache filling must give way to the first audio and the final
    # transcript, and all of them to the front. A tool at the LLM's priority would time out beside other programs.
    return {
        "stt": spec("stt.stage:SttStage", 2, mic_ring),
        "llm": spec("llm.stage:LlmStage", 14, mic_ring),
        "tts": spec("tts.stage:TtsStage", 2, speech_ring),
        "turn": spec("turn:TurnStage", 14, mic_ring, optional=True),
        "diar": spec("diar.stage:DiarStage", 14, mic_ring, optional=True),
        "tools": spec("tools.stage:ToolsStage", 2, own_group=True),
        "hook": spec("hook:HookStage", 14, own_group=True),
    }


@asynccontextmanager
async def running(config: Config, endpoints: Endpoints, bot: Bot | None = None) -> AsyncIterator[Runtime]:
    """An agent that is ready for calls. If it is cancelled and has to kill a tool, it raises `UserError`."""
    check_needs(config)
    sweep()
    runtime = None
    try:
        async with AsyncExitStack() as stack:
            mic_ring, speech_ring = (
                stack.enter_context(closing(Ring.create(size))) for size in (_MIC_SAMPLES, _SPEECH_SAMPLES)
            )
            runtime = Runtime(config, bot or Bot(), mic_ring, speech_ring, requires_token=bool(endpoints.token))
            stack.callback(runtime.stop)
            stack.push_async_callback(runtime.finish)
            # The ports open first, so that a busy one is reported before any download. They also close first.
            ports = listening(endpoints, config.transport, Line(runtime.open_call), runtime.health, runtime.metrics)
            runtime.listeners = await stack.enter_async_context(ports)
            await runtime.start()
            yield runtime
    except asyncio.CancelledError:
        if runtime:
            runtime.raise_if_tool_killed()
        raise


@asynccontextmanager
async def running_privately(config: Config) -> AsyncIterator[Runtime]:
    """For a caller in this process: on free ports, and by WebSocket whatever transport the config names.

    Other users can reach loopback, so it requires a random token. `websocket_url` carries it: never print that URL.
    """
    config = replace(config, transport=replace(config.transport, type="websocket"))
    token = secrets.token_urlsafe(24)
    async with running(config, Endpoints(websocket_port=0, http_port=0, given_token=token)) as runtime:
        url = f"{runtime.websocket_url}?token={token}"
        runtime.listeners = dataclasses.replace(runtime.listeners, websocket_url=url)
        yield runtime


def run(config: Config, bot: Bot | None = None) -> None:
    """Serve calls until a signal comes. Workers import the main module again, so use a `__main__` guard."""
    endpoints = Endpoints.from_environment(os.environ)

    async def answer_calls() -> None:
        async with running(config, endpoints, bot) as runtime:
            announce(endpoints, runtime.listeners)
            await first_to_finish(runtime.watch(), runtime.listeners.entrance.run())

    configure_logging(config.server, new_run=True)
    run_until_signalled(answer_calls())
