"""Writes a scenario's results, under the names that NVIDIA's harness gives them."""

from __future__ import annotations

import io
import json
import shutil
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import soundfile
import soxr

from rtvoice.audio import MIC_RATE
from rtvoice.client.caller import Caller
from rtvoice.evaluation.conversation import Outcome
from rtvoice.evaluation.tool_calls import extract_tool_calls


def build_metrics(name: str, outcome: Outcome, failures: list[str]) -> dict[str, Any]:
    latencies = [round(secs * 1000) for secs in outcome.latencies_secs]
    calls = extract_tool_calls(outcome.context or [])
    return {
        "scenario": name,
        "is_successful": not failures,
        "failures": failures,
        "latencies_ms": latencies,
        "median_latency_ms": round(median(latencies)) if latencies else None,
        "agent_said": outcome.said,
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in calls if call.may_have_succeeded],
        "db_hash": outcome.summary.get("db_hash"),
    }


def write_results(directory: Path, metrics: dict[str, Any], outcome: Outcome, log: list[str]) -> None:
    """Creates `directory`. On an OSError it is removed again, so that no truncated file remains."""
    texts = {
        "bridge_log.txt": "\n".join(log),
        "bot_logs_agent/llm_context.json": json.dumps(outcome.context, indent=2, ensure_ascii=False, default=str),
        "final_scenario_db_hash.txt": metrics["db_hash"] or "",
        "metrics.json": json.dumps(metrics, indent=2, ensure_ascii=False),
    }
    files = {"conversation_stereo.wav": _encode_recording(outcome.caller, outcome.started)} if outcome.caller else {}
    files |= {name: f"{text}\n".encode(errors="backslashreplace") for name, text in texts.items()}
    directory.mkdir()
    try:
        (directory / "bot_logs_agent").mkdir()
        for name, data in files.items():
            (directory / name).write_bytes(data)
    except OSError:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def _encode_recording(caller: Caller, start_time: float) -> bytes:
    """In memory, because libsndfile reports a failed write without its errno."""
    players = (caller.player, caller.microphone)
    sides = [soxr.resample(each.recording(start_time), each.sample_rate, MIC_RATE) for each in players]
    stereo = np.stack([np.pad(side, (0, max(map(len, sides)) - len(side))) for side in sides], axis=1)
    soundfile.write(buffer := io.BytesIO(), stereo, MIC_RATE, format="WAV")
    return buffer.getvalue()
