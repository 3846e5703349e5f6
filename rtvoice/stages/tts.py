"""Stands for the TTS worker, and drains the speech ring."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from rtvoice import frames as f
from rtvoice.config.schema import TtsConfig
from rtvoice.ipc.ring import Ring
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import AudioWritten, Cancel, ChunkBegun, ChunkFinished, JobFailed, Message, Synthesize, Word
from rtvoice.stages.proxy import RETRIES, Proxy, Send

_CHUNKS_AHEAD = 4  # of playback. This bounds the output's buffer, and the work that an interruption wastes.


@dataclass
class _Work:
    reply: int
    speak: bool
    waiting: deque[list[str]] = field(default_factory=deque)
    busy: list[str] | None = None  # the chunk that the worker has
    times: list[Word] = field(default_factory=list)  # of its words
    samples: int = 0  # of its audio so far
    retries: int = 0
    unplayed: int = 0
    text_done: bool = False


class Tts(Proxy):
    worker = "tts"

    def __init__(self, send: Send, ring: Ring, config: TtsConfig) -> None:
        super().__init__(send)
        self._config = config
        self._speed, self._voice = config.speed, config.voice
        self._ring = ring
        self._work: _Work | None = None
        ring.release(ring.end)  # whatever an earlier call left

    def process(self, frame: f.Frame) -> f.Frame | None:
        work = self._work
        match frame:
            case f.ReplyDrafted():
                self._work = _Work(frame.reply, frame.speak)
            case f.TextChunk() if work and work.speak:
                work.waiting.append(frame.words)
            case f.TextDone() if work:
                work.text_done = True
            case f.ChunkPlayed() if work:
                work.unplayed -= 1
            case f.ReplyEnded() if work:
                self.request(Cancel(work.reply))
                self._work = None
            case f.VoiceChanged():
                self._speed, self._voice = frame.speed or self._speed, frame.voice or self._voice
            case f.Reset():
                self._speed, self._voice = self._config.speed, self._config.voice
        self._advance()
        return frame

    def receive(self, message: Message | Lost) -> None:
        work = self._work
        if work and work.busy and (isinstance(message, Lost) or message.job == work.reply):
            self._follow(work, work.busy, message)
        if isinstance(message, AudioWritten | Lost):
            self._ring.release(message.end if isinstance(message, AudioWritten) else self._ring.end)
        self._advance()

    def _follow(self, work: _Work, chunk: list[str], message: Message | Lost) -> None:
        match message:
            case ChunkBegun():
                work.times = message.words
                self.push(f.SpeechChunk(work.reply, message.words))
            case AudioWritten():
                work.samples += message.end - message.start
                self.push(f.SpeechAudio(work.reply, self._ring.read(message.start, message.end)))
            case Lost() if work.retries < RETRIES:
                work.retries += 1
                # By the same rule as the output's, so that each word is heard once.
                if rest := chunk[sum(word.heard_at <= work.samples for word in work.times) :]:
                    work.waiting.appendleft(rest)
            case Lost() | JobFailed():
                self.push(f.ReplyProblem(work.reply, f"tts: {message.reason}"))
        if isinstance(message, ChunkFinished | JobFailed | Lost):
            work.busy = None
            self.push(f.SpeechChunkDone(work.reply))

    def _advance(self) -> None:
        work = self._work
        if work is None or work.busy:
            return
        if work.waiting and work.unplayed < _CHUNKS_AHEAD:
            work.busy, work.times, work.samples = work.waiting.popleft(), [], 0
            work.unplayed += 1
            self.request(Synthesize(work.reply, work.busy, self._speed, self._voice))
        elif work.text_done and not work.waiting:
            self._work = None
            self.push(f.SpeechDone(work.reply))
