"""What Ray Serve runs many of: the keeper of one runtime, which relays one call at a time to it."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import ray
from ray import serve

from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.fleet.messages import Orders, Report
from rtvoice.fleet.relay import ReplicaEndpoint, relay_call
from rtvoice.wire.access import is_loopback

_STOP_SECS = 10  # beyond the time that tools may take


def get_stop_timeout_secs(config: Config) -> float:
    """How long a stopping runtime has for its running tools and `call.on_end`, before it is killed."""
    return _STOP_SECS + 2 * config.llm.function_call_timeout_secs


@dataclass(frozen=True)
class Sealed:
    """Keeps the config's keys out of whatever Ray prints about a deployment's arguments."""

    config: Config = field(repr=False)


class Replica:
    def __init__(self, sealed: Sealed) -> None:
        config = sealed.config
        self._host: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        if is_loopback(self._host):
            _stay_on(self._host)
        name = serve.get_replica_context().replica_id.unique_id
        config.server.log_file = _own(config.server.log_file, name)
        config.server.trace_file = _own(config.server.trace_file, name)
        self._token = secrets.token_urlsafe(24)
        self._stop_secs = get_stop_timeout_secs(config)
        self._is_stopping = False
        # In a session of its own, so that it can clean up when Ray kills the replica's process group.
        command = [sys.executable, "-P", "-m", "rtvoice.fleet.child"]
        self._runtime = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._runtime.stdin and self._runtime.stdout
        self._runtime.stdin.write(msgspec.json.encode(Orders(config, self._token)) + b"\n")
        self._runtime.stdin.flush()
        line = self._runtime.stdout.readline()
        report = msgspec.json.decode(line or b"{}", type=Report)
        if not report.port:
            hint = "server.log_level=DEBUG shows its output"
            reason = report.failure or f"a runtime exited with status {self._runtime.wait()}; {hint}"
            raise UserError(" ".join(reason.split()))  # the gateway finds this line in Serve's traceback
        self._port = report.port
        threading.Thread(target=self._exit_with_runtime, daemon=True).start()

    async def take_call(self) -> AsyncIterator[ReplicaEndpoint]:
        """It lasts exactly as long as the connection, so Serve's count of requests is a count of calls."""
        async with aclosing(relay_call(self._host, self._port, self._token)) as endpoints:
            async for endpoint in endpoints:
                yield endpoint

    async def check_health(self) -> None:
        """Any answer will do. A runtime replaces its own workers, and exits when it cannot."""
        async with aiohttp.ClientSession() as http, http.get(f"http://127.0.0.1:{self._port}/health"):
            pass

    def __del__(self) -> None:
        """Serve calls this once the last call has ended."""
        self._is_stopping = True
        with suppress(subprocess.TimeoutExpired):
            assert self._runtime.stdin
            self._runtime.stdin.close()
            self._runtime.wait(self._stop_secs)
        self._runtime.kill()

    def _exit_with_runtime(self) -> None:
        """Serve sends no more calls to a dead replica, but would to a sick one until three checks have failed."""
        self._runtime.wait()
        if not self._is_stopping:
            os._exit(1)


def _stay_on(host: str) -> None:
    """After the constructor, Serve opens a port for each replica on all addresses, even if Ray is on loopback."""
    module: Any = ray.serve._private.replica
    bind, address = module.add_port_to_grpc_server, f"[{host}]:0" if ":" in host else f"{host}:0"
    module.add_port_to_grpc_server = lambda server, everywhere: bind(server, address)


def _own(path: str | None, name: str) -> str | None:
    return path and str(Path(path).with_stem(f"{Path(path).stem}.{name}"))
