"""Starts a private Ray, or joins one that is running."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

from rtvoice.errors import UserError, one_line
from rtvoice.fleet.encryption import check_tls_handshake, is_ray_tls_enabled, load_ray_certificates, require_encryption

_OBJECT_STORE_BYTES = 80 << 20  # about Ray's least. Audio does not pass through it, and the default is 30% of memory


def without_dashboard() -> AbstractContextManager[object]:
    """Ray starts that process even with the dashboard and statistics off, and it asks three clouds for metadata."""
    return patch("ray._private.services.start_api_server", return_value=(None, None))


@contextmanager
def joined(address: str | None) -> Iterator[None]:
    """Enter it on the main thread: a private Ray dies with the thread that started it."""
    tls_context = load_ray_certificates() if is_ray_tls_enabled() else None
    if address:
        _check_address(address, tls_context)
    else:
        # Or any user of this machine could run code in it, and read the config's keys.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # stay on loopback, whatever the environment says
        os.environ.setdefault("PYTHONWARNINGS", "ignore:This API is deprecated")  # Serve, of its own use of Ray
    import ray  # after those
    from ray import serve

    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    try:
        if address:
            try:
                ray.init(address, logging_level=logging.WARNING)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise UserError(
                    f"cannot join the Ray cluster at {address} ({one_line(error)[:300]}); run this on one of its nodes"
                ) from None
            require_encryption(node["NodeManagerAddress"] for node in ray.nodes())  # type: ignore[no-untyped-call]
        else:
            with without_dashboard():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    resources={"TPU": 0},  # what looks like one is looked up in Google's metadata
                    logging_level=logging.WARNING,
                    _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
                )
            serve.start(proxy_location="Disabled", logging_config={"log_level": "WARNING"})
        yield
    finally:
        ray.shutdown()


def _check_address(address: str, tls_context: ssl.SSLContext | None) -> None:
    """Ray would keep trying a wrong address, or a head without TLS, for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        require_encryption([parts.hostname])
        with socket.create_connection((parts.hostname, parts.port), timeout=5) as connection:
            if tls_context:
                check_tls_handshake(connection, tls_context)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot reach a Ray cluster at {address} ({one_line(error)}); give its head's HOST:PORT, or auto"
        ) from None
