"""Spawns worker processes, waits for them, replaces those that die or hang, and stops them."""

from __future__ import annotations

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from typing import Any, Literal

import msgspec
import psutil

from rtvoice.errors import UserError
from rtvoice.ipc.channel import Hub, Link, remove_address
from rtvoice.ipc.pulse import BEAT_SECS, LOOK_SECS, Pulse, Watch
from rtvoice.ipc.signals import block_stop_signals, disregard_stop_signals, enter_own_process_group

log = logging.getLogger(__name__)

_BACK_OFF_SECS = (0, 0, 0.5, 1, 2, 4)  # before each replacement in a row; then it is given up
_PROVEN_SECS = 60  # a worker that has lived this long is not one that keeps dying
_RENEWED = "it was renewed"


class Ready(msgspec.Struct, tag=True):
    """A worker's first frame. Nothing is sent to it before."""

    description: str


class Failed(msgspec.Struct, tag=True):
    """The last frame of a worker that cannot start or go on."""

    reason: str


@dataclass(frozen=True)
class Lost:
    """Delivered when a worker has died and is being replaced. Its jobs are gone."""

    reason: str


@dataclass(frozen=True)
class WorkerSpec:
    main: Callable[[Link, Pulse], None]  # must be picklable
    requests: Any  # the union of frames that it takes
    niceness: int = 0
    optional: bool = False  # nothing waits for it, and the rest go on without it
    longest_step_secs: float = float("inf")
    own_group: bool = False  # a process group, which keeps signals to the agent's group from its subprocesses


@dataclass
class _Worker:
    """A post, which one process after another holds."""

    spec: WorkerSpec
    process: BaseProcess | None = None
    watch: Watch | None = None
    state: Literal["starting", "ready", "failed"] = "starting"
    since: float = 0.0
    load_secs: float = 0.0  # the longest so far
    restarts: int = 0
    generation: int = 0  # counts renewals too
    renewing: bool = False
    deaths_in_a_row: int = 0
    fault: str | None = None  # why its process is being killed
    backlog: list[msgspec.Struct] = field(default_factory=list)

    @property
    def is_overdue(self) -> bool:
        """Never the first one, which may have a download to do."""
        limit_secs = self.spec.longest_step_secs + 5 * self.load_secs
        return bool(self.generation) and self.state == "starting" and time.monotonic() - self.since > limit_secs


class Supervisor:
    def __init__(self, specs: dict[str, WorkerSpec], results: Any, deliver: Callable[[str, Any], None]) -> None:
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._hub = Hub(Ready | Failed | results, self._receive)
        self._workers = {name: _Worker(spec) for name, spec in specs.items()}
        self._all_ready: asyncio.Future[None] = self._loop.create_future()
        self._failure: asyncio.Future[str] = self._loop.create_future()
        self._timer = self._loop.call_later(LOOK_SECS, self._look)

    def start(self) -> None:
        for name in self._workers:
            self._spawn(name)
        self._note_readiness()

    async def wait_until_ready(self) -> None:
        """Return once every worker is ready, or raise what stopped one."""
        outcomes: list[asyncio.Future[Any]] = [self._all_ready, self._failure]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            await self.watch()

    async def watch(self) -> None:
        """Raise when a worker is lost for good."""
        raise UserError(await asyncio.shield(self._failure))

    def send(self, name: str, message: msgspec.Struct) -> None:
        worker = self._workers.get(name)
        if worker and worker.state == "ready":
            self._hub.send(f"{name}/{worker.generation}", message)
        elif worker and not worker.spec.optional:
            worker.backlog.append(message)

    def withdraw(self, name: str, matches: Callable[[Any], bool]) -> bool:
        """Remove the matching messages from the worker's backlog. Returns whether there were any."""
        backlog = self._workers[name].backlog if name in self._workers else []
        count = len(backlog)
        backlog[:] = [message for message in backlog if not matches(message)]
        return len(backlog) < count

    def renew(self, name: str) -> None:
        """Swap a sound worker and its children for a blank one. That is no fault, and requests wait for it."""
        worker = self._workers[name]
        worker.backlog.clear()  # one that is still starting is blank only without these
        if worker.process and worker.state == "ready":
            worker.state, worker.renewing, worker.since = "starting", True, time.monotonic()
            with suppress(psutil.Error):  # it has just died
                for child in psutil.Process(worker.process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self._kill(worker, _RENEWED)

    def note_success(self, name: str) -> None:
        """It has done real work, so its next death starts a new count."""
        self._workers[name].deaths_in_a_row = 0

    @property
    def ready(self) -> bool:
        return all(each.state == "ready" or each.renewing or each.spec.optional for each in self._workers.values())

    def health(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"pid": worker.process and worker.process.pid, "state": worker.state, "restarts": worker.restarts}
            for name, worker in self._workers.items()
        }

    def stop(self) -> None:
        self._timer.cancel()
        processes = [worker.process for worker in self._workers.values() if worker.process]
        self._workers.clear()
        for process in processes:
            self._loop.remove_reader(process.sentinel)
            process.kill()  # workers ignore SIGTERM, and hold nothing that needs a clean-up
            if process.pid:
                _terminate_group(process.pid)
        for process in processes:
            process.join()
        self._hub.close()

    def _spawn(self, name: str) -> None:
        if not (worker := self._workers.get(name)):  # stopped during its back-off
            return
        # The generation in the identity tells a dead worker's late frames from its replacement's.
        arguments = (worker.spec, self._hub.address, f"{name}/{worker.generation}", pulse := Pulse())
        # Spawned, not forked: neither CUDA nor ZeroMQ survives a fork.
        process = multiprocessing.get_context("spawn").Process(target=_child, args=arguments, name=name)
        try:
            with block_stop_signals():  # until the child has its handlers
                process.start()
        except OSError as error:
            self._replace(name, f"no process could be started ({error.strerror})")
            return
        worker.process, worker.since = process, time.monotonic()
        worker.watch = Watch(pulse, process.pid or 0, worker.spec.longest_step_secs)
        self._loop.add_reader(process.sentinel, self._exited, name)

    def _receive(self, identity: str, message: Any) -> None:
        name, generation = identity.split("/")
        worker = self._workers.get(name)
        if worker is None or worker.generation != int(generation):
            return
        if isinstance(message, Failed):
            self._kill(worker, message.reason)
        elif isinstance(message, Ready):
            secs, level = time.monotonic() - worker.since, logging.DEBUG if worker.renewing else logging.INFO
            log.log(level, "%s ready in %.1f s: %s", name, secs, message.description)
            worker.load_secs = max(worker.load_secs, secs)
            worker.state, worker.since, worker.renewing = "ready", time.monotonic(), False
            while worker.backlog:
                self.send(name, worker.backlog.pop(0))
            self._note_readiness()
        else:
            self._deliver(name, message)

    def _note_readiness(self) -> None:
        if not self._all_ready.done() and self.ready:
            self._all_ready.set_result(None)

    def _look(self) -> None:
        self._timer = self._loop.call_later(LOOK_SECS, self._look)
        for name, worker in list(self._workers.items()):
            # A child of the worker's can hold the sentinel open, so an exit is looked for here too.
            if worker.process and not worker.process.is_alive():
                self._exited(name)
            elif worker.watch and (fault := worker.watch.look()):
                self._kill(worker, fault)
            elif worker.is_overdue:
                self._kill(worker, "it never finished loading")

    def _kill(self, worker: _Worker, fault: str) -> None:
        if worker.process:
            worker.fault = worker.fault or fault
            worker.process.kill()

    def _exited(self, name: str) -> None:
        worker = self._workers[name]
        assert worker.process and worker.process.pid
        self._loop.remove_reader(worker.process.sentinel)
        _terminate_group(worker.process.pid)  # nothing else would ever signal its subprocesses
        worker.process.join()
        reason = f"it exited with status {worker.process.exitcode}"
        if worker.state != "ready":
            killed = (worker.process.exitcode or 0) < 0
            remedy = "check that there is enough free memory" if killed else "see what it printed above"
            reason += f" while it was loading; {remedy}"
        worker.process.close()
        reason, worker.process, worker.watch, worker.fault = worker.fault or reason, None, None, None
        self._replace(name, reason)

    def _replace(self, name: str, reason: str) -> None:
        worker = self._workers[name]
        was_ready, worker.state = worker.state == "ready", "starting"
        was_first, worker.generation, worker.renewing = not worker.generation, worker.generation + 1, reason == _RENEWED
        if was_ready and time.monotonic() - worker.since > _PROVEN_SECS:
            worker.deaths_in_a_row = 0
        if worker.renewing:
            self._spawn(name)
        elif was_first and not was_ready:  # the config is at fault, and would be again
            self._give_up(name, reason)
        elif worker.deaths_in_a_row == len(_BACK_OFF_SECS):
            self._give_up(name, f"the worker keeps dying; the last time: {reason}")
        else:
            brief = f"{name}: {reason.partition(':')[0]}; starting another"
            log.warning("%s: %s; starting another", name, reason, extra={"brief": brief})
            self._loop.call_later(_BACK_OFF_SECS[worker.deaths_in_a_row], self._spawn, name)
            worker.restarts += 1
            worker.deaths_in_a_row += 1
        if was_ready:
            self._deliver(name, Lost(reason))

    def _give_up(self, name: str, reason: str) -> None:
        if self._workers[name].spec.optional:
            brief = f"going on without the {name} worker"
            log.warning("%s: %s", brief, reason, extra={"brief": brief})
            del self._workers[name]
        else:
            self._workers[name].state = "failed"
            if not self._failure.done():
                self._failure.set_result(f"{name}: {reason}")


def _child(spec: WorkerSpec, address: str, identity: str, pulse: Pulse) -> None:
    if spec.own_group:
        enter_own_process_group()
    disregard_stop_signals()
    os.nice(spec.niceness)  # before any thread exists: on Linux it changes only the calling one
    threading.Thread(target=_beat_while_parent_lives, args=(address, pulse), daemon=True).start()
    spec.main(Link(address, identity, spec.requests), pulse)


def _beat_while_parent_lives(address: str, pulse: Pulse) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive():
        pulse.beat()
        parent.join(BEAT_SECS)
    remove_address(address)
    _terminate_group(os.getpid())
    os._exit(1)


def _terminate_group(worker_pid: int) -> None:
    """Send SIGTERM to the subprocesses of a worker that has `own_group`. For any other, no such group exists."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker_pid, signal.SIGTERM)
