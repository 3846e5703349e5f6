"""The page, against an agent that needs a token."""

import re

import pytest

from tests.browser.actions import button, connect, expect_notice
from tests.support.backends import SCRIPTED
from tests.support.processes import started

pytestmark = pytest.mark.browser


async def test_the_page_connects_only_with_the_token(browse):
    with started(*(f"--set={setting}" for setting in SCRIPTED), RTVOICE_TOKEN="a" * 16) as agent:
        page = await browse()
        await page.goto(agent.page)
        await button(page, "Connect").click()
        await expect_notice(page, "The token is missing or wrong")
        await connect(await browse(), re.search(r"http\S+#token=", agent.log)[0] + "a" * 16)
