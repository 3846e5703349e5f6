"""One WebRTC client, from its offer until it has gone. It takes the line only once its data channel is open."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from aiortc import RTCDataChannel, RTCIceServer, RTCSessionDescription

from rtvoice.audio import MIC_RATE
from rtvoice.wire import rtvi
from rtvoice.wire.limits import MOST_UNREAD, MOST_UNSENT, weight
from rtvoice.wire.line import Lines, Link
from rtvoice.wire.transport import Receiver
from rtvoice.wire.transports.webrtc.incoming import Incoming
from rtvoice.wire.transports.webrtc.outgoing import Outgoing
from rtvoice.wire.transports.webrtc.peer import Peer

log = logging.getLogger(__name__)

BUSY = "The agent is busy with another caller. Try again when that call is over."

_TICK_SECS = 1.0
_CONNECT_TICKS = 20
_SILENT_TICKS = 10
_GOODBYE_SECS = 0.5


class PeerLink(Link):
    def __init__(self, pc_id: str, addresses: Sequence[str], ice_servers: Sequence[RTCIceServer]) -> None:
        self.pc_id = pc_id
        self._voice = Outgoing()
        self.peer = Peer(addresses, ice_servers, self._voice, Incoming(self._hear).add)
        self.peer.on("datachannel", self._adopt)
        self.peer.on("connectionstatechange", self._check_state)
        self._negotiating = asyncio.Lock()
        self._channel: RTCDataChannel | None = None
        self._settled = asyncio.Event()  # it has connected, or never will
        self._closed = asyncio.Event()  # nothing more is said
        self._gone = asyncio.Event()  # nothing more is waited for
        self._unread: asyncio.Queue[bytes | str | None] = asyncio.Queue()  # audio, messages, and the end
        self._unread_size = 0
        self._call: Receiver | None = None

    async def answer(self, sdp: str) -> str:
        async with self._negotiating:
            await self.peer.setRemoteDescription(RTCSessionDescription(sdp, "offer"))
            for transceiver in self.peer.getTransceivers():
                if transceiver is not self.peer.audio:
                    transceiver.direction = "inactive"  # Pipecat's client always offers video
            await self.peer.setLocalDescription()
            return self.peer.localDescription.sdp

    def take_over(self, previous: PeerLink) -> None:
        """Replace the same client's connection. Its `pc_id` is as secret as a conversation id, and stands for one."""
        if previous.conversation:
            previous.requested_conversation_id = previous.conversation.id  # or the end of its call would clear it
        self.requested_conversation_id = previous.requested_conversation_id
        previous.abort()  # with no goodbye, which would end the client's new connection too

    async def take(self, line: Lines) -> None:
        """Returns when its sockets are closed."""
        watching = asyncio.create_task(self._watch())
        try:
            await self._settled.wait()
            if self.is_open and not await line.carry(self):
                self.send(rtvi.message("error", {"error": BUSY, "fatal": True}))
        finally:
            watching.cancel()
            self._call = None  # aiortc's cycles would keep its buffers until a full collection
            self.close()
            await self._wait_until_gone()
            async with self._negotiating:  # or it might open a socket afterwards
                await self.peer.close()

    @property
    def is_open(self) -> bool:
        return self._channel is not None and not self.is_over

    @property
    def is_over(self) -> bool:
        return self._closed.is_set()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    async def feed(self, call: Receiver) -> None:
        self._call = call
        while (data := await self._unread.get()) is not None:
            self._unread_size -= weight(data)
            if isinstance(data, str):
                call.receive_message(data)
            elif self.is_open:
                call.receive_audio(data, MIC_RATE, 1)
            await asyncio.sleep(0)  # a backlog must not keep playback waiting
            await self.let_catch_up(call)

    def play(self, pcm: bytes, sample_rate: int) -> None:
        if self.is_open:
            self._voice.play(pcm, sample_rate)

    def send(self, message: dict[str, Any]) -> None:
        if not (self.is_open and self._channel and self._channel.readyState == "open"):
            return
        try:
            self._channel.send(msgspec.json.encode(message).decode())
        except ValueError:  # over the size that the client has said it takes
            reason = f"a {message['type']} was too large for the data channel; use the WebSocket"
            kind, data = ("error-response", {}) if "id" in message else ("error", {"fatal": False})
            with suppress(ValueError):
                refusal = rtvi.message(kind, {"error": reason, **data}, message.get("id"))
                self._channel.send(msgspec.json.encode(refusal).decode())
        if self._channel.bufferedAmount > MOST_UNSENT:
            self.abort()

    def close(self) -> None:
        self._leave("hung-up")

    def abort(self) -> None:
        self._end()
        self._gone.set()

    async def shut_down(self) -> None:
        self._leave("going-away")
        await self._wait_until_gone()

    def _leave(self, reason: str) -> None:
        self.send({"type": "signalling", "message": {"type": "peerLeft", "reason": reason}})
        self._end()

    def _end(self) -> None:
        if not self.is_over:
            self._closed.set()
            self._settled.set()
            self._unread.put_nowait(None)

    async def _wait_until_gone(self) -> None:
        """Closing drops what has not been sent, so the client gets a moment to close first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECS if self._channel else 0):
                await self._gone.wait()
        self._gone.set()

    def _adopt(self, channel: RTCDataChannel) -> None:
        if self._channel is None:
            self._channel = channel
            channel.on("message", self._read)
            channel.on("close", self.abort)
            self._settled.set()

    def _check_state(self) -> None:
        if self.peer.connectionState in ("failed", "closed"):
            self.abort()

    def _hear(self, pcm: bytes) -> None:
        if self._call:  # what is said while the models load is not answered
            self._queue(pcm)

    def _read(self, data: bytes | str) -> None:
        if isinstance(data, bytes):
            if self._call and self.is_open:
                self._call.receive_junk("messages on the data channel must be JSON text, not binary")
        elif not data.startswith("ping"):
            self._queue(data)

    def _queue(self, data: bytes | str) -> None:
        if self._unread_size > MOST_UNREAD:
            self.abort()  # aiortc cannot be told to stop reading
        elif self.is_open:
            self._unread_size += weight(data)
            self._unread.put_nowait(data)

    async def _watch(self) -> None:
        """Ticks are counted, not timed, so a stall of this process is not held against the client."""
        seen, idle = 0, 0
        while idle < (_SILENT_TICKS if self._channel else _CONNECT_TICKS):
            await asyncio.sleep(_TICK_SECS)
            signs = self.peer.signs_of_life if self._channel else 0
            seen, idle = signs, idle + 1 if signs == seen else 0
        if not self._channel:
            log.warning("a WebRTC client never connected; let UDP through, or set transport.webrtc.ice_servers")
        self.abort()
