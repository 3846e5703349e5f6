"""Encodes and decodes the two kinds of frame that carry a call: audio, and RTVI messages."""

from __future__ import annotations

from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from rtvoice.wire.frames_pb2 import Audio, Frame, Message


class BadFrame(Exception):
    pass


def encode_audio(pcm: bytes, sample_rate: int, channels: int = 1) -> bytes:
    return Frame(audio=Audio(audio=pcm, sample_rate=sample_rate, num_channels=channels)).SerializeToString()


def encode_message(message: dict[str, Any]) -> bytes:
    return Frame(message=Message(data=msgspec.json.encode(message).decode())).SerializeToString()


def decode(data: bytes | str) -> Audio | Message | None:
    """None for the other kinds, which mean nothing here."""
    if isinstance(data, str):
        raise BadFrame("WebSocket messages must be binary protobuf frames, not text")
    try:
        frame = Frame.FromString(data)
    except DecodeError:
        raise BadFrame("a WebSocket message was not a protobuf frame") from None
    return frame.audio if frame.HasField("audio") else frame.message if frame.HasField("message") else None
