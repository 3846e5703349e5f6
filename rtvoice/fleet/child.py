"""A replica's runtime. Standard input brings its orders, and closes when the replica ends, however it does."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from contextlib import suppress

import msgspec
from websockets import CloseCode

from rtvoice.config.endpoints import Endpoints
from rtvoice.errors import UserError
from rtvoice.fleet.messages import Orders, Report
from rtvoice.logs import REDACTED_LOG_VARIABLE, configure_logging
from rtvoice.runtime import running
from rtvoice.tasks import first_to_finish, run_until_signalled
from rtvoice.wire.socket_link import SocketLink
from rtvoice.wire.transport import Transport

log = logging.getLogger("rtvoice.fleet.child")  # __name__ is "__main__"

_STDIN, _STDOUT, _STDERR = range(3)


def main() -> None:
    # Both pipes move to other descriptors, as the user's code may print.
    orders_pipe = os.fdopen(os.dup(_STDIN), "rb")
    report_pipe = os.fdopen(os.dup(_STDOUT), "wb", buffering=0)
    orders = msgspec.json.decode(orders_pipe.readline(), type=Orders)
    if orders.config.server.log_level != "DEBUG":
        _discard_unredacted_output()
    os.dup2(_STDERR, _STDOUT)

    def report(outcome: Report) -> None:
        with suppress(BrokenPipeError):
            report_pipe.write(msgspec.json.encode(outcome) + b"\n")

    async def answer_calls() -> None:
        async with running(
            orders.config, Endpoints(websocket_port=0, http_port=0, given_token=orders.token)
        ) as runtime:
            runtime.agent.before_call_end = note_gateway_shutdown
            report(Report(port=runtime.listeners.port))
            await runtime.watch()

    async def outlive_replica() -> None:
        reader = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), orders_pipe)
        await reader.read()

    try:
        configure_logging(orders.config.server)
        run_until_signalled(first_to_finish(answer_calls(), outlive_replica()))
    except UserError as error:
        report(Report(failure=str(error)))  # read only during the start, before any call
        log.error(
            "the runtime failed: %s", error, extra={"brief": f"the runtime failed: {str(error).partition(':')[0]}"}
        )
        sys.exit(1)
    except Exception:
        log.exception("the runtime failed")
        sys.exit(1)


def note_gateway_shutdown(transport: Transport) -> None:
    """The gateway closes with 1000 when the caller hangs up. Any other close code, or none, is a shutdown."""
    assert isinstance(transport, SocketLink)
    protocol = transport.socket.protocol
    is_closed_by_runtime = protocol.close_sent is not None and not protocol.close_rcvd_then_sent
    is_hang_up = protocol.close_rcvd is not None and protocol.close_rcvd.code == CloseCode.NORMAL_CLOSURE
    if not (is_closed_by_runtime or is_hang_up):
        transport.note_ending("shutdown")


def _discard_unredacted_output() -> None:
    """Ray stores a replica's stderr and forwards it to the driver, and any library or tool may print a caller's text.

    Ray's stream moves to descriptor 0, for redacted log records alone. Spawned workers inherit only descriptors 0 to 2,
    and 0 is the one that nothing else writes to.
    """
    os.dup2(_STDERR, _STDIN)
    os.environ[REDACTED_LOG_VARIABLE] = str(_STDIN)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), _STDERR)


if __name__ == "__main__":
    main()
