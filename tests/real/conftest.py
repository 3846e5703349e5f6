from importlib.resources import files

import jiwer
import pytest
import soxr
from whisper_normalizer.english import EnglishTextNormalizer

from rtvoice.audio import MIC_RATE, to_wave
from rtvoice.config.loading import load_config
from rtvoice.workers.stt.stage import transcribe_whole
from rtvoice.workers.stt.whisper import Whisper


@pytest.fixture(scope="session")
def whisper():
    return Whisper(load_config())


@pytest.fixture(scope="session")
def smart_turn():
    """The copy in Pipecat's wheel, so that the tests do not depend on the hub having it."""
    return str(files("pipecat") / "audio/turn/smart_turn/data")


@pytest.fixture(scope="session")
def wer():
    normalise = EnglishTextNormalizer()
    return lambda reference, text: jiwer.wer(normalise(reference), normalise(text))


@pytest.fixture(scope="session")
def transcribe(whisper):
    return lambda pcm, rate: transcribe_whole(whisper, soxr.resample(to_wave(pcm), rate, MIC_RATE))
