"""Run llama.cpp's OpenAI-compatible server as a child process."""

import http.client
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from prepare import CORES, LLAMA_SERVER, LLM_MODEL

HOST = "127.0.0.1"
CONTEXT_TOKENS = 8192  # All that the model was trained for, and about 100 short turns.
START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 5


@contextmanager
def llama_server() -> Iterator[str]:
    """Yield the API's base URL once the model is loaded, and stop the server afterwards."""
    port = _free_port()
    command = [str(LLAMA_SERVER), "--model", str(LLM_MODEL), "--host", HOST, "--port", str(port)]
    command += ["--threads", str(CORES), "--ctx-size", str(CONTEXT_TOKENS)]
    # With one slot, every turn finds the conversation so far in the cache.
    command += ["--parallel", "1", "--cache-prompt"]
    command += ["--no-webui", "--offline", "--log-verbosity", "1"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        _wait_until_healthy(process, port)
        yield f"http://{HOST}:{port}/v1"
    finally:
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_healthy(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not _is_healthy(port):
        if process.poll() is not None:
            raise RuntimeError(f"llama-server exited with status {process.returncode}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"llama-server was not ready after {START_TIMEOUT_S} s")
        time.sleep(0.1)


def _is_healthy(port: int) -> bool:
    with closing(http.client.HTTPConnection(HOST, port, timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
