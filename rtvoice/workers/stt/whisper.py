"""Whisper on onnxruntime, fast enough to run again and again on a live turn.

The last transcript of the same utterance serves as a draft: its tokens are checked in one pass, and only
those that differ are decoded one by one. Tokens far from its end, on which two transcripts agree, are kept unchecked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Generator

import numpy as np
from tokenizers import Tokenizer

from rtvoice.audio import MIC_RATE, Wave
from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.workers.decoder import Decoder, common_prefix
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import Recipe, converted
from rtvoice.workers.stt.whisper_convert import convert
from rtvoice.workers.stt.whisper_encoder import SILENCE, Encoder

_FILES = ("encoder.onnx", "decoder.onnx", SILENCE, "config.json", "generation_config.json", "tokenizer.json")
_RECIPE = Recipe("stt.model", "whisper2", convert, _FILES)
_REVISED = 16  # tokens at the end of a draft, which later speech may still change
_MAX_TOKENS_PER_SEC = 25  # beyond what any language needs, so reaching it means a loop
_REPEATS = re.compile(r"(.+?)\1{3,}.*", re.DOTALL)


class Whisper:
    def __init__(self, config: Config) -> None:
        folder = converted(_RECIPE, config.stt.model)
        shape = json.loads((folder / "config.json").read_bytes())
        generation = json.loads((folder / "generation_config.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        vocabulary = self._tokenizer.get_vocab()
        self._prompt = _make_prompt(config, vocabulary, generation.get("is_multilingual", True))
        self._end = vocabulary["<|endoftext|>"]
        self._no_speech = self._prompt[-1] - 1  # it precedes <|notimestamps|>, under one of two names
        self._suppressed = [token for token in generation.get("suppress_tokens") or [] if token < self._end]
        self._context: int = shape["max_target_positions"]
        self._encoder = Encoder(folder, config.stt.threads)
        self._decoder = Decoder(open_session(folder / "decoder.onnx", config.stt.threads), self._context)
        self._draft: list[int] = []
        self._settled: list[float] = []  # the scores of the draft's tokens that are kept
        self._no_speech_score = 0.0
        self._samples = 0

    def transcribe(self, audio: Wave, continues: bool) -> Generator[None, None, str]:
        if not continues:
            self._draft, self._settled = [], []
            self._encoder.reset()
        elif len(audio) < self._samples:  # a long span is cut at a quiet moment that has already been heard
            self._settled = []
        self._samples = len(audio)
        for name, memory in self._encoder.encode(audio).items():
            if name.startswith("cross"):
                self._decoder.bind(name, memory)
        yield
        limit = min(16 + _MAX_TOKENS_PER_SEC * len(audio) // MIC_RATE, self._context - len(self._prompt) - 1)
        tokens, scores = yield from self._decode(limit)
        is_speech = _is_speech(self._no_speech_score, float(np.mean(scores)))
        agreed = min(common_prefix(tokens, self._draft), len(tokens) - _REVISED)
        # Nothing is kept of a loop or a noise, which more speech may clear up.
        self._draft, self._settled = tokens, scores[: max(0, agreed)] if is_speech and len(tokens) < limit else []
        text: str = self._tokenizer.decode(tokens).strip() if is_speech else ""
        return _REPEATS.sub(r"\1", text) if len(tokens) >= limit else text

    def _decode(self, limit: int) -> Generator[None, None, tuple[list[int], list[float]]]:
        """Greedy tokens and their log-probabilities."""
        tokens, scores = self._draft[: len(self._settled)], self._settled.copy()
        while len(tokens) < limit:
            self._decoder.rewind(len(self._prompt) + len(tokens) - 1 if tokens else 0)
            guess = self._guess(tokens)[: limit - len(tokens) - 1]
            logits = self._feed((tokens[-1:] or self._prompt) + guess)
            if not tokens:
                self._no_speech_score = float(np.exp(_log_softmax(logits[0])[self._no_speech]))
            logits = logits[-len(guess) - 1 :, : self._end + 1]
            logits[:, self._suppressed] = -np.inf
            for row, guessed in zip(logits, [*guess, None], strict=True):
                token = int(row.argmax())
                scores.append(float(_log_softmax(row)[token]))
                if token == self._end:
                    return tokens, scores
                tokens.append(token)
                if token != guessed:
                    break
            yield
        return tokens, scores

    def _guess(self, tokens: list[int]) -> list[int]:
        """What follows in the draft, from the nearest place where it agrees with the last token."""
        if not tokens:
            return self._draft
        places = [index + 1 for index, token in enumerate(self._draft) if token == tokens[-1]]
        nearest = min(places, key=lambda place: abs(place - len(tokens)), default=len(self._draft))
        return self._draft[nearest:] if abs(nearest - len(tokens)) <= 4 else []

    def _feed(self, tokens: list[int]) -> Wave:
        self._decoder.bind("positions", len(self._decoder.tokens) + np.arange(len(tokens)))
        return self._decoder.feed(tokens, wanted=len(tokens))


def _make_prompt(config: Config, vocabulary: dict[str, int], multilingual: bool) -> list[int]:
    task = [f"<|{config.language}|>", "<|transcribe|>"] if multilingual else []
    if not (task[0] in vocabulary if multilingual else config.language == "en"):
        raise UserError(f"{config.stt.model} does not know the language {config.language}; change one of them")
    return [vocabulary[name] for name in ("<|startoftranscript|>", *task, "<|notimestamps|>")]


def _is_speech(no_speech: float, mean_log_probability: float) -> bool:
    """Whisper makes "Thank you." of a laugh with fair confidence, so the two doubts are added, not both required."""
    return no_speech - 0.3 * mean_log_probability < 1.0


def _log_softmax(logits: Wave) -> Wave:
    shifted = logits - logits.max()
    result: Wave = shifted - np.log(np.exp(shifted).sum())
    return result
