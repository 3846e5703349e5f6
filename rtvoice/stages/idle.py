"""Prompts a caller who has gone silent, and in the end says goodbye and hangs up."""

from __future__ import annotations

from rtvoice import frames as f
from rtvoice.config.schema import IdleConfig
from rtvoice.pipeline import Processor, Timer


class Idle(Processor):
    def __init__(self, config: IdleConfig) -> None:
        self._config = config
        self._prompts = 0
        self._timer: Timer | None = None

    def start(self) -> None:
        self._restart()

    def process(self, frame: f.Frame) -> f.Frame | None:
        if isinstance(frame, f.UserStarted | f.KeyPressed | f.TypedText | f.Reset):
            self._prompts = 0
        elif isinstance(frame, f.ReplyDrafted) and frame.origin == "announcement" and frame.text == self._config.prompt:
            self._prompts += 1
        if isinstance(frame, f.UserStopped | f.KeyPressed | f.TypedText | f.ReplyEnded):
            self._restart()
        return frame

    def _restart(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.after(self._config.timeout_secs or 0, self._expire)

    def _expire(self) -> None:
        """`turns` ignores the announcement if either side is speaking."""
        last = self._prompts >= self._config.prompts
        self.push_upstream(f.Announcement(str(self._config.goodbye if last else self._config.prompt), hang_up=last))
        self._restart()
