"""The torch voices, on the libraries' own code with random weights."""

import json
import shutil
import sys
import tarfile
import threading

import numpy as np
import pytest
import soxr
import torch
from nemo.collections.tts.models import FastPitchModel, HifiGanModel, MagpieTTSModel

from perf.checkpoints.tts import build_fastpitch, build_kokoro, build_magpie
from perf.common.worker import running_worker
from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.workers.tts.numerals import spell_out
from rtvoice.workers.tts.phonemes import Phonemizer
from tests.support.speech import backend_for, say, say_in_worker, words_of

TEXT = "Your table is ready now."
FASTPITCH = "fastpitch-hifigan"


@pytest.fixture(scope="module")
def fastpitch(tmp_path_factory):
    return [*build_fastpitch(tmp_path_factory.mktemp("fastpitch"), speakers=2), "tts.device=cpu"]


@pytest.fixture(scope="module")
def magpie(tmp_path_factory):
    return [*build_magpie(tmp_path_factory.mktemp("magpie")), "tts.device=cpu", "tts.apply_TN=false"]


@pytest.fixture(scope="module")
def kokoro(tmp_path_factory):
    return [*build_kokoro(tmp_path_factory.mktemp("kokoro")), "tts.device=cpu"]


def is_same_sound(said, expected, tolerance=1e-4):
    """Apart from its level, and the pause after it."""
    expected = np.asarray(expected).ravel()
    ours = said.wave[: len(expected)]
    return len(ours) == len(expected) and np.abs(ours / ours.std() - expected / expected.std()).max() < tolerance


@torch.no_grad()
def fastpitchs_own(settings, text, speaker=0, pace=1):
    config = load_config("default", settings).tts
    model = FastPitchModel.restore_from(config.main_model_id).eval()
    spectrogram = model.generate_spectrogram(tokens=model.parse(text), speaker=speaker, pace=pace)
    return HifiGanModel.restore_from(config.sub_model_id).eval().convert_spectrogram_to_audio(spec=spectrogram)[0]


def test_fastpitch_sounds_as_in_nemo_for_each_speaker_and_speed(fastpitch):
    backend = backend_for(*fastpitch, "tts.voices=['1']")
    first, second, fast = say(backend, TEXT, FASTPITCH), say(backend, TEXT, "1"), say(backend, TEXT, FASTPITCH, 1.5)
    assert is_same_sound(first, fastpitchs_own(fastpitch, TEXT))
    assert is_same_sound(second, fastpitchs_own(fastpitch, TEXT, speaker=1))
    assert not is_same_sound(second, first.wave[:5000])
    assert is_same_sound(fast, fastpitchs_own(fastpitch, TEXT, pace=1.5))
    assert fast.word_secs[-1] == pytest.approx(first.word_secs[-1] / 1.5, rel=0.1)
    assert is_same_sound(say(backend, "42", FASTPITCH), fastpitchs_own(fastpitch, "forty-two,"))
    spans = np.diff(say(backend, "An extraordinary cat.", FASTPITCH).word_secs)
    assert spans[1] > 2 * spans[0] > 0
    assert len(say(backend, "你好", FASTPITCH).word_secs) == 2


async def test_fastpitch_speaks_into_the_ring_after_a_cancel(fastpitch):
    async with running_worker("tts.stage:TtsStage", *fastpitch) as worker:
        worker.send(m.Synthesize(1, words_of(TEXT * 5), 1, FASTPITCH))
        worker.send(m.Cancel(1))
        said = await say_in_worker(worker, 2, TEXT)
    expected = soxr.resample(fastpitchs_own(fastpitch, TEXT).numpy(), 22050, said.rate)
    assert np.corrcoef(said.wave[: len(expected)], expected)[0, 1] > 0.99
    assert said.word_secs[-1] == pytest.approx(len(expected) / said.rate, abs=0.01)


def test_magpie_sounds_as_in_nemo_even_after_a_cancel(magpie, caplog):
    backend = backend_for(*magpie, "tts.voices=[Leo]")
    model = MagpieTTSModel.restore_from(load_config("default", magpie).tts.main_model_id).eval()
    steps, cancelled = [], threading.Event()

    def step(*_):
        steps.append(1)
        cancelled.wait(60)

    backend._model.decoder.register_forward_pre_hook(step)
    speech = backend.speak(words_of(TEXT), 1, "Leo")
    while not steps:
        next(speech)
    speech.close()
    cancelled.set()
    list(backend._runner.run(lambda: None))  # which comes after the cancelled work
    assert len(steps) == 1  # of 12
    for voice, index, other in (("Sofia", 4, 1), ("Leo", 3, 4)):
        torch.manual_seed(1)
        said = say(backend, "Gate 12", voice, speed=1.2)
        for speaker in (index, other):
            torch.manual_seed(1)
            assert is_same_sound(said, model.do_tts("Gate twelve,", speaker_index=speaker)[0]) == (speaker == index)
    assert "only one speed" in caplog.text


def test_magpie_is_given_its_language_and_normalisation(magpie, monkeypatch, caplog):
    asked = []
    monkeypatch.setattr(MagpieTTSModel, "_get_normalized_text", lambda _, **given: asked.append(given) or "eins")
    backend_for(*magpie, "tts.language=de-DE", "tts.apply_TN=true")
    assert asked == [{"transcript": "1, 2, 3.", "language": "de"}]
    assert "no tokenizer for de" in caplog.text


def record_do_tts_calls(monkeypatch):
    calls, do_tts = [], MagpieTTSModel.do_tts

    def record_call(model, text, **options):
        calls.append((text, options["speaker_index"]))
        return do_tts(model, text, **options)

    monkeypatch.setattr(MagpieTTSModel, "do_tts", record_call)
    return calls


def test_magpie_spells_out_numbers_when_the_normaliser_is_missing(magpie, monkeypatch):
    monkeypatch.setitem(sys.modules, "nemo_text_processing.text_normalization.normalize", None)
    calls = record_do_tts_calls(monkeypatch)
    say(backend_for(*magpie, "tts.apply_TN=true"), "Gate 12", "Sofia")
    assert calls[-1] == ("Gate twelve,", 4)


@pytest.mark.parametrize("is_hub_model", [False, True])
def test_magpie_uses_the_speaker_map_in_its_checkpoint(magpie, monkeypatch, tmp_path, is_hub_model):
    checkpoint = shutil.copy(load_config("default", magpie).tts.main_model_id, tmp_path)
    (tmp_path / "map").write_text(json.dumps({"Sofia": 1, "Zoe": 0}))
    with tarfile.open(checkpoint, "a") as archive:
        archive.add(tmp_path / "map", "./0a1b_speakers.json")
    calls = record_do_tts_calls(monkeypatch)
    monkeypatch.setattr(MagpieTTSModel, "_get_hf_hub_pretrained_model_info", lambda **_: (MagpieTTSModel, checkpoint))
    backend = backend_for(
        *magpie, f"tts.main_model_id={'acme/magpie' if is_hub_model else checkpoint}", "tts.voices=[Zoe]"
    )
    say(backend, "Hi", "Sofia")
    say(backend, "Hi", "Zoe")
    assert [index for _, index in calls[-2:]] == [1, 0]


async def test_magpie_speaks_into_the_ring(magpie):
    async with running_worker("tts.stage:TtsStage", *magpie) as worker:
        said = await say_in_worker(worker, 1, TEXT)
    assert said.word_secs[-1] == pytest.approx(12 * 1024 / 22050, abs=0.01)
    assert said.audible_secs == pytest.approx([0, said.word_secs[-1]], abs=0.01)


def test_kokoro_sounds_as_in_its_own_package(kokoro):
    from kokoro import KModel

    backend, folder = backend_for(*kokoro, "tts.voices=[bf_emma]"), load_config("default", kokoro).tts.main_model_id
    model = KModel("own", f"{folder}/config.json", f"{folder}/kokoro.pth").eval()
    for voice, accent, speed in (("af_heart", "en-us", 1), ("bf_emma", "en", 1.25)):
        phonemes = Phonemizer()("Go home.", accent)
        torch.manual_seed(1)
        expected = model(phonemes, torch.load(f"{folder}/voices/{voice}.pt")[len(phonemes) - 1], speed)
        torch.manual_seed(1)
        assert is_same_sound(say(backend, "Go home.", voice, speed), expected, tolerance=1e-2)


async def test_kokoro_speaks_into_the_ring(kokoro):
    async with running_worker("tts.stage:TtsStage", *kokoro) as worker:
        said = await say_in_worker(worker, 1, "Go home.")
    assert 0 < said.word_secs[1] < said.word_secs[2] == pytest.approx(said.audible_secs[1], abs=0.02)


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("fastpitch", "tts.speaker='2'", "take 0 to 1"),
        ("magpie", "tts.speaker=Bob", "no speaker Bob.*Sofia"),
        ("magpie", "tts.voices=['5']", "has 5 built-in speakers"),
        ("kokoro", "tts.voices=[af_nobody]", "no voice af_nobody"),
    ],
)
def test_a_wrong_voice_fails_at_the_start(request, model, setting, message):
    with pytest.raises(UserError, match=message):
        backend_for(*request.getfixturevalue(model), setting)


@pytest.mark.parametrize(
    ("text", "language", "spelt"),
    [
        (
            "It is $1,200.50, up 3.25%.",
            "en",
            "It is one thousand two hundred dollars fifty, up three point two five percent.",
        ),
        ("Room 007 on the 21st", "en", "Room zero zero seven on the twenty-first"),
        ("9" * 400, "en", " ".join(["nine"] * 400)),
        ("Gleis 12.", "de", "Gleis zwölf."),
        ("12", "xx", "12"),
    ],
    ids=range(5),
)
def test_digits_are_spelt_out(text, language, spelt):
    assert spell_out(text, language) == spelt
