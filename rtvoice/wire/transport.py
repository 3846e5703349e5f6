"""The two small interfaces between a call and whatever carries it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from rtvoice.messages import CallerId, Ending

CONVERSATION_PARAMETER = "conversation"  # in the query of a socket's URL, or of a WebRTC offer's
NEW_CONVERSATION = "new"  # its value for a client that has no id yet


@dataclass(frozen=True)
class Conversation:
    id: str = field(repr=False)  # a secret: whoever presents it gets the history and the tools' state
    is_resumed: bool


class Transport:
    """Towards the client. No method blocks, and all are harmless once the client has gone, as they are here."""

    speaks_rtvi = True  # if not, no `client-ready` will come
    lead_secs = 0.0  # how far ahead audio may be sent, for a transport that has `when_played` and `clear`
    caller: CallerId | None = None
    requested_conversation_id: str | None = None  # as the client presented it
    conversation: Conversation | None = None  # set before the call is built
    ending: Ending | None = None  # why the agent's side ends the call, once that is decided

    def play(self, pcm: bytes, sample_rate: int) -> None:
        pass

    def flush(self) -> None:
        """No more audio follows for now, so none may be held back."""

    def when_played(self, callback: Callable[[], None]) -> None:
        """Call back, in order, once the audio so far has been played. One that cannot tell counts sent as played."""
        callback()

    def clear(self) -> None:
        """Drop the audio that has not been played, with its callbacks. It is called only while some are due."""

    def send(self, message: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass

    def note_ending(self, ending: Ending) -> None:
        """The first reason stands."""
        self.ending = self.ending or ending

    def hang_up(self, ending: Ending) -> None:
        self.note_ending(ending)
        self.close()


class Receiver(Protocol):
    """Towards the call."""

    @property
    def is_behind(self) -> bool:
        """While it is, the transport reads no further."""

    def receive_audio(self, data: bytes, sample_rate: int, channels: int) -> None: ...

    def receive_message(self, text: str) -> None: ...

    def receive_key(self, key: str) -> None: ...

    def receive_junk(self, reason: str) -> None: ...

    def end(self) -> None: ...


OpenCall = Callable[[Transport], Awaitable[Receiver]]
