"""Opens the socket to an agent, with its token, and explains a failure without showing the token."""

from __future__ import annotations

import os
import ssl
from typing import Literal
from urllib.parse import parse_qs, urlencode, urlsplit

from websockets import InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from rtvoice.config.endpoints import Endpoints
from rtvoice.config.masking import mask_url
from rtvoice.errors import UserError, escape_line, one_line
from rtvoice.wire.access import is_loopback
from rtvoice.wire.transport import CONVERSATION_PARAMETER


async def open_socket(url: str, conversation_id: str | None = None) -> ClientConnection:
    tokens: list[str] = []
    try:
        parts = urlsplit(url)
        tokens = parse_qs(parts.query).get("token", [])
        if not tokens and os.environ.get("RTVOICE_TOKEN"):
            own = Endpoints.from_environment(os.environ)
            if own.given_token and own.is_own_socket(url):
                # In the query, which a redirect leaves behind. A header might follow it.
                tokens, url = [own.given_token], _add_parameter(url, "token", own.given_token)
        if conversation_id is not None and CONVERSATION_PARAMETER not in parse_qs(parts.query):
            url = _add_parameter(url, CONVERSATION_PARAMETER, conversation_id)
        # A proxy from the environment would see the token, and cannot reach this machine's loopback.
        proxy: Literal[True] | None = None if is_loopback(parts.hostname or "") else True
        return await connect(url, compression=None, close_timeout=1, proxy=proxy)
    except (OSError, WebSocketException, ValueError) as error:
        reason = _explain(error).replace(url, mask_url(url))
        for token in tokens:
            reason = reason.replace(token, "***")
        raise UserError(f"cannot connect to {mask_url(url)} {reason[:500]}") from None


def _add_parameter(url: str, name: str, value: str) -> str:
    parts = urlsplit(url)
    return parts._replace(query=f"{parts.query}&{urlencode({name: value})}".lstrip("&")).geturl()


def _explain(error: Exception) -> str:
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        body = bytes(error.response.body or b"").decode(errors="replace")
        return f"(HTTP {error.response.status_code}): {escape_line(body)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"({error.verify_message}); to trust your own certificate, set SSL_CERT_FILE to its path"
    return f"({one_line(error)}); start the agent, and give its ws:// or wss:// address"
