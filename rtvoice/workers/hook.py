"""Runs the call-ended hook. It has a worker of its own, so that no later call waits for it or shares its fate."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
import time

from rtvoice.config.schema import Config
from rtvoice.errors import UserError
from rtvoice.messages import AwaitHooks, EndedCall, HooksDone, RunHook
from rtvoice.plugins import load_plugin
from rtvoice.workers.hook_spool import HookSpool, SpoolFile
from rtvoice.workers.loop import Steps

log = logging.getLogger(__name__)

_SLOW_HOOK_SECS = 1  # well within the time that a stopping agent waits


class HookStage:
    def __init__(self, config: Config) -> None:
        self.description = str(config.call.on_end)
        self._hook = load_plugin(config, "call.on_end", self.description)
        try:
            inspect.signature(self._hook).bind(None)
        except (TypeError, ValueError):
            raise UserError(
                f"call.on_end: {self.description} is not a function of one argument; name one, as module:function"
            ) from None
        self._spool = HookSpool(config)
        self._running: dict[threading.Thread, SpoolFile | None] = {}
        if leftovers := list(self._spool.find_leftovers()):
            log.warning("call.on_end has not handled %d saved call(s); the latest is %s", len(leftovers), leftovers[-1])

    def run(self, request: RunHook | AwaitHooks) -> Steps:
        """Not a generator itself, because a call is saved on receipt: an earlier hook may yet kill this process."""
        spool_file = self._save_call(request.call) if isinstance(request, RunHook) else None
        return self._run_job(request, spool_file)

    def _run_job(self, request: RunHook | AwaitHooks, spool_file: SpoolFile | None) -> Steps:
        self._running = {thread: file for thread, file in self._running.items() if thread.is_alive()}
        if isinstance(request, RunHook):
            thread = threading.Thread(target=self._call_hook, args=[request.call, spool_file], daemon=True)
            self._running[thread] = spool_file
            thread.start()
            return
        self._wait_for_hooks()
        yield HooksDone(request.job)

    def _wait_for_hooks(self) -> None:
        """The agent is stopping, and may kill this process, so the files of slow hooks are logged first."""
        deadline = time.monotonic() + _SLOW_HOOK_SECS
        for thread, spool_file in self._running.items():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive() and spool_file:
                log.warning("call.on_end is still running; unless it returns, the call stays in %s", spool_file.path)
        for thread in self._running:
            thread.join()

    def _save_call(self, call: EndedCall) -> SpoolFile | None:
        try:
            return self._spool.save_call(call)
        except OSError as error:  # the hook still runs
            log.warning(
                "cannot save the call in %s (%s), so it is lost if call.on_end fails; free space or set XDG_STATE_HOME",
                self._spool.directory,
                error.strerror,
            )
            return None

    def _call_hook(self, call: EndedCall, spool_file: SpoolFile | None) -> None:
        try:
            if inspect.iscoroutine(result := self._hook(call)):
                asyncio.run(result)
        except BaseException as error:  # its text is left out, as it may quote the call or a key
            log.warning(
                "call.on_end raised %s (server.log_level=DEBUG shows the traceback); the call is %s",
                type(error).__name__,
                f"saved in {spool_file.path}" if spool_file else "lost",
            )
            log.debug("its traceback", exc_info=error)
            if spool_file:
                spool_file.release_lock()
        else:
            if spool_file:
                spool_file.delete_file()
