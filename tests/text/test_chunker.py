import random
from itertools import pairwise

import pytest

from rtvoice.text.chunker import Chunker
from rtvoice.text.language import language_for
from rtvoice.text.markup import Words

CASES = [
    ("It costs $3.14. Dr. Lee paid in 1980. Thanks!", ["It costs $3.14.", "Dr. Lee paid in 1980.", "Thanks!"]),
    ("Sure, it is 1,250.50 euros. Come at 3 p.m. today.", ["Sure,", "it is 1,250.50 euros.", "Come at 3 p.m. today."]),
    ('He said "go." J. Smith went, e.g. home.', ['He said "go."', "J. Smith went,", "e.g. home."]),
    ("**Bold** and _slanted_ 😀 `code` 👍🏽!", ["Bold and slanted code !"]),
    ("# Title\n- one\n* two\n1. three\n---\n", ["Title", "one", "two", "1. three"]),
    ("See [the docs](http://x.y/a_b) or snake_case, 2*3.", ["See the docs or snake_case,", "2*3."]),
    ("<speaker_1> Is 1 <2 at 20°C?", ["Is 1 <2 at 20°C?"]),
    ("你好，今天天气很好。再见！", ["你好，", "今天天气很好。", "再见！"]),
    (
        "The old farmer walked down to the market with a dog.",
        ["The old farmer walked down", "to the market with a dog."],
    ),
    (
        "One two three four five six seven eight nine were there, too.",
        ["One two three four five six seven eight nine were there,", "too."],
    ),
    ("So 2 + 2 - 1 * 3 > 0 is *true*.", ["So 2 + 2 - 1 * 3 > 0", "is true."]),
    ("... 😀", []),
]


def chunks(pieces, language="en"):
    chunker = Chunker(language_for(language))
    return [
        "".join(words).strip() for words in [*(w for piece in pieces for w in chunker.feed(piece)), *chunker.flush()]
    ]


@pytest.mark.parametrize("text, expected", CASES)
def test_the_chunks_do_not_depend_on_how_the_tokens_fall(text, expected):
    assert chunks([text]) == chunks(text) == expected
    chance = random.Random(0)
    for _ in range(20):
        cuts = [0, *sorted(chance.choices(range(len(text)), k=5)), len(text)]
        assert chunks(map(text.__getitem__, map(slice, cuts, cuts[1:], strict=False))) == expected


def test_a_sentence_is_released_as_soon_as_the_next_begins():
    assert Chunker(language_for("en")).feed("It was 1980. T") == [[" It", " was", " 1980."]]


def test_text_with_no_punctuation_or_no_spaces_still_flows_and_loses_nothing():
    assert [len(chunk.split()) for chunk in chunks(["word " * 70])] == [10, 16, 32, 12]
    assert "".join(chunks("字" * 3000)) == "字" * 3000
    assert Chunker(language_for("zh")).feed("字" * 3000)


def test_splitting_follows_the_language():
    assert chunks(["Am 3. Mai kommt Hr. Meier. Gut."], "de") == ["Am 3. Mai kommt Hr. Meier.", "Gut."]
    assert chunks(["Er sah das Tier so wie wir es sahen."], "de") == ["Er sah das Tier so wie wir es sahen."]


@pytest.mark.parametrize("seed", range(50))
def test_the_chunks_do_not_depend_on_where_the_tokens_fall(seed):
    chance = random.Random(seed)
    words = "the price is and Dr. Lee $3.14 1,000 p.m. here, done. why? 你好。 naïve".split()
    noise = ["**", "`", "😀", "<speaker_1>", "\n- ", "\n## "]
    picked = chance.choices(words, k=chance.randrange(1, 80))
    text = "".join(f"{chance.choice(noise) * (chance.random() < 0.2)}{word} " for word in picked)
    cuts = sorted(chance.sample(range(len(text)), chance.randrange(len(text))))

    def chunks(pieces):
        chunker = Chunker(language_for("en"))
        return [chunk for piece in pieces for chunk in chunker.feed(piece)] + chunker.flush()

    whole = chunks([text])
    assert chunks(text[start:end] for start, end in pairwise([0, *cuts, len(text)])) == whole
    assert "".join(word for chunk in whole for word in chunk).split() == picked
    assert max(map(len, whole)) <= 36


@pytest.mark.parametrize("text, released", [("Sure,", 1), ("That's great!", 1), ("It is 1,", 0), ("See example.", 0)])
def test_a_first_chunk_that_is_plainly_over_does_not_wait_for_the_next_token(text, released):
    assert len(Chunker(language_for("en")).feed(text)) == released


@pytest.mark.parametrize("ending", ["", " end", "。", "。 end"])
def test_a_long_word_is_split_at_the_same_indices_in_one_delta_and_in_many(ending):
    text = "x" * 1000 + ending
    words = Words().feed(f"{text} ")
    splitter = Words()
    assert [word for character in f"{text} " for word in splitter.feed(character)] == words
    assert "".join(words).strip() == text and max(len(word.strip()) for word in words) == 200
