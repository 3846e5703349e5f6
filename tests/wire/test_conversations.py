"""Which client resumes a conversation, and which starts clean."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp

from perf.callers.webrtc import PeerConnection
from rtvoice.client.caller import calling, dial
from rtvoice.config.endpoints import Endpoints
from rtvoice.config.loading import load_config
from rtvoice.messages import Prefill
from rtvoice.runtime import running
from rtvoice.tools.results import ABANDONED_RESULT
from tests.support.agents import ask, scripted_agent
from tests.support.backends import SCRIPTED
from tests.support.listeners import TOKEN, until

TOOLS = ["tools.functions=[tests.support.stateful_tools]"]


@asynccontextmanager
async def run_agent_with_token(*settings):
    config = load_config("default", [*SCRIPTED, *settings])
    async with running(config, Endpoints(websocket_port=0, http_port=0, given_token=TOKEN)) as runtime:
        yield runtime


async def add_note(runtime, caller, text):
    """Adds `text` to history without a reply. Returns all user text that history then holds."""
    await caller.send("send-text", {"content": text, "options": {"run_immediately": False}})
    await until(lambda: runtime.agent.history.messages[-1]["content"].endswith(text))
    return runtime.agent.history.messages[-1]["content"]


async def call_once(runtime, text, conversation_id=None):
    """Returns the call's conversation, and the user text in its history."""
    async with dial(f"{runtime.websocket_url}?token={TOKEN}", False, conversation_id) as caller:
        return caller.conversation, await add_note(runtime, caller, text)


async def test_behind_a_token_only_the_id_resumes_history_and_tool_state(caplog):
    async def call_tool(word, conversation_id=None):
        async with dial(f"{runtime.websocket_url}?token={TOKEN}", False, conversation_id) as caller:
            await ask(caller, f'call keep {{"word": "{word}"}}')
            found = caller.find("server-message")[-1].data
            assert found["module"] == found["state"] and len(found["said"]) == 1 + len(found["state"])
            return caller.conversation, found["state"]

    caplog.set_level("DEBUG", "rtvoice")
    async with run_agent_with_token(*TOOLS) as runtime:
        first, _ = await call_tool("one", "new")
        resumed, words = await call_tool("two", first.id)
        assert (resumed.id, resumed.is_resumed, words) == (first.id, True, ["one", "two"])
        assert await call_tool("three") == (None, ["three"])
        assert await call_once(runtime, "four") == (None, "four")
        assert runtime.health()[1]["workers"]["tools"]["restarts"] == 0
    assert len(first.id) == 32 and not first.is_resumed and first.id not in caplog.text


async def test_on_loopback_clients_without_an_id_share_only_with_each_other(monkeypatch):
    async with scripted_agent() as runtime:
        await call_once(runtime, "a")
        assert await call_once(runtime, "b") == (None, "a b")
        owned, history = await call_once(runtime, "c", "new")
        assert history == "c"
        assert await call_once(runtime, "d") == (None, "d")

        seen_ids = {owned.id}
        for number, unknown_id in enumerate([owned.id, "new", "", "é" * 32, "0" * 32]):
            conversation, history = await call_once(runtime, str(number), unknown_id)
            assert history == str(number) and not conversation.is_resumed
            assert conversation.id not in {unknown_id, *seen_ids}
            seen_ids.add(conversation.id)

        requests = []
        monkeypatch.setattr(runtime.agent, "send", lambda worker, request: requests.append(request))
        async with dial(runtime.websocket_url, False, "new"):
            [prefill] = [request for request in requests if isinstance(request, Prefill)]
            assert [message["role"] for message in prefill.chat.messages] == ["system", "user"]


async def test_a_hung_tool_is_killed_and_named_before_the_next_conversation(monkeypatch, caplog, tmp_path):
    settings = ["tools.functions=[tests.support.transfer_tools]", "llm.function_call_timeout_secs=1"]
    monkeypatch.setattr("rtvoice.tool_tracker._REPLY_MARGIN_SECS", 0)
    monkeypatch.setenv("TRANSFER_DIRECTORY", str(tmp_path))
    async with scripted_agent(*settings) as runtime:
        async with dial(runtime.websocket_url, False, "new") as caller:
            await caller.send("send-text", {"content": "call transfer {}"})
            await until((tmp_path / "debit").exists, 60)
        assert (await call_once(runtime, "a", "new"))[1] == "a"
        assert "the tool transfer is killed" in caplog.text and runtime.agent.desk.running is None


async def test_a_tool_call_that_waits_for_the_worker_is_withdrawn_when_its_caller_hangs_up(monkeypatch):
    async with scripted_agent(*TOOLS) as runtime:
        worker = runtime.supervisor._workers["tools"]
        monkeypatch.setattr(worker, "state", "starting")
        async with dial(runtime.websocket_url, False) as caller:
            await caller.send("send-text", {"content": 'call keep {"word": "one"}'})
            await until(lambda: worker.backlog, 60)
        await until(lambda: runtime.agent.desk.running is None, 60)
        assert not worker.backlog and runtime.agent.history.messages[-1]["content"] == ABANDONED_RESULT


async def test_webrtc_resumes_by_id_or_by_a_restart_of_the_connection():
    @asynccontextmanager
    async def call_by_webrtc(query=None, **fields):
        connection = PeerConnection()
        url, offer = f"{runtime.page_url}/api/offer", await connection.offer() | fields
        async with aiohttp.request("POST", url, json=offer, params={"token": TOKEN, **(query or {})}) as response:
            await connection.accept(await response.json())
        async with asyncio.timeout(60), calling(connection, url, simulate_microphone=False) as caller:
            yield caller
        await until(lambda: not runtime.listeners.entrance.site.line.is_busy, 30)

    async with run_agent_with_token("transport.type=webrtc") as runtime:
        conversation, _ = await call_once(runtime, "a", "new")
        async with call_by_webrtc({"conversation": conversation.id}) as caller:
            assert await add_note(runtime, caller, "b") == "a b"
        async with call_by_webrtc() as caller:
            assert await add_note(runtime, caller, "c") == "c"
            async with call_by_webrtc(pc_id=caller.connection.pc_id, restart_pc=True) as restarted:
                assert await add_note(runtime, restarted, "d") == "c d"
