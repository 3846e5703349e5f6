"""Each tab has a conversation of its own, even on loopback with no token."""

import pytest
from playwright.async_api import expect

from tests.browser.actions import button, connect, expect_state, send
from tests.support.agents import scripted_agent
from tests.support.listeners import until

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("chromium")]


@pytest.mark.parametrize("transport", ["websocket", "webrtc"])
async def test_a_tab_resumes_after_a_reload_and_a_second_profile_starts_clean(browse, transport):
    async def take_turn(page, expected_number):
        await send(page, "Which turn is this?")
        await expect(page.locator("li").last.locator(".words")).to_have_text(f"Turn {expected_number}.")
        await button(page, "Disconnect").click()
        await expect_state(page, "Not connected")
        await until(lambda: not agent.listeners.entrance.site.line.is_busy, 60)

    first, second = await browse(), await browse()
    async with scripted_agent(f"transport.type={transport}", "llm.type=tests.browser.backends:CountingLlm") as agent:
        await connect(first, agent.page_url)
        await take_turn(first, 1)
        await connect(first, agent.page_url)
        await take_turn(first, 2)
        await expect(first.locator(".divider")).to_contain_text(["This continues the conversation"])

        await connect(second, agent.page_url)
        await take_turn(second, 1)
        await expect(second.locator(".divider")).to_have_count(0)

        await take_turn(first, 1)
        await expect(first.locator(".divider").last).to_contain_text("A new conversation starts here")
