"""A chat model and a voice that take no time, and say what rtvoice's scripted ones do."""

from collections.abc import AsyncGenerator

import numpy as np
from pipecat.frames.frames import (
    Frame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    TTSAudioRawFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.tts_service import TTSService

WORD_SECS = 0.2


class InstantLlm(FrameProcessor):
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, LLMContextFrame):
            for each in (LLMFullResponseStartFrame(), LLMTextFrame(" Fine."), LLMFullResponseEndFrame()):
                await self.push_frame(each)
        else:
            await self.push_frame(frame, direction)


class InstantTts(TTSService):
    def __init__(self) -> None:
        super().__init__(push_start_frame=True, push_stop_frames=True)

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame]:
        tone = 6500 * np.sin(0.13 * np.arange(round(len(text.split()) * WORD_SECS * self.sample_rate)))
        yield TTSAudioRawFrame(tone.astype(np.int16).tobytes(), self.sample_rate, 1, context_id=context_id)
