"""Runs a transformers model on a cache that can be rewound."""

from __future__ import annotations

import copy
import inspect
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, DummyLayer, StaticCache, StaticLayer, StaticSlidingWindowLayer

from rtvoice.audio import Wave
from rtvoice.errors import one_line

log = logging.getLogger(__name__)

_SHORTEST_VIEW = 256
_SNAPSHOTS = 4


class TorchDecoder:
    """For any model. A recurrent state cannot be cut back, so a rewind returns to a copy from before a recent feed."""

    def __init__(self, model: Any) -> None:
        self.tokens: list[int] = []
        self.resumes = True  # whether several tokens at once can follow those in the cache
        self._model = model
        self._position = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        self._cache: Any = None  # the model makes the kind that it needs
        self._snapshots: deque[tuple[int, Any]] = deque(maxlen=_SNAPSHOTS)
        accepted = inspect.signature(model.forward).parameters
        self._cache_key = next((key for key in ("cache", "cache_params") if key in accepted), "past_key_values")
        self._accepted = set(accepted)

    def warm_up(self) -> None:
        """Some layers, such as the first Mamba's, forget their state when they get several tokens, and say nothing."""
        whole, stepped, resumed = (self._trial(steps) for steps in ([16], [12, 1, 1, 1, 1], [12, 4]))
        self.resumes = abs(resumed - whole).mean() <= 4 * abs(stepped - whole).mean() + 1e-4

    def _trial(self, steps: list[int]) -> Wave:
        logits = [self.feed(range(100 + len(self.tokens), 100 + len(self.tokens) + step)) for step in steps]
        self.rewind(0)
        return logits[-1]

    def rewind(self, length: int) -> None:
        if length < len(self.tokens):
            while self._snapshots and self._snapshots[-1][0] > length:
                self._snapshots.pop()
            length, self._cache = copy.deepcopy(self._snapshots[-1]) if self._snapshots else (0, None)
            del self.tokens[length:]

    def feed(self, tokens: Sequence[int]) -> Wave:
        self._position.fill_(len(self.tokens))
        logits: Wave = self._advance(list(tokens)).cpu().numpy()
        self.tokens.extend(tokens)
        return logits

    def _advance(self, tokens: list[int]) -> torch.Tensor:
        if len(tokens) > 1 and not self.resumes:
            tokens, self._cache = self.tokens + tokens, None
            self._position.zero_()
        elif len(tokens) > 1 and len(self.tokens) > (self._snapshots[-1][0] if self._snapshots else 0):
            self._snapshots.append((len(self.tokens), copy.deepcopy(self._cache)))
        return self._forward(torch.tensor([tokens], device=self._model.device))

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        positions = self._position + torch.arange(tokens.shape[1], device=tokens.device)
        options = {"position_ids": positions, "logits_to_keep": 1}
        options = {key: value for key, value in options.items() if key in self._accepted}
        output = self._model(input_ids=tokens, use_cache=True, **{self._cache_key: self._cache}, **options)
        self._cache = output[self._cache_key]
        logits: torch.Tensor = output.logits[:, -1].float()
        return logits


class _Layer(StaticLayer):  # type: ignore[no-untyped-call]
    """Attention sees only the first `view` places, so that a short conversation does not pay for a long context."""

    view = 0

    def update(self, *states: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = super().update(*states, **options)
        return keys[:, :, : self.view], values[:, :, : self.view]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.view, 0


class StaticDecoder(TorchDecoder):
    """For a model with only attention. Nothing moves in memory, so the step for one token can be a CUDA graph.

    Layers with a sliding window keep every token too, which lets them rewind; their mask makes the window.
    """

    def __init__(self, model: Any, context: int) -> None:
        super().__init__(model)
        layers = StaticCache(model.config, context).layers
        self._cache = Cache(layers=[_Layer(context) if isinstance(each, StaticLayer) else each for each in layers])
        self._layers = [layer for layer in self._cache.layers if isinstance(layer, _Layer)]
        self._views = sorted({min(_SHORTEST_VIEW << power, context) for power in range(context.bit_length())})
        self._token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        self._graphs: dict[int, Callable[[], torch.Tensor]] = {}

    @staticmethod
    def suits(model: Any) -> bool:
        plain = (StaticLayer, StaticSlidingWindowLayer, DummyLayer)
        return model._can_compile_fullgraph and all(type(each) in plain for each in StaticCache(model.config, 1).layers)

    def warm_up(self) -> None:
        self._trial([12, 1])
        if self._model.device.type == "cuda":
            self.record_steps(_cuda_graph)

    def record_steps(self, record: Callable[[Callable[[], torch.Tensor]], Callable[[], torch.Tensor]]) -> None:
        try:
            for view in self._views:
                self._show(view)
                self._graphs[view] = record(lambda: self._forward(self._token))
                self._set_length(0)
        except RuntimeError as error:  # some models, such as mixtures of experts, decide on the CPU what runs next
            log.warning("the LLM runs without CUDA graphs, and so more slowly (%s)", one_line(error)[:200])
            self._set_length(0)

    def rewind(self, length: int) -> None:
        if length < len(self.tokens):
            self._set_length(length)

    def _set_length(self, length: int) -> None:
        del self.tokens[length:]
        for layer in self._layers:
            layer.cumulative_length.fill_(length)

    def _show(self, view: int) -> None:
        for layer in self._layers:
            layer.view = view

    def _advance(self, tokens: list[int]) -> torch.Tensor:
        view = next(view for view in self._views if view >= len(self.tokens) + len(tokens))
        if len(tokens) == 1 and view in self._graphs:
            self._token.fill_(tokens[0])
            return self._graphs[view]()
        self._show(view)
        return self._forward(torch.tensor([tokens], device=self._model.device))


def _cuda_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):
            step()
            # A step that waits for the GPU cannot be captured, and is better found before a capture than in one.
            torch.cuda.set_sync_debug_mode("error")
            step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return logits

    return replay
