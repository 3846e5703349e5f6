"""Runs torch voices so that a cancel stops them between two layers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError

import torch

from rtvoice.config.schema import TtsConfig
from rtvoice.workers.background import Background
from rtvoice.workers.devices import torch_device


class TorchRunner:
    def __init__(self, config: TtsConfig) -> None:
        self.device = torch_device(config.device, config.threads)
        self._threads = config.threads
        self._background = Background()
        self._cancelled = threading.Event()  # of the work that is running

    def watch(self, model: torch.nn.Module) -> None:
        for module in model.modules():
            if isinstance(module, torch.nn.Conv1d):  # every one of these models has them throughout
                module.register_forward_pre_hook(self._check)

    def run[T](self, work: Callable[[], T]) -> Generator[None, None, T]:
        cancelled = threading.Event()

        def start() -> T:
            self._cancelled = cancelled
            torch_device(str(self.device), self._threads)  # what it sets holds for one thread
            return work()

        return self._background.run(start, cancelled.set)

    def _check(self, *_: object) -> None:
        if self._cancelled.is_set():
            raise CancelledError
