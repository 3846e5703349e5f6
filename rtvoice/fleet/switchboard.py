"""The fleet's line. A caller whom the entrance has let in is put through to a replica, message for message."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from websockets import CloseCode, ConnectionClosed, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from rtvoice.config.endpoints import Endpoints
from rtvoice.errors import one_line
from rtvoice.fleet.relay import ReplicaEndpoint
from rtvoice.fleet.tls import create_client_context
from rtvoice.tasks import first_to_finish
from rtvoice.wire.line import Lines, Link
from rtvoice.wire.socket import Socket
from rtvoice.wire.socket_link import SocketLink
from rtvoice.wire.transport import CONVERSATION_PARAMETER, NEW_CONVERSATION

if TYPE_CHECKING:
    from rtvoice.fleet.application import Application

log = logging.getLogger(__name__)

_OPEN_SECS = 3
_LOST = CloseCode.INTERNAL_ERROR, "the agent was lost; call again"


class Switchboard(Lines):
    def __init__(self, application: Application) -> None:
        self.started = asyncio.Event()
        self.lost = 0
        self._application = application
        self._links: set[SocketLink] = set()
        self._early: set[SocketLink] = set()  # those that wait for the start

    @property
    def calls(self) -> int:
        """Without those that are closing, whose caller may already be dialling again."""
        return sum(link.is_open for link in self._links)

    @property
    def free(self) -> int:
        """Serve has no answer for "all are busy", only a queue. A replica that is stopping may still have its call."""
        replicas = self._application.replicas
        return max(0, min(replicas["running"], replicas["running"] + replicas["stopping"] - self.calls))

    async def carry(self, link: Link) -> bool:
        assert isinstance(link, SocketLink)
        if not self.started.is_set():  # like a single agent, it lets a caller wait while the models load
            with _among(self._early, link):
                await first_to_finish(self.started.wait(), link.wait_closed())
            if not link.is_open:
                return True
        if self.free:
            with _among(self._links, link):
                async with self._application.seat() as endpoint:
                    if endpoint:
                        await self._put_through(link, endpoint)
                        return True
        self.refused += 1
        return False

    async def close(self) -> None:
        for link in self._links:
            if link.is_open:
                link.note_ending("shutdown")
        await asyncio.gather(*(link.shut_down() for link in self._links | self._early))

    async def _put_through(self, link: SocketLink, endpoint: ReplicaEndpoint) -> None:
        url = Endpoints(host=endpoint.host, scheme="wss").websocket_url(endpoint.port)
        if link.requested_conversation_id is not None:  # it gets the outcome in `bot-ready`, but never resumes one
            url += f"?{CONVERSATION_PARAMETER}={NEW_CONVERSATION}"
        try:
            async with connect(
                url,
                ssl=create_client_context(endpoint.tls_key),
                additional_headers={"Authorization": f"Bearer {endpoint.token}"},
                proxy=None,
                compression=None,
                max_size=None,
                open_timeout=_OPEN_SECS,
                ping_interval=4,
                ping_timeout=16,
                close_timeout=1,
            ) as agent:
                for message in link.introduction(endpoint.token):
                    await agent.send(message)
                await first_to_finish(_to_agent(link.socket, agent), _to_caller(agent, link.socket))
                # The runtime reads the end reason from this code. A caller's own close code is never forwarded.
                await agent.close(CloseCode.GOING_AWAY if link.ending == "shutdown" else CloseCode.NORMAL_CLOSURE)
            ending = agent.close_code, agent.close_reason or ""
        except (OSError, WebSocketException) as error:
            ending = CloseCode.ABNORMAL_CLOSURE, one_line(error)
        if link.is_open and ending[0] == CloseCode.ABNORMAL_CLOSURE:
            log.warning("a call ended because its replica was lost")
            self.lost, ending = self.lost + 1, _LOST
        await link.socket.close(ending[0] or CloseCode.NORMAL_CLOSURE, ending[1])


@contextmanager
def _among(links: set[SocketLink], link: SocketLink) -> Iterator[None]:
    links.add(link)
    try:
        yield
    finally:
        links.remove(link)


async def _to_agent(caller: Socket, agent: ClientConnection) -> None:
    async for message in caller.messages():
        with suppress(ConnectionClosed):  # its last words may still be on their way to the caller
            await agent.send(message)


async def _to_caller(agent: ClientConnection, caller: Socket) -> None:
    with suppress(ConnectionClosed):
        async for message in agent:
            caller.write(message)
