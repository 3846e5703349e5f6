"""Running a command's coroutines, and stopping them in good order."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Coroutine, Sequence
from typing import Any

import uvloop

from rtvoice.ipc.signals import STOP_SIGNALS


async def first_to_finish(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one returns or raises, then cancel the others and let them clean up, which may raise too."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        tasks.sort(key=lambda task: not task.done())  # the cause of the stop is raised before an error in a clean-up
        for task in tasks:
            task.cancel()
        await join_tasks(tasks)
    for task in done:
        task.result()


async def join_tasks(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Wait for all of `tasks`, even if cancelled meanwhile. Then raise their first error, or else that cancellation."""
    cancellation = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as error:
            cancellation = error
    errors = [task.exception() for task in tasks if not task.cancelled()]
    if first_error := next(filter(None, errors), cancellation):
        raise first_error


def run_until_signalled(main: Coroutine[Any, Any, object]) -> signal.Signals | None:
    """Ctrl-C, SIGTERM and a closed terminal cancel `main` once; more of them cannot break off its clean-up.

    Returns the first signal, or None if there was none.
    """
    received: list[signal.Signals] = []

    async def run() -> None:
        stop = asyncio.Event()

        def handle_signal(number: signal.Signals) -> None:
            received.append(number)
            stop.set()

        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, handle_signal, number)
        await first_to_finish(main, stop.wait())

    uvloop.run(run())
    return received[0] if received else None
