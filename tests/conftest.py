import gc
from contextlib import ExitStack, closing

import pytest

from rtvoice.client.clips import Voice
from rtvoice.config.loading import load_config
from tests.support.simulation import Simulation


@pytest.fixture(scope="session", autouse=True)
def _same_speech_every_run():
    import onnxruntime  # after rtvoice has turned its telemetry off

    onnxruntime.set_seed(1)


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Hooks that fail on purpose must not leave calls in the developer's home directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """With torch and the like imported, a full collection would stall a call in this process for 0.2 s or more."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def simulate():
    with ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(closing(Simulation(*settings, **options)))


@pytest.fixture
def sim(simulate):
    return simulate()


@pytest.fixture(scope="module")
def voice():
    """Each module starts from the seed, so that its speech does not depend on which others ran."""
    return Voice(load_config())
