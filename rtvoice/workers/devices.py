"""What the torch backends share."""

from __future__ import annotations

import torch


def torch_device(name: str, threads: int | None) -> torch.device:
    """Sets this worker up for a stage's `device` and `threads`. The start has checked that the device exists."""
    if threads:
        torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)  # libraries that say only "cuda" must land here too
    return device
