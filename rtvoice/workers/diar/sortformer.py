"""NVIDIA's streaming Sortformer. It hears the turns end to end, and its cache of voices has a fixed size."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from nemo.collections.asr.models import SortformerEncLabelModel
from numpy.typing import NDArray

from rtvoice.audio import MIC_RATE, Wave
from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.workers.devices import torch_device
from rtvoice.workers.diar.stage import NEW_SPEAKER_SECS
from rtvoice.workers.nemo_models import load_nemo

# In frames of 80 ms. A checkpoint comes with the sizes that it was trained with, which wait for 15 s of audio.
STREAMING = {
    "chunk_len": 6,
    "chunk_left_context": 1,
    "chunk_right_context": 7,
    "fifo_len": 188,
    "spkcache_len": 188,
    "spkcache_update_period": 144,
}
_THRESHOLD = 0.5
_LEAST_SECS = 0.15
_MARGIN = 2  # mel frames at each end of a piece of audio whose windows reach beyond it


class Sortformer:
    _audio: Wave
    _lead: int  # mel frames at the start of `_audio` that are already decided
    _talk: NDArray[np.float64]  # the open turn's seconds, by output of the model

    def __init__(self, config: Config) -> None:
        self._threshold = _THRESHOLD if config.diar.threshold is None else config.diar.threshold
        self._device = torch_device(config.diar.device, config.diar.threads)
        self._model = load_nemo(SortformerEncLabelModel, "diar.model", config.diar.model, self._device)
        if not getattr(self._model, "streaming_mode", False):
            raise UserError(
                f"diar.model {config.diar.model} cannot stream; "
                "choose a streaming Sortformer, such as nvidia/diar_streaming_sortformer_4spk-v2.1"
            )
        self._model.async_streaming = False  # that is for batches, and it changes the state in place
        self._modules = self._model.sortformer_modules
        for name, frames in STREAMING.items():
            setattr(self._modules, name, frames)
        self._hop: int = self._model.preprocessor.featurizer.hop_length
        self._frame: int = self._modules.subsampling_factor  # this and the next three are in mel frames
        self._chunk: int = self._modules.chunk_len * self._frame
        self._left: int = self._modules.chunk_left_context * self._frame
        self._right: int = self._modules.chunk_right_context * self._frame
        self.forget()

    def listen(self, audio: Wave) -> None:
        self._audio = np.concatenate([self._audio, audio])
        while len(self._audio) >= (needed := (self._lead + self._chunk + self._right + _MARGIN) * self._hop):
            self._state, activity = self._step(self._features(self._audio[:needed])[:, :-_MARGIN], self._right)
            self._talk += self._seconds(activity)
            self._audio = self._audio[(self._lead + self._chunk - self._left - _MARGIN) * self._hop :]
            self._lead = self._left + _MARGIN

    def speaker(self) -> int | None:
        output = self._judge()[1]
        return None if output is None else [*self._outputs, output].index(output)

    def end_turn(self) -> None:
        self._state, output = self._judge()
        if output is not None and output not in self._outputs:
            self._outputs.append(output)
        self._open_turn()

    def forget(self) -> None:
        self._state = self._modules.init_streaming_state(device=self._device)
        self._outputs: list[int] = []  # the model's output for each speaker, in order of appearance
        self._open_turn()

    def _open_turn(self) -> None:
        self._audio = np.zeros(0, np.float32)
        self._lead = 0
        self._talk = np.zeros(self._modules.n_spk)

    def _judge(self) -> tuple[Any, int | None]:
        """The state and the main output if the turn ended here. What waits for its look-ahead takes one step."""
        state, talk = self._state, self._talk
        if len(self._audio) >= (self._lead + self._frame) * self._hop:
            state, activity = self._step(self._features(self._audio), 0)
            talk = talk + self._seconds(activity)
        output = int(talk.argmax())
        return state, output if talk[output] >= (_LEAST_SECS if output in self._outputs else NEW_SPEAKER_SECS) else None

    def _features(self, audio: Wave) -> torch.Tensor:
        """Shaped (1, mel frames, bins), from the left context on."""
        signal = torch.from_numpy(audio).to(self._device)[None]
        # Not the model's process_signal, which empties CUDA's memory cache each time.
        features, _ = self._model.preprocessor(input_signal=signal, length=self._length(len(audio)))
        frames: torch.Tensor = features.transpose(1, 2)[:, min(self._lead, _MARGIN) : len(audio) // self._hop]
        return frames

    def _step(self, features: torch.Tensor, look_ahead: int) -> tuple[Any, Wave]:
        """The next state, and each new frame's probability for each output."""
        state, activity = self._model.forward_streaming_step(
            processed_signal=features,
            processed_signal_length=self._length(features.shape[1]),
            streaming_state=copy.copy(self._state),  # a step replaces the state's tensors and writes to none
            total_preds=features.new_zeros(1, 0, self._modules.n_spk),  # or else it grows for ever
            left_offset=min(self._lead, self._left),
            right_offset=look_ahead,
        )
        return state, activity[0].cpu().numpy()

    def _length(self, length: int) -> torch.Tensor:
        return torch.tensor([length], device=self._device)

    def _seconds(self, activity: Wave) -> NDArray[np.float64]:
        return np.asarray((activity > self._threshold).sum(axis=0) * (self._frame * self._hop / MIC_RATE), np.float64)
