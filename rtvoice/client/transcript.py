"""Makes lines of a conversation out of an agent's events."""

from __future__ import annotations

from collections.abc import Callable

from rtvoice.client.caller import Event
from rtvoice.errors import escape_line


class Transcript:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._bot_words = ""

    def follow(self, event: Event) -> None:
        data = event.data if isinstance(event.data, dict) else {}
        match event.type:
            case "user-transcription" if data.get("final"):
                self.add("you", data.get("text"))
            case "bot-tts-text":
                self._bot_words += str(data.get("text", ""))
            case "bot-stopped-speaking":
                self.add("bot", self._bot_words)
                self._bot_words = ""
            case "llm-function-call-in-progress":
                self.note("tool call")
            case "error" | "error-response":
                self.add("error", data.get("error"))

    def add(self, who: str, text: object) -> None:
        self._write(f"{who}: {escape_line(str(text))}")

    def note(self, text: str) -> None:
        self._write(f"     [{escape_line(text)}]")
