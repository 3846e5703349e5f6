"""NeMo's FastPitch, with HiFi-GAN as its vocoder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from nemo.collections.tts.models import FastPitchModel, HifiGanModel

from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.workers.nemo_models import load_nemo
from rtvoice.workers.tts.numerals import spell_out
from rtvoice.workers.tts.segments import estimate_phonemes, speak_in_segments
from rtvoice.workers.tts.shaping import whole
from rtvoice.workers.tts.speech import Sound, Speech, as_clause, warm_up
from rtvoice.workers.tts.timing import from_durations
from rtvoice.workers.tts.torch_runner import TorchRunner


class FastPitch:
    def __init__(self, config: Config, voices: Sequence[str]) -> None:
        tts, self._language = config.tts, config.language
        self._runner = TorchRunner(tts)
        device = self._runner.device
        self._model = load_nemo(FastPitchModel, "tts.main_model_id", str(tts.main_model_id), device)
        self._vocoder = load_nemo(HifiGanModel, "tts.sub_model_id", str(tts.sub_model_id), device)
        self._runner.watch(self._vocoder)
        self._speakers = {voice: self._speaker(tts.speaker or "0" if voice == tts.model else voice) for voice in voices}
        warm_up(self, voices[:1], tts.speed)

    def speak(self, words: list[str], speed: float, voice: str) -> Speech:
        return speak_in_segments(words, estimate_phonemes, partial(self._speak_segment, speed=speed, voice=voice))

    def _speak_segment(self, words: list[str], speed: float, voice: str) -> Speech:
        sound, word_secs = yield from self._runner.run(partial(self._render, words, speed, voice))
        yield from whole(words, sound, word_secs)

    def _speaker(self, name: str) -> torch.Tensor | None:
        count = max(1, self._model.cfg.get("n_speakers", 1))
        if not name.isdecimal() or int(name) >= count:
            raise UserError(f"this FastPitch has no speaker {name}; tts.speaker and tts.voices take 0 to {count - 1}")
        return torch.tensor([int(name)], device=self._runner.device) if count > 1 else None

    def _render(self, words: list[str], speed: float, voice: str) -> tuple[Sound, list[float] | None]:
        rate, text = self._vocoder.sample_rate, as_clause(words)
        # A checkpoint's own normaliser is the better one, but cannot be installed everywhere.
        tokens = self._model.parse(text if self._model.text_normalizer_call else spell_out(text, self._language))
        if not tokens.numel():
            return Sound(np.zeros(0, np.float32), rate), None
        spectrogram, _, durations, *_ = self._model(text=tokens, speaker=self._speakers[voice], pace=speed)
        wave = self._vocoder.convert_spectrogram_to_audio(spec=spectrogram)[0].float().cpu().numpy()
        frames = (durations[0].float() / speed + 0.5).floor().cpu().numpy()  # as the model rounds them
        sizes = [self._model.parse(spell_out(word, self._language), normalize=False).numel() + 1 for word in words]
        return Sound(wave, rate), from_durations(sizes, frames / frames.sum() * len(wave) / rate, 0, len(frames))
