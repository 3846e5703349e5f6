"""The messages that Twilio sends on a stream, with the fields that are used."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec


class _Part(msgspec.Struct, rename="camel"):
    pass


class MediaFormat(_Part):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sample_rate: Literal[8000] = 8000
    channels: Literal[1] = 1


class Start(_Part):
    stream_sid: Annotated[str, msgspec.Meta(max_length=256)]
    call_sid: str
    custom_parameters: dict[str, str] = {}
    media_format: MediaFormat | None = None


class Media(_Part):
    payload: bytes
    track: str = "inbound"


class Dtmf(_Part):
    digit: Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-D*#]\Z")]


class Mark(_Part):
    name: str


class Event(_Part):
    """One of an unknown kind is valid, and has none of the parts."""

    event: str
    start: Start | None = None
    media: Media | None = None
    dtmf: Dtmf | None = None
    mark: Mark | None = None


def parse(data: bytes | str) -> Event | None:
    """None for what is not a valid message."""
    try:
        return msgspec.json.decode(data, type=Event)
    except ValueError, RecursionError:
        return None
