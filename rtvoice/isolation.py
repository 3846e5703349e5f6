"""Decides whether a call resumes the agent's one conversation, and otherwise clears all that it left behind."""

from __future__ import annotations

import asyncio
import hmac
import secrets

from rtvoice.agent import Agent
from rtvoice.frames import new_id
from rtvoice.ipc.supervisor import Lost, Supervisor
from rtvoice.messages import Prefill
from rtvoice.tool_tracker import ToolTracker
from rtvoice.wire.transport import Conversation, Transport


class Isolation:
    """Tools can keep state anywhere in their process, so a worker that has served a conversation is replaced whole.

    That is also why only one conversation is kept: its history would be wrong without the state of its tools.
    """

    def __init__(self, agent: Agent, supervisor: Supervisor, tools: ToolTracker, requires_token: bool) -> None:
        self._agent = agent
        self._supervisor = supervisor
        self._tools = tools
        self._allows_sharing = agent.config.server.evaluation or not requires_token
        self._conversation_id: str | None = None  # None while there is nothing to resume
        self._is_shared = False  # whether every client without an id continues it
        self._transport = Transport()
        self._clearing: asyncio.Task[None] | None = None

    async def begin_call(self, transport: Transport) -> None:
        """Set `transport.conversation`. Returns once the agent holds nothing of any other conversation."""
        is_resumed = self._can_resume(transport.requested_conversation_id)
        if not is_resumed:
            self._end_conversation()
        if self._clearing and not self._clearing.done():
            await asyncio.shield(self._clearing)
        if self._conversation_id is None:
            self._conversation_id = secrets.token_hex(16)
            self._is_shared = self._allows_sharing and transport.requested_conversation_id is None
        self._transport = transport
        transport.conversation = Conversation(self._conversation_id, is_resumed)

    def end_call(self) -> None:
        """A conversation that no client can resume is cleared now, so that the next caller does not wait for that."""
        has_owner = self._is_shared or self._transport.requested_conversation_id is not None
        if self._agent.config.isolates_calls or not has_owner:
            self._end_conversation()

    def cancel(self) -> None:
        if self._clearing:
            self._clearing.cancel()

    def _can_resume(self, requested_id: str | None) -> bool:
        if self._conversation_id is None:
            return False
        if requested_id is None:
            return self._is_shared
        return requested_id.isascii() and hmac.compare_digest(requested_id, self._conversation_id)

    def _end_conversation(self) -> None:
        if self._conversation_id is not None:
            self._conversation_id = None
            self._clearing = asyncio.create_task(self._clear())

    async def _clear(self) -> None:
        agent = self._agent
        await agent.controls.abandon()
        if self._tools.is_worker_used:
            await self._tools.drain_tools()
            self._tools.is_worker_used = False
            self._supervisor.renew("tools")
            agent.desk.settle(Lost("the conversation ended"))  # a killed tool sends no result
        agent.forget_caller()
        # The LLM's cache may hold a replaced system prompt, or be unable to rewind to this one.
        agent.send("llm", Prefill(new_id(), agent.history.chat(user=agent.history.greeting), spare_time=True))
