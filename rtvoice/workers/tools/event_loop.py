"""The event loop that all async tools share, and that none of them can block for the others.

Tools share loop-bound resources such as client sessions, so a second loop cannot take over from a blocked one. Instead
the loop runs each task step on a step thread and waits for it, which keeps steps mutually exclusive. If a step blocks
while a later tool call needs the loop, it is detached: the loop stops waiting for it, and uses another step thread.
"""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

_MIN_BLOCKED_SECS = 0.5  # a shorter step is never detached
_POLL_SECS = 0.02

_current_call: ContextVar[object] = ContextVar("current_call")  # inherited by the tasks that the call creates


class ToolEventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.set_debug(False)  # debug mode rejects calls from any thread but the loop's
        self._active_call: object | None = None
        self._step_threads: list[ThreadPoolExecutor] = []
        self._detached_steps: dict[ThreadPoolExecutor, Future[None]] = {}
        self._thread_state = threading.local()
        threading.Thread(target=self.run_forever, daemon=True).start()

    def run_tool(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Block until `coroutine` has finished, and return its result. Each call needs a thread of its own."""
        self._active_call = call = object()
        _current_call.set(call)
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self).result()
        finally:
            if self._active_call is call:
                self._active_call = None

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        """Tasks schedule all their steps through this method."""
        schedule = super().call_soon_threadsafe if self._is_thread_detached() else super().call_soon
        return schedule(self._run_step, partial(callback, *args), copy_context() if context is None else context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if not self._is_thread_detached():
            return super().call_at(when, callback, *args, context=context)
        # The timer heap is not thread-safe, so the loop's thread adds the timer.
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        self.call_soon_threadsafe(self.call_at, when, lambda: handle.cancelled() or callback(*args), context=context)
        return handle

    def _is_thread_detached(self) -> bool:
        return getattr(self._thread_state, "executor", None) in self._detached_steps

    def _run_step(self, callback: Callable[[], object], context: Context) -> None:
        executor = self._select_step_thread()
        step = executor.submit(self._invoke_callback, callback, context)
        timeout_secs = _MIN_BLOCKED_SECS
        while not wait([step], timeout_secs).done:
            if self._active_call not in (None, context.get(_current_call)):
                self._detached_steps[executor] = step
                return
            timeout_secs = _POLL_SECS

    def _select_step_thread(self) -> ThreadPoolExecutor:
        """Prefers the first one, because tools may also share thread-bound resources such as a sqlite3 connection."""
        self._detached_steps = {executor: step for executor, step in self._detached_steps.items() if not step.done()}
        for executor in self._step_threads:
            if executor not in self._detached_steps:
                return executor
        self._step_threads.append(executor := ThreadPoolExecutor(1, "async-tools"))
        executor.submit(self._initialize_step_thread, executor, sys.get_asyncgen_hooks())
        return executor

    def _initialize_step_thread(self, executor: ThreadPoolExecutor, asyncgen_hooks: tuple[Any, Any]) -> None:
        self._thread_state.executor = executor
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(*asyncgen_hooks)

    def _invoke_callback(self, callback: Callable[[], object], context: Context) -> None:
        """A task re-raises `SystemExit` after storing it as its result. Here that ends the step and not the loop."""
        try:
            context.run(callback)
        except Exception as error:
            self.call_exception_handler({"message": "a tool's callback raised an exception", "exception": error})
