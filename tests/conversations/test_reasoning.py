"""Reasoning that reaches the front, as from a user's own backend."""

import json

import pytest

from rtvoice import messages as m
from rtvoice.builders import Bot, default_observers
from rtvoice.observers.minutes import Minutes
from rtvoice.wire import rtvi


def get_llm_text(sim):
    return "".join(data["text"] for data in sim.client.data("bot-llm-text"))


def run_turn(sim, tokens):
    sim.replies.append(tokens)
    sim.type("Hello")
    sim.wait(6)


@pytest.mark.parametrize("tags", [("<think>", "</think>"), ("[THINK]", "[/THINK]")])
@pytest.mark.parametrize("split_tokens", [list, lambda text: [text]], ids=["characters", "one delta"])
def test_reasoning_is_in_no_message_transcript_or_history(simulate, tags, split_tokens):
    minutes = Minutes()
    bot = Bot(observers=lambda call: [*default_observers(call), minutes])
    sim = simulate(f"tts.think_tokens={json.dumps(tags)}", bot=bot)
    run_turn(sim, split_tokens(f"{tags[0]}A secret.{tags[1]}Hi there.{tags[0]}A truncated secret"))
    assert get_llm_text(sim) == sim.heard() == sim.history[-1][1] == minutes.lines[-1]["content"] == "Hi there."
    messages = json.dumps(sim.client.messages).lower()
    assert "secret" not in messages and "think" not in messages and not sim.client.data("error")


@pytest.mark.parametrize("tokens", [["<think>", "A secret"], ["<think>A secret</think>", "\n"], ["<think>"]])
def test_a_reply_that_is_all_reasoning_gets_the_apology_and_an_error(sim, tokens):
    run_turn(sim, tokens)
    assert sim.heard() == get_llm_text(sim).strip() == sim.config.llm.apology
    (error,) = sim.client.data("error")
    assert "reasoning" in error["error"] and not error["fatal"]
    assert [data["tokens"][0]["completion_tokens"] for data in sim.client.data("metrics") if "tokens" in data] == [
        len(tokens)
    ]


def test_reasoning_before_a_tool_call_gets_no_apology(simulate):
    sim = simulate(tools=[m.ToolSpec("look", "Looks.", {"type": "object"})])
    run_turn(sim, ["<think>A secret</think>", m.ToolCall("look", "{}")])
    assert sim.heard() == "Fine." and not sim.client.data("error")


def test_a_final_character_that_could_start_a_tag_reaches_the_client(sim):
    run_turn(sim, ["Type", " <"])
    assert get_llm_text(sim) == "Type <"


def test_a_huge_delta_with_no_spaces_reaches_the_client_whole_in_bounded_messages(sim):
    text = "x" * 400_000
    sim.replies.append([text])
    sim.type("Hello", audio_response=False)
    sim.wait(1)
    assert get_llm_text(sim) == "".join(data["text"] for data in sim.client.data("bot-transcription")) == text
    assert max(len(json.dumps(message)) for message in sim.client.messages) < 2 * rtvi.LONGEST_TEXT
