"""What depends on a stage's `type`: its default values, its key, and the settings that it has no use for."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rtvoice.config.files import find
from rtvoice.config.schema import Config, LlmConfig, SpeechSection

Settings = dict[str, Any]

# (section, key, its value) -> what stands in for the default preset's values
_DEFAULTS: dict[tuple[str, str, str], Settings] = {
    ("stt", "type", "nemo"): {"model": "nvidia/parakeet_realtime_eou_120m-v1"},
    ("stt", "type", "nvidia"): {"model": "nemotron-asr-streaming"},
    ("stt", "model", "nemotron-asr-streaming"): {"function_id": "bb0837de-8c7b-481f-9ec8-ef5663e9c1fa"},
    ("stt", "type", "openai"): {"model": "gpt-4o-mini-transcribe"},
    ("diar", "type", "nemo"): {"model": "nvidia/diar_streaming_sortformer_4spk-v2.1"},
    ("llm", "type", "nvidia"): {
        "model": "nvidia/nemotron-3.5-lightning-30b-a3b",
        "base_url": "https://integrate.api.nvidia.com/v1",
        "max_drafts": 2,
    },
    ("tts", "type", "nemo"): {"model": "kokoro"},
    ("tts", "model", "kokoro"): {"main_model_id": "hexgrad/Kokoro-82M", "sub_model_id": "af_heart"},
    ("tts", "model", "hexgrad/Kokoro-82M"): {"main_model_id": "hexgrad/Kokoro-82M", "sub_model_id": "af_heart"},
    ("tts", "model", "fastpitch-hifigan"): {
        "main_model_id": "nvidia/tts_en_fastpitch",
        "sub_model_id": "nvidia/tts_hifigan",
    },
    ("tts", "model", "magpie"): {
        "main_model_id": "nvidia/magpie_tts_multilingual_357m",
        "speaker": "Sofia",
        "apply_TN": True,
    },
    ("tts", "type", "nvidia"): {
        "model": "magpie_tts_ensemble-Magpie-Multilingual",
        "voice_id": "Magpie-Multilingual.EN-US.Aria",
    },
    ("tts", "model", "magpie_tts_ensemble-Magpie-Multilingual"): {
        "function_id": "877104f7-e885-42b9-8de8-f6e4c6303969"
    },
    ("tts", "type", "openai"): {"model": "gpt-4o-mini-tts", "voice_id": "alloy"},
}
# A scenario's tools return whole records, and its caller is a program, which has no loudspeaker.
_FOR_EVALUATION: Settings = {
    "tools": {"max_rounds": 16, "max_result_chars": 50000},
    "transport": {"echo_cancellation": False},
}
_FOR_PHONE: Settings = {
    # The echo canceller must be given what the line carries, or it takes an echoed "s" for a person.
    "transport": {"audio_out_sample_rate": 8000},
    "call": {"max_secs": 1800},  # a phone that is left off the hook would hold the line, and be billed, for hours
}

# section -> the keys -> the only backends that read them
_READ_BY = {
    "stt": {
        "device att_context_size": "nemo",
        "server use_ssl function_id": "nvidia",
        "base_url": "openai nemo_speechlm",
        "api_key language": "nvidia openai nemo_speechlm",
    },
    "diar": {"device": "nemo"},
    "llm": {
        "copy_penalty": "local hf",
        "device dtype": "hf vllm",
        "generation_kwargs apply_chat_template_kwargs trust_remote_code": "hf",
        "base_url api_key default_headers": "vllm nvidia",
        "start_vllm_on_init vllm_executable vllm_server_params vllm_generation_params": "vllm",
        "nvidia_generation_params": "nvidia",
        "enable_reasoning thinking_budget": "hf vllm nvidia",
    },
    "tts": {
        "device main_model_id": "kokoro fastpitch magpie",
        "sub_model_id": "kokoro fastpitch",
        "speaker": "fastpitch magpie",
        "apply_TN": "magpie",
        "server use_ssl function_id": "nvidia",
        "base_url": "openai",
        "api_key voice_id": "nvidia openai",
    },
}


def fill_defaults(settings: Settings, given: Settings, folders: Sequence[Path]) -> None:
    """`given` holds only what the user wrote."""
    llm = settings["llm"]
    if isinstance(program := llm["vllm_executable"], str) and "/" in program:
        llm["vllm_executable"] = str(find(program, folders) or program)
    if llm["type"] == "auto":
        attaches = "base_url" in given.get("llm", {}) and not llm["start_vllm_on_init"]
        llm["type"] = "vllm" if attaches or shutil.which(str(llm["vllm_executable"])) else "hf"
    if "language" not in given and settings["stt"]["language"]:  # NeMo Voice Agent has only the stages' own keys
        settings["language"] = str(settings["stt"]["language"]).partition("-")[0].replace("multi", "en").lower()

    def fill(section: str, defaults: Settings) -> None:
        settings[section].update({k: v for k, v in defaults.items() if given.get(section, {}).get(k) is None})

    for (section, key, value), defaults in _DEFAULTS.items():
        if settings[section][key] == value:
            fill(section, defaults)
    for section, defaults in _FOR_EVALUATION.items() if settings["server"]["evaluation"] is True else ():
        fill(section, defaults)
    for section, defaults in _FOR_PHONE.items() if settings["transport"]["type"] == "twilio" else ():
        fill(section, defaults)


def unread_settings(config: Config, preset: Settings, given: Settings) -> Iterator[str]:
    """Those that the user changed, for a backend other than the chosen one."""
    for name, readers in _READ_BY.items():
        backend = config.tts.backend if name == "tts" else getattr(config, name).type
        for keys, backends in readers.items():
            changed = (key for key in keys.split() if given.get(name, {}).get(key) not in (None, preset[name][key]))
            yield from (f"{name}.{key}" for key in changed if backend not in backends.split() and ":" not in backend)


def key_variable(section: SpeechSection | LlmConfig, kind: str) -> tuple[str | None, bool]:
    """The environment variable that holds a service's key, and whether the service demands one."""
    riva = kind == "nvidia" and isinstance(section, SpeechSection)
    host = urlsplit(f"//{getattr(section, 'server', '')}" if riva else section.base_url).hostname or ""
    if kind == "nvidia":
        internal = host == "inference-api.nvidia.com"
        return "NVIDIA_INFERENCE_API_KEY" if internal else "NVIDIA_API_KEY", host.endswith(".nvidia.com")
    # OpenAI's key is never sent to another provider.
    return ("OPENAI_API_KEY", True) if kind in ("openai", "vllm") and host == "api.openai.com" else (None, False)


def fill_keys(config: Config) -> None:
    for section in (config.stt, config.llm, config.tts):
        variable, _ = key_variable(section, section.type)
        given = None if section.api_key in ("None", "EMPTY") else section.api_key  # NeMo Voice Agent's placeholders
        found = os.environ.get(variable or "", "").strip()
        section.api_key = (found or given if section.type == "nvidia" else given or found) or None
