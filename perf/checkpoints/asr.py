"""A streaming FastConformer transducer with random weights, saved as NeMo saves it."""

import itertools
import string
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from nemo.collections.asr.models import EncDecHybridRNNTCTCBPEModel, EncDecRNNTBPEModel
from omegaconf import OmegaConf

_MARKS = ["<EOU>", "<EOB>"]
_WORDS = ["▁low", "▁mid", "▁high"]  # whole words, for tests that teach the model
_MODULES = "nemo.collections.asr.modules"


def build(folder: Path, full_size: bool) -> Path:
    """`full_size` gives the sizes of Parakeet-EOU 120M."""
    path = folder / "asr.nemo"
    make_model(folder, full_size).save_to(str(path))
    return path


def make_model(folder: Path, full_size: bool = False, hybrid: bool = False, **encoder: Any) -> Any:
    layers, width, heads, channels, hidden, pieces = (
        (17, 512, 8, 256, 640, 1026) if full_size else (2, 32, 2, 8, 32, 48)
    )
    _train_tokenizer(folder, pieces)
    config = {
        "sample_rate": 16000,
        "tokenizer": {"dir": str(folder), "type": "bpe"},
        "model_defaults": {"enc_hidden": width, "pred_hidden": hidden, "joint_hidden": hidden},
        "preprocessor": {
            "_target_": f"{_MODULES}.AudioToMelSpectrogramPreprocessor",
            "sample_rate": 16000,
            "features": 128,
            "window_size": 0.025,
            "window_stride": 0.01,
            "n_fft": 512,
            "normalize": "NA",
            "pad_to": 0,
        },
        "encoder": {
            "_target_": f"{_MODULES}.ConformerEncoder",
            "feat_in": 128,
            "n_layers": layers,
            "d_model": width,
            "n_heads": heads,
            "subsampling": "dw_striding",
            "subsampling_factor": 8,
            "subsampling_conv_channels": channels,
            "causal_downsampling": True,
            "att_context_style": "chunked_limited",
            "att_context_size": [[70, 1], [70, 0], [70, 6], [70, 13]],
            "conv_context_size": "causal",
            "conv_kernel_size": 9,
            "conv_norm_type": "layer_norm",
            **encoder,
        },
        "decoder": {"_target_": f"{_MODULES}.RNNTDecoder", "prednet": {"pred_hidden": hidden, "pred_rnn_layers": 1}},
        "joint": {"_target_": f"{_MODULES}.RNNTJoint", "jointnet": {"joint_hidden": hidden, "activation": "relu"}},
        # Random weights never choose the blank. A token for each frame is still more than speech has.
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 1}},
        "loss": {"loss_name": "pytorch"},
    }
    if hybrid:
        head = {"_target_": f"{_MODULES}.ConvASRDecoder", "feat_in": width, "num_classes": -1, "vocabulary": []}
        config["aux_ctc"] = {"decoder": head, "decoding": {"strategy": "greedy"}}
    torch.manual_seed(0)
    model = (EncDecHybridRNNTCTCBPEModel if hybrid else EncDecRNNTBPEModel)(OmegaConf.create(config)).eval()
    with torch.no_grad():  # a mark would restart the stream at random
        model.joint.joint_net[-1].bias[model.tokenizer.tokens_to_ids([*_MARKS, "<unk>"])] = -10
    return model


def _train_tokenizer(folder: Path, pieces: int) -> None:
    words = ("".join(letters) for letters in itertools.product(string.ascii_lowercase, "aeiou", string.ascii_lowercase))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=words,
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=pieces,
        user_defined_symbols=_MARKS + _WORDS,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    (folder / "vocab.txt").write_bytes((folder / "tokenizer.vocab").read_bytes())
