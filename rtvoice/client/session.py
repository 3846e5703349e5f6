"""What `rtvoice call` does: say each line in turn, print both sides, and save what was heard."""

from __future__ import annotations

import sys
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

import numpy as np

from rtvoice.audio import Pcm
from rtvoice.client.caller import Caller, Event, dial
from rtvoice.client.connection import HungUp
from rtvoice.client.lines import hear_greeting, prepare_lines, take_turn
from rtvoice.client.recording import check_output_path, save_recording
from rtvoice.client.transcript import Transcript
from rtvoice.config.schema import Config
from rtvoice.errors import UserError, escape_line
from rtvoice.resampler import Resampler
from rtvoice.tasks import first_to_finish
from rtvoice.wire.devices import Devices
from rtvoice.wire.transport import NEW_CONVERSATION, Conversation

_SPEAKER_RATE = 24000


class Session:
    """Its constructor reads and checks all input, so that a fault shows before the agent has started."""

    def __init__(self, inputs: list[tuple[str, str]], config: Config, out: Path | None) -> None:
        if out:
            check_output_path(out, [Path(value) for kind, value in inputs if kind == "audio"])
        self._out = out
        self._lines = prepare_lines(inputs, config)
        self._devices = None if inputs else Devices("use --say, --text or an audio file")
        self._transcript = Transcript(partial(print, flush=True))
        self._server_latency_secs: float | None = None

    async def run(self, url: str, conversation_id: str | None = None) -> None:
        """`conversation_id` is as for `dial`. With one, the id that the agent gives is printed."""
        async with dial(url, self._devices is None, conversation_id) as caller:
            started = time.monotonic()
            _print_conversation(caller.conversation, conversation_id)
            caller.on_event = self._print
            try:
                if self._devices:
                    print("Listening. Press Ctrl-C to hang up.", flush=True)
                    await first_to_finish(_use_devices(caller, self._devices), caller.wait(lambda: False, float("inf")))
                else:
                    await self._converse(caller)
            except HungUp:
                self._transcript.note("the agent hung up")
            finally:
                if self._out:
                    save_recording(self._out, caller.player.recording(started), caller.player.sample_rate)

    async def _converse(self, caller: Caller) -> None:
        await hear_greeting(caller)
        for line in self._lines:
            if isinstance(line, str):
                self._transcript.add("you", line)
            if (secs := await take_turn(caller, line)) is None:
                raise UserError("the agent did not answer; see its messages above, or its log")
            self._transcript.note(f"{secs * 1000:.0f} ms")

    def _print(self, event: Event) -> None:
        self._transcript.follow(event)
        steps = event.data.get("processing", ()) if event.type == "metrics" else ()
        if any(entry.get("processor") == "hold" for entry in steps):
            self._server_latency_secs = sum(entry["value"] for entry in steps)
        elif event.type == "bot-stopped-speaking" and self._devices and self._server_latency_secs:
            # A live voice has no known end.
            self._transcript.note(f"{self._server_latency_secs * 1000:.0f} ms, as the agent measured it")


def _print_conversation(conversation: Conversation | None, requested_id: str | None) -> None:
    """On standard error, so that a saved transcript does not hold the id."""
    if requested_id not in (None, NEW_CONVERSATION) and not (conversation and conversation.is_resumed):
        print("The agent does not have that conversation, so this is a new one.", file=sys.stderr)
    if conversation:
        print(f"To resume this conversation: --conversation {escape_line(conversation.id)}", file=sys.stderr)


async def _use_devices(caller: Caller, devices: Devices) -> None:
    record, resampler = caller.on_audio, Resampler(_SPEAKER_RATE)

    def play(pcm: Pcm, sample_rate: int) -> None:
        record(pcm, sample_rate)
        devices.play(resampler.process(pcm, sample_rate).tobytes())

    caller.on_audio = play
    async with aclosing(devices.record(_SPEAKER_RATE)) as blocks:
        async for block in blocks:
            await caller.send_audio(np.frombuffer(block, np.int16), devices.mic_rate)
