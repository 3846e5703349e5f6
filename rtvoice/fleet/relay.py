"""A replica's end of one call: it terminates the gateway's TLS, and copies bytes to and from the runtime."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from rtvoice.fleet.tls import create_server_context
from rtvoice.tasks import first_to_finish

_CONNECT_SECS = 3

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class ReplicaEndpoint:
    """A port that accepts one connection. It reaches the gateway through Ray, which is on loopback or uses TLS."""

    host: str
    port: int
    tls_key: bytes = field(repr=False)
    token: str = field(repr=False)  # the runtime's


async def relay_call(host: str, runtime_port: int, token: str) -> AsyncGenerator[ReplicaEndpoint]:
    """Yield the endpoint to connect to, then relay that connection until it closes."""
    arrived: asyncio.Future[Stream] = asyncio.get_running_loop().create_future()
    key = secrets.token_bytes(32)

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.close() if arrived.done() else arrived.set_result((reader, writer))

    with closing(await asyncio.start_server(accept_connection, host, 0, ssl=create_server_context(key))) as server:
        yield ReplicaEndpoint(host, server.sockets[0].getsockname()[1], key, token)
        gateway = await asyncio.wait_for(arrived, _CONNECT_SECS)
    with closing(gateway[1]):
        runtime = await asyncio.open_connection("127.0.0.1", runtime_port)
        with closing(runtime[1]):
            await first_to_finish(_copy(gateway, runtime), _copy(runtime, gateway))


async def _copy(source: Stream, sink: Stream) -> None:
    with suppress(OSError):
        while data := await source[0].read(1 << 16):
            sink[1].write(data)
            await sink[1].drain()
