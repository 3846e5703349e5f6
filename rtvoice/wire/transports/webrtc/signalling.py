"""The HTTP requests that set a WebRTC call up, as Pipecat's small-webrtc-transport makes them."""

from __future__ import annotations

import asyncio
import logging
import secrets
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from aioice.ice import get_host_addresses
from aiortc import RTCIceServer
from aiortc.sdp import SessionDescription, candidate_from_sdp

from rtvoice.errors import one_line
from rtvoice.wire.access import is_loopback
from rtvoice.wire.entrance import Site
from rtvoice.wire.transport import CONVERSATION_PARAMETER
from rtvoice.wire.transports.webrtc.link import BUSY, PeerLink
from rtvoice.wire.transports.websocket import WebSocketEntrance

log = logging.getLogger(__name__)

_MOST_WAITING = 4  # offers that have not connected yet
_MOST_SECTIONS = 8


class _Offer(msgspec.Struct):
    sdp: Annotated[str, msgspec.Meta(max_length=1 << 16)]
    type: Literal["offer"]
    pc_id: str | None = None
    restart_pc: bool | None = None


class _Candidate(msgspec.Struct):
    candidate: Annotated[str, msgspec.Meta(max_length=1024)] | None


class _Trickle(msgspec.Struct):
    pc_id: str
    candidates: Annotated[list[_Candidate], msgspec.Meta(max_length=256)]


class WebRtcEntrance(WebSocketEntrance):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._ice_servers = msgspec.to_builtins(site.config.webrtc.ice_servers)
        self._links: dict[PeerLink, asyncio.Task[None]] = {}

    def routes(self) -> list[web.RouteDef]:
        guarded = self.site.access.guarded
        routes = [web.post("/start", guarded(self._start))]
        for path in ("/api/offer", "/sessions/{session}/api/offer"):
            routes += [web.post(path, guarded(self._answer)), web.patch(path, guarded(self._trickle))]
        return routes

    def directions(self, request: web.Request) -> dict[str, Any]:
        """Only for a client that asks: Pipecat's WebSocket client fails on a key that it does not know."""
        asks = request.query.get("transport") == "webrtc"
        return super().directions(request) | (self._ice_config() if asks else {})

    async def close(self) -> None:
        await super().close()
        for link in self._links:
            link.abort()
        await asyncio.gather(*self._links.values())

    def _ice_config(self) -> dict[str, Any]:
        return {"iceConfig": {"iceServers": self._ice_servers}}

    async def _start(self, request: web.Request) -> web.Response:
        """The client builds the offer's path from the id, which means nothing here."""
        if self.site.line.is_busy:
            raise _problem(web.HTTPConflict, BUSY)
        return web.json_response({"sessionId": secrets.token_hex(16), **self._ice_config()})

    async def _answer(self, request: web.Request) -> web.Response:
        addresses = self._addresses(request)
        offer = await _read(request, _Offer)
        _check_sdp(offer.sdp)
        known = self._find(offer.pc_id)
        if self.site.line.is_busy and not (known and known.is_open):
            raise _problem(web.HTTPConflict, BUSY)  # the client would try a 5xx again, and never say why
        # A restart keeps the id, because the client's new candidates may come before it has read the answer.
        pc_id = known.pc_id if known else secrets.token_hex(16)
        link = known if known and not offer.restart_pc else self._add_link(pc_id, addresses)
        if link is not known:
            link.requested_conversation_id = request.query.get(CONVERSATION_PARAMETER)
        try:
            sdp = await link.answer(offer.sdp)
        except Exception as error:  # aiortc checks little, and fails with whatever comes of that
            if link is not known:
                link.abort()
            raise _problem(web.HTTPBadRequest, f"The offer cannot be answered ({one_line(error)[:200]}).") from None
        if known and known is not link:
            link.take_over(known)
        return web.json_response({"sdp": sdp, "type": "answer", "pc_id": pc_id})

    async def _trickle(self, request: web.Request) -> web.Response:
        trickle = await _read(request, _Trickle)
        if not (link := self._find(trickle.pc_id)):
            raise _problem(web.HTTPNotFound, "No connection has this pc_id. Send a new offer.")
        try:
            candidates = [candidate_from_sdp(each.candidate) for each in trickle.candidates if each.candidate]
        except AssertionError, ValueError, IndexError:
            raise _problem(web.HTTPBadRequest, "A candidate is malformed. Send it as the browser gave it.") from None
        for candidate in candidates:
            await link.peer.ice.addRemoteCandidate(candidate)
        return web.json_response({"status": "success"})

    def _find(self, pc_id: str | None) -> PeerLink | None:
        return next((link for link in reversed(self._links) if link.pc_id == pc_id and not link.is_over), None)

    def _add_link(self, pc_id: str, addresses: list[str]) -> PeerLink:
        waiting = [link for link in self._links if not (link.is_open or link.is_over)]
        for link in waiting[: 1 - _MOST_WAITING]:
            link.abort()
        link = PeerLink(pc_id, addresses, [RTCIceServer(**server) for server in self._ice_servers])
        self._links[link] = asyncio.create_task(self._serve(link))
        return link

    async def _serve(self, link: PeerLink) -> None:
        try:
            await link.take(self.site.line)
        except Exception:  # no request is left to report it
            log.exception("a WebRTC call failed")
        finally:
            del self._links[link]

    def _addresses(self, request: web.Request) -> list[str]:
        """The one that the client has reached. A proxy on this machine hides which that is, so then all of them."""
        address = str(request.get_extra_info("sockname", ["127.0.0.1"])[0]).removeprefix("::ffff:")
        if not is_loopback(address):
            return [address]
        public_host = self.site.access.public_host
        is_proxied = public_host and not is_loopback(public_host)
        others = get_host_addresses(use_ipv4=True, use_ipv6=True) if is_proxied else []
        return [*others, "127.0.0.1"]  # not ::1, which a browser reaches only if the machine has an IPv6 network


async def _read[Body](request: web.Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _problem(web.HTTPBadRequest, f"The body is not the JSON that is expected ({error}).") from None


def _check_sdp(sdp: str) -> None:
    try:
        sections = SessionDescription.parse(sdp).media
    except Exception:  # as above
        raise _problem(web.HTTPBadRequest, "The offer's sdp is malformed. Send it as the browser gave it.") from None
    audio = next((section.rtp.codecs for section in sections if section.kind == "audio"), [])
    has_channel = any(section.kind == "application" for section in sections)
    if not (has_channel and any(codec.name.lower() == "opus" for codec in audio) and len(sections) <= _MOST_SECTIONS):
        remedy = f"The offer needs Opus audio and a data channel, in at most {_MOST_SECTIONS} media sections."
        raise _problem(web.HTTPBadRequest, remedy)
    if not all(section.dtls and section.dtls.fingerprints for section in sections if section.port):
        raise _problem(web.HTTPBadRequest, "The offer needs a DTLS fingerprint and a setup attribute.")


def _problem(kind: type[web.HTTPClientError], detail: str) -> web.HTTPClientError:
    return kind(text=msgspec.json.encode({"detail": detail}).decode(), content_type="application/json")
