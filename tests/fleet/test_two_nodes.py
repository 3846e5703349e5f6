"""A fleet of four on a cluster that it shares. The tests use one fleet in turn, until Ctrl-C stops it."""

import asyncio
import json
import os
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

from rtvoice.client.caller import dial
from tests.fleet import plugins
from tests.support.agents import ask
from tests.support.fleets import fleet, get, options, replicas, runtime_of, until
from tests.support.listeners import TOKEN
from tests.support.processes import is_gone, leftovers

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # Serve's own

KEY = "sk-never-to-be-seen"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def four(cluster, files):
    settings = ["fleet.min_replicas=4", "fleet.max_replicas=4", f"llm.api_key={KEY}"]
    settings += ["tools.functions=[tests.support.stateful_tools]"]
    settings += [f"server.log_file={files}/log.txt", f"server.trace_file={files}/trace.json"]
    settings += ["transport.record_audio_data=true", f"transport.audio_log_dir={files}/audio"]
    with fleet(f"--address={cluster.address}", *options(*settings), RTVOICE_TOKEN=TOKEN) as running:
        running.call_url = f"{running.url}/?token={TOKEN}"
        yield running


@asynccontextmanager
async def calls(running, count):
    async with AsyncExitStack() as stack:
        yield await asyncio.gather(*(stack.enter_async_context(dial(running.call_url)) for _ in range(count)))


async def kept(caller, word):
    """All that a tool can find, after it has kept that word."""
    await ask(caller, f'call keep {{"word": "{word}"}}')
    found = caller.find("server-message")[-1].data
    return found["module"], found["state"], [json.loads(text.split(" ", 2)[2])["word"] for text in found["said"][1:]]


async def close_code(socket):
    with pytest.raises(ConnectionClosed):
        while await asyncio.wait_for(socket.recv(), 10):
            pass
    return socket.close_code


async def test_four_calls_on_two_nodes_stay_apart_and_a_fifth_is_refused(four):
    async with calls(four, 4) as callers:
        for turn in (1, 2):
            found = await asyncio.gather(
                *(kept(each, f"{name}{turn}") for name, each in zip("abcd", callers, strict=True))
            )
            assert found == [([f"{name}1", f"{name}2"][:turn],) * 3 for name in "abcd"]
        runtimes = await asyncio.gather(*map(runtime_of, callers))
        assert len(set(runtimes)) == 4
        assert len({each.parent().parent() for each in runtimes}) == 2  # a replica's parent is its node
        async with connect(four.call_url) as fifth:
            assert await close_code(fifth) == 1013
            assert "no free replica answered" not in four.log  # so it did not wait in Serve's queue
        assert "rtvoice_fleet_calls 4.0" in get(four, "/metrics")
        assert "rtvoice_fleet_calls_refused_total 1.0" in get(four, "/metrics")


async def test_the_last_free_replica_takes_call_after_call_and_each_starts_clean(four):
    async with calls(four, 3):
        for word in "wx":
            async with dial(four.call_url) as caller:
                assert await kept(caller, word) == ([word],) * 3
        conversation_id = "new"
        for word in "yz":  # not even the previous call's id resumes its conversation
            async with dial(four.call_url, conversation_id=conversation_id) as caller:
                assert await kept(caller, word) == ([word],) * 3
                assert not caller.conversation.is_resumed and caller.conversation.id != conversation_id
                conversation_id = caller.conversation.id
        for _ in range(20):
            async with dial(four.call_url) as caller:
                assert caller.find("bot-ready")


async def test_a_caller_for_whom_serve_finds_no_replica_is_refused_and_holds_none(four):
    async with calls(four, 3):
        async with dial(four.call_url) as caller:
            replica = (await runtime_of(caller)).parent()
        replica.suspend()
        try:
            async with connect(four.call_url) as socket:
                assert await close_code(socket) == 1013
            assert "no free replica answered" in four.log
        finally:
            replica.resume()
        async with dial(four.call_url) as caller:
            assert await ask(caller, "say Hello.") == "Hello."


async def test_clients_meet_a_single_agents_rules(four):
    async with aiohttp.ClientSession(four.page) as http:
        assert "<html" in await (await http.get("/")).text()
        assert await (await http.get("/health")).json() == {"workers": {}}
        assert (await http.post("/connect")).status == 401
        assert await (await http.post(f"/connect?token={TOKEN}")).json() == {"ws_url": four.url, "token": TOKEN}
    with pytest.raises(InvalidStatus, match="401"):
        await connect(four.url)
    with pytest.raises(InvalidStatus, match="403"):
        await connect(four.call_url, origin="https://elsewhere.example")
    async with connect(four.call_url) as socket:
        await socket.send(bytes((1 << 20) + 1))
        assert await close_code(socket) == 1009
    async with dial(four.call_url) as caller:
        ports = [each.laddr for each in (await runtime_of(caller)).net_connections() if each.status == "LISTEN"]
        assert {each.ip for each in ports} == {"127.0.0.1"}
        for url in (f"ws://127.0.0.1:{each.port}/{query}" for each in ports for query in ("", f"?token={TOKEN}")):
            with pytest.raises(InvalidStatus, match="401"):
                await connect(url)
        await caller.send("disconnect-bot", {})
        await caller.connection.socket.wait_closed()
        assert caller.connection.socket.close_code == 1000


@pytest.mark.parametrize("victim", ["replica", "runtime"])
async def test_a_kill_ends_only_that_call_leaves_nothing_and_is_made_good(four, victim):
    async with calls(four, 4) as (unlucky, *others):
        runtime, *survivors = await asyncio.gather(*map(runtime_of, (unlucky, *others)))
        family = [runtime.parent(), runtime, *runtime.children(recursive=True)]
        assert leftovers(runtime.pid)
        logged = len(four.log)
        family[victim == "runtime"].kill()
        await asyncio.wait_for(unlucky.connection.socket.wait_closed(), 10)
        assert unlucky.connection.socket.close_code == 1011
        assert await asyncio.gather(*(ask(each, "say Still here.") for each in others)) == ["Still here."] * 3
        await until(lambda: all(map(is_gone, family)) and not leftovers(runtime.pid))
        await until(lambda: "replicas running: 4" in four.log[logged:])
        assert replicas(four)["running"] == 4
        async with dial(four.call_url) as caller:
            assert await runtime_of(caller) not in (runtime, *survivors)


async def test_ctrl_c_ends_the_calls_and_removes_only_this_application(four, files, ray_folder):
    from ray import serve

    async with calls(four, 4) as callers:
        runtimes = await asyncio.gather(*map(runtime_of, callers))
        os.killpg(four.process.pid, signal.SIGINT)
        for caller in callers:
            await asyncio.wait_for(caller.connection.socket.wait_closed(), 10)
            assert caller.connection.socket.close_code == 1001
    assert four.process.wait(60) == 0
    assert "Traceback" not in four.log
    assert all(map(is_gone, runtimes)) and not any(leftovers(each.pid) for each in runtimes)
    assert {name: each.status for name, each in serve.status().applications.items()} == {"neighbour": "RUNNING"}

    written = b"".join(path.read_bytes() for path in ray_folder.rglob("*") if path.is_file()) + four.log.encode()
    assert b"turn answered" in written and TOKEN.encode() not in written and KEY.encode() not in written
    counts = [len(list(files.glob(pattern))) for pattern in ("log.*.txt", "trace.*.json", "audio/session_*")]
    assert min(counts) >= 4 and len(set(counts)) == 1


async def test_a_new_fleet_on_the_same_port_replaces_what_a_killed_one_left(cluster, ray_folder, tmp_path):
    settings = options("fleet.min_replicas=1", "fleet.max_replicas=1", *plugins.SETTINGS)
    arguments = f"--address={cluster.address}", *settings
    with fleet(*arguments) as killed:
        async with dial(killed.url) as caller:
            orphan = await runtime_of(caller)
            killed.process.kill()
            await caller.connection.socket.wait_closed()
    with fleet(*arguments, WEBSOCKET_PORT=killed.url.rpartition(":")[2]):
        assert is_gone(orphan)
        assert (ray_folder / "end_reasons").read_text().split() == ["shutdown"]
        async with dial(killed.url) as caller:
            runtime = await runtime_of(caller)
            await caller.send("send-text", {"content": f"call transfer {json.dumps({'directory': str(tmp_path)})}"})
            await until((tmp_path / "debit").exists)
            (replica := runtime.parent()).terminate()  # as when its node is stopped. It exits after the call
        await until(lambda: is_gone(replica))
        (tmp_path / "release").touch()
        await until(lambda: is_gone(runtime))
    assert (tmp_path / "credit").exists()
    assert (ray_folder / "end_reasons").read_text().split() == ["shutdown", "caller"]
