"""Signals to an agent while a tool is running."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager

import psutil
import pytest

from rtvoice.client.caller import dial
from rtvoice.client.opening import open_socket
from rtvoice.errors import UserError
from rtvoice.ipc.signals import STOP_SIGNALS
from rtvoice.tasks import first_to_finish
from tests.support.listeners import until
from tests.support.processes import is_gone, scripted, started, wait_until


@asynccontextmanager
async def start_transfer(directory, timeout_secs):
    """Yields an agent whose tool is between its debit and its credit."""
    settings = ["tools.functions=[tests.support.transfer_tools]", f"llm.function_call_timeout_secs={timeout_secs}"]
    with started(*scripted(*settings), TRANSFER_DIRECTORY=str(directory)) as agent:
        async with dial(agent.url, simulate_microphone=False) as caller:
            await caller.send("send-text", {"content": "call transfer {}"})
            await until((directory / "debit").exists, 60)
            family = agent.family()
            yield agent
        wait_until(lambda: all(map(is_gone, family)), 30)


async def test_signals_to_the_process_group_let_a_running_tool_finish(tmp_path):
    async with start_transfer(tmp_path, timeout_secs=120) as agent:
        workers = [psutil.Process(worker["pid"]) for worker in agent.health()["workers"].values()]
        for number in STOP_SIGNALS:
            os.killpg(agent.process.pid, number)
        for worker in workers:  # as systemd does, whatever their process group
            worker.send_signal(signal.SIGTERM)
        await until(lambda: "waiting for running tools" in agent.log, 60)
        with pytest.raises(UserError, match="cannot connect"):
            await open_socket(agent.url)
        (tmp_path / "release").touch()
        assert await asyncio.to_thread(agent.process.wait, 60) == 0
        assert (tmp_path / "credit").exists() and (tmp_path / "receipt").exists()
        assert not any(text in agent.log for text in ("starting another", "Traceback", "Warning")), agent.log


async def test_a_tool_that_has_to_be_killed_is_named_and_the_exit_status_is_1(tmp_path):
    async with start_transfer(tmp_path, timeout_secs=1) as agent:
        agent.process.terminate()
        assert await asyncio.to_thread(agent.process.wait, 60) == 1
        assert "the tool transfer is killed" in agent.log and "Traceback" not in agent.log


async def test_a_second_cancellation_does_not_interrupt_a_clean_up_or_hide_its_error():
    is_running, is_cleaning, may_finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def serve():
        try:
            is_running.set()
            await asyncio.Future()
        finally:
            is_cleaning.set()
            await may_finish.wait()
            raise UserError("the clean-up failed")

    task = asyncio.create_task(first_to_finish(serve()))
    for event in (is_running, is_cleaning):
        await event.wait()
        task.cancel()
    await asyncio.sleep(0)
    may_finish.set()
    with pytest.raises(UserError, match="the clean-up failed"):
        await task
