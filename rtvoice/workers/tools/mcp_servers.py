"""Mounts the tools of an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from rtvoice.config.masking import mask_url
from rtvoice.config.schema import McpServer
from rtvoice.errors import UserError, one_line, with_type
from rtvoice.messages import ToolSpec
from rtvoice.tools.api import CallContext
from rtvoice.workers.tools.functions import OutcomeUnknownError, Tool

if TYPE_CHECKING:
    from mcp import Client

log = logging.getLogger(__name__)

_START_SECS = 120  # a launcher such as npx may have to download the server


class McpConnection:
    """It stays open between calls. Once it is lost, the next call starts or dials the server again."""

    def __init__(self, server: McpServer, folder: str | None) -> None:
        from mcp import StdioServerParameters

        program, *arguments = server.command or [""]
        self._url, self._name = server.url, program or mask_url(str(server.url), path=True)
        self._target = server.url or StdioServerParameters(command=program, args=arguments, env=server.env, cwd=folder)
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[tuple[Client, list[ToolSpec]]]
        self._loop = asyncio.new_event_loop()  # not that of the async tools, which may block
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def list_tools(self) -> list[Tool]:
        _, specs = self._run_coroutine(self._open())
        return [Tool(spec, partial(self._prepare_call, spec)) for spec in specs]

    def _prepare_call(self, spec: ToolSpec, arguments: dict[str, Any], context: CallContext) -> Callable[[], Any]:
        """Reconnecting can outlast the call's timeout, so it is done before the call counts as started."""
        client, _ = self._run_coroutine(self._open())
        return lambda: self._run_coroutine(self._call(client, spec, arguments))

    def _run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _open(self) -> tuple[Client, list[ToolSpec]]:
        if self._holder is None or self._holder.done() or self._holder.cancelling():
            self._opened = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._opened))
        return await self._opened

    async def _hold(self, opened: asyncio.Future[tuple[Client, list[ToolSpec]]]) -> None:
        """The SDK wants one task to open and close a client."""
        from mcp import Client

        try:
            async with asyncio.timeout(_START_SECS) as starting, Client(self._target) as client:
                opened.set_result((client, await _list_tools(client)))
                starting.reschedule(None)
                await asyncio.Event().wait()
        except Exception as error:
            if not opened.done():
                opened.set_exception(self._unusable(error))

    def _unusable(self, error: Exception) -> UserError:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        reason = one_line(error).replace(self._url or self._name, self._name)
        return UserError(f"cannot use the MCP server {self._name} ({reason}); check it in tools.mcp_servers")

    async def _call(self, client: Client, spec: ToolSpec, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

        holder = self._holder
        try:
            result = await client.call_tool(spec.name, arguments)
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            if not holder or code not in (CONNECTION_CLOSED, INVALID_REQUEST):  # the second: a forgotten session
                if spec.read_only or code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                    raise
                # Such as a proxy's 504, or a result that fails its schema: the tool may have acted.
                log.warning("the call of the MCP tool %s failed with %s", spec.name, type(error).__name__)
                raise OutcomeUnknownError(with_type(error)) from None
            holder.cancel()
            log.warning("the MCP server %s was lost; its next call connects again", self._name)
            reason = "the connection to the tool's server was lost"
            if spec.read_only:
                raise ConnectionError(f"{reason}; call it again") from None
            raise OutcomeUnknownError(reason) from None
        text = "\n".join(part.text for part in result.content if part.type == "text")
        if result.is_error:
            raise RuntimeError(text)
        return text or result.structured_content


async def _list_tools(client: Client) -> list[ToolSpec]:
    specs, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor)
        for each in page.tools:
            read_only = bool(each.annotations and each.annotations.read_only_hint)
            specs.append(ToolSpec(each.name, each.description or "", each.input_schema, read_only))
        if not (cursor := page.next_cursor):
            return specs
