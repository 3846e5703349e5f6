"""Voices with random weights, built with no download. Each builder returns the settings that select its voice."""

from __future__ import annotations

import json
import math
import string
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

_MODULES = "nemo.collections.tts.modules"
_RATE = 22050
_FEATURES = {
    "_target_": "nemo.collections.asr.parts.preprocessing.features.FilterbankFeatures",
    "sample_rate": _RATE,
    "nfilt": 80,
    "n_window_size": 1024,
    "n_window_stride": 256,
    "n_fft": 1024,
}
_LETTERS = {
    "_target_": "nemo.collections.common.tokenizers.text_to_speech.tts_tokenizers.EnglishCharsTokenizer",
    "pad_with_space": True,
}
_RESIDUAL = {"resblock_kernel_sizes": [3, 7, 11], "resblock_dilation_sizes": [[1, 3, 5]] * 3}
_SMALL_RESIDUAL = {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}


def build_fastpitch(folder: Path, full_size: bool = False, speakers: int = 1) -> list[str]:
    """FastPitch and HiFi-GAN. Each letter lasts about as long as in real speech."""
    from nemo.collections.tts.models import FastPitchModel, HifiGanModel

    torch.manual_seed(0)
    width, layers, filters = (384, 6, 256) if full_size else (16, 1, 16)
    transformer = {"n_layer": layers, "n_head": 1, "d_model": width, "d_head": 64, "d_inner": 4 * width}
    transformer |= {"kernel_size": 3, "dropout": 0.1, "dropatt": 0.1}
    predictor = {"_target_": f"{_MODULES}.fastpitch.TemporalPredictor", "input_size": width, "filter_size": filters}
    predictor |= {"kernel_size": 3, "dropout": 0.1}
    settings = {
        "learn_alignment": True,
        "train_ds": _no_data("nemo.collections.tts.data.dataset.TTSDataset"),
        "text_tokenizer": _LETTERS,
        "n_speakers": speakers,
        "n_mel_channels": 80,
        "max_token_duration": 75,
        "symbols_embedding_dim": width,
        "pitch_embedding_kernel_size": 3,
        "preprocessor": _FEATURES,
        "input_fft": {"_target_": f"{_MODULES}.transformer.FFTransformerEncoder", "d_embed": width, **transformer},
        "output_fft": {"_target_": f"{_MODULES}.transformer.FFTransformerDecoder", **transformer},
        "alignment_module": {"_target_": f"{_MODULES}.aligner.AlignmentEncoder", "n_text_channels": width},
        "duration_predictor": predictor,
        "pitch_predictor": predictor,
    }
    model = FastPitchModel(OmegaConf.create(settings))
    model.fastpitch.duration_predictor.fc.weight.data *= 0.3
    model.fastpitch.duration_predictor.fc.bias.data.fill_(math.log(1 + 5.5))
    generator = {
        "_target_": f"{_MODULES}.hifigan_modules.Generator",
        "resblock": 1,
        "upsample_rates": [8, 8, 2, 2],
        "upsample_kernel_sizes": [16, 16, 4, 4],
        "upsample_initial_channel": 512 if full_size else 32,
        **(_RESIDUAL if full_size else _SMALL_RESIDUAL),
    }
    data = _no_data("nemo.collections.tts.data.vocoder_dataset.VocoderDataset")
    vocoder = HifiGanModel(
        OmegaConf.create({"debug": True, "train_ds": data, "preprocessor": _FEATURES, "generator": generator})
    )
    return _settings(
        "fastpitch-hifigan",
        main_model_id=_save(model, folder / "fastpitch.nemo"),
        sub_model_id=_save(vocoder, folder / "hifigan.nemo"),
    )


def build_magpie(folder: Path, frames: int = 12) -> list[str]:
    """A tiny Magpie with five speakers, and its codec. It says anything in at most `frames` frames."""
    from nemo.collections.tts.models import AudioCodecModel, MagpieTTSModel

    torch.manual_seed(0)
    parts, losses = f"{_MODULES}.audio_codec_modules", "nemo.collections.tts.losses.audio_codec_loss"
    small = {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [1]}
    codec = {
        "sample_rate": _RATE,
        "samples_per_frame": 1024,
        "loss_resolutions": [[64, 16, 64]],
        "mel_loss_dims": [5],
        "commit_loss_scale": 0,
        "generator_loss": {"_target_": f"{losses}.GeneratorSquaredLoss"},
        "discriminator_loss": {"_target_": f"{losses}.DiscriminatorSquaredLoss"},
        "audio_encoder": {"_target_": f"{parts}.HiFiGANEncoder", "encoded_dim": 4, "base_channels": 2, **small}
        | {"down_sample_rates": [4, 4, 8, 8]},
        "audio_decoder": {"_target_": f"{parts}.HiFiGANDecoder", "input_dim": 4, "base_channels": 32, **small}
        | {"up_sample_rates": [8, 8, 4, 4]},
        "vector_quantizer": {"_target_": f"{parts}.GroupFiniteScalarQuantizer", "num_groups": 2}
        | {"num_levels_per_group": [8, 8]},
    }
    width, speakers, context = 16, 5, 4
    transformer = {"n_layers": 1, "d_model": width, "d_ffn": 32, "sa_n_heads": 2, "kernel_size": 1}
    transformer |= {"max_length_causal_mask": 1024, "use_learnable_pos_emb": True}
    settings = {
        "model_type": "decoder_ce",
        "codecmodel_path": _save(AudioCodecModel(OmegaConf.create(codec)), folder / "codec.nemo"),
        "text_tokenizers": {"english": _LETTERS},
        "embedding_dim": width,
        "encoder": transformer,
        "context_encoder": transformer,
        "decoder": transformer | {"has_xattn": True, "xa_d_memory": width, "xa_n_heads": 1},
        "local_transformer_type": "autoregressive",
        "local_transformer_hidden_dim": width,
        "local_transformer_n_layers": 1,
        "prior_end_step": 1,
        "prior_scaledown_start_step": 0,
        "inference_parameters": {
            "max_decoder_steps": frames,
            "min_generated_frames": frames,
            "topk": 20,
            "temperature": 0.02,
        },
    }
    model = MagpieTTSModel(OmegaConf.create(settings))
    for weights in model.parameters():
        if weights.requires_grad and weights.dim() > 1:
            weights.data.normal_(0, 0.5)  # at their first, small values, neither text nor speaker changes the sound
    model.baked_context_embedding = torch.nn.Embedding(speakers, context * width)
    model._baked_embedding_T, model._baked_embedding_D = torch.tensor(context), torch.tensor(width)
    model.baked_context_embedding_len = torch.full((speakers,), context)
    return _settings("magpie", main_model_id=_save(model, folder / "magpie.nemo"), speaker="Sofia")


def build_kokoro(folder: Path, full_size: bool = False) -> list[str]:
    """In torch's form, with the voices af_heart and bf_emma. Most of its widths are fixed, so it is never tiny."""
    from kokoro import KModel

    torch.manual_seed(0)
    symbols = " ,.!?;:ˈˌːᵊᵻAIOQTWYɑɐɒæɔðʤəɛɜɡɪŋθɹʃʧʊʌʒ" + string.ascii_lowercase
    width, layers = (768, 12) if full_size else (48, 1)
    settings = {
        "vocab": {symbol: index for index, symbol in enumerate(symbols, 1)},
        "n_token": 178,
        "hidden_dim": 512,
        "style_dim": 128,
        "n_layer": 3 if full_size else 1,
        "n_mels": 80,
        "max_dur": 50,
        "dropout": 0.2,
        "text_encoder_kernel_size": 5,
        "plbert": {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 12}
        | {"intermediate_size": 2048, "max_position_embeddings": 512},
        "istftnet": {"upsample_rates": [10, 6], "upsample_kernel_sizes": [20, 12], "upsample_initial_channel": 512}
        | {"gen_istft_n_fft": 20, "gen_istft_hop_size": 5, **(_RESIDUAL if full_size else _SMALL_RESIDUAL)},
    }
    folder = folder / "kokoro"
    (folder / "voices").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(settings))
    weights = folder / "kokoro.pth"
    torch.save({}, weights)  # the constructor insists on a file
    model = KModel(str(folder), settings, str(weights))
    model.predictor.duration_proj.linear_layer.bias.data.fill_(-2.9)  # about 2.6 frames a phoneme, as in real speech
    torch.save({name: part.state_dict() for name, part in model.named_children()}, weights)
    for voice in ("af_heart", "bf_emma"):
        torch.save(torch.randn(510, 1, 256) / 10, folder / "voices" / f"{voice}.pt")
    return _settings("kokoro", main_model_id=folder, sub_model_id="af_heart")


def _no_data(dataset: str) -> dict[str, Any]:
    return {"dataset": {"_target_": dataset}, "defer_setup": True}


def _save(model: Any, path: Path) -> str:
    model.save_to(str(path))
    return str(path)


def _settings(model: str, **keys: object) -> list[str]:
    return ["tts.type=nemo", f"tts.model={model}", *(f"tts.{key}={value}" for key, value in keys.items())]
