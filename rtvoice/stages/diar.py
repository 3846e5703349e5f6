"""Stands for the diarization worker, and puts a speaker's tag before each turn's words.

Nothing waits for it. A draft takes the tag that is known by then, and history is put right afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from rtvoice import frames as f
from rtvoice.audio import mic_samples
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import Diarize, Diarized, Message
from rtvoice.stages.proxy import Proxy, Send

_ASK_EVERY = mic_samples(1.0)


@dataclass
class _Turn:
    start: int
    end: int  # how far it should be judged
    asked: int = 0  # and how far it has been
    speaker: int | None = None
    is_open: bool = True
    words: str = ""
    drafted: str = ""  # the words, as the reply's prompt has them
    in_history: bool = False

    def tagged(self, words: str) -> str:
        return words if self.speaker is None or not words else f"<speaker_{self.speaker}> {words}"


class Diar(Proxy):
    worker = "diar"

    def __init__(self, send: Send) -> None:
        super().__init__(send)
        self._epoch = f.new_id()
        self._turn: _Turn | None = None
        self._drafting: _Turn | None = None
        self._asking: tuple[int, _Turn] | None = None
        self._last_speaker: int | None = None
        self._voice_end = 0

    def process(self, frame: f.Frame) -> f.Frame | None:
        turn = self._turn if self._turn and self._turn.is_open else None
        match frame:
            case f.UserStarted():
                self._turn, self._asking = _Turn(frame.start, self._voice_end), None  # a new turn does not wait
            case f.VoiceActivity(voiced=True):
                self._voice_end = frame.end
                if turn and frame.end - turn.end >= _ASK_EVERY:
                    turn.end = frame.end
            case f.VoiceStopped() if turn:
                turn.end = self._voice_end
            case f.UserWords() if turn:
                return replace(frame, text=turn.tagged(frame.text))
            case f.UserStopped() if turn:
                turn.is_open = False
                return replace(frame, text=turn.tagged(frame.text))
            case f.ReplyDrafted():
                self._drafting = turn if frame.origin == "voice" else None
                if turn and self._drafting:
                    turn.words, turn.drafted = frame.text, turn.tagged(frame.text)
                    return replace(frame, text=turn.drafted)
            case f.ReplyCommitted() if self._drafting:
                self._drafting.in_history = True
                self._correct(self._drafting)
            case f.Reset():
                self._epoch, self._turn, self._asking, self._last_speaker = f.new_id(), None, None, None
        self._ask()
        return frame

    def receive(self, message: Message | Lost) -> None:
        if isinstance(message, Lost):
            self._asking = self._last_speaker = self._turn = None
        elif self._asking and self._asking[0] == message.job:
            (_, turn), self._asking = self._asking, None
            if isinstance(message, Diarized):
                # Too little to tell is most likely whoever spoke last.
                turn.speaker = self._last_speaker = self._last_speaker if message.speaker is None else message.speaker
                self._correct(turn)
            self._ask()

    def _ask(self) -> None:
        turn = self._turn
        if turn and not self._asking and turn.end > max(turn.asked, turn.start):
            turn.asked, self._asking = turn.end, (job := f.new_id(), turn)
            self.request(Diarize(job, turn.start, turn.end, self._epoch))

    def _correct(self, turn: _Turn) -> None:
        if turn.in_history and turn.drafted != (right := turn.tagged(turn.words)):
            self.push(f.UserCorrected(turn.drafted, right))
            turn.drafted = right
