"""A processor and an observer of your own: rtvoice start --config agent.yaml"""

import rtvoice
from rtvoice import frames


class Respell(rtvoice.Processor):
    """Changes words before the voice gets them."""

    def __init__(self, words: dict[str, str]) -> None:
        self._words = words

    def process(self, frame: frames.Frame) -> frames.Frame:
        if isinstance(frame, frames.TextChunk):
            return frames.TextChunk(frame.reply, [self._respell(word) for word in frame.words])
        return frame

    def _respell(self, word: str) -> str:
        bare = word.strip(" .,!?")
        return word.replace(bare, self._words.get(bare, bare))


class CountInterruptions(rtvoice.Observer):
    count = 0

    def observe(self, frame: frames.Frame) -> None:
        if isinstance(frame, frames.ReplyEnded) and frame.outcome != "played":
            self.count += 1
        elif isinstance(frame, frames.CallEnded):
            print(f"interruptions in this call: {self.count}", flush=True)
