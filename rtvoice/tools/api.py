"""The decorator that marks a tool, and the context that it can ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rtvoice.messages import CallerId, ChatMessage, Effects

OPTIONS = "_rtvoice_tool"  # the attribute that holds the decorator's arguments


def tool[Function: Callable[..., Any]](
    *, read_only: bool = False, holding_line: str | None = None, repeatable: bool = False
) -> Callable[[Function], Function]:
    """`read_only` lets it run without waiting to see if the caller takes their words back.

    `holding_line` is spoken if it is slow. `repeatable` lets a later round of a reply repeat a call.
    """

    def mark(function: Function) -> Function:
        setattr(function, OPTIONS, {"read_only": read_only, "holding_line": holding_line, "repeatable": repeatable})
        return function

    return mark


@dataclass(frozen=True)
class CallContext:
    """A tool gets one by having a parameter of this type. The model does not see that parameter."""

    state: dict[str, Any]  # shared by all tools, from one call of a tool to the next
    messages: list[ChatMessage]  # the history so far
    _voices: Sequence[str]
    _effects: Effects
    _caller: CallerId = field(default_factory=CallerId)

    @property
    def call_id(self) -> str:
        """Twilio's CallSid, or else a random id. The call-ended hook gets the same."""
        return self._caller.call_id

    @property
    def caller_number(self) -> str:
        """Empty except on a phone line. It is what the carrier reports, which is no proof of who is speaking."""
        return self._caller.number

    @property
    def own_number(self) -> str:
        return self._caller.own_number

    def set_speed(self, speed: float) -> None:
        if not 0.5 <= speed <= 2:
            raise ValueError("the speed must be from 0.5 to 2")
        self._effects.speed = float(speed)

    def set_voice(self, voice: str) -> None:
        if voice not in self._voices:
            raise ValueError(f"the voices are: {', '.join(self._voices)}")
        self._effects.voice = voice

    def send_message(self, data: Any) -> None:
        """Send the client a `server-message`, once this tool has returned."""
        self._effects.messages.append(msgspec.json.encode(data, enc_hook=str))

    def end_call(self) -> None:
        """Hang up once the rest of this reply has been spoken."""
        self._effects.hang_up = True
