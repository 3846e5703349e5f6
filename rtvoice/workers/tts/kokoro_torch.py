"""Kokoro's original model, for a GPU."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import torch
from kokoro import KModel

from rtvoice.audio import Wave
from rtvoice.config.schema import TtsConfig
from rtvoice.errors import UserError
from rtvoice.workers.tts.torch_runner import TorchRunner


class TorchKokoro:
    def __init__(self, config: TtsConfig, folder: Path) -> None:
        settings, weights = folder / "config.json", list(folder.glob("*.pth"))
        if len(weights) != 1 or not settings.is_file():
            raise UserError(f"tts.main_model_id: {folder} needs a config.json and one .pth file; give a Kokoro model")
        self._runner = TorchRunner(config)
        # With both files given, the repository is only a label.
        self._model = KModel(str(folder), str(settings), str(weights[0])).to(self._runner.device).eval()
        self._runner.watch(self._model)
        self.vocabulary: dict[str, int] = self._model.vocab

    def render(self, ids: list[int], style: Wave, speed: float) -> Generator[None, None, tuple[Wave, Wave]]:
        def work() -> tuple[Wave, Wave]:
            inputs = (torch.tensor(values, device=self._runner.device) for values in ([ids], style))
            wave, frames = self._model.forward_with_tokens(*inputs, speed)
            return wave.cpu().numpy(), frames.float().cpu().numpy()

        return self._runner.run(work)
