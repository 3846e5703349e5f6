"""The turn worker: Smart Turn v3 on the last seconds of the microphone ring."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from rtvoice.audio import Wave, mic_samples, to_wave
from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.ipc.ring import Ring
from rtvoice.messages import JudgeTurn, TurnJudged
from rtvoice.workers.loop import Steps
from rtvoice.workers.mel import log_mel
from rtvoice.workers.sessions import open_session
from rtvoice.workers.store import cache_folder, fetch, repair_downloads

_FILE = "smart-turn-v3.2-cpu.onnx"
_WINDOW = mic_samples(8)
_HUB_TIMEOUT_SECS = 3.0
_BACKOFF_SECS = 3600
_REFUSALS = (401, 403, 404)


class TurnStage:
    def __init__(self, config: Config, mic_ring: str) -> None:
        self.description = f"{config.turn_taking.smart_turn} on cpu"
        self._session = open_session(_locate(str(config.turn_taking.smart_turn)), threads=1)
        self._ring = Ring.attach(mic_ring)
        self._judge(np.zeros(0, np.float32))

    def run(self, request: JudgeTurn) -> Steps:
        yield TurnJudged(request.job, self._judge(to_wave(self._ring.read(request.start, request.end))))

    def _judge(self, audio: Wave) -> float:
        padded = np.pad(audio, (_WINDOW - len(audio), 0))
        features = log_mel((padded - padded.mean()) / np.sqrt(padded.var() + 1e-7), bins=80)
        return float(self._session.run(None, {"input_features": features[None]})[0].item())


def _locate(model: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    path = Path(model)
    try:
        if not path.exists():
            repair_downloads(model, [_FILE])
            cached = try_to_load_from_cache(model, _FILE)
            path = Path(cached) if isinstance(cached, str) else _download(model)
        if path.is_dir() and not (path := path / _FILE).exists():
            raise UserError(f"it has no file {_FILE}; give the path of the model's .onnx file")
    except UserError as error:
        raise UserError(f"turn_taking.smart_turn {model}: {error}") from None
    return path


def _download(model: str) -> Path:
    """The agent runs without this model, so a hub that cannot supply it must not delay every start.

    The next start tries again, except for `_BACKOFF_SECS` after a refusal or a timeout.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    marker = cache_folder() / (re.sub(r"[^\w.-]", "_", model)[-100:] + ".backoff")
    remedy = f"the next attempt is an hour after that one; to ask the hub again, delete {marker}"
    with suppress(OSError):
        if abs(time.time() - marker.stat().st_mtime) < _BACKOFF_SECS:
            raise UserError(f"its last download failed; {remedy}")
    start = time.monotonic()
    try:
        get_hf_file_metadata(hf_hub_url(model, _FILE), timeout=_HUB_TIMEOUT_SECS)  # `fetch` has no such timeout
    except Exception as error:  # the hub raises its own, its HTTP library's and the standard errors
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        reason = f"there is no such path, and the Hugging Face hub did not supply {_FILE} ({cause})"
        if status in _REFUSALS or (status is None and time.monotonic() - start >= _HUB_TIMEOUT_SECS):
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
                raise UserError(f"{reason}; {remedy}") from None
        raise UserError(f"{reason}; the next start tries again") from None
    return fetch(model, [_FILE])
