"""Runs tool calls. Each gets exactly one result, and one that is reported as not run never starts."""

from __future__ import annotations

import inspect
import json
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from rtvoice.config.schema import Config
from rtvoice.errors import UserError, with_type
from rtvoice.messages import Effects, RunTool, ToolCall, ToolResult
from rtvoice.tools.api import CallContext
from rtvoice.tools.results import ABANDONED_RESULT, error_result, format_not_run, outcome_unknown
from rtvoice.workers.loop import Steps
from rtvoice.workers.tools.event_loop import ToolEventLoop
from rtvoice.workers.tools.functions import BadArguments, OutcomeUnknownError, Tool

log = logging.getLogger(__name__)

_POLL_SECS = 0.02  # how often the worker reads its requests while a call has not started


@dataclass
class _Invocation:
    """`future` is pending until the tool starts, so `future.cancel()` succeeds only if the tool will never run."""

    request: RunTool
    future: Future[ToolResult] = field(default_factory=Future)
    effects: Effects = field(default_factory=Effects)


class ToolRunner:
    def __init__(self, config: Config, state: dict[str, Any], voices: list[str]) -> None:
        self._timeout_secs = config.llm.function_call_timeout_secs or math.inf
        self._max_result_chars = config.tools.max_result_chars
        self._state = state
        self._voices = voices
        self._loop = ToolEventLoop()
        self._unanswered: dict[int, _Invocation] = {}  # by job
        self._timed_out: list[Future[ToolResult]] = []  # of tools that are not read-only

    def submit_call(self, request: RunTool, tools: Mapping[str, Tool]) -> Steps:
        """The call can be abandoned from now on. It starts when the returned job is first stepped."""
        self._unanswered[request.job] = invocation = _Invocation(request)
        return self._run_job(invocation, tools)

    def abandon_call(self, job: int) -> None:
        if invocation := self._unanswered.get(job):
            invocation.future.cancel()

    def wait_for_timed_out_tools(self) -> None:
        """Read-only tools are left out, because killing one halfway does no harm."""
        wait(self._timed_out)

    def _run_job(self, invocation: _Invocation, tools: Mapping[str, Tool]) -> Steps:
        future, deadline = invocation.future, time.monotonic() + self._timeout_secs
        # One thread per call, so that calls that hang cannot exhaust a pool.
        threading.Thread(target=self._execute_call, args=(invocation, tools), daemon=True).start()
        try:
            while not future.done() and (remaining_secs := deadline - time.monotonic()) > 0:
                wait([future], min(remaining_secs, threading.TIMEOUT_MAX if future.running() else _POLL_SECS))
                if not future.running() and not future.done():
                    yield None
            yield self._collect_result(invocation, tools)
        finally:
            self._unanswered.pop(invocation.request.job).future.cancel()

    def _collect_result(self, invocation: _Invocation, tools: Mapping[str, Tool]) -> ToolResult:
        job, name, future = invocation.request.job, invocation.request.call.name, invocation.future
        if future.cancelled():
            return ToolResult(job, ABANDONED_RESULT, may_retry=True)
        if future.cancel():
            log.warning("the tool %s could not start within %g s, and is not run", name, self._timeout_secs)
            reason = f"it could not start within {self._timeout_secs:g} seconds"
            return ToolResult(job, format_not_run(reason), may_retry=True)
        if future.done():
            return future.result()
        # The tool is left to finish, because stopping it halfway could do more harm.
        log.warning("the tool %s did not finish within %g s", name, self._timeout_secs)
        if name in tools and not tools[name].spec.read_only:
            self._timed_out = [*(earlier for earlier in self._timed_out if not earlier.done()), future]
        return ToolResult(job, outcome_unknown(f"no answer within {self._timeout_secs:g} seconds"), still_running=True)

    def _execute_call(self, invocation: _Invocation, tools: Mapping[str, Tool]) -> None:
        request, future = invocation.request, invocation.future
        context = CallContext(self._state, request.messages, self._voices, invocation.effects, request.caller)
        may_retry = False
        try:
            result = self._call_function(_prepare_call(request.call, tools, context), future)
            text = self._truncate_text(_encode_result(request.call.name, result))
        except OutcomeUnknownError as error:
            text = outcome_unknown(self._truncate_text(str(error)))
        except BaseException as error:
            text, may_retry = self._format_error(request.call.name, error, has_started=future.running()), True
        if future.running() or (not future.cancelled() and future.set_running_or_notify_cancel()):
            future.set_result(ToolResult(request.job, text, invocation.effects, may_retry=may_retry))

    def _call_function(self, function: Callable[[], Any], future: Future[ToolResult]) -> Any:
        """Calls `function` unless `future` has been cancelled."""

        def start_function() -> Any:
            return function() if future.set_running_or_notify_cancel() else None

        if inspect.iscoroutinefunction(function):  # it starts only once the loop gets to it
            result = self._loop.run_tool(_start_and_await(start_function))
        elif inspect.iscoroutine(result := start_function()):
            result = self._loop.run_tool(result)
        return result

    def _format_error(self, name: str, error: BaseException, has_started: bool) -> str:
        """The reason is truncated before it is encoded, so that the result stays valid JSON."""
        if not has_started and isinstance(error, BadArguments | UserError):
            return format_not_run(self._truncate_text(str(error)))
        log.warning("the tool %s raised %s", name, type(error).__name__)
        log.debug("its traceback", exc_info=error)
        return (error_result if has_started else format_not_run)(self._truncate_text(with_type(error)))

    def _truncate_text(self, text: str) -> str:
        suffix = "... (cut short)" if len(text) > self._max_result_chars else ""
        # A lone surrogate could not be sent.
        return text[: self._max_result_chars].encode(errors="replace").decode() + suffix


def _prepare_call(call: ToolCall, tools: Mapping[str, Tool], context: CallContext) -> Callable[[], Any]:
    if call.name not in tools:
        raise BadArguments(f"there is no tool called {call.name!r}; the tools are {', '.join(tools)}")
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise BadArguments("the arguments must be a JSON object")
    return tools[call.name].prepare(arguments, context)


def _encode_result(name: str, result: Any) -> str:
    if isinstance(result, str):
        return result
    try:
        return to_json("done" if result is None else result, fallback=str).decode()
    except Exception as error:  # the tool has acted, so this must not allow a retry
        log.warning("the result of the tool %s cannot be encoded as JSON (%s)", name, type(error).__name__)
        raise OutcomeUnknownError(f"its result cannot be encoded as JSON ({with_type(error)})") from None


async def _start_and_await(start_function: Callable[[], Awaitable[Any] | None]) -> Any:
    awaitable = start_function()
    return None if awaitable is None else await awaitable
