"""Quadratic code needs several minutes for each of these inputs, and linear code a fraction of a second."""

import pytest

from rtvoice import frames as f
from rtvoice.config.loading import load_config
from rtvoice.history import History
from rtvoice.stages.history import AssistantHistory
from rtvoice.text.chunker import Chunker
from rtvoice.text.language import language_for
from rtvoice.text.phrases import PhraseList
from rtvoice.text.spans import Spans

pytestmark = pytest.mark.timeout(60)

ENGLISH = language_for("en")
LENGTH = 1_000_000


@pytest.mark.parametrize("delta_length", [LENGTH, 50])
@pytest.mark.parametrize(("unit", "is_spoken"), [("x", True), ("字", True), (" ", False), ("*", False)])
def test_a_long_run_of_one_character_is_chunked_in_linear_time(unit, is_spoken, delta_length):
    text, chunker = unit * LENGTH, Chunker(ENGLISH)
    chunks = [
        chunk for start in range(0, LENGTH, delta_length) for chunk in chunker.feed(text[start : start + delta_length])
    ]
    assert "".join(word for chunk in chunks + chunker.flush() for word in chunk).strip() == text * is_spoken


def test_many_spans_in_one_delta_are_removed_in_linear_time():
    assert Spans(("<a>", "</a>")).feed(f"x<a>{'字' * 100}</a>" * 100_000) == "x" * 100_000


@pytest.mark.parametrize("unit", ["m", "ha", "uh ", "okay "])
def test_phrases_are_matched_in_linear_time(unit):
    text, phrases = unit * (200_000 // len(unit)), PhraseList(ENGLISH, ENGLISH.backchannels)
    assert phrases.matches(text) and not phrases.matches(f"{text}x")


def test_a_reply_of_many_chunks_is_added_to_history_in_linear_time():
    history, word, chunk_count = History(load_config().llm), " " + "x" * 99, 200_000
    stage = AssistantHistory(history)
    for frame in [f.TextChunk(1, [word]), f.WordSpoken(1, word)] * chunk_count:
        stage.process(frame)
    history.end_reply()
    assert len(history.last_reply) == len(word) * chunk_count - 1
