"""Starts a vLLM server for the worker, and ties their lives together."""

from __future__ import annotations

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from rtvoice.config.masking import mask_url
from rtvoice.config.schema import LlmConfig
from rtvoice.errors import UserError
from rtvoice.workers.llm import keeper
from rtvoice.workers.llm.vllm_arguments import split_arguments
from rtvoice.workers.service import quoted
from rtvoice.workers.store import cache_folder

log = logging.getLogger(__name__)

_LOOPBACK = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "::1"}
_POLL_SECS = 0.25
_PROGRESS_SECS = 15
_ERROR = re.compile(r"(?:^|[)\]] |: (?=error))([\w.]*(?:Error|Exception|error): .*)")  # not one that a warning quotes


def ensure_vllm(config: LlmConfig, models: Callable[[], Collection[str] | None]) -> None:
    """Return once llm.base_url serves the model. `models` lists what it serves, or is None if nothing answers."""
    url = mask_url(config.base_url)
    cache_folder().mkdir(parents=True, exist_ok=True)
    lock_file = cache_folder() / f"vllm-{_port(config)}.lock"
    # The server of a worker that has just died still answers for a moment.
    with suppress(Timeout), FileLock(lock_file, timeout=keeper.STOP_SECS + 1):
        pass
    server = None
    while (served := models()) is None:
        server = server or _Server(config, lock_file)
        server.wait()
    if config.model not in served:
        raise UserError(
            f"the server at {url} lists {quoted(config, ', '.join(served)) or 'no models'}, not {config.model}; "
            "check llm.model and llm.api_key, or give llm.base_url a free port"
        )
    if server:
        threading.Thread(target=server.exit_with_it, daemon=True).start()
    else:
        log.info("using the server that already runs at %s", url)


def serve_command(config: LlmConfig) -> list[str]:
    address = urlsplit(config.base_url)
    if address.hostname not in _LOOPBACK:
        raise UserError(
            f"nothing answers at {mask_url(config.base_url)}, and llm.start_vllm_on_init starts vLLM only on "
            "localhost; start that server, or change llm.base_url"
        )
    executable = shutil.which(config.vllm_executable)
    if not executable:
        raise UserError(f"there is no {config.vllm_executable}; install vLLM, and give its path in llm.vllm_executable")
    try:
        params = split_arguments(config.vllm_server_params or "")
    except ValueError as error:
        raise UserError(f"llm.vllm_server_params: {error}; quote it as for a shell") from None
    dtype = ["--dtype", config.dtype] * (config.dtype != "auto")
    # Of a flag that is given twice, the last counts.
    listen = ["--host", _LOOPBACK[address.hostname], "--port", str(_port(config))]
    return [os.path.abspath(executable), "serve", config.model, *dtype, *params, *listen]


def _port(config: LlmConfig) -> int:
    return urlsplit(config.base_url).port or 80


def _environment(config: LlmConfig, executable: str) -> dict[str, str]:
    """The switches for telemetry are inherited."""
    # vLLM compiles kernels with tools from its own environment.
    variables = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(executable), *os.get_exec_path()])}
    if config.api_key not in (None, "", "EMPTY"):  # the last is vLLM's word for none
        variables["VLLM_API_KEY"] = str(config.api_key)
    if config.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    elif index := config.device.partition(":")[2]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # as in the other stages, the index counts among these
        variables["CUDA_VISIBLE_DEVICES"] = "".join(visible.split(",")[int(index) :][:1]) if visible else index
    return variables


class _Server:
    def __init__(self, config: LlmConfig, lock_file: Path) -> None:
        command = serve_command(config)
        log.info("starting vLLM with %s; this takes minutes, and longer if it has to download it", config.model)
        self._config = config
        self._lines: deque[str] = deque(maxlen=300)
        self._started = self._reported = time.monotonic()
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, lock_file, *command],
            env=_environment(config, command[0]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def wait(self) -> None:
        time.sleep(_POLL_SECS)
        if self._keeper.poll() is not None:
            raise UserError(f"vLLM stopped while starting ({self._last_words()}); check llm.vllm_server_params")
        if (now := time.monotonic()) > self._reported + _PROGRESS_SECS:
            self._reported = now
            log.info("waiting for vLLM (%d s): %s", now - self._started, self._lines[-1] if self._lines else "")

    def exit_with_it(self) -> None:
        """The worker's replacement starts another server, and the agent counts as not ready until then."""
        self._keeper.wait()
        log.error("vLLM stopped (%s)", self._last_words())
        os._exit(1)

    def _read(self) -> None:
        for line in self._keeper.stdout or ():
            if line := quoted(self._config, line):
                log.debug("vLLM: %s", line)
                self._lines.append(line)

    def _last_words(self) -> str:
        with suppress(ProcessLookupError, PermissionError):  # the group is empty, unless the keeper itself was killed
            os.killpg(self._keeper.pid, signal.SIGKILL)
        self._reader.join(1)
        lines = list(self._lines)
        # The last error often only points to an earlier one, in another of vLLM's processes.
        errors = [match[1] for line in lines if (match := _ERROR.search(line))]
        return " | ".join(list(dict.fromkeys(errors + lines[-1:] if errors else lines))[-4:])
