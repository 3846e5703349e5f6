import json
from contextlib import suppress
from functools import partial

import psutil

from rtvoice.client.caller import dial
from tests.support.agents import ask, scripted_agent
from tests.support.processes import is_gone, wait_until

TOOLS = [
    "tools.functions=[tests.support.stateful_tools]",
    "llm.system_prompt=Be kind.",
    "llm.system_prompt_suffix=null",
]


async def keep(caller, word):
    await ask(caller, f'call keep {{"word": "{word}"}}')
    return caller.find("server-message")[-1].data


def list_tool_subprocesses(runtime):
    """`dawdle` has one as soon as it has started. Before that, a hang-up would keep it from running."""
    return psutil.Process(runtime.supervisor.health()["tools"]["pid"]).children()


async def test_a_caller_finds_nothing_of_the_one_before(tmp_path):
    async with scripted_agent(*TOOLS, "server.isolate_calls=true", "server.evaluation=true") as runtime:
        async with dial(runtime.websocket_url, conversation_id="new") as first:
            await keep(first, "one")
            assert (await keep(first, "two"))["module"] == ["one", "two"]
            await first.send("send-text", {"content": f"call dawdle {json.dumps({'path': str(tmp_path / 'done')})}"})
            assert await first.wait(partial(list_tool_subprocesses, runtime), 30)
            for prompt in ("Be rude.", "Be worse."):  # one waits behind the tool, and one behind that
                await first.send("client-message", {"t": "update_system_prompt", "d": {"prompt": prompt}})
        async with dial(runtime.websocket_url, conversation_id=first.conversation.id) as second:
            assert not second.conversation.is_resumed
            with suppress(psutil.NoSuchProcess):
                wait_until(partial(is_gone, psutil.Process(int((tmp_path / "done").read_text()))), 5)
            found = await keep(second, "three")
            assert found == {
                "module": ["three"],
                "state": ["three"],
                "said": ["Be kind.", 'call keep {"word": "three"}'],
            }
            assert await second.control("update_system_prompt", {"prompt": "Be rude."})
            assert not runtime.agent.history.tools
        async with dial(runtime.websocket_url) as third:
            assert runtime.health()[0]
            assert [tool.name for tool in runtime.agent.history.tools] == ["keep", "dawdle"]
            assert (await keep(third, "four"))["said"][:-1] == ["Be kind."]
            assert not third.find("error")
        assert runtime.health()[1]["workers"]["tools"]["restarts"] == 0


async def test_stopping_lets_the_last_callers_tool_finish(tmp_path):
    async with scripted_agent(*TOOLS, "server.isolate_calls=true") as runtime, dial(runtime.websocket_url) as caller:
        await caller.send("send-text", {"content": f"call dawdle {json.dumps({'path': str(tmp_path / 'done')})}"})
        assert await caller.wait(partial(list_tool_subprocesses, runtime), 30)
    assert (tmp_path / "done").exists()
