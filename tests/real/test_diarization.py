"""The CPU diarizer with its real weights, in its worker, on two synthesised voices."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import pytest_asyncio
import torch

from perf.common.rooms import from_afar
from perf.common.worker import running_worker
from rtvoice.audio import MIC_RATE, mic_samples, to_pcm
from rtvoice.client.clips import Voice
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.frames import new_id
from rtvoice.messages import Cancel, Diarize
from rtvoice.workers.diar.encoder import SpeakerEncoder
from tests.support.diarization import STAGE, answers, labels

LINES = [
    "I would like to book a table for four people on Friday evening.",
    "Could you tell me whether the kitchen is still open after ten?",
    "We are coming by train, so we may be a few minutes late.",
    "Yes.",
]
in_one_loop = pytest.mark.asyncio(loop_scope="module")


def hiss(secs):
    return np.random.default_rng(0).normal(0, 0.001, mic_samples(secs)).astype(np.float32)


def recorded(speech):
    padded = np.pad(speech, mic_samples(0.3))
    return padded + hiss(len(padded) / MIC_RATE)


def said_by(name):
    voice = Voice(load_config("default", [f"tts.model={name}"]))
    return [recorded(voice.say(line) / 2) for line in LINES]


@pytest.fixture(scope="module")
def her():
    return said_by("en_US-ljspeech-medium")


@pytest.fixture(scope="module")
def him():
    return said_by("en_US-john-medium")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def worker():
    async with running_worker(STAGE) as worker:
        yield worker


@in_one_loop
@pytest.mark.parametrize("room", range(3))
async def test_a_speaker_who_moves_away_keeps_their_label(worker, her, him, room):
    for first, second in ((her, him), (him, her)):
        far = recorded(from_afar(first[1], np.random.default_rng(room)))
        assert await labels(worker, first[0], far, second[2]) == [0, 0, 1]
        assert await labels(worker, far, first[0], second[2]) == [0, 0, 1]


@in_one_loop
async def test_speakers_are_numbered_as_they_appear_and_forgotten_with_the_epoch(worker, her, him):
    assert await labels(worker, her[0], him[0], him[1], her[1]) == [0, 1, 1, 0]
    assert await labels(worker, him[2], her[2]) == [0, 1]


@in_one_loop
async def test_one_word_or_none_makes_no_speaker(worker, her, him):
    then_noise = np.concatenate([him[3], hiss(3) * 30])
    assert await labels(worker, hiss(3), hiss(0.01), then_noise, her[0], him[3]) == [None, None, None, 0, None]


@in_one_loop
async def test_a_shared_turn_goes_to_who_has_spoken_most(worker, her, him):
    epoch = new_id()
    await answers(worker, her[0], epoch)
    heard = await answers(worker, np.concatenate([her[1], *him[:2]]), epoch)
    assert (heard[2], heard[-1]) == (0, 1)
    assert [(await answers(worker, turn, epoch))[-1] for turn in (her[2], him[2])] == [0, 1]


@in_one_loop
async def test_a_turn_longer_than_the_ring_is_judged_as_a_whole(worker, her, him):
    epoch = new_id()
    await answers(worker, her[0], epoch)
    start = worker.ring.end
    await answers(worker, np.concatenate(him[:3]), epoch)
    end = worker.ring.write(to_pcm(np.concatenate([np.zeros(worker.ring.capacity), her[1]])))
    assert (await worker.ask(Diarize(new_id(), start, end, epoch))).speaker == 1


@in_one_loop
async def test_a_cancelled_request_loses_no_speech(worker, her):
    start, job, epoch = worker.ring.end, new_id(), new_id()
    end = worker.ring.write(to_pcm(np.concatenate([hiss(5), her[0]])))
    worker.send(Diarize(job, start, end, epoch))
    worker.send(Cancel(job))
    assert (await worker.ask(Diarize(new_id(), start, end, epoch))).speaker == 0


async def test_the_threshold_decides_what_is_one_voice(her, him):
    async with running_worker(STAGE, "diar.threshold=0.1") as worker:
        assert await labels(worker, her[0], him[0]) == [0, 0]


def test_the_encoder_computes_what_torch_and_librosa_do(her):
    import librosa

    weights = Path(find_spec("resemblyzer").origin).with_name("pretrained.pt")
    model = torch.nn.ModuleDict({"lstm": torch.nn.LSTM(40, 256, 3), "linear": torch.nn.Linear(256, 256)})
    model.load_state_dict(torch.load(weights, map_location="cpu", weights_only=False)["model_state"], strict=False)
    clip = her[0][: mic_samples(1.6)]
    at_minus_30_db = clip * 10**-1.5 / clip.std()
    mel = librosa.feature.melspectrogram(y=at_minus_30_db, sr=MIC_RATE, n_fft=400, hop_length=160, n_mels=40).T[:-1]
    expected = model.linear(model.lstm(torch.tensor(mel).float())[0][-1]).relu().detach().numpy()
    [embedding] = SpeakerEncoder(str(weights), threads=1).embed([clip])
    assert embedding @ expected / np.linalg.norm(expected) > 0.999


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), (b"text", "not a speaker encoder")])
def test_a_wrong_model_is_named(tmp_path, monkeypatch, content, cause):
    monkeypatch.setenv("RTVOICE_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "voices.pt"
    if content:
        path.write_bytes(content)
    with pytest.raises(UserError, match=f"diar.model .*voices.pt: .*{cause}.*; give 'resemblyzer'"):
        SpeakerEncoder(str(path), threads=1)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_custom_checkpoint_cannot_run_code(tmp_path, monkeypatch, is_zip):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    monkeypatch.setenv("RTVOICE_CACHE", str(tmp_path / "cache"))
    torch.save({"model_state": MakesDirectory()}, tmp_path / "voices.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(UserError, match="not a speaker encoder"):
        SpeakerEncoder(str(tmp_path / "voices.pt"), threads=1)
    assert not (tmp_path / "marker").exists()
