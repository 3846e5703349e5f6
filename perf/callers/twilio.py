"""A caller that does what Twilio does: it posts to the webhook, follows the TwiML, and speaks Media Streams."""

import asyncio
import base64
import itertools
import json
import secrets
import time
from collections import deque
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit
from xml.etree import ElementTree

import aiohttp
import numpy as np
from twilio.request_validator import RequestValidator
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from rtvoice.client.caller import calling
from rtvoice.client.connection import SocketConnection
from rtvoice.errors import UserError
from rtvoice.resampler import Resampler
from rtvoice.wire.transports.twilio import mulaw

NUMBER, OWN_NUMBER = "+12025550101", "+12025550199"
_ACCOUNT = "AC" + "0" * 32
_FRAME = 160  # 20 ms


class Busy(UserError):
    """The webhook rejected the call."""


async def ring(page_url, number=NUMBER, auth_token="", public_url="", call_sid="", token=""):
    """Post to the webhook, signed for `public_url` if there is an auth token. Returns the call's `start`.

    `token` is the agent's own, for one that has no public URL.
    """
    call_sid = call_sid or f"CA{secrets.token_hex(16)}"
    form = {"AccountSid": _ACCOUNT, "CallSid": call_sid, "From": number, "To": OWN_NUMBER, "Direction": "inbound"}

    async def post_form(query):
        signed_url = f"{(public_url or page_url).rstrip('/')}/twiml{query}"
        signature = RequestValidator(auth_token).compute_signature(signed_url, form)
        headers = {"X-Twilio-Signature": signature} if auth_token else {}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        url = f"{page_url.rstrip('/')}/twiml{query}"
        async with aiohttp.request("POST", url, data=form, headers=headers) as response:
            if response.status != 200:
                raise UserError(f"the webhook answered {response.status}: {await response.text()}")
            return ElementTree.fromstring(await response.read())

    twiml = await post_form("")
    if redirect_url := twiml.findtext("Redirect"):
        twiml = await post_form(f"?{urlsplit(redirect_url).query}")
    if twiml.find("Reject") is not None:
        raise Busy("the line is busy")
    return {
        "streamSid": f"MZ{secrets.token_hex(16)}",
        "accountSid": _ACCOUNT,
        "callSid": call_sid,
        "tracks": ["inbound"],
        "customParameters": {each.get("name"): each.get("value") for each in twiml.findall("Connect/Stream/Parameter")},
        "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": mulaw.RATE, "channels": 1},
    }


class Stream(SocketConnection):
    """Audio arrives at the caller as it is played, so what `clear` drops is never heard."""

    speaks_rtvi = False

    def __init__(self, socket, start, lag_secs=0.0):
        super().__init__(socket)
        self.start = start
        self.call_sid = start["callSid"]
        self.clears = []  # their times
        self._lag_secs = lag_secs  # from the arrival of audio until it can play
        self._numbers, self._chunks = itertools.count(1), itertools.count(1)
        self._resampler = Resampler(mulaw.RATE)
        self._unsent = b""
        self._buffer = deque()  # frames and the names of marks, each after the time when it is due
        self._plays_until = 0.0

    async def begin(self):
        await self.write(json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
        await self._send("start", self.start)

    async def press(self, keys):
        for key in keys:
            await self._send("dtmf", {"track": "inbound_track", "digit": key})

    async def send_audio(self, pcm, sample_rate, channels):
        assert channels == 1
        self._unsent += mulaw.encode(self._resampler.process(pcm, sample_rate))
        while len(self._unsent) >= _FRAME:
            frame, self._unsent, chunk = self._unsent[:_FRAME], self._unsent[_FRAME:], next(self._chunks)
            place = {"track": "inbound", "chunk": str(chunk), "timestamp": str(20 * (chunk - 1))}
            await self._send("media", {**place, "payload": base64.b64encode(frame).decode()})

    async def send_message(self, message):
        raise UserError("a phone line carries no RTVI messages")

    async def arrivals(self):
        with suppress(ConnectionClosed):
            while True:
                while self._buffer and self._buffer[0][0] <= time.monotonic():
                    _, item = self._buffer.popleft()
                    if isinstance(item, str):
                        await self._send("mark", {"name": item})
                    else:
                        yield item, mulaw.RATE
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._buffer[0][0] - time.monotonic() if self._buffer else None):
                        self._receive(json.loads(await self.socket.recv()))

    async def close(self):
        await self._send("stop", {"accountSid": _ACCOUNT, "callSid": self.call_sid})
        await super().close()

    def _receive(self, message):
        assert message["streamSid"] == self.start["streamSid"]
        now = time.monotonic()
        if message["event"] == "media":
            pcm = mulaw.decode(base64.b64decode(message["media"]["payload"]))
            for frame in np.split(pcm, range(_FRAME, len(pcm), _FRAME)):
                starts_at = max(self._plays_until, now + self._lag_secs)
                self._plays_until = starts_at + len(frame) / mulaw.RATE
                self._buffer.append((starts_at - 0.005, frame))  # early, so that a late timer leaves no gap
        elif message["event"] == "mark":
            self._buffer.append((self._plays_until, message["mark"]["name"]))
        else:
            assert message["event"] == "clear"
            self.clears.append(now)
            self._buffer = deque((now, item) for _, item in self._buffer if isinstance(item, str))
            self._plays_until = 0.0

    async def _send(self, event, body):
        head = {"event": event, "sequenceNumber": str(next(self._numbers)), "streamSid": self.start["streamSid"]}
        await self.write(json.dumps({**head, event: body}))


@asynccontextmanager
async def dial(page_url, websocket_url, keys="", lag_secs=0.0, **ringing):
    """The stream goes to `websocket_url`, as a proxy at the TwiML's address would send it. `ringing` is for `ring`.

    `keys` are pressed at once, and `caller.connection.press` presses more.
    """
    start = await ring(page_url, **ringing)
    stream = Stream(await connect(websocket_url, compression=None, proxy=None), start, lag_secs)
    await stream.begin()
    async with calling(stream, websocket_url) as caller:
        await stream.press(keys)
        yield caller
