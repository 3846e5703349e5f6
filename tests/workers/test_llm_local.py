"""The local backend's decoding loop, on scripted logits."""

import json
import re

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.workers.llm import local

STOP = "<stop>"
TOKEN_PATTERN = r"</?think>|<stop>| ?[A-Za-z]+|."
RUNNER_UP_MARGIN = 0.5


class ScriptedDecoder:
    """After the prompt it prefers the tokens of `script`, narrowly, to `runner_up`. Off the script, it stops."""

    def __init__(self, vocabulary, script, runner_up):
        self.tokens = []
        self._vocabulary, self._runner_up = vocabulary, vocabulary[runner_up]
        self._script = [vocabulary[token] for token in re.findall(TOKEN_PATTERN, script)]

    def rewind(self, length):
        del self.tokens[length:]

    def feed(self, tokens):
        self.tokens += tokens
        reply = self.tokens[1:]  # the prompt is one token
        is_on_script = len(reply) < len(self._script) and reply == self._script[: len(reply)]
        logits = np.zeros((1, len(self._vocabulary)), np.float32)
        if reply == self._script[: len(reply)]:
            logits[0, self._runner_up] = 50 - RUNNER_UP_MARGIN
        logits[0, self._vocabulary["."]] = 25
        logits[0, self._script[len(reply)] if is_on_script else self._vocabulary[STOP]] = 50
        return logits


@pytest.fixture
def generate(tmp_path, monkeypatch):
    def generate(script, *settings, history=(), runner_up="d", prompt=":", special_tokens=()):
        tokens = [STOP, ".", prompt, runner_up, *re.findall(TOKEN_PATTERN, "".join([script, ":", *history]))]
        vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
        tokenizer = Tokenizer(models.WordLevel(vocabulary))
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(TOKEN_PATTERN), "isolated")
        tokenizer.decoder = decoders.Fuse()
        tokenizer.add_special_tokens([STOP, *special_tokens])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": prompt, "eos_token": STOP}))
        (tmp_path / "config.json").write_text(json.dumps({"max_position_embeddings": 4096}))
        monkeypatch.setattr(local, "converted", lambda *_: tmp_path)
        monkeypatch.setattr(local, "open_session", lambda *_: None)
        monkeypatch.setattr(local, "GuessingDecoder", lambda *_: ScriptedDecoder(vocabulary, script, runner_up))
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Well?"}]
        for reply in history:
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Again?"}]
        llm = local.LocalLlm(load_config("default", ["llm.temperature=0", *settings]))
        *pieces, finish = llm.generate(m.Chat(messages))
        return "".join(filter(None, pieces)), finish

    return generate


@pytest.mark.parametrize(
    "fact", ["We are at 1428 Elm Street.", "Yes, the password is blue horse battery.", "1428 Elm Street, Springwood."]
)
@pytest.mark.parametrize("repeat_count", [3, 10])
def test_by_default_a_repeated_fact_is_unchanged(generate, fact, repeat_count):
    assert generate(fact, history=[fact] * repeat_count)[0] == fact


def test_the_copy_penalty_changes_ordinary_words_but_no_name_or_number(generate):
    address, phrase = "1428 Elm Street, Springwood.", "Just go to the website and log in."
    assert generate(address, "llm.copy_penalty=2", history=[address] * 3)[0] == address
    assert generate(phrase, "llm.copy_penalty=2", history=[phrase] * 3)[0] != phrase


@pytest.mark.parametrize(
    ("fact", "runner_up"),
    [("Your code is 4821", "7"), ("It is Elm Street", " North"), ("It is swordfish", "es"), ("It is swordfish", "7")],
)
def test_a_fact_that_ends_a_reply_is_not_extended_after_an_interruption(generate, fact, runner_up):
    assert generate(fact, history=["I am sorry for the"], runner_up=runner_up)[0].removesuffix(".") == fact


def test_the_truncated_end_of_an_interrupted_reply_is_not_copied(generate):
    truncated = "I am sorry for the"
    assert generate(truncated, history=[truncated], runner_up=" delay")[0] == f"{truncated} delay."


@pytest.mark.parametrize("special_tokens", [(), ("<think>", "</think>")])
@pytest.mark.parametrize(
    ("prompt", "script"), [(":", "<think>A secret</think>Yes."), ("<think>", "A secret</think>Yes.")]
)
def test_reasoning_is_removed_and_reported_if_it_is_truncated(generate, prompt, script, special_tokens):
    options = {"prompt": prompt, "special_tokens": special_tokens}
    assert generate(script, **options)[0] == "Yes."
    text, finish = generate(script, "llm.max_new_tokens=2", **options)
    assert text == "" and finish.has_reasoning
