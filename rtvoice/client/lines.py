"""A caller's lines: how they are made ready, and how one is taken as a turn."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from rtvoice.audio import MIC_RATE, Wave
from rtvoice.client.caller import Caller
from rtvoice.client.clips import Voice, read_clip, voice_end_secs
from rtvoice.config.schema import Config
from rtvoice.errors import UserError

ANSWER_SECS = 30


@dataclass(frozen=True)
class Spoken:
    audio: Wave
    voice_end_secs: float


Line = Spoken | str  # text is typed


def prepare_lines(inputs: list[tuple[str, str]], config: Config) -> list[Line]:
    """Each input is a kind (say, text or audio) and its words or its file. The config has the voice."""
    if not all(value.strip() for _, value in inputs):
        raise UserError("a line is empty; give it some words")
    voice = Voice(config) if any(kind == "say" for kind, _ in inputs) else None

    def spoken(kind: str, value: str) -> Spoken:
        audio = voice.say(value) if voice and kind == "say" else read_clip(Path(value))
        if (end := voice_end_secs(audio)) is None:
            raise UserError(f"there is no speech in {value}; give a recording of a voice, or words to say")
        return Spoken(audio, end)

    return [value if kind == "text" else spoken(kind, value) for kind, value in inputs]


async def hear_greeting(caller: Caller) -> bool:
    """Whether the agent talked first."""
    await asyncio.sleep(0.3)
    return bool(caller.find("bot-llm-started") and await caller.hear_out(caller.events[0].time, ANSWER_SECS))


async def take_turn(caller: Caller, line: Line, quiet_secs: float = 0.4) -> float | None:
    """Say the line and hear the reply out. Returns the latency, or None if there was no reply or only an apology."""
    if isinstance(line, str):
        end = finished = time.monotonic()
        await caller.send("send-text", {"content": line})
    else:
        start = caller.say(line.audio)
        end, finished = start + line.voice_end_secs, start + len(line.audio) / MIC_RATE
        await asyncio.sleep(end - time.monotonic())
    heard = await caller.hear_out(end, ANSWER_SECS, quiet_secs)
    await asyncio.sleep(finished - time.monotonic())
    return heard - end if heard and not caller.failures(end) else None
