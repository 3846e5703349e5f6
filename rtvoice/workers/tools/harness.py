"""Hosts the tools, initialisers and appliers of NVIDIA's evaluation harness, from the user's own copy of it."""

from __future__ import annotations

import asyncio
import importlib
import json
import logging
import sys
from functools import partial
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from rtvoice.errors import UserError, one_line
from rtvoice.messages import ToolSpec
from rtvoice.tools.api import CallContext
from rtvoice.workers.tools.functions import Tool

log = logging.getLogger(__name__)

_JSON_TYPES = {
    "list": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
    "dict": "object",
}


class Outbox:
    """What the harness's tools take for Pipecat's RTVI processor."""

    def __init__(self) -> None:
        self.messages: list[Any] = []

    async def push_transport_message(self, message: Any, exclude_none: bool = True) -> None:
        self.messages.append(message.data if isinstance(message.data, dict) else {"text": message.data.text})


# The tools need only these names of Pipecat and NeMo, so neither has to be installed.
_STAND_INS: dict[str, dict[str, type]] = {
    "nemo_voice_agent.utils.config_manager": {"ConfigManager": object},
    "pipecat.processors.frameworks.rtvi": {"RTVIProcessor": Outbox},
    "pipecat.processors.frameworks.rtvi.models": {"ServerMessage": SimpleNamespace, "TextMessageData": SimpleNamespace},
    "pipecat.adapters.schemas.function_schema": {"FunctionSchema": SimpleNamespace},
    "pipecat.adapters.schemas.tools_schema": {"ToolsSchema": SimpleNamespace},
    "pipecat.processors.aggregators.llm_context": {"LLMContext": object},
    "pipecat.services.llm_service": {"FunctionCallParams": object},
    "pipecat.services.openai.llm": {"OpenAILLMService": object},
    "pipecat": {},
    "pipecat.processors": {},
    "pipecat.processors.frameworks": {},
}


def load_harness(checkout: str | None) -> Any | None:
    """Its package `nemo_voice_agent.evaluation`, or None if it is neither named nor installed."""
    if checkout:
        sys.path.insert(0, checkout)
    elif not find_spec("nemo_voice_agent"):
        return None
    for name, contents in _STAND_INS.items():
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(contents)
    try:
        logger = importlib.import_module("loguru").logger
        logger.remove()
        logger.add(_log_harness_error, level="ERROR", format="{message}", diagnose=False)
        for part in ("tools", "initialization_functions", "sync_appliers"):
            importlib.import_module(f"nemo_voice_agent.evaluation.{part}")
    except ImportError as error:
        raise UserError(
            f"cannot import NVIDIA's harness ({one_line(error)}); set tools.harness to a checkout of "
            "NVIDIA-NeMo/labs-Voice-Agent, and install the extra `harness`"
        ) from None
    return sys.modules["nemo_voice_agent.evaluation"]


def _log_harness_error(message: str) -> None:
    """Through our formatter, because a tool's exception may hold escape sequences or the caller's words."""
    log.error("harness: %s", message.rstrip(), extra={"brief": "harness: it logged an error"})


def schema_tool(tool: Any, outbox: Outbox) -> Tool:
    """Wraps an object with `name`, `description`, `properties` and `required_properties`, called with `params`."""

    async def run(arguments: dict[str, Any], context: CallContext) -> str:
        results: list[Any] = []

        async def result_callback(result: Any) -> None:
            results.append(result)

        await tool(SimpleNamespace(arguments=arguments, result_callback=result_callback))
        await asyncio.sleep(0)  # some of its messages are sent by tasks that it has only just made
        while outbox.messages:
            context.send_message(outbox.messages.pop(0))
        return json.dumps(results[0], ensure_ascii=False, default=str)

    schema = {"type": "object", "properties": _strict(tool.properties), "required": list(tool.required_properties)}
    # It does not say whether it only reads, and checking the same thing twice is usual in its scenarios.
    spec = ToolSpec(tool.name, tool.description, schema, repeatable=True)
    return Tool(spec, lambda arguments, context: partial(run, arguments, context))


def _strict(schema: Any) -> Any:
    """Some tools give Python's names for types, which strict servers refuse."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: _JSON_TYPES.get(value, value) if key == "type" and isinstance(value, str) else _strict(value)
        for key, value in schema.items()
    }
