"""Who is let in. Host names here are only ever headers: every request goes to the test's own listeners."""

import asyncio
import re
from urllib.parse import urlsplit

import pytest
from websockets import InvalidStatus
from websockets.asyncio.client import connect

from rtvoice.config.endpoints import Endpoints
from rtvoice.errors import UserError
from tests.support.listeners import TOKEN, UPGRADE, WORKERS, served

PUBLIC = {"SERVER_PUBLIC_HOST": "bot.example", "RTVOICE_TOKEN": TOKEN}
BEARER = {"Authorization": f"Bearer {TOKEN}"}
REBOUND = {"Host": "rebound.example:7860"}
LET_IN, STRANGER, FORBIDDEN = [101, 200, 200, 200], [401, 401, 401, 200], [403] * 4


async def knock(agent, headers):
    """The statuses of the socket, /connect, /metrics and /health, and all that was said."""
    statuses, said = [], ""
    for method, path, more in (
        ("GET", "/", UPGRADE),
        ("POST", "/connect", {}),
        ("GET", "/metrics", {}),
        ("GET", "/health", {}),
    ):
        async with agent.ask(method, path, headers=headers | more) as response:
            statuses.append(response.status)
            said += "" if response.status == 101 else await response.text()
    return statuses, said


@pytest.mark.parametrize(
    "headers, remedy",
    [
        ({"Origin": "https://elsewhere.example"}, "PIPECAT_ALLOWED_ORIGINS"),
        ({"Origin": "http://localhost.example"}, "PIPECAT_ALLOWED_ORIGINS"),
        ({"Origin": "http://app.example"}, "PIPECAT_ALLOWED_ORIGINS"),
        ({"Origin": "null"}, "PIPECAT_ALLOWED_ORIGINS"),
        ({"Origin": "http://["}, "PIPECAT_ALLOWED_ORIGINS"),
        (REBOUND, "SERVER_PUBLIC_HOST"),
        (REBOUND | {"Origin": "http://rebound.example:7860"}, "SERVER_PUBLIC_HOST"),
        ({"X-Forwarded-For": "127.0.0.1"}, "RTVOICE_PUBLIC_URL"),
    ],
)
async def test_by_default_other_pages_and_unannounced_proxies_are_refused(headers, remedy):
    async with served(PIPECAT_ALLOWED_ORIGINS="https://app.example") as agent:
        statuses, said = await knock(agent, headers)
        assert (statuses, said.count(remedy), agent.transports) == (FORBIDDEN, 4, [])


@pytest.mark.parametrize("origin", ["http://localhost:5173", "http://[::1]:3000", "https://app.example"])
async def test_local_and_listed_pages_are_let_in(origin):
    async with served(PIPECAT_ALLOWED_ORIGINS="https://other.example, https://App.example/") as agent:
        assert (await knock(agent, {"Origin": origin, "Host": "localhost:7860"}))[0] == LET_IN


async def test_only_an_allowed_page_can_read_a_refusal():
    async with served(**PUBLIC) as agent:
        for origin, readers in ("http://localhost:5173", "http://localhost:5173"), ("https://elsewhere.example", None):
            asks = {"Origin": origin, "Access-Control-Request-Headers": "authorization,content-type"}
            preflight, refusal = [await agent.ask(method, "/connect", headers=asks) for method in ("OPTIONS", "POST")]
            assert preflight.ok and preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
            assert [each.headers.get("Access-Control-Allow-Origin") for each in (preflight, refusal)] == [readers] * 2
            assert refusal.content_type == "text/plain"


@pytest.mark.parametrize(
    "variables, needed",
    [
        ({}, False),
        ({"SERVER_HOST": "::1", "SERVER_PUBLIC_HOST": "localhost"}, False),
        ({"SERVER_HOST": "0.0.0.0"}, True),
        ({"SERVER_HOST": "::"}, True),
        ({"SERVER_HOST": "gpu-box"}, True),
        ({"SERVER_PUBLIC_HOST": "bot.example"}, True),
        ({"RTVOICE_PUBLIC_URL": "https://localhost/voice"}, True),
    ],
)
def test_a_token_is_made_whenever_the_agent_is_exposed(variables, needed):
    first, second = (Endpoints.from_environment(variables) for _ in range(2))
    assert (len(first.token) >= 32, first.token != second.token, first.token == first.token) == (needed, needed, True)


@pytest.mark.parametrize(
    "offer", ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", f"Basic {TOKEN}", "Bearer é"]
)
async def test_a_stranger_learns_only_the_remedy_and_whether_it_is_ready(offer):
    async with served(**PUBLIC) as agent:
        statuses, said = await knock(agent, {"Authorization": offer})
        assert (statuses, agent.transports) == (STRANGER, [])
        assert "RTVOICE_TOKEN" in said and not re.search(f"{TOKEN}|pid|ws_url", said)
        agent.ready = False
        assert (await agent.ask("GET", "/health", headers={"Host": "balancer"})).status == 503


async def test_the_token_opens_everything_but_not_to_a_foreign_page():
    async with served(**PUBLIC) as agent:
        invitation = await (await agent.ask("POST", "/connect", headers=BEARER)).json()
        assert invitation == {"ws_url": agent.url.replace("127.0.0.1", "bot.example"), "token": TOKEN}
        async with connect(f"{agent.url}?token={TOKEN}") as client:
            assert await client.recv()
        assert await (await agent.ask("GET", "/health", headers=BEARER)).json() == WORKERS
        assert (await knock(agent, BEARER | {"Host": "alias.example", "Origin": "https://alias.example"}))[0] == LET_IN
        assert (await knock(agent, BEARER | {"Origin": "https://elsewhere.example"}))[0] == FORBIDDEN


async def test_a_trusted_network_needs_no_token_and_is_given_none():
    """As NVIDIA's web client calls: from port 5173 of the agent's host, with no Authorization."""
    variables = {
        "SERVER_HOST": "0.0.0.0",
        "RTVOICE_TRUSTED_NETWORKS": "192.0.2.0/24, 127.0.0.1",
        "RTVOICE_TOKEN": TOKEN,
    }
    page = {"Host": "192.0.2.7:7860", "Origin": "http://192.0.2.7:5173"}
    async with served(**variables) as agent:
        invitation = await (await agent.ask("POST", "/connect", headers=page)).json()
        assert invitation == {"ws_url": agent.url.replace("127.0.0.1", "192.0.2.7")}
        assert (await knock(agent, page))[0] == LET_IN
        assert (await knock(agent, REBOUND))[0] == FORBIDDEN
        assert (await knock(agent, {"Origin": "https://elsewhere.example"}))[0] == FORBIDDEN
        assert (await knock(agent, {"X-Forwarded-For": "192.0.2.9"}))[0] == STRANGER


async def test_no_header_makes_a_client_trusted():
    async with served(**PUBLIC, RTVOICE_TRUSTED_NETWORKS="192.0.2.0/24") as agent:
        for headers in ({}, {"X-Forwarded-For": "192.0.2.9"}, {"Forwarded": "for=192.0.2.9"}, {"Host": "192.0.2.9"}):
            assert (await knock(agent, headers))[0] == STRANGER
        with pytest.raises(InvalidStatus, match="401"):
            await connect(agent.url)


@pytest.mark.parametrize(
    "variables",
    [
        {"RTVOICE_TOKEN": "hunter2"},
        {"RTVOICE_TOKEN": f"{TOKEN} & more"},
        {"RTVOICE_TRUSTED_NETWORKS": "the-office"},
        {"RTVOICE_TRUSTED_NETWORKS": "127.0.0.0/8", "SERVER_PUBLIC_HOST": "bot.example"},
        {"RTVOICE_TRUSTED_NETWORKS": "::1", "RTVOICE_PUBLIC_URL": "https://bot.example", "SERVER_HOST": "::"},
        {"RTVOICE_PUBLIC_URL": "bot.example"},
        {"RTVOICE_PUBLIC_URL": "https://me:hunter2@bot.example"},
        {"RTVOICE_TLS_KEY": "key.pem"},
    ],
)
def test_an_unsafe_or_malformed_variable_is_named(variables):
    with pytest.raises(UserError, match=next(iter(variables))) as raised:
        Endpoints.from_environment(variables)
    assert "hunter" not in str(raised.value)


async def test_a_malformed_request_is_refused_and_not_logged(caplog):
    async with served(**PUBLIC) as agent:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(agent.url).port)
        writer.write(f"GET /?token={TOKEN} HTTX/1.1\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
    assert not caplog.text
