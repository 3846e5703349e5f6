"""Kokoro: its text side and its voices. The model runs on onnxruntime or on torch."""

from __future__ import annotations

import logging
from collections.abc import Generator, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from rtvoice.audio import Wave
from rtvoice.config.schema import Config, TtsConfig
from rtvoice.errors import UserError
from rtvoice.workers.store import fetch
from rtvoice.workers.tts.phonemes import ACCENTS, Phonemizer
from rtvoice.workers.tts.segments import speak_in_segments
from rtvoice.workers.tts.shaping import whole
from rtvoice.workers.tts.speech import Sound, Speech, as_clause, warm_up
from rtvoice.workers.tts.timing import from_durations

log = logging.getLogger(__name__)

# The same weights, so either name stands for the one that suits the device.
_TORCH_REPOSITORY, _ONNX_REPOSITORY = "hexgrad/Kokoro-82M", "onnx-community/Kokoro-82M-v1.0-ONNX"
_RATE = 24000
_FRAME_SECS = 0.025
_EARLY_SECS = 3 * _FRAME_SECS  # the sound runs this far ahead of the durations
_MAX_PHONEMES, _STYLE_SIZE = 510, 256  # a voice has one style for each length of input


class Engine(Protocol):
    vocabulary: dict[str, int]

    def render(self, ids: list[int], style: Wave, speed: float) -> Generator[None, None, tuple[Wave, Wave]]:
        """The audio, and the frames of each id."""


class Kokoro:
    def __init__(self, config: Config, voices: Sequence[str]) -> None:
        self._accents = {voice: _accent(voice, config.language) for voice in voices}
        model = config.tts.main_model_id or _TORCH_REPOSITORY
        on_torch = _wants_torch(config.tts, Path(model))
        if model in (_TORCH_REPOSITORY, _ONNX_REPOSITORY):
            model = _TORCH_REPOSITORY if on_torch else _ONNX_REPOSITORY
        self._styles = {voice: _read_voice(model, voice, ".pt" if on_torch else ".bin") for voice in voices}
        self._engine = _load_engine(config.tts, model, on_torch)
        self._phonemize = lru_cache(1)(Phonemizer())  # a text is counted and then synthesised
        warm_up(self, voices[:1], config.tts.speed)

    def speak(self, words: list[str], speed: float, voice: str) -> Speech:
        def count_phonemes(text: str) -> int:
            return len(self._phonemize(text, self._accents[voice]))

        return speak_in_segments(words, count_phonemes, partial(self._speak_segment, speed=speed, voice=voice))

    def _speak_segment(self, words: list[str], speed: float, voice: str) -> Speech:
        vocabulary, accent = self._engine.vocabulary, self._accents[voice]
        phonemes = "".join(filter(vocabulary.__contains__, self._phonemize(as_clause(words), accent)))
        if not any(map(str.isalpha, phonemes)):
            yield from whole(words, Sound(np.zeros(0, np.float32), _RATE))
            return
        phonemes = phonemes.strip()
        ids = [0, *(vocabulary[phoneme] for phoneme in phonemes), 0]
        wave, frames = yield from self._engine.render(ids, self._styles[voice][len(phonemes) - 1], speed)
        sizes = [len(self._phonemize(word, accent)) + 1 for word in words]
        marks = from_durations(sizes, frames * _FRAME_SECS, 1, len(frames))
        yield from whole(words, Sound(wave, _RATE), [mark - _EARLY_SECS for mark in marks])


def _accent(voice: str, language: str) -> str:
    accent = ACCENTS.get(Path(voice).name[:1])
    if accent is None:
        raise UserError(
            f"cannot speak with the voice {voice}; give a Kokoro voice that starts with one of {', '.join(ACCENTS)}"
        )
    if accent[:2] != language:
        log.warning("the voice %s speaks %s, but language is %s; change tts.sub_model_id", voice, accent[:2], language)
    return accent


def _wants_torch(config: TtsConfig, model: Path) -> bool:
    if model.is_dir() and (has_torch := any(model.glob("*.pth"))) != any(model.glob("onnx/*.onnx")):
        if config.device.startswith("cuda") and not has_torch:
            raise UserError(f"tts.main_model_id {model} has no .pth file to run on a GPU; set tts.device to cpu")
        return has_torch
    if config.device == "auto" and find_spec("kokoro"):
        import torch

        return torch.cuda.is_available()
    return config.device.startswith("cuda")


def _load_engine(config: TtsConfig, model: str, on_torch: bool) -> Engine:
    if on_torch:
        from rtvoice.workers.tts.kokoro_torch import TorchKokoro

        return TorchKokoro(config, _folder(model, "config.json", "*.pth"))
    from rtvoice.workers.tts.kokoro_onnx import OnnxKokoro

    return OnnxKokoro(config, model)


def _folder(model: str, *files: str) -> Path:
    try:
        return Path(model) if Path(model).is_dir() else fetch(model, files)
    except UserError as error:
        raise UserError(f"tts.main_model_id {model}: {error}") from None


def _read_voice(model: str, voice: str, suffix: str) -> Wave:
    """`voice` is a file, or a name in the model's voices folder."""
    path, name = Path(voice), f"voices/{voice}{suffix}"
    if not path.is_file():
        path = _folder(model, name) / name
    if not path.is_file():
        raise UserError(f"{model} has no voice {voice}; give a name from its voices folder, or a voice's file")
    if path.suffix == ".pt":
        import torch

        styles: Wave = torch.load(path, map_location="cpu", weights_only=True).float().numpy()
    else:
        styles = np.fromfile(path, np.float32)
    if styles.size < _MAX_PHONEMES * _STYLE_SIZE or styles.size % _STYLE_SIZE:
        raise UserError(f"{path} is not a Kokoro voice; give one from the model's voices folder")
    return styles.reshape(-1, 1, _STYLE_SIZE)
