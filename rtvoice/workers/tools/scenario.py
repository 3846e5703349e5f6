"""The state and the tools of an evaluation's scenario."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from rtvoice import messages as m
from rtvoice.config.schema import Config
from rtvoice.errors import UserError, one_line, with_type
from rtvoice.plugins import if_named, load_plugin
from rtvoice.workers.tools.database import assign, hash_database, load_database
from rtvoice.workers.tools.functions import Tool, function_tool
from rtvoice.workers.tools.harness import Outbox, load_harness, schema_tool


class Scenario:
    def __init__(self, config: Config, state: dict[str, Any], own_tools: Mapping[str, Tool]) -> None:
        settings = config.tools
        self._state = state
        self._own_tools = own_tools
        self._outbox = Outbox()
        self._calls_tools = config.has_tools
        self._harness = load_harness(settings.harness)
        self._factory = load_plugin(config, "tools.factory", settings.factory) if settings.factory else None

    def begin(self, request: m.BeginScenario) -> list[Tool]:
        """If it fails, the earlier scenario stays as it was."""
        earlier = dict(self._state)
        self._state.clear()  # in place, because tools keep hold of it
        self._state.update(__rtvi__=self._outbox, __tool_domain__=request.domain)
        try:
            wanted = _parse("tools", request.tools, dict[str, dict[str, Any]]) if self._calls_tools else {}
            return [self._make_tool(name, request.domain, options) for name, options in wanted.items()]
        except Exception as error:  # a factory may raise anything
            self._state.clear()
            self._state.update(earlier)
            raise UserError(_explain(error)) from None

    def answer(self, request: m.Initialize | m.SyncDelta | m.Summarize) -> bytes:
        match request:
            case m.Initialize():
                result = _outcome(lambda: self._initialize(request))
            case m.SyncDelta():
                result = _outcome(lambda: self._sync(request))
            case m.Summarize():
                result = self._summarize(request.include_db)
        # Compact UTF-8, because the encoded size counts against the limit of a message.
        return json.dumps(result, default=str, ensure_ascii=False, separators=(",", ":")).encode(
            errors="backslashreplace"
        )

    def _make_tool(self, name: str, domain: str, options: dict[str, Any]) -> Tool:
        if not self._factory and name in self._own_tools:
            return self._own_tools[name]
        factory = self._factory or (self._harness and self._harness.tools.get_schema_tool_for_eval)
        if not factory:
            raise UserError(
                f"there is no tool {name}; add it to tools.functions, or set tools.factory or tools.harness"
            )
        tool = factory(name, domain=domain, **if_named(factory, rtvi=self._outbox, shared_state=self._state), **options)
        return function_tool(tool, name) if inspect.isroutine(tool) else schema_tool(tool, self._outbox)

    def _initialize(self, request: m.Initialize) -> list[str]:
        given = _parse("shared_state_init", request.shared_state_init or "{}", dict[str, Any])
        if (path := given.pop("db_path", None)) and "db" not in self._state | given:
            given["db"] = load_database(self._data_root(), str(path))
        self._state.update(given)
        if not request.actions:
            return []
        if not self._harness:
            raise UserError("initialization actions are those of NVIDIA's harness; set tools.harness")
        apply = self._harness.initialization_functions.apply_initialization_actions
        return list(apply(request.domain, request.actions, self._db())["errors"])

    def _sync(self, request: m.SyncDelta) -> list[str]:
        db = self._db()
        if self._harness:
            self._harness.sync_appliers.apply_sync_delta(request.domain, db, request.delta)
        else:
            for path, value in request.delta.items():
                assign(db, path, value)
        return []

    def _summarize(self, include_db: bool) -> dict[str, Any]:
        db, actions = self._state.get("db"), self._state.get("actions") or []
        # An empty list would make NVIDIA's bridge ignore the <final_response> of a scenario with no database.
        summary = {"actions": actions} if db or actions else {}
        return {**summary, "db_hash": hash_database(db) if db else None, **({"db": db} if include_db else {})}

    def _db(self) -> Any:
        if self._state.get("db") is None:
            raise UserError("there is no database; give db or db_path in shared_state_init")
        return self._state["db"]

    def _data_root(self) -> Path:
        if root := os.environ.get("EVAL_DATA_ROOT") or (self._harness and self._harness.get_eval_data_root()):
            return Path(root)
        raise UserError("db_path needs a data root; set EVAL_DATA_ROOT or tools.harness")


def _parse(name: str, text: str, shape: Any) -> Any:
    try:
        return msgspec.convert(json.loads(text), shape)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} must be the JSON text of an object ({one_line(error)})") from None


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else with_type(error)


def _outcome(action: Callable[[], list[str]]) -> dict[str, Any]:
    try:
        errors = action()
    except Exception as error:  # the harness's functions may raise anything
        errors = [_explain(error)]
    return {"success": not errors, "errors": errors}
