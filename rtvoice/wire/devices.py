"""The machine's microphone and loudspeaker, through PortAudio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, closing
from typing import Any

from rtvoice.errors import UserError, one_line

_BLOCKS_PER_SEC = 100
_BUFFER_SECS = 0.02  # PortAudio's own "low" is several times this on a sound server
_SILENT_SECS = 5  # a microphone that gives nothing for this long has gone


class Devices:
    """A device is given by a part of its name, or by its number. None is the system's choice."""

    def __init__(self, remedy: str, microphone: str | int | None = None, speaker: str | int | None = None) -> None:
        try:
            import sounddevice  # here, so that nothing else needs PortAudio
        except OSError:
            raise UserError(
                "the microphone needs PortAudio; install the package libportaudio2 (Debian, Ubuntu) or "
                f"portaudio (Fedora, Arch, Homebrew), or {remedy}"
            ) from None
        self._library, self._remedy = sounddevice, remedy
        try:
            self._microphone, self._speaker = (
                sounddevice.query_devices(int(str(name)) if str(name).isdecimal() else name, kind)
                for name, kind in ((microphone, "input"), (speaker, "output"))
            )
        except (sounddevice.PortAudioError, ValueError) as error:
            raise self._unusable(one_line(error)) from None
        self.mic_rate = int(self._microphone["default_samplerate"])
        self._unplayed = bytearray()

    def play(self, pcm: bytes) -> None:
        self._unplayed += pcm

    async def record(self, speaker_rate: int) -> AsyncGenerator[bytes]:
        """16-bit mono at `mic_rate`. Both devices run until this is closed."""
        loop, library = asyncio.get_running_loop(), self._library
        blocks: asyncio.Queue[bytes] = asyncio.Queue()

        def capture(block: Any, *_: object) -> None:
            loop.call_soon_threadsafe(blocks.put_nowait, bytes(block))

        def start(kind: Any, device: dict[str, Any], rate: int, callback: object) -> Any:
            form = {"channels": 1, "dtype": "int16", "latency": _BUFFER_SECS}
            stream = kind(rate, rate // _BLOCKS_PER_SEC, device["index"], callback=callback, **form)
            streams.enter_context(closing(stream)).start()
            return stream

        with ExitStack() as streams:
            try:
                speaker = start(library.RawOutputStream, self._speaker, speaker_rate, self._fill)
                start(library.RawInputStream, self._microphone, self.mic_rate, capture)
                while speaker.active:
                    yield await asyncio.wait_for(blocks.get(), _SILENT_SECS)
            except library.PortAudioError as error:
                raise self._unusable(one_line(error)) from None
            except TimeoutError:
                raise self._unusable("the microphone has stopped") from None
            raise self._unusable("the loudspeaker has stopped")

    def _fill(self, buffer: Any, *_: object) -> None:
        data = self._unplayed[: len(buffer)]
        del self._unplayed[: len(data)]
        buffer[:] = data.ljust(len(buffer), b"\0")

    def _unusable(self, reason: str) -> UserError:
        return UserError(f"no usable microphone or loudspeaker ({reason}); check them, or {self._remedy}")
