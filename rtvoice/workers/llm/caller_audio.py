"""Puts the caller's own voice into the messages, for a model that takes audio."""

from __future__ import annotations

import base64
import io
import weakref
from itertools import accumulate

import numpy as np
import soundfile
from msgspec.structs import replace

from rtvoice.audio import MIC_RATE
from rtvoice.config.schema import LlmConfig
from rtvoice.ipc.ring import Overrun, Ring
from rtvoice.messages import Chat, ChatMessage

_ABOUT_AUDIO = "Reply to what I say in this recording."
_ABOUT_TRANSCRIPT = "A speech recogniser, which can be wrong, heard:"
_MOST_SECS = 240  # every request uploads all of it again
_CHARS_PER_SEC = MIC_RATE * 2 * 4 / 3  # 16-bit samples in base64

Spans = tuple[tuple[int, int], ...]


class CallerAudio:
    """Turns outlive the ring, so their audio is kept here. A turn whose audio is gone is its transcript."""

    def __init__(self, config: LlmConfig, mic_ring: str) -> None:
        self._config = config
        self._ring = Ring.attach(mic_ring) if config.is_omni_model and config.type in ("vllm", "nvidia") else None
        if self._ring:
            weakref.finalize(self, self._ring.close)
        self._clips: dict[Spans, str] = {}
        self._oldest = 0  # turns that start before this position have been given up

    def attach(self, chat: Chat) -> Chat:
        """With no "audio" key left."""
        messages = [{key: value for key, value in each.items() if key != "audio"} for each in chat.messages]
        for index, spans in self._turns(chat).items():
            if clip := self._clip(spans):
                text = self._config.text_prompt_for_audio or _ABOUT_AUDIO
                if self._config.use_stt_transcript and (transcript := messages[index]["content"]):
                    text += f"\n{self._config.text_prompt_for_transcript or _ABOUT_TRANSCRIPT}\n{transcript}"
                audio = {"type": "input_audio", "input_audio": {"data": clip, "format": "wav"}}
                messages[index]["content"] = [{"type": "text", "text": text}, audio]
        return replace(chat, messages=messages)

    def keep_only(self, chat: Chat) -> None:
        """Forget dropped drafts and old turns. Giving a turn up makes the server's cache cold, so many go at once."""
        turns = [spans for spans in reversed(self._turns(chat).values()) if self._clip(spans)]
        secs = list(accumulate(len(self._clips[spans]) / _CHARS_PER_SEC for spans in turns))
        if secs and secs[-1] > _MOST_SECS:
            turns = turns[: max(1, sum(each <= _MOST_SECS / 2 for each in secs))]
            self._oldest = turns[-1][0][0]
        self._clips = {spans: self._clips[spans] for spans in turns}

    def _turns(self, chat: Chat) -> dict[int, Spans]:
        users = [index for index, message in enumerate(chat.messages) if message["role"] == "user"]
        if self._config.keep_only_last_audio_turn:
            # A chat that ends with a reply is the start of the next prompt, in which all these turns are old.
            users = [] if chat.messages[-1]["role"] == "assistant" else users[-1:]
        return {index: tuple(map(tuple, spans)) for index in users if (spans := chat.messages[index].get("audio"))}

    def _clip(self, spans: Spans) -> str | None:
        if self._ring and spans not in self._clips and spans[0][0] >= self._oldest:
            try:
                samples = np.concatenate([self._ring.read(*span) for span in spans])
            except Overrun:
                return None
            soundfile.write(file := io.BytesIO(), samples, MIC_RATE, format="WAV")
            self._clips[spans] = base64.b64encode(file.getbuffer()).decode()
        return self._clips.get(spans)


def audio_secs(chat: Chat) -> float:
    contents = [message["content"] for message in chat.messages if isinstance(message["content"], list)]
    return sum(len(audio["input_audio"]["data"]) for _, audio in contents) / _CHARS_PER_SEC


def without_audio_data(chat: Chat) -> list[ChatMessage]:
    return [
        {**message, "content": message["content"][0]["text"]} if isinstance(message["content"], list) else message
        for message in chat.messages
    ]
