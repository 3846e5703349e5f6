"""Downloads through the real hub client, from a mock hub on loopback."""

import hashlib
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from rtvoice.errors import UserError
from rtvoice.workers import store, turn

REPOSITORY, COMMIT = "owner/name", "a" * 40
SMART_TURN = "smart-turn-v3.2-cpu.onnx"


def compute_etag(name, data):
    is_lfs = not name.endswith(".json")
    return (hashlib.sha256(data) if is_lfs else hashlib.sha1(b"blob %d\0%b" % (len(data), data))).hexdigest()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, headers = self.server, {}
        hub.requests.append(self.path)
        if hub.status is None:
            self.rfile.read()  # until the client times out
            return
        if "/resolve/" in self.path:
            body = hub.files[name := self.path.rsplit("/", 1)[1]]
            headers = {"ETag": compute_etag(name, body), "X-Repo-Commit": COMMIT}
        elif "/tree/" in self.path:
            entries = [
                {"path": name, "size": len(data), "oid": compute_etag(name, data)} for name, data in hub.files.items()
            ]
            body = json.dumps([{"type": "file", **entry} for entry in entries]).encode()
        else:
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode()
        self.send_response(hub.status)
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        hub.status, hub.requests = 200, []
        hub.files = {"config.json": b'{"layers": 1}', "model.safetensors": b"weights", SMART_TURN: b"graph"}
        url = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setenv("RTVOICE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(turn, "_HUB_TIMEOUT_SECS", 60)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def overwrite_file(path, data):
    path.write_bytes(data)
    os.utime(path, (1, 1))  # the file system's clock may not have advanced since the download


@pytest.mark.parametrize("weights", [["model.safetensors"], [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]])
def test_variants_of_the_weights_are_not_downloaded(hub, weights):
    variants = ["model.fp32-00001-of-00002.safetensors", "model.fp16.safetensors", "pytorch_model.bin"]
    hub.files = {name: name.encode() for name in ["config.json", *weights, *variants]}
    assert sorted(path.name for path in store.fetch(REPOSITORY, store.CHECKPOINT).iterdir()) == [
        "config.json",
        *weights,
    ]


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "truncated", "garbage"])
def test_only_a_damaged_download_is_fetched_again(hub, name, damage):
    for _ in range(2):  # the second records that the files are intact
        path = store.fetch(REPOSITORY, store.CHECKPOINT) / name
    if damage == "missing":
        path.resolve().unlink()
    else:
        overwrite_file(path, hub.files[name][:3] if damage == "truncated" else bytes(len(hub.files[name])))
    hub.requests.clear()
    assert (store.fetch(REPOSITORY, store.CHECKPOINT) / name).read_bytes() == hub.files[name]
    assert {request.rsplit("/", 1)[1] for request in hub.requests if "/resolve/" in request} == {name}


def test_a_damaged_download_is_named_if_the_hub_is_offline(hub, monkeypatch):
    overwrite_file(store.fetch(REPOSITORY, store.CHECKPOINT) / "model.safetensors", b"")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        store.fetch(REPOSITORY, store.CHECKPOINT)


def test_a_failed_load_is_retried_only_after_a_repair(hub):
    path = store.fetch(REPOSITORY, store.CHECKPOINT) / "config.json"
    overwrite_file(path, b"{")
    assert store.load_with_repair(REPOSITORY, lambda: json.loads(path.read_bytes())) == {"layers": 1}
    attempts = []
    with pytest.raises(ZeroDivisionError):
        store.load_with_repair(REPOSITORY, lambda: attempts.append(1) or 1 / 0)
    assert len(attempts) == 1


@pytest.mark.parametrize("status", [429, 500, 503])
def test_smart_turn_is_downloaded_at_the_next_start_after_a_transient_error(hub, status):
    hub.status = status
    with pytest.raises(UserError, match=f"HTTP {status}.*next start"):
        turn._locate(REPOSITORY)
    assert len(hub.requests) == 1
    hub.status = 200
    assert turn._locate(REPOSITORY).read_bytes() == b"graph"


@pytest.mark.parametrize("status", [403, None], ids=["refusal", "timeout"])
def test_smart_turn_is_not_requested_for_an_hour_after_a_refusal_or_a_timeout(hub, monkeypatch, status):
    hub.status = status
    with monkeypatch.context() as patch, pytest.raises(UserError, match="an hour"):
        patch.setattr(turn, "_HUB_TIMEOUT_SECS", 60 if status else 0.1)
        turn._locate(REPOSITORY)
    hub.status = 200
    with pytest.raises(UserError, match="an hour"):
        turn._locate(REPOSITORY)
    (marker,) = store.cache_folder().glob("*.backoff")
    os.utime(marker, (time.time() - 3700,) * 2)
    assert turn._locate(REPOSITORY).read_bytes() == b"graph"


def test_a_cached_smart_turn_needs_the_hub_only_if_it_is_damaged(hub):
    path = turn._locate(REPOSITORY)
    hub.requests.clear()
    assert turn._locate(REPOSITORY) == path and not hub.requests
    overwrite_file(path, b"gr")
    assert turn._locate(REPOSITORY).read_bytes() == b"graph"
