"""NeMo's cache-aware streaming transducers, one model chunk a step.

This uses NeMo's step API and not its streaming pipeline. Here the state is a plain value, so the held-back end of an
utterance can be decoded without disturbing the stream, there is no slot to leak, and the features are those of the
whole recording.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nemo.collections.asr.models import ASRModel
from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis
from omegaconf import OmegaConf

from rtvoice.audio import MIC_RATE, Wave, mic_samples
from rtvoice.config.schema import Config, SttConfig
from rtvoice.errors import UserError
from rtvoice.workers.devices import torch_device
from rtvoice.workers.nemo_models import load_nemo

log = logging.getLogger(__name__)

_MARK = re.compile(r"<EO[UB]>")
_PADDING = mic_samples(0.24)  # at least; a transducer gives a word some frames after its end


@dataclass(frozen=True)
class _State:
    caches: tuple[torch.Tensor, ...]  # of attention, of the convolutions, and how full the first is
    features: torch.Tensor | None = None  # the last few, which the subsampling reads again; None at the start
    predictor: Any = None


class Conformer:
    def __init__(self, config: Config) -> None:
        self._device = torch_device(config.stt.device, config.stt.threads)
        self._model = _load(config.stt, self._device)
        encoder, featurizer = self._model.encoder, self._model.preprocessor.featurizer
        self._half = _has_bfloat16(self._device)
        if self._half:  # what autocast would do again on every step
            for module in encoder.modules():
                if isinstance(module, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d):
                    module.to(torch.bfloat16)
        # Sizes are in feature frames.
        self._first_chunk, self._chunk = encoder.streaming_cfg.chunk_size
        self._overlap: int = encoder.streaming_cfg.pre_encode_cache_size[1]
        self._hop: int = featurizer.hop_length
        self._margin: int = math.ceil((featurizer.n_fft // 2 + 1) / self._hop)  # what a frame's window reaches over
        self._tail_chunks = math.ceil(_PADDING / (self._chunk * self._hop))
        self._fresh = _State(encoder.get_initial_cache_state(batch_size=1))
        self.reset()

    def reset(self) -> None:
        self._state = self._fresh
        self._audio: Wave = np.zeros(self._margin * self._hop, np.float32)  # from a margin before the next frame
        self._text = self._guess = ""

    def hear(self, audio: Wave, flush: bool) -> Generator[None, None, str]:
        self._audio = np.concatenate([self._audio, audio])
        while len(self._audio) >= self._samples_for(frames := self._next_chunk()):
            words, self._state = self._step(frames)
            self._audio = self._audio[frames * self._hop :]
            self._text += words
            if _MARK.search(words):  # the model says nothing more after a mark
                self._state, self._text, self._guess = self._fresh, self._text + " ", ""
            yield
        if flush:
            # The rest, padded, in one step whose state is thrown away. Only a real silence may end the utterance.
            words, _ = self._step(self._next_chunk() + self._tail_chunks * self._chunk)
            self._guess = self._text + _MARK.sub("", words)
        # The guess stands until the stream has caught up with it, or words would vanish and come back.
        return " ".join(max(self._text, self._guess, key=len).split())

    def _next_chunk(self) -> int:
        return int(self._first_chunk if self._state.features is None else self._chunk)

    def _samples_for(self, frames: int) -> int:
        return (frames - 1 + 2 * self._margin) * self._hop

    @torch.inference_mode()
    def _step(self, frames: int) -> tuple[str, _State]:
        state, size = self._state, self._samples_for(frames)
        audio = np.pad(self._audio[:size], (0, max(0, size - len(self._audio))))
        signal = torch.from_numpy(audio)[None].to(self._device)
        features, _ = self._model.preprocessor(input_signal=signal, length=self._length(size))
        features = features[:, :, self._margin : self._margin + frames]
        if state.features is not None:
            features = torch.cat([state.features, features], dim=2)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            _, _, *caches, (best,) = self._model.conformer_stream_step(
                features,
                self._length(features.shape[2]),
                *state.caches,
                # Without the earlier tokens, so that a step costs the same however long the utterance is.
                previous_hypotheses=[Hypothesis(score=0.0, y_sequence=[], dec_state=state.predictor)],
                drop_extra_pre_encoded=0 if state.features is None else None,
            )
        pieces = self._model.tokenizer.ids_to_tokens(best.y_sequence.tolist())
        words = "".join(piece for piece in pieces if piece != "<unk>").replace("▁", " ")
        overlap = torch.nn.functional.pad(features, (self._overlap, 0))[:, :, -self._overlap :]
        return words, _State(tuple(caches), overlap, best.dec_state)

    def _length(self, length: int) -> torch.Tensor:
        return torch.full((1,), length, device=self._device)


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _load(config: SttConfig, device: torch.device) -> Any:
    context = list(config.att_context_size)
    if context[0] < 1 or context[1] < 0:
        raise UserError(f"stt.att_context_size is {context}; give the frames to look back and ahead, such as [70, 1]")
    model = load_nemo(ASRModel, "stt.model", config.model, device)
    streams = getattr(model.encoder, "att_context_style", None) == "chunked_limited"
    if not (streams and hasattr(model, "joint") and model.cfg.preprocessor.sample_rate == MIC_RATE):
        raise UserError(
            f"stt.model {config.model} is not a cache-aware streaming transducer for 16 kHz; "
            "give one such as nvidia/parakeet_realtime_eou_120m-v1"
        )
    if context not in (trained := model.encoder.att_context_size_all):
        log.warning("stt.att_context_size is %s, but the model was trained for %s", context, trained)
    model.encoder.set_default_att_context_size(context)
    # On CUDA, NeMo runs this decoder as a CUDA graph. A hybrid model is left on its transducer head.
    greedy = {
        "max_symbols": OmegaConf.select(model.cfg, "decoding.greedy.max_symbols") or 10,
        "use_cuda_graph_decoder": True,
    }
    decoding = {"strategy": "greedy_batch", "greedy": greedy}
    kept = {key: model.cfg.decoding[key] for key in ("model_type", "durations") if key in model.cfg.decoding}
    model.change_decoding_strategy(OmegaConf.create(kept | decoding), verbose=False)
    return model.eval()
