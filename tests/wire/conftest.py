import pytest
import uvloop

from tests.support.listeners import served


def pytest_asyncio_loop_factories(config, item):
    """The agent's own loop, because its transports differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def agent():
    async with served(PIPECAT_ALLOWED_ORIGINS="https://app.example") as listeners:
        yield listeners
