"""Answers the client's RTVI messages, and turns those that steer the conversation into frames."""

from __future__ import annotations

from rtvoice import __version__
from rtvoice.control.desk import ControlDesk
from rtvoice.frames import ClientAudio, ClientMessage, Frame, Greeting, Problem, TypedText
from rtvoice.pipeline import Processor
from rtvoice.wire import rtvi
from rtvoice.wire.transport import Transport

_UNUSED = {"dtmf", "ui-event", "ui-snapshot", "ui-cancel-job-group", "llm-function-call-result"}
# Each typed turn lengthens history and sends all of it to the LLM, so typing has an allowance, in characters.
_TYPED_AT_ONCE = 2 * rtvi.LONGEST_TEXT
_TYPED_PER_SEC = 1000
_LEAST_CHARGE = 100


class Rtvi(Processor):
    def __init__(self, transport: Transport, peer: rtvi.Peer, controls: ControlDesk, talk_first: bool) -> None:
        self._transport = transport
        self._peer = peer
        self._controls = controls
        self._greet = talk_first
        self._paid_off_at = 0.0  # when the allowance will be whole again

    def process(self, frame: Frame) -> Frame | None:
        if not isinstance(frame, ClientMessage):
            return frame
        try:
            request = rtvi.parse(frame.text)
        except rtvi.BadMessage as error:
            return Problem(str(error))
        if request is None:
            return None
        try:
            return self._handle(request)
        except rtvi.BadMessage as error:
            self._transport.send(request.refusal(str(error)))
            return None

    def _handle(self, request: rtvi.Request) -> Frame | None:
        match request.kind:
            case "client-ready":
                return self._shake_hands(request)
            case "client-message":
                self._controls.submit(request, self._transport.send)
            case "send-text":
                text = request.payload(rtvi.SendText)
                if not text.content.strip():
                    raise rtvi.BadMessage("send-text has no content")
                self._charge(text.content)
                typed = TypedText(text.content, text.options.run_immediately, text.options.audio_response)
                self._controls.in_turn(lambda: self.push(typed))  # after a new prompt that is still on its way
            case "raw-audio" | "raw-audio-batch":
                audio = request.payload(rtvi.RawAudio)
                self.pipeline.feed(ClientAudio(audio.data, audio.sample_rate, audio.num_channels))
            case "disconnect-bot":
                self._transport.close()
            case unknown if unknown not in _UNUSED:
                raise rtvi.BadMessage(f"unsupported message type: {unknown}")
        return None

    def _charge(self, text: str) -> None:
        now = self.pipeline.clock.time()
        paid_off_at = max(now, self._paid_off_at) + max(len(text), _LEAST_CHARGE) / _TYPED_PER_SEC
        if paid_off_at > now + _TYPED_AT_ONCE / _TYPED_PER_SEC:
            raise rtvi.BadMessage(f"send-text comes too fast; keep to {_TYPED_PER_SEC} characters a second")
        self._paid_off_at = paid_off_at

    def _shake_hands(self, request: rtvi.Request) -> Frame | None:
        try:
            self._peer.agree_on_version(request)
        except rtvi.BadMessage as error:
            self._transport.send(request.refusal(str(error)))
        about = {"library": "rtvoice", "library_version": __version__}
        data: dict[str, object] = {"version": self._peer.version, "about": about}
        if self._transport.requested_conversation_id is not None and (conversation := self._transport.conversation):
            # Only for a client that asked: others may log the message.
            data["conversation"] = {"id": conversation.id, "resumed": conversation.is_resumed}
        self._transport.send(request.answer("bot-ready", data))
        greet, self._greet = self._greet, False
        return Greeting() if greet else None
