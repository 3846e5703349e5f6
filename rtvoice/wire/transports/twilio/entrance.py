"""Answers Twilio's webhook, and lets in the streams that it gave a ticket."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from contextlib import suppress
from typing import Any

from aiohttp import web
from websockets import CloseCode

from rtvoice.messages import CallerId
from rtvoice.wire.access import host_of
from rtvoice.wire.entrance import Entrance, Site
from rtvoice.wire.socket import Socket, upgraded
from rtvoice.wire.transports.twilio import events, tickets, webhook
from rtvoice.wire.transports.twilio.link import TwilioLink

log = logging.getLogger(__name__)

_START_SECS = 5  # for a stream to follow its webhook, and for a socket to show its ticket
_COMPLAINT_SECS = 60
_PHONE_ONLY = "This agent answers only the phone. To talk to it here, start it with --set transport.type=websocket"
_BAD_CHALLENGE = "the request's challenge is expired, used or not this agent's; the request may be a replay"
_NO_TICKET = f"this agent answers only the phone, and a stream must start with the parameters from /{webhook.PATH}"


class TwilioEntrance(Entrance):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._webhook = webhook.Webhook(site.public_url, os.environ)
        self._grants = tickets.GrantVerifier(site.access.token)
        self._promised: dict[str, float] = {}  # the calls whose streams are on their way, and until when
        self._quiet_until = 0.0

    def routes(self) -> list[web.RouteDef]:
        handler = self._ring if self._webhook.checks_signatures else self.site.access.guarded(self._ring)
        return [web.post(f"/{webhook.PATH}", handler)]

    def directions(self, request: web.Request) -> dict[str, Any]:
        raise web.HTTPForbidden(text=_PHONE_ONLY)

    def invitation(self, page_url: str, websocket_url: str) -> str:
        url = f"{page_url.rstrip('/')}/{webhook.PATH}"
        if self.site.public_url.startswith("https"):
            return f"set your Twilio number's voice webhook to POST {url}"
        return f"the webhook is POST {url}; for Twilio to reach it, set RTVOICE_PUBLIC_URL to an https address"

    async def answer_socket(self, request: web.Request) -> web.StreamResponse:
        access = self.site.access
        # The ticket stands in for the token. With no token it is no secret, so all the other rules apply.
        if not (access.token and access.allows_page(request)) and (refusal := access.refusal(request)) is not None:
            return refusal
        async with upgraded(request) as socket:
            start = await _read_start(socket)
            if start and (caller := self._grants.redeem_ticket(start.call_sid, start.custom_parameters)):
                self._promised.pop(caller.call_id, None)
                await TwilioLink(socket, start.stream_sid, caller).take(self.site.line)
            else:
                self._complain(_NO_TICKET)
                await socket.close(CloseCode.POLICY_VIOLATION, _NO_TICKET)
        return socket.upgrade

    async def _ring(self, request: web.Request) -> web.Response:
        signature = request.headers.get(webhook.SIGNATURE_HEADER, "")
        try:
            caller = self._webhook.read(await request.read(), request.raw_path.partition("?")[2], signature)
            grant = self._read_grant(request, caller)
        except webhook.Refused as refusal:
            self._complain(str(refusal))
            return web.Response(status=refusal.status, text=f"{refusal}\n")
        now = time.monotonic()
        self._promised = {call: end for call, end in self._promised.items() if now < end}
        if self.site.line.free <= len(self._promised.keys() - {caller.call_id}) or not self.site.is_ready():
            log.info("a call got the busy tone")
            self.site.line.refused += 1
            twiml = webhook.busy()
        elif grant is None:  # possibly a replay, so the line is not kept for it
            twiml = self._webhook.build_redirect(tickets.Grant.create(caller).sign("challenge", self.site.access.token))
        else:
            self._promised[caller.call_id] = now + _START_SECS
            ticket = grant.to_parameters(self.site.access.token)
            twiml = webhook.connect(self.site.websocket_url(host_of(request)), ticket)
        return web.Response(text=twiml, content_type=webhook.CONTENT_TYPE)

    def _read_grant(self, request: web.Request, caller: CallerId) -> tickets.Grant | None:
        """None for a signed request that has yet to be challenged."""
        if not self._webhook.checks_signatures:  # the access rules have let it in
            return tickets.Grant.create(caller)
        if (challenge := request.query.get(webhook.CHALLENGE_PARAMETER)) is None:
            return None
        if not (grant := self._grants.verify_grant(challenge, "challenge", caller)):
            raise webhook.Refused(403, _BAD_CHALLENGE)
        return grant

    def _complain(self, reason: str) -> None:
        """The caller hears only that something went wrong, so the log says what. Strangers must not fill it."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAINT_SECS
            log.warning("a call was refused: %s", reason)


async def _read_start(socket: Socket) -> events.Start | None:
    """It comes first, or after `connected`."""
    messages = socket.messages()
    with suppress(TimeoutError, StopAsyncIteration):
        async with asyncio.timeout(_START_SECS):
            event = events.parse(await anext(messages))
            if event and event.event == "connected":
                event = events.parse(await anext(messages))
            return event.start if event else None
    return None
