"""Tells the client what is happening, in RTVI events."""

from __future__ import annotations

import logging
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from rtvoice import frames as f
from rtvoice.pipeline import Observer
from rtvoice.text.chunker import ends_sentence
from rtvoice.wire import rtvi
from rtvoice.wire.transport import Transport

log = logging.getLogger(__name__)


@dataclass
class _Segment:
    id: int
    text: str
    spoken: str = ""


class Events(Observer):
    def __init__(self, transport: Transport, peer: rtvi.Peer, reports_names: bool) -> None:
        self._reports_names = reports_names
        self._transport = transport
        self._peer = peer
        self._open: list[str] = []  # the stages that have had their "started" and are owed a "stopped"
        self._unreported: int | None = None  # the tokens of an LLM call that is under way
        self._speak = True
        self._sentence = ""
        self._segments: deque[_Segment] = deque()

    def observe(self, frame: f.Frame) -> None:
        match frame:
            case f.UserStarted():
                self._send("user-started-speaking")
            case f.UserWords():
                self._transcription(frame.text, final=False)
            case f.UserStopped():
                if frame.text:
                    self._transcription(frame.text, final=True)
                self._send("user-stopped-speaking")
            case f.Problem() | f.ReplyProblem():
                problem = frame if isinstance(frame, f.Problem) else f.Problem(frame.reason)
                if not (problem.fatal or problem.recovering):  # those are logged where they arise
                    brief = f"a fault: {problem.reason.partition(':')[0][:60]!r}"
                    log.warning("%r", problem.reason, extra={"brief": brief})  # quoted: it may repeat a client's text
                recovering = {"recovering": True} if problem.recovering else {}
                self._send("error", {"error": problem.reason, "fatal": problem.fatal, **recovering})
            # Names, arguments and results are withheld: they may be private, and a name triggers a client's handler.
            case f.ToolStarted():
                self._send("llm-function-call-in-progress", {"tool_call_id": frame.call_id})
            case f.ToolFinished():
                name = {"function_name": frame.name} if self._reports_names else {}
                self._send("llm-function-call-stopped", {"tool_call_id": frame.call_id, "cancelled": False, **name})
            case f.ServerMessage():
                self._transport.send(rtvi.message("server-message", frame.data))
            case f.ReplyFrame():
                self._reply(frame)

    def _reply(self, frame: f.ReplyFrame) -> None:
        match frame:
            case f.ReplyDrafted():
                self._speak, self._sentence, self._segments = frame.speak, "", deque()
                if frame.chat:
                    if frame.origin != "prompted":
                        # Unanswered texts add up, and a client closes the socket on a message over 1 MiB.
                        text = frame.chat.messages[-1]["content"][-2 * rtvi.LONGEST_TEXT :]
                        self._send("user-llm-text", {"text": text})
                    self._start_llm()
            case f.ReplyContinued():
                self._start_llm()
            case f.LlmText():
                self._unreported = (self._unreported or 0) + 1
                for start in range(0, len(frame.text), rtvi.LONGEST_TEXT):
                    self._send("bot-llm-text", {"text": frame.text[start : start + rtvi.LONGEST_TEXT]})
            case f.LlmBrokeOff():  # so that a client does not join the void text to what follows
                self._stop("bot-llm-{}")
                self._start("bot-llm-{}")
            case f.LlmDone():
                self._usage(frame.prompt_tokens, frame.completion_tokens)
            case f.TextChunk():
                self._chunk("".join(frame.words))
            case f.TextDone() | f.ToolsWanted():
                self._end_sentence()
                for _ in frame.calls if isinstance(frame, f.ToolsWanted) else ():
                    self._send("llm-function-call-started", {})
                self._stop("bot-llm-{}")
            case f.SpeechDone():
                self._stop("bot-tts-{}")
            case f.BotStarted():
                self._start("bot-{}-speaking")
            case f.WordSpoken():
                self._word(frame.text)
            case f.ReplyEnded():
                if self._unreported is not None:  # clients count the model's calls by these entries
                    self._usage(0, self._unreported)
                if frame.outcome != "played":
                    self._send("bot-interrupted")
                for stage in list(self._open):
                    self._stop(stage)

    def _start_llm(self) -> None:
        self._unreported = 0
        self._start("bot-llm-{}")

    def _usage(self, prompt_tokens: int, completion_tokens: int) -> None:
        self._unreported = None
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
        self._send("metrics", {"tokens": [{**usage, "total_tokens": sum(usage.values())}]})

    def _chunk(self, text: str) -> None:
        self._sentence += text
        if ends_sentence(text) or len(self._sentence) >= rtvi.LONGEST_TEXT:
            self._end_sentence()
        if self._speak:
            self._start("bot-tts-{}")
        self._segments.append(_Segment(f.new_id(), text))
        self._output(self._segments[-1], "new")

    def _end_sentence(self) -> None:
        if self._sentence:
            self._send("bot-transcription", {"text": self._sentence.strip()})
            self._sentence = ""

    def _word(self, word: str) -> None:
        self._send("bot-tts-text", {"text": word})
        # A chunk whose synthesis failed is never spoken.
        while self._segments and not self._segments[0].text.startswith(self._segments[0].spoken + word):
            self._segments.popleft()
        if self._segments:
            segment = self._segments[0]
            segment.spoken += word
            if segment.spoken == segment.text:
                self._output(self._segments.popleft(), "completed")
            elif self._peer.wants_progress:
                self._output(segment, "in-progress")

    def _output(self, segment: _Segment, status: str) -> None:
        text, spoken = segment.text.strip(), segment.spoken.strip()
        data = {"text": text, "aggregated_by": "sentence", "segment_id": segment.id, "spoken": status == "completed"}
        progress = {"accumulated_text": spoken, "remaining_text": text[len(spoken) :]}
        speech = {"spoken_status": status, "spoken_progress": progress} if self._speak else {}
        self._send("bot-output", {**data, "will_be_spoken": self._speak, **speech})

    def _transcription(self, text: str, final: bool) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._send("user-transcription", {"text": text, "user_id": "", "timestamp": timestamp, "final": final})

    def _start(self, stage: str) -> None:
        if stage not in self._open:
            self._open.append(stage)
            self._send(stage.format("started"))

    def _stop(self, stage: str) -> None:
        if stage in self._open:
            self._open.remove(stage)
            self._send(stage.format("stopped"))

    def _send(self, kind: str, data: dict[str, Any] | None = None) -> None:
        self._transport.send(rtvi.message(kind, data))
