"""A streaming Sortformer with random weights."""

from __future__ import annotations

from pathlib import Path

import torch
from nemo.collections.asr.models import SortformerEncLabelModel
from omegaconf import OmegaConf

_ASR = "nemo.collections.asr"


def build(folder: Path, full_size: bool) -> Path:
    """Writes a .nemo file. The full size is that of NeMo's recipe for diar_streaming_sortformer_4spk-v2."""
    wide, narrow, heads = (512, 192, 8) if full_size else (32, 16, 2)
    widths = {"fc_d_model": wide, "tf_d_model": narrow}
    config = {
        "sample_rate": 16000,
        "streaming_mode": True,
        "max_num_of_spks": 4,
        "model_defaults": widths,
        "preprocessor": {
            "_target_": f"{_ASR}.modules.AudioToMelSpectrogramPreprocessor",
            "sample_rate": 16000,
            "normalize": "NA",
            "window_size": 0.025,
            "features": 128,
            "n_fft": 512,
        },
        "encoder": {
            "_target_": f"{_ASR}.modules.ConformerEncoder",
            "feat_in": 128,
            "n_layers": 17 if full_size else 1,
            "d_model": wide,
            "n_heads": heads,
            "subsampling": "dw_striding",
            "subsampling_factor": 8,
            "subsampling_conv_channels": wide // 2,
            "conv_kernel_size": 9,
        },
        "sortformer_modules": {"_target_": f"{_ASR}.modules.sortformer_modules.SortformerModules", **widths},
        "transformer_encoder": {
            "_target_": f"{_ASR}.modules.transformer.transformer_encoders.TransformerEncoder",
            "num_layers": 18 if full_size else 1,
            "hidden_size": narrow,
            "inner_size": 4 * narrow,
            "num_attention_heads": heads,
        },
        "loss": {"_target_": f"{_ASR}.losses.bce_loss.BCELoss", "weight": None},
    }
    torch.manual_seed(0)
    path = folder / "sortformer.nemo"
    SortformerEncLabelModel(OmegaConf.create(config)).save_to(str(path))
    return path
