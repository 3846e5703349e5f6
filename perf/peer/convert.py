"""Fetch one model and write it in its engine's format. prepare.py runs this in the peer's environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from ctranslate2.converters import TransformersConverter
from huggingface_hub import hf_hub_download

from prepare import LLAMA_SOURCE, TTS_VOICE

MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors"]
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


def convert_llm(target: Path) -> None:
    source = _download("HuggingFaceTB/SmolLM2-360M-Instruct", MODEL_FILES + TOKENIZER_FILES)
    converter = LLAMA_SOURCE / "convert_hf_to_gguf.py"
    subprocess.run([sys.executable, converter, source, "--outtype", "q8_0", "--outfile", target], check=True)


def convert_stt(target: Path) -> None:
    # Without these two beside the weights, faster-whisper asks the hub for a tokenizer and guesses the rest.
    keep = ["tokenizer.json", "preprocessor_config.json"]
    source = _download("openai/whisper-base", MODEL_FILES + TOKENIZER_FILES + keep)
    TransformersConverter(str(source), copy_files=keep).convert(str(target), quantization="int8")


def copy_tts(target: Path) -> None:
    target.mkdir()
    for name in (f"{TTS_VOICE.name}.onnx", f"{TTS_VOICE.name}.onnx.json"):
        source = hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{name}")
        shutil.copyfile(source, target / name)


def _download(repo: str, names: list[str]) -> Path:
    """Return the folder with these files. The whole repository would bring the weights in several formats."""
    paths = [Path(hf_hub_download(repo, name)) for name in names]
    return paths[0].parent


if __name__ == "__main__":
    {"llm": convert_llm, "stt": convert_stt, "tts": copy_tts}[sys.argv[1]](Path(sys.argv[2]))
