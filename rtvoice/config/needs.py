"""Says what a config needs and this machine lacks, before anything is downloaded."""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rtvoice.config.backends import key_variable
from rtvoice.config.compatibility import find_unsupported_backends
from rtvoice.config.schema import Config
from rtvoice.errors import UserError

# extra -> modules that show that it is installed
_EXTRAS = {
    "nemo": ["nemo", "lhotse"],
    "nemo-tts": ["nemo", "lhotse", "num2words"],
    "kokoro": ["kokoro"],
    "hf": ["torch", "transformers", "accelerate"],
    "riva": ["riva"],
    "diar": ["resemblyzer"],
    "mcp": ["mcp"],
    "webrtc": ["aiortc"],
    "twilio": ["twilio"],
    "otel": ["opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"],
}
_OVERRIDES = Path(__file__).parents[1] / "overrides.txt"
# In another process, because the front imports no torch.
_COUNT_GPUS = "import torch; print(torch.cuda.device_count(), bool(torch.version.cuda))"


def check_needs(config: Config) -> None:
    if error := next(find_unsupported_backends(config), None):  # alone, because no installation would fix it
        raise UserError(error)
    if lacks := [*_lacking_extras(config), *_lacking_gpus(config), *_lacking_services(config)]:
        raise UserError(lacks[0] if len(lacks) == 1 else "\n  - ".join(["this config cannot run here yet:", *lacks]))


def _torch_stages(config: Config) -> dict[str, str]:
    """The stages that run on torch, each with its extra."""
    kokoro = "kokoro" if config.tts.device.startswith("cuda") else None
    extras = {
        "stt": "nemo" if config.stt.type == "nemo" else None,
        "diar": "nemo" if config.diar.enabled and config.diar.type == "nemo" else None,
        "llm": "hf" if config.llm.type == "hf" else None,
        "tts": {"kokoro": kokoro, "fastpitch": "nemo-tts", "magpie": "nemo-tts"}.get(config.tts.backend),
    }
    return {stage: extra for stage, extra in extras.items() if extra}


def _lacking_extras(config: Config) -> Iterator[str]:
    needed = _torch_stages(config) | {
        stage: "riva" for stage in ("stt", "tts") if getattr(config, stage).type == "nvidia"
    }
    needed |= {"diar": "diar"} if config.diar.enabled and config.diar.type == "embedding" else {}
    needed |= {"server.otlp_endpoint": "otel"} if config.server.otlp_endpoint else {}
    needed |= {"transport": config.transport.type} if config.transport.type in _EXTRAS else {}
    needed |= {"tools": "mcp"} if config.has_tools and config.tools.mcp_servers else {}
    if missing := {stage: extra for stage, extra in needed.items() if not all(map(_is_installed, _EXTRAS[extra]))}:
        extras = ",".join(dict.fromkeys(missing.values()))
        yield f"packages for {', '.join(missing)} are not installed; run: {install_command(extras)}"


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent is missing
        return False


def _lacking_gpus(config: Config) -> Iterator[str]:
    devices = {stage: getattr(config, stage).device for stage in _torch_stages(config)}
    wanted = {stage: int(name.partition(":")[2] or 0) for stage, name in devices.items() if name.startswith("cuda")}
    if not wanted:
        return
    count, problem = _count_gpus()
    if beyond := [stage for stage, index in wanted.items() if index >= count]:
        options = " ".join(f"--set {stage}.device={'cuda:0' if count else 'cpu'}" for stage in beyond)
        yield f"{', '.join(beyond)} should run on {devices[beyond[0]]}, but {problem}, or add: {options}"


def _count_gpus() -> tuple[int, str]:
    if not shutil.which("nvidia-smi") and not find_spec("torch"):
        return 0, "there is no NVIDIA driver; install one"
    if not find_spec("torch"):
        return sys.maxsize, ""  # known only once the extras are installed
    answer = subprocess.run([sys.executable, "-P", "-c", _COUNT_GPUS], capture_output=True, text=True)
    if answer.returncode:
        return 0, "torch cannot be imported; install it again"
    count, has_cuda = answer.stdout.split()[-2:]
    if has_cuda != "True":
        return 0, "this torch was built without CUDA; install a CUDA build (see pytorch.org)"
    return int(count), f"torch sees {count} GPUs; check nvidia-smi and CUDA_VISIBLE_DEVICES"


def _lacking_services(config: Config) -> Iterator[str]:
    keyless: dict[str | None, list[str]] = {}
    for stage, section in (("stt", config.stt), ("llm", config.llm), ("tts", config.tts)):
        variable, demanded = key_variable(section, section.type)
        if demanded and not section.api_key:
            keyless.setdefault(variable, []).append(stage)
    for variable, stages in keyless.items():
        yield f"there is no key for {', '.join(stages)}; run: export {variable}=YOUR_KEY (or put that in .env)"
    llm = config.llm
    if llm.type == "vllm" and llm.start_vllm_on_init and not shutil.which(llm.vllm_executable):
        yield (
            f"there is no program {llm.vllm_executable}; run: {shlex.quote(sys.executable)} -m venv vllm-env && "
            "vllm-env/bin/pip install vllm, and add: --set llm.vllm_executable=vllm-env/bin/vllm (for a server that "
            "is already running, add: --set llm.start_vllm_on_init=false)"
        )


def install_command(extras: str) -> str:
    """From where this copy came, because the name on PyPI belongs to another project.

    Unlike pip, uv accepts a dependency whose Requires-Python has an upper bound below this Python.
    """
    origins = (each.read_text("direct_url.json") for each in metadata.distributions(name="rtvoice"))
    origin = json.loads(next(filter(None, origins), "{}"))
    url = urlsplit(origin.get("url", "file:/path/to/rtvoice"))
    if url.scheme == "file":
        wanted = [*["-e"] * origin.get("dir_info", {}).get("editable", False), f"{unquote(url.path)}[{extras}]"]
    else:
        wanted = [f"rtvoice[{extras}] @ {'git+' * ('vcs_info' in origin)}{url.geturl()}"]
    options = ["--python", sys.executable, "--overrides", str(_OVERRIDES)]
    return shlex.join([sys.executable, "-m", "uv", "pip", "install", *options, *wanted])
