"""Resemblyzer's speaker encoder, an LSTM over mel frames, on onnxruntime.

Only its weights are used. The package itself is never imported, because it would load torch and librosa.
"""

from __future__ import annotations

import hashlib
import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rtvoice.audio import Wave
from rtvoice.errors import UserError
from rtvoice.workers.graph import Graph
from rtvoice.workers.mel import log_mel
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import Recipe, converted

PACKAGED = "resemblyzer"
# That file has torch's legacy format, which torch 2.16 reads only as an unrestricted pickle. No other file is trusted.
_PACKAGED_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
_BINS, _LAYERS, _WIDTH = 40, 3, 256
_LEVEL = 10 ** (-30 / 20)  # the model takes linear power, so it would hear a change of level as a change of voice
_REMEDY = f"give '{PACKAGED}', or a .pt file of that encoder's weights in torch's zip format"


class SpeakerEncoder:
    def __init__(self, model: str, threads: int | None) -> None:
        folder = converted(Recipe("diar.model", "speaker1", _convert), str(_locate(model)))
        self._session = open_session(folder / "encoder.onnx", threads)

    def embed(self, clips: list[Wave]) -> Wave:
        """A unit vector for each of some clips of one length. It was trained on 1.6 s."""
        features = np.array([log_mel(clip * (_LEVEL / max(float(clip.std()), 1e-6)), _BINS) for clip in clips])
        power = 10 ** (4 * features - 4)  # undoes Whisper's logarithm; the filters are the same
        return unit(self._session.run(None, {"power": power.transpose(2, 0, 1)})[0])


def unit(vectors: Wave) -> Wave:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), np.float32)


def _locate(model: str) -> Path:
    package = find_spec(PACKAGED) if model == PACKAGED else None
    path = Path(package.origin).with_name("pretrained.pt") if package and package.origin else Path(model)
    if not path.is_file():
        raise UserError(f"diar.model {model}: there is no such file; {_REMEDY}")
    return path


def _convert(source: Path, target: Path) -> None:
    import torch  # only to read the file, once

    content = source.read_bytes()
    is_packaged = hashlib.sha256(content).hexdigest() == _PACKAGED_SHA256
    try:
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=not is_packaged)["model_state"]
        layers = torch.nn.ModuleDict(
            {"lstm": torch.nn.LSTM(_BINS, _WIDTH, _LAYERS), "linear": torch.nn.Linear(_WIDTH, _WIDTH)}
        )
        weights = {name: state[name].reshape(like.shape).float().numpy() for name, like in layers.state_dict().items()}
    except Exception as error:  # torch passes on the errors of pickle and zipfile
        raise UserError(f"it is not a speaker encoder ({type(error).__name__}); {_REMEDY}") from None

    def gates(name: str) -> Wave:
        entry, forget, cell, output = np.split(weights[f"lstm.{name}"], 4)
        return np.concatenate([entry, output, forget, cell])[None]  # in ONNX's order

    graph = Graph(target / "encoder.onnx")
    x = graph.input("power", ["frames", "clips", _BINS])
    for layer in range(_LAYERS):
        bias = np.hstack([gates(f"bias_ih_l{layer}"), gates(f"bias_hh_l{layer}")])
        x = graph.op("LSTM", x, gates(f"weight_ih_l{layer}"), gates(f"weight_hh_l{layer}"), bias, hidden_size=_WIDTH)
        x = graph.op("Squeeze", x, np.array([1]))
    x = graph.op(
        "Gemm", graph.op("Gather", x, np.array(-1)), weights["linear.weight"], weights["linear.bias"], transB=1
    )
    graph.output("embedding", graph.op("Relu", x))
    graph.save()
