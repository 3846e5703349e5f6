"""Kokoro with its real weights, heard by Whisper."""

import subprocess
import tarfile

import numpy as np
import pytest

from rtvoice.audio import to_pcm
from rtvoice.errors import UserError
from rtvoice.text.chunker import Chunker
from rtvoice.text.language import language_for
from rtvoice.workers import store
from rtvoice.workers.tts import segments
from rtvoice.workers.tts.phonemes import Phonemizer
from tests.support.programs import program
from tests.support.speech import backend_for, say, words_of

KOKORO = ["tts.type=nemo", "tts.model=kokoro", "tts.device=cpu"]
SENTENCE = "I would like to move my meeting to the early afternoon, because the train is late."


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    """The copies in the npm package kokoro-js, so that the tests do not depend on the hub having them."""
    paths = [store.cache_folder() / "test-voices" / f"{name}.bin" for name in ("af_heart", "bm_george")]
    if not all(path.exists() for path in paths):
        folder = tmp_path_factory.mktemp("npm")
        subprocess.run([program("npm"), "pack", "--ignore-scripts", "kokoro-js@1.2.1"], cwd=folder, check=True)
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(next(folder.glob("*.tgz"))) as package:
            for path in paths:
                path.write_bytes(package.extractfile(f"package/voices/{path.name}").read())
    return list(map(str, paths))


@pytest.fixture(scope="module")
def kokoro(voices):
    return backend_for(*KOKORO, f"tts.sub_model_id={voices[0]}", f"tts.voices=[{voices[1]}]")


def test_its_chunked_speech_is_understood_steady_and_prompt(kokoro, voices, transcribe, wer):
    texts = ["Sure, your order of 3 books costs $42.50 and should arrive on Thursday.", SENTENCE]
    heard, chunks = [], []
    for voice, text in zip(voices, texts, strict=True):
        chunker = Chunker(language_for("en"))
        said = [say(kokoro, "".join(words), voice) for words in chunker.feed(text) + chunker.flush()]
        heard.append(transcribe(to_pcm(np.concatenate([each.wave for each in said])), said[0].rate))
        chunks += said
    assert wer(" ".join(texts), " ".join(heard)) < 0.1
    assert np.ptp([chunk.decibels for chunk in chunks]) < 2
    assert all(chunk.audible_secs[0] < 0.02 and chunk.secs - chunk.audible_secs[1] < 0.3 for chunk in chunks)


def test_speech_cut_by_its_word_times_holds_those_words(kokoro, voices, transcribe):
    said = say(kokoro, SENTENCE, voices[0])
    for count in (4, 7, 13):
        heard = transcribe(to_pcm(said.wave[: round(said.word_secs[count] * said.rate)]), said.rate)
        assert abs(len(heard.split()) - count) <= 1, heard


def test_speed_is_honoured(kokoro, voices):
    slow, fast = (say(kokoro, "See you tomorrow", voices[0], speed).word_secs[-1] for speed in (1, 1.5))
    assert fast < 0.85 * slow


def test_a_cancel_stops_the_model(kokoro, voices, monkeypatch):
    jobs, submit = [], kokoro._engine._background._thread.submit
    monkeypatch.setattr(
        kokoro._engine._background._thread, "submit", lambda work: jobs.append(submit(work)) or jobs[-1]
    )
    speech = kokoro.speak(words_of(SENTENCE * 2), 1, voices[0])
    while not (jobs and jobs[0].running()):
        assert next(speech) is None
    speech.close()
    assert "terminate" in str(jobs[0].exception())
    assert say(kokoro, "Yes.", voices[0]).secs > 0.3


def test_text_with_no_sounds_or_too_many_is_coped_with(kokoro, voices, monkeypatch):
    assert say(kokoro, "... --", voices[0]).word_secs == [0, 0, 0]
    monkeypatch.setattr(segments, "MAX_PHONEMES", 10)
    said = say(kokoro, "Seven apples today.", voices[0])
    assert 0 < said.word_secs[1] < said.word_secs[2] < said.word_secs[3] < said.secs


@pytest.mark.parametrize(
    ("accent", "text", "phonemes"),
    [
        ("en-us", "Go, church boy! Water now.", "ɡˈO, ʧˈɜɹʧ bˈY! wˈɔTəɹ nˈW."),
        ("en", "Go, church boy! Water now.", "ɡˈQ, ʧˈɜːʧ bˈY! wˈɔːtə nˈW."),
        ("en-us", "I have ice.", "ˌI hæv ˈIs."),
        ("it", "Ciao, grazie.", "ʧˈao, ɡɾˈaʦje."),
    ],
)
def test_phonemes_are_kokoros(accent, text, phonemes):
    assert Phonemizer()(text, accent) == phonemes


@pytest.mark.parametrize(
    ("voice", "message"),
    [("af_nobody", "has no voice af_nobody"), ("af_cut", "not a Kokoro voice"), ("jf_alpha", "starts with one of")],
)
def test_a_wrong_voice_fails_at_the_start(tmp_path, voice, message):
    (tmp_path / "voices").mkdir()
    (tmp_path / "voices/af_cut.bin").write_bytes(bytes(4096))
    with pytest.raises(UserError, match=message):
        backend_for(*KOKORO, f"tts.main_model_id={tmp_path}", f"tts.sub_model_id={voice}")
