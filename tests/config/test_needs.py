import shlex
from pathlib import Path

import pytest

from rtvoice.config import needs
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from tests.support.processes import rtvoice


def test_all_that_is_lacking_is_said_at_once_before_any_download(tmp_path):
    settings = ("--set", "llm.vllm_executable=no-such-vllm", "--set", "tts.type=nvidia", "--set", "tts.model=x")
    folders = {"HF_HOME": str(tmp_path), "RTVOICE_CACHE": str(tmp_path)}
    result = rtvoice("start", "--config", "gpu", *settings, CUDA_VISIBLE_DEVICES="", NVIDIA_API_KEY="", **folders)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    for remedy in ("pip install", "--set stt.device=cpu", "export NVIDIA_API_KEY=", "--set llm.vllm_executable="):
        assert remedy in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_install_command_names_this_copy():
    assert shlex.split(needs.install_command("nemo,riva"))[-1] == f"{Path(__file__).parents[2]}[nemo,riva]"


def test_a_gpu_beyond_the_last_is_named(monkeypatch):
    monkeypatch.setattr(needs, "_count_gpus", lambda: (1, "torch sees 1"))
    needs.check_needs(load_config("default", ["llm.type=hf", "llm.device=cuda"]))
    with pytest.raises(UserError, match=r"llm should run on cuda:1.*--set llm.device=cuda:0"):
        needs.check_needs(load_config("default", ["llm.type=hf", "llm.device=cuda:1"]))


def test_a_service_of_ones_own_needs_no_key(monkeypatch):
    monkeypatch.delenv("NVIDIA_API_KEY", raising=False)
    needs.check_needs(load_config("default", ["llm.type=nvidia", "llm.base_url=http://127.0.0.1:1/v1"]))
    with pytest.raises(UserError, match="no key for llm"):
        needs.check_needs(load_config("default", ["llm.type=nvidia", "llm.api_key=None"]))


def test_an_unsupported_backend_is_the_only_error():
    with pytest.raises(UserError, match=r"^stt.type nemo_speechlm is not supported[^\n]*$"):
        needs.check_needs(load_config("nim", ["stt.type=nemo_speechlm"]))
