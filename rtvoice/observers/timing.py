"""Makes each turn's timeline, drafted work included, and gives it to the client and the sinks."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from rtvoice import frames as f
from rtvoice.audio import MIC_RATE
from rtvoice.pipeline import Clock, Observer
from rtvoice.telemetry.timeline import Sink, Span, Turn
from rtvoice.wire import rtvi
from rtvoice.wire.transport import Transport

# Each step ends with the reply's first frame of its kind.
_STEPS: dict[type[f.Frame], str] = {
    f.LlmText: "llm",
    f.TextChunk: "chunk",
    f.SpeechAudio: "tts",
    f.BotStarted: "hold",  # what is left of the wait for the caller to go on
}
_MOST_BESIDE = 32  # a long turn drops a draft at every pause


class Timing(Observer):
    sees_drafts = True

    def __init__(self, transport: Transport, clock: Clock, sinks: Sequence[Sink]) -> None:
        self._transport = transport
        self._clock = clock
        self._sinks = sinks
        self._silence = Span("vad", 0, 0)
        self._origin = ""
        self._drafted = self._mark = self._tool_start = 0.0
        self._steps: dict[str, Span] = {}
        self._beside: deque[Span] = deque(maxlen=_MOST_BESIDE)

    def observe(self, frame: f.Frame) -> None:
        now = self._clock.time()
        match frame:
            case f.VoiceStopped():
                self._silence = Span("vad", now - (frame.noticed - frame.end) / MIC_RATE, now)
            case f.ReplyDrafted():
                self._origin, self._drafted, self._mark = frame.origin, now, now
                heard = [self._silence, Span("stt", self._silence.end, now)] if frame.origin == "voice" else []
                self._steps = {span.name: span for span in heard}
            case f.ReplyEnded(outcome="dropped"):
                self._beside.append(Span("dropped", self._drafted, now))
            case f.ReplyEnded():
                self._beside.clear()
            case f.ToolStarted():
                self._tool_start = now
            case f.ToolFinished():
                self._beside.append(Span("tool", self._tool_start, now))
                self._tool_start = 0
        step = _STEPS.get(type(frame))
        if step and step not in self._steps:
            self._steps[step], self._mark = Span(step, self._mark, now), now
            if isinstance(frame, f.BotStarted) and self._origin != "announcement":
                running = [Span("tool", self._tool_start, now)] if self._tool_start else []
                self._report(Turn(self._origin, list(self._steps.values()), [*self._beside, *running]))

    def _report(self, turn: Turn) -> None:
        def millis(moment: float) -> int:
            return round((moment - turn.whole.start) * 1000)

        entries = [{"processor": step.name, "value": round(step.secs, 4)} for step in turn.steps]
        ttfb = [entry for entry in entries if entry["processor"] in ("stt", "llm", "tts")]
        spans = [
            {"name": span.name, "start_ms": millis(span.start), "end_ms": millis(span.end)}
            for span in (*turn.steps, *turn.beside)
        ]
        timeline = {"origin": turn.origin, "latency_ms": millis(turn.whole.end), "spans": spans}
        self._transport.send(rtvi.message("metrics", {"ttfb": ttfb, "processing": entries, "timeline": timeline}))
        for sink in self._sinks:
            sink.turn(turn)
