"""One line in the log for each turn. It holds none of the words."""

from __future__ import annotations

import logging

from rtvoice.telemetry.timeline import Sink, Turn

log = logging.getLogger(__name__)


class TurnLog(Sink):
    def turn(self, turn: Turn) -> None:
        steps = ", ".join(f"{step.name} {step.secs * 1000:.0f}" for step in turn.steps)
        dropped = sum(span.name == "dropped" for span in turn.beside)
        drafts = f"; drafts dropped: {dropped}" if dropped else ""
        log.info("%s turn answered in %.0f ms (%s%s)", turn.origin, turn.whole.secs * 1000, steps, drafts)
