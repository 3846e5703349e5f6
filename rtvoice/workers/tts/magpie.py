"""NeMo's Magpie. It gives a chunk's audio all at once, with no word times and at one speed."""

from __future__ import annotations

import json
import logging
import tarfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nemo.collections.tts.models import MagpieTTSModel
from nemo.collections.tts.parts.utils.tts_dataset_utils import LANGUAGE_TOKENIZER_MAP

from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.workers.nemo_models import load_nemo
from rtvoice.workers.tts.numerals import spell_out
from rtvoice.workers.tts.segments import estimate_phonemes, speak_in_segments
from rtvoice.workers.tts.shaping import whole
from rtvoice.workers.tts.speech import Sound, Speech, as_clause, note_fixed_speed, warm_up
from rtvoice.workers.tts.torch_runner import TorchRunner

log = logging.getLogger(__name__)

# For a checkpoint without a speaker map. These are the indices of NVIDIA's release v2607.
_DEFAULT_SPEAKER_MAP = {"Aria": 0, "Jason": 1, "John": 2, "Leo": 3, "Sofia": 4}


class Magpie:
    def __init__(self, config: Config, voices: Sequence[str]) -> None:
        tts = config.tts
        self._language = (tts.language or config.language).split("-")[0]
        self._normalise = tts.apply_TN
        self._runner = TorchRunner(tts)
        name = str(tts.main_model_id)
        self._model = load_nemo(MagpieTTSModel, "tts.main_model_id", name, self._runner.device)
        self._runner.watch(self._model)
        speaker_map = _read_speaker_map(self._model, name)
        self._speakers = {voice: _get_speaker_index(voice, speaker_map) for voice in voices}
        if max(self._speakers.values()) >= (count := self._model.num_baked_speakers):
            raise UserError(f"{name} has {count} built-in speakers; change tts.speaker, tts.voices or the model")
        if not self._model.tokenizer.tokenizers.keys() & LANGUAGE_TOKENIZER_MAP.get(self._language, ()):
            log.warning(
                "%s has no tokenizer for %s, and will use its default one; check tts.language", name, self._language
            )
        warm_up(self, voices[:1], tts.speed)

    def speak(self, words: list[str], speed: float, voice: str) -> Speech:
        return speak_in_segments(words, estimate_phonemes, partial(self._speak_segment, speed=speed, voice=voice))

    def _speak_segment(self, words: list[str], speed: float, voice: str) -> Speech:
        if speed != 1:
            note_fixed_speed(voice)
        yield from whole(words, (yield from self._runner.run(partial(self._render, as_clause(words), voice))))

    def _render(self, text: str, voice: str) -> Sound:
        # NeMo returns the text unchanged if its normaliser is missing or lacks the language. Magpie drops digits,
        # so those that remain are spelled out, which do_tts(apply_TN=True) would not allow.
        if self._normalise:
            text = self._model._get_normalized_text(transcript=text, language=self._language)
        audio, length = self._model.do_tts(
            spell_out(text, self._language), language=self._language, speaker_index=self._speakers[voice]
        )
        return Sound(audio[0, : int(length[0])].float().cpu().numpy(), self._model.output_sample_rate)


def _read_speaker_map(model: Any, model_name: str) -> Mapping[str, int]:
    """Speaker name to index. The order differs between releases, and NeMo does not load the checkpoint's map."""
    speaker_map = model.cfg.get("speaker_map")  # the map itself, or nemo:<name of a JSON file in the checkpoint>
    if not isinstance(speaker_map, Mapping):
        checkpoint = Path(model_name)
        if not checkpoint.is_file():  # it is in the download cache by now
            checkpoint = Path(MagpieTTSModel.from_pretrained(model_name, return_model_file=True))
        file_name = Path(str(speaker_map or "speakers.json").removeprefix("nemo:")).name
        if (content := _read_checkpoint_file(checkpoint, file_name)) is None:
            return _DEFAULT_SPEAKER_MAP
        try:
            speaker_map = json.loads(content)
        except ValueError:
            speaker_map = None
    if not isinstance(speaker_map, Mapping) or not all(isinstance(index, int) for index in speaker_map.values()):
        raise UserError(f"tts.main_model_id {model_name}: its speaker map is not a JSON object of names and indices")
    return speaker_map


def _read_checkpoint_file(checkpoint: Path, name_suffix: str) -> bytes | None:
    """`checkpoint` is a .nemo archive or an extracted one. NeMo prefixes a file's name with a hash."""
    if checkpoint.is_dir():
        return next((path.read_bytes() for path in checkpoint.iterdir() if path.name.endswith(name_suffix)), None)
    with tarfile.open(checkpoint) as archive:
        for member in archive:
            if member.name.endswith(name_suffix) and (file := archive.extractfile(member)):
                return file.read()
    return None


def _get_speaker_index(name: str, speaker_map: Mapping[str, int]) -> int:
    if name.isdecimal():
        return int(name)
    if name not in speaker_map:
        raise UserError(
            f"Magpie has no speaker {name}; tts.speaker and tts.voices take {', '.join(speaker_map)} or a number"
        )
    return speaker_map[name]
