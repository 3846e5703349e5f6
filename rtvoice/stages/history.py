"""The two processors that write history: the caller's side before the LLM, and the bot's after the output."""

from __future__ import annotations

from msgspec.structs import replace

from rtvoice import frames as f
from rtvoice.audio import mic_samples
from rtvoice.config.schema import LlmConfig
from rtvoice.history import History, Span
from rtvoice.pipeline import Processor


class UserHistory(Processor):
    """A draft gets a snapshot. Only its commit changes history."""

    def __init__(self, history: History, config: LlmConfig) -> None:
        self._history = history
        self._takes_audio = config.is_omni_model
        self._pre_roll = mic_samples(config.pre_cache_duration_secs)
        self._start = self._end = 0
        self._drafted: tuple[str, Span | None] = ("", None)

    def process(self, frame: f.Frame) -> f.Frame | None:
        match frame:
            case f.UserStarted():
                self._start = max(0, frame.start - self._pre_roll)
            case f.VoiceStopped():
                self._end = frame.noticed
            case f.UserWords() if not self._takes_audio:
                self.push(f.Forecast(self._history.chat(user=frame.text), spare_time=False))
            case f.ReplyDrafted(origin="announcement"):
                self._drafted = ("", None)
            case f.ReplyDrafted():
                audio = (self._start, self._end) if self._takes_audio and frame.origin == "voice" else None
                self._drafted = (frame.text, audio)
                return replace(frame, chat=self._history.chat(user=frame.text, audio=audio))
            case f.ReplyCommitted():
                self._history.add_user(*self._drafted)
            case f.UserCorrected():
                self._history.correct_user(frame.wrong, frame.right)
            case f.Reset():
                self._history.reset()
        return frame


class AssistantHistory(Processor):
    """History gets what the caller heard, not what the model wrote."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._speak = True
        self._committed = False
        self._synthesised = False
        self._unanswerable = False
        self._notes: list[str] = []

    def process(self, frame: f.Frame) -> f.Frame | None:
        match frame:
            case f.ReplyDrafted():
                self._speak, self._synthesised, self._unanswerable = frame.speak, False, False
            case f.ReplyProblem(unanswerable=True):
                self._unanswerable = True
            case f.TextChunk():
                self._history.planned += frame.words
                if not self._speak:
                    self._history.heard += frame.words
            case f.WordSpoken():
                self._history.heard.append(frame.text)
            case f.ReplyCommitted():
                self._committed = True
                self._forecast()
            case f.SpeechDone():
                self._synthesised = True
                self._forecast()
            case f.ReplyEnded():
                if frame.outcome in ("dropped", "retracted") or self._unanswerable:
                    self._history.heard = []
                self._history.end_reply()
                if self._committed and self._unanswerable:
                    self._history.forget_last_question()
                self._committed = False
            case f.TypedText(answer=False):
                self._notes.append(frame.text)
        # Text that asks for no answer goes after the reply that was under way when it came.
        while self._notes and not self._committed:
            self._history.add_user(self._notes.pop(0))
        return frame

    def _forecast(self) -> None:
        """While the reply plays, the LLM has time to get ready for the next turn."""
        if self._committed and self._synthesised:
            chat = self._history.chat(assistant="".join(self._history.planned))
            self.push_upstream(f.Forecast(chat, spare_time=True))
