"""Where the agent listens and who may call it. NeMo Voice Agent's variables keep their names."""

from __future__ import annotations

import ipaddress
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from rtvoice.errors import UserError
from rtvoice.wire.access import Network, as_address, is_loopback


@dataclass(frozen=True)
class Endpoints:
    host: str = "127.0.0.1"
    websocket_port: int = 8765  # 0 takes any free port
    http_port: int = 7860
    public_host: str = ""
    public_url: str = ""  # the page's address on a proxy, ending in a slash
    scheme: str = "ws"
    allowed_origins: tuple[str, ...] = ()
    trusted_networks: tuple[Network, ...] = ()
    given_token: str = field(default="", repr=False)
    certificate: str = ""
    key: str = ""

    def __post_init__(self) -> None:
        behind_proxy = self.public_url or (self.public_host and not is_loopback(self.public_host))
        local = [ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")]
        if behind_proxy and any(address in network for address in local for network in self.trusted_networks):
            raise UserError(
                "RTVOICE_TRUSTED_NETWORKS includes loopback, where a proxy's callers arrive, so it would let "
                "anyone in; take loopback out of it"
            )
        if self.key and not self.certificate:
            raise UserError("RTVOICE_TLS_KEY is set without a certificate; set RTVOICE_TLS_CERT too")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Endpoints:
        given = {name: value.strip() for name, value in environment.items() if value.strip()}
        scheme = given.get("WEBSOCKET_SCHEME", cls.scheme).lower()
        if scheme not in ("ws", "wss"):
            raise UserError(f"WEBSOCKET_SCHEME is {scheme!r}; set it to ws or wss")
        public_url = _public_url(given.get("RTVOICE_PUBLIC_URL", ""))
        return cls(
            host=given.get("SERVER_HOST", cls.host),
            websocket_port=_port(given, "WEBSOCKET_PORT", cls.websocket_port),
            http_port=_port(given, "FASTAPI_PORT", cls.http_port),
            public_host=_host(public_url or given.get("SERVER_PUBLIC_HOST", "")),
            public_url=public_url,
            scheme="wss" if "RTVOICE_TLS_CERT" in given else scheme,
            allowed_origins=tuple(each.rstrip("/").lower() for each in _items(given, "PIPECAT_ALLOWED_ORIGINS")),
            trusted_networks=tuple(map(_network, _items(given, "RTVOICE_TRUSTED_NETWORKS"))),
            given_token=_token(given.get("RTVOICE_TOKEN", "")),
            certificate=given.get("RTVOICE_TLS_CERT", ""),
            key=given.get("RTVOICE_TLS_KEY", ""),
        )

    @property
    def is_exposed(self) -> bool:
        """A public name counts, because a proxy or a tunnel arrives on loopback."""
        return not is_loopback(self.host) or bool(self.public_host and not is_loopback(self.public_host))

    @cached_property
    def token(self) -> str:
        """Empty where none is needed."""
        return self.given_token or (secrets.token_urlsafe(24) if self.is_exposed or self.public_url else "")

    def page_url(self, port: int) -> str:
        return self.public_url or self.url("https" if self.certificate else "http", port)

    def websocket_url(self, port: int, reached_at: str = "") -> str:
        return self.public_url.replace("http", "ws", 1) or self.url(self.scheme, port, reached_at)

    def url(self, scheme: str, port: int, reached_at: str = "") -> str:
        """On all addresses and with no public name, only the client knows which of them it can reach."""
        on_all = (address := as_address(self.host)) and address.is_unspecified
        host = self.public_host or (reached_at or ("::1" if ":" in self.host else "127.0.0.1") if on_all else self.host)
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"

    def is_own_socket(self, url: str) -> bool:
        """Whether it leads to the agent that these endpoints describe, and so may be shown the token."""
        scheme, host, port, path = _place(url)
        own = _place(self.websocket_url(self.websocket_port))
        on_loopback = is_loopback(host) and port == self.websocket_port
        return on_loopback or ((scheme, host, port) == own[:3] and path.startswith(own[3]))


def _place(url: str) -> tuple[str, str, int, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "wss" else 80)
    return parts.scheme, parts.hostname or "", port, f"{parts.path.rstrip('/')}/"


def _items(given: Mapping[str, str], name: str) -> list[str]:
    return given.get(name, "").replace(",", " ").split()


def _port(given: Mapping[str, str], name: str, default: int) -> int:
    text = given.get(name, str(default))
    if not text.isdecimal() or int(text) > 65535:
        raise UserError(f"{name} is {text!r}; set it to a port number up to 65535")
    return int(text)


def _host(text: str) -> str:
    if not text or as_address(text):  # a bare IPv6 address is not a valid URL
        return text
    try:
        host = urlsplit(text if "//" in text else f"//{text}").hostname
    except ValueError:
        host = None
    if not host:
        raise UserError(f"SERVER_PUBLIC_HOST is {text!r}; set it to a host name or an address")
    return host


def _public_url(text: str) -> str:
    if text and not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", text):
        raise UserError("RTVOICE_PUBLIC_URL is not a page's address; write it like https://bot.example/voice")
    return text and f"{text.rstrip('/')}/"


def _network(text: str) -> Network:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise UserError(f"RTVOICE_TRUSTED_NETWORKS has {text!r}; list addresses or ranges like 10.1.0.0/16") from None


def _token(text: str) -> str:
    # Nothing slows down guessing, and it has to pass through URLs as it is.
    if text and not re.fullmatch(r"[A-Za-z0-9._~-]{16,}", text):
        raise UserError(
            "RTVOICE_TOKEN needs at least 16 letters, digits, dots, dashes or underscores, and nothing else; "
            "make one with: openssl rand -hex 24"
        )
    return text
