"""Tools and a `call.on_end` hook that the fleet's replicas load."""

import logging
import os
import subprocess
import time
from pathlib import Path

from rtvoice.tools import tool

SETTINGS = [
    f"tools.functions=['{__name__}:print_text', '{__name__}:transfer']",
    f"call.on_end={__name__}:record_end_reason",
    "llm.function_call_timeout_secs=120",
]


@tool(read_only=True)
def print_text(text: str) -> None:
    print(text, flush=True)
    os.write(2, f"{text}\n".encode())
    subprocess.run(["echo", text], check=True)
    logging.getLogger(__name__).error("%s", text)
    raise ValueError(text)


def transfer(directory: str) -> None:
    Path(directory, "debit").touch()
    while not Path(directory, "release").exists():
        time.sleep(0.05)
    Path(directory, "credit").touch()


def record_end_reason(call):
    print(call.transcript, flush=True)
    with Path(os.environ["RAY_TMPDIR"], "end_reasons").open("a") as file:
        print(call.ended_by, file=file)
