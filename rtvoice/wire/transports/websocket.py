"""The WebSocket transport: protobuf frames with audio and RTVI messages."""

from __future__ import annotations

from typing import Any

from aiohttp import web

from rtvoice.wire import codec
from rtvoice.wire.entrance import Entrance
from rtvoice.wire.frames_pb2 import Audio, Message
from rtvoice.wire.socket import upgraded
from rtvoice.wire.socket_link import SocketLink
from rtvoice.wire.transport import CONVERSATION_PARAMETER, Receiver


class WebSocketEntrance(Entrance):
    async def answer_socket(self, request: web.Request) -> web.StreamResponse:
        if (refusal := self.site.access.refusal(request)) is not None:
            return refusal
        async with upgraded(request) as socket:
            link = _Link(socket)
            link.requested_conversation_id = request.query.get(CONVERSATION_PARAMETER)
            await link.take(self.site.line)
        return socket.upgrade


class _Link(SocketLink):
    def play(self, pcm: bytes, sample_rate: int) -> None:
        self.socket.write(codec.encode_audio(pcm, sample_rate))

    def send(self, message: dict[str, Any]) -> None:
        self.socket.write(codec.encode_message(message))

    def deliver(self, data: bytes | str, call: Receiver, with_audio: bool) -> None:
        deliver(data, call, with_audio)


def deliver(data: bytes | str, call: Receiver, with_audio: bool = True) -> None:
    try:
        frame = codec.decode(data)
    except codec.BadFrame as error:
        call.receive_junk(str(error))
        return
    if isinstance(frame, Audio) and with_audio:
        call.receive_audio(frame.audio, frame.sample_rate, frame.num_channels)
    elif isinstance(frame, Message):
        call.receive_message(frame.data)
