import os
from pathlib import Path

import pytest

from rtvoice.config.endpoints import Endpoints
from rtvoice.config.files import read_dotenv
from rtvoice.errors import UserError
from tests.support.processes import rtvoice

TOKEN = "exported-token-0123456789"


@pytest.fixture
def load_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_environment(text, encoding="utf-8", **exported):
        Path(".env").write_bytes(text.encode(encoding))
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", exported)
            read_dotenv()
        return exported

    return load_environment


def test_an_empty_token_in_dotenv_does_not_disable_the_exported_token(load_environment):
    assert Endpoints.from_environment(load_environment("RTVOICE_TOKEN=", RTVOICE_TOKEN=TOKEN)).token == TOKEN


@pytest.mark.parametrize("value", ["", "hunter2"])
def test_the_environment_wins_for_every_variable(load_environment, value, caplog):
    names = (
        "RTVOICE_TOKEN RTVOICE_TLS_CERT RTVOICE_TLS_KEY RTVOICE_PUBLIC_URL RTVOICE_TRUSTED_NETWORKS SERVER_HOST "
        "SERVER_PUBLIC_HOST WEBSOCKET_SCHEME PIPECAT_ALLOWED_ORIGINS TWILIO_AUTH_TOKEN SERVER_CONFIG_PATH "
        "NVIDIA_API_KEY HF_ENDPOINT HTTPS_PROXY SSL_CERT_FILE RAY_AUTH_MODE MY_BASE_URL"
    ).split()
    exported = dict.fromkeys(names, "exported")
    assert load_environment("".join(f"{name}={value}\n" for name in names), **exported) == exported
    assert caplog.messages[0].endswith(", ".join(names))
    assert "hunter2" not in caplog.text


def test_an_empty_exported_variable_disables_no_protection_and_grants_no_access(load_environment):
    text = f"RTVOICE_TOKEN={TOKEN}\nRTVOICE_TRUSTED_NETWORKS=0.0.0.0/0"
    endpoints = Endpoints.from_environment(load_environment(text, RTVOICE_TOKEN="", RTVOICE_TRUSTED_NETWORKS=""))
    assert (endpoints.token, endpoints.trusted_networks) == (TOKEN, ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_encodings_and_references(load_environment, encoding):
    text = '\ufeffA="Zoë"\r\n# comment\r\nB=file\r\nexport C=${A}-${B}-${D:-none}\r\n'
    assert load_environment(text, encoding, B="shell") == {"A": "Zoë", "B": "shell", "C": "Zoë-shell-none"}


@pytest.mark.parametrize(
    "text, encoding, message",
    [
        ("A=é", "cp1252", "save it as UTF-8"),
        ("A=b", "utf-16-le", "byte order mark"),
        ("A=x\n" + "A=${A}${A}\n" * 60, "utf-8", "at A, .*limit of 100,000"),
        (f'A=1\nRTVOICE_TOKEN="{TOKEN}', "utf-8", "security setting at line 2"),
    ],
    ids=["cp1252", "no-bom", "expansion", "unclosed-quote"],
)
def test_an_invalid_file_is_refused(load_environment, text, encoding, message):
    with pytest.raises(UserError, match=message) as error:
        load_environment(text, encoding)
    assert TOKEN not in str(error.value)


def test_the_command_line_reads_dotenv_under_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("SERVER_CONFIG_PATH=a.yaml\nWHO=Zoe\nROLE=baker")
    Path("a.yaml").write_text("llm:\n  system_prompt: You are ${oc.env:WHO}, a ${oc.env:ROLE}.")
    assert "You are Zoe, a pilot." in rtvoice("config", ROLE="pilot").stdout
