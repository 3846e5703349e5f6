"""Stands for the turn worker, which judges by the sound whether a silence ends the turn."""

from __future__ import annotations

from rtvoice import frames as f
from rtvoice.audio import mic_samples
from rtvoice.config.schema import Config
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import JudgeTurn, Message, TurnJudged
from rtvoice.stages.proxy import Proxy, Send

_SILENCE_SECS = 0.2  # as in the model's training, and by then the final transcript is done
_HEARD = mic_samples(8)


class Judge(Proxy):
    worker = "turn"

    def __init__(self, send: Send, config: Config) -> None:
        super().__init__(send)
        uses_stop_secs = config.endpointing_mode == "smart_turn_v3"
        self._silence_samples = mic_samples(config.vad.stop_secs if uses_stop_secs else _SILENCE_SECS)
        self._start: int | None = None
        self._ask_at: int | None = None
        self._job: int | None = None

    def process(self, frame: f.Frame) -> f.Frame | None:
        match frame:
            case f.VoiceStarted():
                self._start = frame.start if self._start is None else self._start
                self._ask_at = self._job = None
            case f.VoiceStopped():
                self._ask_at = frame.end + self._silence_samples
            case f.VoiceActivity() if self._start is not None and self._ask_at and frame.end >= self._ask_at:
                self._ask_at, self._job = None, f.new_id()
                self.request(JudgeTurn(self._job, max(self._start, frame.end - _HEARD), frame.end))
            case f.TurnClosed():
                self._start = self._ask_at = self._job = None
        return frame

    def receive(self, message: Message | Lost) -> None:
        if isinstance(message, TurnJudged) and message.job == self._job:
            self.push(f.TurnOpinion(message.finished))
