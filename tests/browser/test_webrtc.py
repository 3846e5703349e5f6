"""What is particular to the page on WebRTC. test_page.py runs more of it on both transports."""

import re

import pytest

from rtvoice.wire.transports.webrtc import link
from tests.browser.actions import (
    ask_aloud_and_hear_the_answer,
    button,
    connect,
    expect_an_answer,
    expect_notice,
    expect_sound,
    expect_state,
)
from tests.support.agents import scripted_agent
from tests.support.listeners import until
from tests.support.processes import started
from tests.support.trivia import PLAIN_ANSWERS

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("chromium")]

WEBRTC = "transport.type=webrtc"


async def test_a_spoken_turn_with_the_default_models_and_a_token(browse, voice):
    settings = [f"--set={WEBRTC}", "--set=turn_taking.smart_turn=null"]
    with started(*PLAIN_ANSWERS, *settings, RTVOICE_TOKEN="a" * 16) as agent:
        page, sockets = await browse(), []
        page.on("websocket", lambda socket: sockets.append(socket))
        await connect(page, f"{agent.page}/#token={'a' * 16}")
        await ask_aloud_and_hear_the_answer(page, voice)
        assert not sockets and "Traceback" not in agent.log


async def test_disconnecting_frees_the_line_at_once_and_no_microphone_is_needed(browse, monkeypatch):
    monkeypatch.setattr(link, "_SILENT_TICKS", 1000)  # so that only the page's goodbye can end the call
    page = await browse(microphone="missing")
    async with scripted_agent(WEBRTC) as agent:
        await connect(page, agent.page_url, "No microphone")
        await button(page, "Disconnect").click()
        await expect_state(page, "Not connected")
        await until(lambda: agent.agent._call.pipeline.closed, 20)
        await expect_sound(page)
        assert await page.evaluate("peers.map((peer) => peer.connectionState)") == ["closed", "connected"]


async def test_without_udp_the_page_says_so_and_uses_the_socket(browse):
    async def without_candidates(route):
        if route.request.method == "PATCH":
            return await route.abort()
        offer = route.request.post_data_json
        answer = await (await route.fetch(post_data=stripped(offer))).json()
        await route.fulfill(json=stripped(answer))

    def stripped(description):
        return description | {"sdp": re.sub(r"a=(candidate|end-of-candidates).*\n", "", description["sdp"])}

    page = await browse()
    await page.route(re.compile("/api/offer"), without_candidates)
    async with scripted_agent(WEBRTC) as agent:
        await connect(page, agent.page_url)
        await expect_notice(page, "this call uses the WebSocket")
        await expect_an_answer(page)
        await expect_sound(page)
