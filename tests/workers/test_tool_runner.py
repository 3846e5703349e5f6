"""Timeouts, blocking async tools and abandoned calls, in the tools worker."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import ModuleType, SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.tools import tool
from rtvoice.tools.results import is_not_run
from rtvoice.workers.tools import runner
from rtvoice.workers.tools.stage import ToolsStage
from tests.support.stand_in_harness import write_harness

TIMEOUT_SECS = 30  # never reached in real time: `advance_clock` moves the runner's clock past it


class Worker:
    """A `ToolsStage` whose calls time out only when a test says so."""

    def __init__(self, monkeypatch, functions, settings):
        module = ModuleType("test_functions")
        vars(module).update({function.__name__: function for function in functions})
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.setattr(sys, "path", list(sys.path))
        self._now = 0
        monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: self._now))
        monkeypatch.setattr(runner, "wait", lambda futures, timeout=None: wait(futures, timeout and 0.01))
        names = [f"test_functions:{function.__name__}" for function in functions]
        settings = [f"tools.functions={names}", f"llm.function_call_timeout_secs={TIMEOUT_SECS}", *settings]
        self.stage = ToolsStage(load_config("default", settings))

    def submit_request(self, request):
        """Returns a future of its result."""
        steps = self.stage.run(request)
        return ThreadPoolExecutor(1).submit(lambda: list(filter(None, steps))[0])  # noqa: RUF015

    def submit_call(self, name, **arguments):
        return self.submit_request(m.RunTool(1, m.ToolCall(name, json.dumps(arguments)), []))

    def call_tool(self, name, **arguments):
        return self.submit_call(name, **arguments).result(TIMEOUT_SECS)

    def expire_call(self, name, reached):
        """Times the call out once the event `reached` is set."""
        result = self.submit_call(name)
        assert reached.wait(TIMEOUT_SECS)
        self.advance_clock()
        return result.result(TIMEOUT_SECS)

    def advance_clock(self):
        self._now += TIMEOUT_SECS


@pytest.fixture
def create_worker(monkeypatch):
    return lambda *functions, settings=(): Worker(monkeypatch, functions, settings)


@pytest.fixture
def blocker():
    """`block_thread` blocks until `released` is set."""
    reached, released = threading.Event(), threading.Event()

    def block_thread():
        reached.set()
        released.wait()

    yield SimpleNamespace(reached=reached, released=released, block_thread=block_thread)
    released.set()


@pytest.mark.parametrize("in_subtask", [False, True])
def test_a_blocking_async_tool_stalls_no_other_and_finishes_later(create_worker, blocker, in_subtask):
    ledger = []

    async def debit_and_credit():
        ledger.append("debit")
        blocker.block_thread()
        async with asyncio.timeout(TIMEOUT_SECS):
            await asyncio.sleep(0.001)
        ledger.append("credit")

    async def transfer_money():
        await (asyncio.create_task(debit_and_credit()) if in_subtask else debit_and_credit())

    async def get_ledger():
        await asyncio.sleep(0.001)
        return ledger

    worker = create_worker(transfer_money, get_ledger)
    result = worker.expire_call("transfer_money", blocker.reached)
    assert "outcome unknown" in result.text and result.still_running and not result.may_retry
    assert worker.call_tool("get_ledger").text == '["debit"]'
    tool_list = worker.submit_request(m.ListTools(2))
    assert not wait([tool_list], 0.1).done
    blocker.released.set()
    tool_list.result(TIMEOUT_SECS)
    assert ledger == ["debit", "credit"]


async def test_async_tools_share_a_client_session_before_during_and_after_a_block(create_worker, blocker):
    shared = {}

    async def open_session():
        shared.update(session=aiohttp.ClientSession(), database=sqlite3.connect(":memory:"))

    async def fetch_client_port(url: str):
        async with shared["session"].get(url) as response:
            return await response.text()

    async def block_loop():
        blocker.block_thread()

    async def close_database():
        shared["database"].close()  # raises on any thread but the one that opened it

    async def close_session():
        await shared["session"].close()

    async def get_client_port(request):
        return web.Response(text=str(request.transport.get_extra_info("peername")[1]))

    def run_calls(url):
        worker = create_worker(open_session, fetch_client_port, block_loop, close_database, close_session)
        worker.call_tool("open_session")
        assert worker.call_tool("close_database").text == '"done"'
        client_port = int(worker.call_tool("fetch_client_port", url=url).text)
        worker.expire_call("block_loop", blocker.reached)
        assert worker.call_tool("fetch_client_port", url=url).text == str(client_port)
        blocker.released.set()
        worker.submit_request(m.ListTools(2)).result(TIMEOUT_SECS)
        assert worker.call_tool("fetch_client_port", url=url).text == str(client_port)
        assert worker.call_tool("close_session").text == '"done"'

    app = web.Application()
    app.add_routes([web.get("/", get_client_port)])
    async with TestServer(app) as server:
        await asyncio.to_thread(run_calls, str(server.make_url("/")))


def test_an_async_tool_that_exits_does_not_stop_the_loop(create_worker):
    async def exit_process():
        sys.exit(1)

    worker = create_worker(exit_process)
    assert ["SystemExit" in worker.call_tool("exit_process").text for _ in range(2)] == [True, True]


def test_a_timed_out_read_only_tool_does_not_delay_list_tools(create_worker, blocker):
    @tool(read_only=True)
    def search_orders():
        blocker.block_thread()

    worker = create_worker(search_orders)
    assert worker.expire_call("search_orders", blocker.reached).still_running
    assert worker.submit_request(m.ListTools(2)).result(TIMEOUT_SECS).tools


@pytest.mark.parametrize("cause", ["timeout", "abandonment"])
def test_a_call_that_waits_for_the_loop_is_reported_as_not_run_and_never_starts(create_worker, blocker, cause):
    orders = []

    async def block_loop_thread():
        asyncio.get_running_loop().call_later(0.001, blocker.block_thread)  # a timer is no task step

    async def place_order(item: str = "coffee"):
        orders.append(item)

    worker = create_worker(block_loop_thread, place_order)
    worker.call_tool("block_loop_thread")
    assert blocker.reached.wait(TIMEOUT_SECS)
    steps = worker.stage.run(m.RunTool(2, m.ToolCall("place_order", ""), []))
    assert next(steps) is None
    if cause == "timeout":
        worker.advance_clock()
    else:
        assert list(worker.stage.run(m.AbandonTool(2))) == []
    (result,) = steps
    assert is_not_run(result.text) and result.may_retry and not result.still_running
    blocker.released.set()
    worker.call_tool("place_order", item="tea")
    assert orders == ["tea"]


def test_a_queued_call_that_is_abandoned_never_starts(create_worker):
    orders = []

    def place_order(item: str = "coffee"):
        orders.append(item)

    worker = create_worker(place_order)
    steps = worker.stage.run(m.RunTool(2, m.ToolCall("place_order", ""), []))
    worker.stage.run(m.AbandonTool(2))
    (result,) = steps
    worker.call_tool("place_order", item="tea")
    assert is_not_run(result.text) and orders == ["tea"]


def test_a_started_call_that_is_abandoned_finishes(create_worker, blocker):
    def place_order():
        blocker.block_thread()
        return "ordered"

    worker = create_worker(place_order)
    result = worker.submit_call("place_order")
    assert blocker.reached.wait(TIMEOUT_SECS)
    worker.stage.run(m.AbandonTool(1))
    blocker.released.set()
    assert result.result(TIMEOUT_SECS).text == "ordered"


def test_an_mcp_call_that_times_out_while_reconnecting_is_never_sent(create_worker, blocker, monkeypatch):
    calls = []

    async def call_tool(name, arguments):
        calls.append(arguments)
        return SimpleNamespace(content=[], is_error=False, structured_content="ordered")

    async def open_connection(connection):
        if next(is_reconnection):
            await asyncio.to_thread(blocker.block_thread)
        return SimpleNamespace(call_tool=call_tool), [m.ToolSpec("place_order", "", {})]

    is_reconnection = iter([False, True, False])
    monkeypatch.setattr("rtvoice.workers.tools.mcp_servers.McpConnection._open", open_connection)
    worker = create_worker(settings=["tools.mcp_servers=[{command: [unused]}]"])
    threads_before = set(threading.enumerate())
    assert is_not_run(worker.expire_call("place_order", blocker.reached).text)
    blocker.released.set()
    for thread in set(threading.enumerate()) - threads_before:
        if "_execute_call" in thread.name:
            thread.join(TIMEOUT_SECS)
    assert worker.call_tool("place_order", item="tea").text == "ordered"
    assert calls == [{"item": "tea"}]


def test_a_tool_that_raised_may_be_retried_and_its_long_error_is_valid_json(create_worker):
    def place_order():
        raise ValueError("\x1b[2J" + "x" * 10_000)

    result = create_worker(place_order).call_tool("place_order")
    error = json.loads(result.text)["error"]
    assert error.startswith("ValueError: \\x1b[2J") and error.endswith("(cut short)")
    assert result.may_retry and not is_not_run(result.text)


def test_a_tool_whose_result_cannot_be_encoded_may_not_be_retried(create_worker, caplog):
    def place_order():
        return {"receipt": b"\xff"}

    result = create_worker(place_order).call_tool("place_order")
    assert "cannot be encoded as JSON" in json.loads(result.text)["error"] and not result.may_retry
    assert "the result of the tool place_order" in caplog.text


@pytest.mark.parametrize(
    "error, read_only, may_retry",
    [
        (MCPError(INTERNAL_ERROR, "Server returned an error response"), False, False),  # as for a proxy's 504
        (RuntimeError("Invalid structured content"), False, False),  # the SDK's check of a successful result
        (MCPError(INTERNAL_ERROR, "Server returned an error response"), True, True),
        (MCPError(INVALID_PARAMS, "Unknown item"), False, True),
    ],
)
def test_an_mcp_call_that_may_have_acted_may_not_be_retried(create_worker, monkeypatch, error, read_only, may_retry):
    async def call_tool(name, arguments):
        raise error

    async def open_connection(connection):
        return SimpleNamespace(call_tool=call_tool), [m.ToolSpec("place_order", "", {}, read_only=read_only)]

    monkeypatch.setattr("rtvoice.workers.tools.mcp_servers.McpConnection._open", open_connection)
    result = create_worker(settings=["tools.mcp_servers=[{command: [unused]}]"]).call_tool("place_order")
    assert result.may_retry == may_retry and str(error) in result.text


def test_the_errors_of_the_harness_go_through_the_log_formatter(tmp_path):
    write_harness(tmp_path)
    script = f"""
from loguru import logger
from rtvoice.config.loading import load_config
from rtvoice.logs import configure_logging
from rtvoice.workers.tools.harness import load_harness
configure_logging(load_config("default").server)
load_harness({str(tmp_path)!r})
logger.opt(exception=ValueError(chr(27) + "[2J")).error("Error in tool")
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert "ValueError: \\x1b[2J" in stderr and "\x1b" not in stderr
