"""Picks out of a call's frames what goes into the audio log."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from rtvoice import frames as f
from rtvoice.audio import MIC_RATE, Pcm, mic_samples, to_pcm
from rtvoice.audio_log.files import AudioLog
from rtvoice.echo.track import Track
from rtvoice.pipeline import Clock, Observer

_PRE_ROLL = mic_samples(0.8)
_KEPT = mic_samples(3)  # between turns: the pre-roll, and the time that the VAD may take to be sure
_LONGEST_TURN = mic_samples(600)
_BATCH = mic_samples(0.25)


@dataclass
class _Segment:
    text: str
    offset_secs: float  # in its reply
    pieces: list[Pcm] = field(default_factory=list)
    start_secs: float | None = None  # in the log, once it has begun to play


class Recorder(Observer):
    def __init__(self, audio_log: AudioLog, clock: Clock, output_rate: int) -> None:
        self._log = audio_log
        self._clock = clock
        self._rate = output_rate
        self._played = Track()
        self._stereo: list[Pcm] = []
        self._position = audio_log.samples
        self._mic: deque[f.MicAudio] = deque()
        self._turn_start: int | None = None
        self._words = ""
        self._segments: deque[_Segment] = deque()
        self._synthesised = 0
        self._in_chunk = False

    def observe(self, frame: f.Frame) -> None:
        match frame:
            case f.MicAudio():
                self._hear(frame)
            case f.AudioSent():
                self._played.write(frame.pcm, frame.sample_rate, frame.starts_at)
            case f.VoiceStarted() if self._turn_start is None:
                self._turn_start = frame.start
            case f.Transcript() | f.UserStopped() if frame.text:
                self._words = frame.text
            case f.TurnClosed():
                self._end_turn(frame.set_aside)
            case f.CallEnded():
                self._end_turn(is_backchannel=False)
                self._flush()
                self._log.finalise()
            case f.ReplyFrame():
                self._follow_reply(frame)

    def _hear(self, audio: f.MicAudio) -> None:
        played = to_pcm(self._played.read(len(audio.pcm), self._clock.time()))
        self._stereo.append(np.stack([played, audio.pcm], axis=1))
        self._position += len(audio.pcm)
        if self._position - self._log.samples >= _BATCH:
            self._flush()
        self._mic.append(audio)
        while self._mic[0].end < audio.end - (_KEPT if self._turn_start is None else _LONGEST_TURN):
            self._mic.popleft()

    def _flush(self) -> None:
        if self._stereo:
            self._log.add_stereo(np.concatenate(self._stereo))
            self._stereo = []

    def _end_turn(self, is_backchannel: bool) -> None:
        if self._words and self._turn_start is not None:
            length = self._mic[-1].end - self._turn_start + _PRE_ROLL
            pcm = np.concatenate([audio.pcm for audio in self._mic])[-length:]
            fields = {"transcription": self._words, "is_backchannel": is_backchannel}
            self._log.add_entry("user", pcm, MIC_RATE, (self._position - len(pcm)) / MIC_RATE, fields)
        self._turn_start, self._words = None, ""

    def _follow_reply(self, frame: f.ReplyFrame) -> None:
        now_secs = self._position / MIC_RATE
        match frame:
            case f.SpeechChunk() if not self._in_chunk:  # a second one only corrects the times
                self._in_chunk = True
                text = "".join(word.text for word in frame.words).strip()
                self._segments.append(_Segment(text, self._synthesised / self._rate))
            case f.SpeechAudio():
                self._segments[-1].pieces.append(frame.pcm)
                self._synthesised += len(frame.pcm)
            case f.SpeechChunkDone():
                self._in_chunk = False
            case f.PlaybackProgress():
                while len(self._segments) > 1 and self._segments[1].offset_secs < frame.played_secs:
                    self._write(self._segments.popleft(), cutoff_secs=None)
                if self._segments and self._segments[0].start_secs is None:
                    self._segments[0].start_secs = now_secs
            case f.ReplyEnded():
                if self._segments:
                    self._write(self._segments[0], None if frame.outcome == "played" else round(now_secs, 3))
                self._segments, self._synthesised, self._in_chunk = deque(), 0, False

    def _write(self, segment: _Segment, cutoff_secs: float | None) -> None:
        if segment.start_secs is not None and segment.pieces:
            fields = {"text": segment.text, "cutoff_time": cutoff_secs}
            self._log.add_entry("agent", np.concatenate(segment.pieces), self._rate, segment.start_secs, fields)
