"""RTVI messages: the envelope, the payloads that clients send, and the protocol's version."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

LABEL = "rtvi-ai"
VERSION = "2.1.0"
LONGEST_TEXT = 50_000
_LONGEST_REASON = 2000

Name = Annotated[str, msgspec.Meta(max_length=256)]  # answers repeat these, and must fit in a message


class BadMessage(Exception):
    """The text is meant for the client."""


def message(kind: str, data: Any = None, message_id: str | None = None) -> dict[str, Any]:
    fields = {"label": LABEL, "type": kind, "id": message_id, "data": data}
    return {name: value for name, value in fields.items() if value is not None}


class Request(msgspec.Struct):
    kind: Name = msgspec.field(name="type")
    id: Name
    data: Any = None

    def payload[T](self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.data, shape)
        except msgspec.ValidationError as error:
            raise BadMessage(f"bad data for {self.kind}: {error}") from None

    def answer(self, kind: str, data: Any) -> dict[str, Any]:
        return message(kind, data, self.id)

    def refusal(self, reason: str) -> dict[str, Any]:
        return self.answer("error-response", {"error": reason[:_LONGEST_REASON]})


def parse(text: str) -> Request | None:
    """None for a message of some other protocol."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        return msgspec.convert(fields, Request) if fields.get("label") == LABEL else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadMessage(f"not an RTVI message: {error}") from None


class ClientReady(msgspec.Struct):
    version: Name


class Control(msgspec.Struct):
    t: Name
    d: dict[str, Any] | None = None


class TextOptions(msgspec.Struct, frozen=True):
    run_immediately: bool = True
    audio_response: bool = True


class SendText(msgspec.Struct):
    content: Annotated[str, msgspec.Meta(max_length=LONGEST_TEXT)]
    given_options: TextOptions | None = msgspec.field(default=None, name="options")

    @property
    def options(self) -> TextOptions:
        return self.given_options or TextOptions()


class RawAudio(msgspec.Struct, rename="camel"):
    sample_rate: Annotated[int, msgspec.Meta(ge=1, lt=2**32)]
    num_channels: Annotated[int, msgspec.Meta(ge=1, lt=2**32)]
    base64_audio: bytes = b""
    base64_audio_batch: list[bytes] = []

    @property
    def data(self) -> bytes:
        return b"".join([self.base64_audio, *self.base64_audio_batch])


@dataclass
class Peer:
    """What was agreed with the client."""

    version: str = VERSION

    def agree_on_version(self, request: Request) -> None:
        offered = request.payload(ClientReady).version
        if not re.fullmatch(r"[12]\.\d+\.\d+", offered):
            raise BadMessage(f"RTVI version {offered} is not supported; this server speaks 1.x and {VERSION}")
        self.version = offered if offered.startswith("1.") else VERSION

    @property
    def wants_progress(self) -> bool:
        return not self.version.startswith("1.")
