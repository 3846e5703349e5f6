"""The agent that `rtvoice call` and `rtvoice eval` start for themselves."""

import aiohttp
import pytest

from perf.common.servers import free_port
from rtvoice.client.caller import dial
from rtvoice.client.opening import open_socket
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.runtime import running_privately
from tests.support.agents import ask
from tests.support.backends import SCRIPTED


async def test_a_private_agent_requires_the_token_in_its_url(monkeypatch, caplog):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")  # must not be used for loopback
    monkeypatch.setenv("no_proxy", "")
    caplog.set_level("DEBUG", "rtvoice")
    async with running_privately(load_config("default", [*SCRIPTED, "server.evaluation=true"])) as runtime:
        bare_url, _, token = runtime.websocket_url.partition("?token=")
        with pytest.raises(UserError, match="401"):
            await open_socket(bare_url)
        async with aiohttp.request("POST", f"{runtime.page_url}/connect") as response:
            assert response.status == 401
        async with dial(runtime.websocket_url) as caller:
            assert await ask(caller, "say One.") == "One."
        async with dial(runtime.websocket_url) as caller:  # `eval` plays a scenario over several connections
            assert "say One." in (await caller.control("get_context_history"))["context"]
    assert len(token) >= 32 and token not in caplog.text
