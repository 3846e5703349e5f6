"""Piper voices, with the vocoder streamed: the first audio takes about as long for any length of text."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from piper_tts import PiperConfig, PiperVoice

from rtvoice.audio import Wave
from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import Recipe, converted, fetch
from rtvoice.workers.tts.piper_convert import convert
from rtvoice.workers.tts.segments import speak_in_segments
from rtvoice.workers.tts.shaping import opening_silence
from rtvoice.workers.tts.speech import Sound, Speech, Timing, as_clause
from rtvoice.workers.tts.timing import from_durations

log = logging.getLogger(__name__)

_RECIPE = Recipe("tts.model", "piper1", convert, ("planner.onnx", "vocoder.onnx", "voice.json"))
_VOICE_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
# In vocoder frames, of about 12 ms.
_FIRST_WINDOW, _WINDOW = 28, 128
_OVERLAP = 16  # covers the vocoder's reach, so the pieces join without a seam
_PEAK = 0.75  # of the warm-up phrase. One gain for all chunks keeps the loudness steady.
_SENTENCE_PAUSE_SECS = 0.15


@dataclass(frozen=True)
class Phrase:
    word_secs: list[float]
    audio: Iterator[Wave]  # computed as it is read, so that the start can play before the end exists


class PiperVoices:
    """Each voice is a model of its own."""

    def __init__(self, config: Config, voices: Sequence[str]) -> None:
        self._voices = {voice: Piper(config, voice) for voice in voices}

    def speak(self, words: list[str], speed: float, voice: str) -> Speech:
        piper = self._voices[voice]
        return speak_in_segments(words, piper.count_phonemes, partial(piper.speak_segment, speed=speed))


class Piper:
    def __init__(self, config: Config, voice: str) -> None:
        folder = converted(_RECIPE, voice, partial(_download, voice))
        description = json.loads((folder / "voice.json").read_bytes())
        settings = PiperConfig.from_dict(description)
        spoken = description.get("language", {}).get("family") or settings.espeak_voice.split("-")[0]
        if spoken != config.language:
            log.warning("the voice %s speaks %s, but language is %s; change tts.model", voice, spoken, config.language)
        self.sample_rate: int = settings.sample_rate
        self._voice = PiperVoice(open_session(folder / "planner.onnx", config.tts.threads), settings)
        self._vocoder = open_session(folder / "vocoder.onnx", config.tts.threads)
        self._latent_name = self._vocoder.get_inputs()[0].name
        self._speaker = {"sid": np.array([settings.default_speaker_id])} if settings.num_speakers > 1 else {}
        self._phonemes = lru_cache(1)(self._phonemize)  # a text is counted and then synthesised
        self._gain = 1.0
        warm_up = np.concatenate(list(self.synthesize(["1, 2, 3, 4, 5, 6."], 1).audio))  # digits suit any language
        self._gain = _PEAK / float(np.abs(warm_up).max())

    def count_phonemes(self, text: str) -> int:
        return len(self._phonemes(text))

    def speak_segment(self, words: list[str], speed: float) -> Speech:
        phrase = self.synthesize(words, speed)
        yield Timing(phrase.word_secs)
        for wave in phrase.audio:
            yield Sound(wave, self.sample_rate)

    def synthesize(self, words: list[str], speed: float) -> Phrase:
        text = as_clause(words)
        phonemes = self._phonemes(text)
        if not phonemes:
            return Phrase([0.0] * (len(words) + 1), iter(()))
        ids = self._voice.phonemes_to_ids(phonemes)
        settings = self._voice.config
        scales = np.array([settings.noise_scale, settings.length_scale / speed, settings.noise_w_scale], np.float32)
        inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
        latent, durations = self._voice.session.run(None, inputs | self._speaker)
        pause = np.zeros(round(_SENTENCE_PAUSE_SECS * self.sample_rate) * text.endswith(tuple(".!?")), np.float32)
        first = next(windows := self._vocode(latent))
        skipped = opening_silence(first, self.sample_rate)
        word_secs = [max(0.0, secs - skipped / self.sample_rate) for secs in self._word_secs(words, durations.ravel())]
        return Phrase(word_secs, chain([first[skipped:]], windows, [pause]))

    def _phonemize(self, text: str) -> list[str]:
        sentences = self._voice.phonemize(text)
        return [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]

    def _word_secs(self, words: list[str], durations: Wave) -> list[float]:
        sizes = [len(self._phonemes(word)) + 1 for word in words]
        secs = durations * np.float32(self._voice.config.hop_length / self.sample_rate)
        return from_durations(sizes, secs, 2, len(secs))  # the first two ids are the opening silence

    def _vocode(self, latent: Wave) -> Iterator[Wave]:
        hop, frames = self._voice.config.hop_length, latent.shape[2]
        starts = [0, *range(_FIRST_WINDOW, frames, _WINDOW)]
        for start, end in zip(starts, [*starts[1:], frames], strict=True):
            left = max(0, start - _OVERLAP)
            inputs = {self._latent_name: latent[:, :, left : end + _OVERLAP], **self._speaker}
            audio = self._vocoder.run(None, inputs)[0].ravel()
            yield audio[(start - left) * hop : (end - left) * hop] * self._gain


def _download(name: str) -> Path:
    if match := _VOICE_NAME.fullmatch(name):
        locale, language, speaker, quality = match.groups()
        file = f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
        path = fetch("rhasspy/piper-voices", [file, f"{file}.json"]) / file
        if path.exists():
            return path
    raise UserError("there is no such file or Piper voice; give a path, or a name from rhasspy/piper-voices")
