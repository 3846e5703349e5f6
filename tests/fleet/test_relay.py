"""The path from the gateway to a runtime, in this process and without Ray."""

import asyncio
import dataclasses
import ssl
from collections import Counter
from contextlib import aclosing, asynccontextmanager, closing
from types import SimpleNamespace

import pytest
from websockets.asyncio.client import connect

from rtvoice.client.caller import dial
from rtvoice.config.endpoints import Endpoints
from rtvoice.config.loading import load_config
from rtvoice.fleet.relay import relay_call
from rtvoice.fleet.switchboard import Switchboard
from rtvoice.fleet.tls import create_client_context
from rtvoice.listeners import listening
from rtvoice.runtime import running
from tests.support.agents import ask
from tests.support.backends import SCRIPTED
from tests.support.listeners import TOKEN

HOST = "127.0.0.1"


@asynccontextmanager
async def start_recording_proxy(port, captured):
    """Yields its own port, and appends the bytes of both directions to `captured`."""

    async def copy_stream(reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                captured.extend(data)
                writer.write(data)

    async def handle_connection(reader, writer):
        upstream = await asyncio.open_connection(HOST, port)
        await asyncio.gather(copy_stream(reader, upstream[1]), copy_stream(upstream[0], writer), return_exceptions=True)

    with closing(await asyncio.start_server(handle_connection, HOST, 0)) as server:
        yield server.sockets[0].getsockname()[1]


@asynccontextmanager
async def start_relay(runtime_port):
    async with aclosing(relay_call(HOST, runtime_port, TOKEN)) as relay:
        endpoint = await anext(relay)
        relaying = asyncio.ensure_future(anext(relay, None))
        try:
            yield endpoint
        finally:
            relaying.cancel()
            await asyncio.wait([relaying])


@asynccontextmanager
async def start_gateway():
    """Yields the URL of a gateway with one replica, and the bytes that pass between the two."""
    config, captured = load_config("default", [*SCRIPTED, "server.isolate_calls=true"]), bytearray()

    @asynccontextmanager
    async def acquire_replica():
        async with (
            start_relay(runtime.listeners.port) as endpoint,
            start_recording_proxy(endpoint.port, captured) as port,
        ):
            yield dataclasses.replace(endpoint, port=port)

    switchboard = Switchboard(SimpleNamespace(replicas=Counter(running=1), seat=acquire_replica))
    switchboard.started.set()
    endpoints = Endpoints(websocket_port=0, http_port=0)
    async with (
        running(config, dataclasses.replace(endpoints, given_token=TOKEN)) as runtime,
        listening(endpoints, config.transport, switchboard, runtime.health, runtime.metrics) as gateway,
    ):
        yield gateway.websocket_url, captured


async def test_silent_client_is_dropped_and_frees_the_replica(monkeypatch):
    async with start_gateway() as (url, _):
        with monkeypatch.context() as patch:
            patch.setattr("rtvoice.call._FIRST_INPUT_TIMEOUT_SECS", 0.05)
            async with connect(url) as silent_client, asyncio.timeout(30):
                assert b"sent no audio" in b"".join([message async for message in silent_client])
        async with dial(url) as caller:
            assert caller.find("bot-ready")


async def test_token_and_conversation_are_encrypted_between_gateway_and_replica():
    async with start_gateway() as (url, captured), dial(url) as caller:
        assert await ask(caller, "say Confidential.") == "Confidential."
    assert len(captured) > 6400  # the reply's audio
    for plaintext in (TOKEN, "Confidential", "bot-ready"):
        assert plaintext.encode() not in captured


async def test_client_without_the_key_is_rejected_and_does_not_consume_the_port():
    def send_greeting(reader, writer):
        writer.write(b"runtime\n")
        writer.close()

    with closing(await asyncio.start_server(send_greeting, HOST, 0)) as runtime:
        async with start_relay(runtime.sockets[0].getsockname()[1]) as endpoint:
            with pytest.raises(OSError):
                await asyncio.open_connection(HOST, endpoint.port, ssl=create_client_context(bytes(32)))
            context = create_client_context(endpoint.tls_key)
            reader, writer = await asyncio.open_connection(HOST, endpoint.port, ssl=context)
            with closing(writer):
                assert await reader.readline() == b"runtime\n"


async def test_server_with_a_certificate_instead_of_the_key_is_rejected(ray_tls_variables):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ray_tls_variables["RAY_TLS_SERVER_CERT"], ray_tls_variables["RAY_TLS_SERVER_KEY"])
    server = await asyncio.start_server(lambda _, writer: writer.close(), HOST, 0, ssl=context)
    with closing(server), pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=create_client_context(bytes(32)))
