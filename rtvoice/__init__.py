"""A real-time voice agent with one process per model stage."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Libraries read these when they load, so they are set before anything else is imported. Workers inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
# Each stage has its own thread budget; idle pools in numpy or the tokenizer would only spin beside it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

if TYPE_CHECKING:
    from rtvoice.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The public API is imported on first use, so that the command line and the workers do not pay for it."""
    if (name.startswith("_") and name != "__all__") or find_spec(f"rtvoice.{name}"):
        raise AttributeError(f"module 'rtvoice' has no attribute {name!r}")
    return getattr(import_module("rtvoice.api"), name)
