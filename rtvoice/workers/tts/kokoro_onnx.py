"""Kokoro's ONNX export, for the CPU."""

from __future__ import annotations

import json
import shutil
from collections.abc import Generator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from rtvoice.audio import Wave
from rtvoice.config.schema import TtsConfig
from rtvoice.errors import UserError
from rtvoice.workers.background import Background
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import Recipe, converted, fetch

_MODEL, _TOKENIZER = "onnx/model.onnx", "tokenizer.json"


class OnnxKokoro:
    def __init__(self, config: TtsConfig, model: str) -> None:
        recipe = Recipe("tts.main_model_id", "kokoro1", _convert, ("model.onnx", _TOKENIZER))
        folder = converted(recipe, model, partial(fetch, model, [_MODEL, _TOKENIZER]))
        self.vocabulary: dict[str, int] = json.loads((folder / _TOKENIZER).read_bytes())["model"]["vocab"]
        self._session = open_session(folder / "model.onnx", config.threads)
        self._background = Background()

    def render(self, ids: list[int], style: Wave, speed: float) -> Generator[None, None, tuple[Wave, Wave]]:
        inputs = {"input_ids": np.array([ids]), "style": style, "speed": np.array([speed], np.float32)}
        options = ort.RunOptions()
        options.log_severity_level = 4  # it logs a cancel as an error
        run, abort = partial(self._session.run, None, inputs, options), partial(setattr, options, "terminate", True)
        wave, frames = yield from self._background.run(run, abort)
        return wave.ravel(), frames.ravel()


def _convert(source: Path, target: Path) -> None:
    """The export computes each phoneme's duration, but does not give it out."""
    shutil.copyfile(source / _TOKENIZER, target / _TOKENIZER)
    model = onnx.load(source / _MODEL)
    frames = next((node.output[0] for node in model.graph.node if node.op_type == "Clip"), None)
    if frames is None or [value.name for value in model.graph.input] != ["input_ids", "style", "speed"]:
        raise UserError("this is not an export of Kokoro; give one like onnx-community/Kokoro-82M-v1.0-ONNX")
    del model.graph.output[1:]
    model.graph.output.append(onnx.helper.make_tensor_value_info(frames, onnx.TensorProto.FLOAT, [1, None]))
    onnx.save(model, target / "model.onnx")
