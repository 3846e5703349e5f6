"""Tracks which tools may still be running, so that the tools worker is not killed in the middle of one."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress

from rtvoice.agent import Agent
from rtvoice.errors import UserError
from rtvoice.frames import new_id
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import JobFailed, ListTools, Message, RunTool, ToolResult

log = logging.getLogger(__name__)

_REPLY_MARGIN_SECS = 2  # beyond a tool's timeout, for the worker's answer


class ToolTracker:
    def __init__(self, agent: Agent) -> None:
        self.is_worker_used = False  # whether it may hold state of the current conversation
        self._agent = agent
        self._unfinished: dict[int, str] = {}  # tool names by job, including tools that ran past their timeout

    @property
    def has_unfinished_tools(self) -> bool:
        return bool(self._unfinished)

    def record_request(self, request: Message) -> None:
        """Call it with every request to the tools worker."""
        self.is_worker_used |= not isinstance(request, ListTools)
        if isinstance(request, RunTool):
            self._unfinished[request.job] = request.call.name

    def record_result(self, result: Message | Lost) -> None:
        """Call it with every result from the tools worker."""
        if isinstance(result, Lost):
            self._unfinished = {}  # a new dict: `drain_tools` still reports the old one
        elif isinstance(result, JobFailed) or (isinstance(result, ToolResult) and not result.still_running):
            self._unfinished.pop(result.job, None)

    async def drain_tools(self) -> bool:
        """Call it before the worker is killed. Returns whether all tools finished in time, and logs the others."""
        unfinished, timeout_secs = self._unfinished, self._agent.config.llm.function_call_timeout_secs
        with suppress(TimeoutError, UserError):  # UserError: the worker died
            async with asyncio.timeout(timeout_secs + _REPLY_MARGIN_SECS):
                await self._agent.ask("tools", ListTools(new_id()))  # answered once every started tool has finished
            unfinished.clear()
        self._unfinished = {}
        for name in sorted(set(unfinished.values())):
            log.error(
                "the tool %s is killed with no result (llm.function_call_timeout_secs=%g); its work may be incomplete",
                name,
                timeout_secs,
            )
        return not unfinished
