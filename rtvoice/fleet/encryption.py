"""Refuses a Ray cluster whose own traffic would cross a network unencrypted.

Ray carries the config, with its API keys, and each call's TLS key. Nothing else can deliver a key to a replica.
"""

from __future__ import annotations

import os
import socket
import ssl
from collections.abc import Iterable

from rtvoice.errors import UserError, one_line
from rtvoice.wire.access import is_loopback

_TLS_FILE_VARIABLES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
_TLS_HINT = f"set RAY_USE_TLS=1, {', '.join(_TLS_FILE_VARIABLES)} for `ray start` on every node and for this command"


def is_ray_tls_enabled() -> bool:
    return os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")  # the values that Ray accepts


def require_encryption(hosts: Iterable[str]) -> None:
    """A head on loopback accepts no remote node later, and one with TLS accepts none without it."""
    remote_hosts = [host for host in hosts if not is_loopback(host)]
    if remote_hosts and not is_ray_tls_enabled():
        raise UserError(
            f"the Ray node at {remote_hosts[0]} is not on loopback and Ray's TLS is off, "
            f"so API keys and tokens would cross the network unencrypted; {_TLS_HINT}"
        )


def load_ray_certificates() -> ssl.SSLContext:
    """A client context with this node's Ray credentials. Ray itself verifies the head's host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    certificate, key, authority = (os.environ.get(name, "") for name in _TLS_FILE_VARIABLES)
    try:
        context.load_cert_chain(certificate, key, password="")
        context.load_verify_locations(authority)
    except OSError as error:
        raise UserError(f"cannot load Ray's TLS files ({error.strerror}); {_TLS_HINT}") from None
    return context


def check_tls_handshake(connection: socket.socket, context: ssl.SSLContext) -> None:
    try:
        context.wrap_socket(connection).close()
    except OSError as error:
        raise UserError(f"the TLS handshake with the Ray head failed ({one_line(error)}); {_TLS_HINT}") from None
