"""Stands for the LLM worker. A reply never queues behind other work: whatever is running is cancelled."""

from __future__ import annotations

from msgspec.structs import replace

from rtvoice import frames as f
from rtvoice.config.schema import LlmConfig
from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import Cancel, Generate, Generated, JobFailed, Message, Prefill, PromptRejected, TextDelta
from rtvoice.stages.proxy import RETRIES, Proxy, Send


class Llm(Proxy):
    worker = "llm"

    def __init__(self, send: Send, config: LlmConfig) -> None:
        super().__init__(send)
        self._config = config
        self._drafts = 0  # since the last commit
        self._withheld: Generate | None = None
        self._running: Generate | Prefill | None = None
        self._retries = 0

    def process(self, frame: f.Frame) -> f.Frame | None:
        running = self._running
        match frame:
            case f.ReplyDrafted() if frame.chat:
                self._drafts, self._retries = self._drafts + 1, 0
                self._withheld = Generate(frame.reply, frame.chat)
                # Each draft may be billed. Past the limit, the model is asked only once the turn is over.
                if self._config.max_drafts is None or self._drafts <= self._config.max_drafts:
                    self._release()
            case f.ReplyCommitted():
                self._drafts = 0
                self._release()
            case f.ReplyContinued():
                self._begin(Generate(frame.reply, frame.chat))
            case f.TextKept() if isinstance(running, Generate):
                self._begin(Generate(frame.reply, replace(running.chat, opening=frame.text.strip())))
            case f.Forecast() if not isinstance(running, Generate):
                self._begin(Prefill(f.new_id(), frame.chat, frame.spare_time))
            case f.ReplyEnded():
                self._withheld = None
                if isinstance(running, Generate):
                    self._cancel()
        return frame

    def receive(self, message: Message | Lost) -> None:
        running = self._running
        if not isinstance(running, Generate) or not (isinstance(message, Lost) or message.job == running.job):
            return
        match message:
            case TextDelta():
                self.push(f.LlmText(running.job, message.text))
            case Generated():
                self._running = None
                calls = message.calls if running.chat.may_call and running.chat.tools else []
                self.push(f.LlmDone(running.job, message.prompt_tokens, message.completion_tokens, calls))
            case Lost() | JobFailed(worth_retrying=True) if self._retries < RETRIES:
                self._retries += 1
                self.push(f.LlmBrokeOff(running.job))
            case Lost() | JobFailed():
                self._running = None
                self.push(
                    f.ReplyProblem(running.job, f"llm: {message.reason}", isinstance(message, PromptRejected | Lost))
                )
                self.push(f.LlmBrokeOff(running.job))
                if self._config.apology:
                    self.push(f.LlmText(running.job, self._config.apology))
                self.push(f.LlmDone(running.job, 0, 0))

    def _release(self) -> None:
        if self._withheld:
            self._begin(self._withheld)
            self._withheld = None

    def _begin(self, request: Generate | Prefill) -> None:
        self._cancel()
        self._running = request
        self.request(request)

    def _cancel(self) -> None:
        if self._running:
            self.request(Cancel(self._running.job))
        self._running = None
