"""TLS 1.3 between the gateway and a replica, authenticated by a pre-shared key that is new for each call."""

from __future__ import annotations

import ssl

_PSK_IDENTITY = "rtvoice"


def create_server_context(key: bytes) -> ssl.SSLContext:
    """It has no certificate, so a handshake without `key` fails."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0
    context.set_psk_server_callback(lambda identity: key)
    return context


def create_client_context(key: bytes) -> ssl.SSLContext:
    """It keeps CERT_REQUIRED and trusts no CA, so a server cannot offer a certificate instead of proving `key`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.set_psk_client_callback(lambda hint: (_PSK_IDENTITY, key))
    return context
