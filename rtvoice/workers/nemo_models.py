"""Loads NeMo checkpoints."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import torch

from rtvoice.errors import UserError, one_line
from rtvoice.workers.store import load_with_repair


def load_nemo(model_class: Any, setting: str, name: str, device: torch.device) -> Any:
    """`name` is a .nemo file, or a model on the Hugging Face hub or NGC. `setting` is the key that gave it."""
    logging.getLogger("nemo_logger").setLevel(logging.ERROR)  # it prints every checkpoint's training setup
    load = model_class.restore_from if Path(name).is_file() else model_class.from_pretrained
    try:
        # A checkpoint comes back in training mode.
        return load_with_repair(name, lambda: load(name, map_location=device)).eval()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # NeMo passes on the errors of the hub, tarfile, Hydra and torch
        raise UserError(
            f"{setting} {name}: NeMo could not load it ({one_line(error)[:200]}); "
            "give a .nemo file or a model's name, and check the network"
        ) from None
