from itertools import pairwise

import pytest

from rtvoice import messages as m
from rtvoice.tools.results import error_result, is_not_run

TOOLS = [
    m.ToolSpec("book", "", {}),
    m.ToolSpec("look", "", {}, read_only=True),
    m.ToolSpec("search", "", {}, read_only=True, holding_line="One moment."),
]
BOOK, LOOK, SEARCH = (m.ToolCall(spec.name, '{"n": 1}') for spec in TOOLS)


@pytest.fixture
def sim(simulate):
    return simulate(tools=TOOLS)


def ran(sim):
    return [request.call.name for request in sim.asked(m.RunTool)]


def test_a_tool_turn(sim):
    sim.replies.extend([["Let me", " see.", LOOK, BOOK], "All set."])
    sim.say("Book a table.")
    sim.wait(4)
    assert (ran(sim), sim.heard()) == (["look", "book"], "Let me see. All set.")
    assert sim.history[1:] == [
        *[("assistant", "Let me see."), ("tool", "done")],
        *[("assistant", ""), ("tool", "done")],
        ("assistant", "All set."),
    ]
    events = [
        kind.removeprefix("llm-function-call-") for kind in sim.client.types() if "llm" in kind and "text" not in kind
    ]
    assert events == [
        *["bot-llm-started", "started", "started", "bot-llm-stopped"],
        *["in-progress", "stopped", "in-progress", "stopped", "bot-llm-started", "bot-llm-stopped"],
    ]


@pytest.mark.parametrize("call, earliest, latest", [(LOOK, 0.4, 0.5), (BOOK, 1.2, 1.3)])
def test_when_a_tool_may_start(sim, call, earliest, latest):
    sim.replies.append(call)
    end = sim.say("Do it now.")
    sim.wait_until(lambda: ran(sim))
    assert earliest - 0.02 <= sim.clock.now - end <= latest


@pytest.mark.parametrize("pause_secs", [0.3, 0.6, 0.9, 1.1])
def test_words_that_are_taken_back_run_no_tool(sim, pause_secs):
    sim.replies.append(BOOK)
    sim.say("Cancel my order.")
    sim.wait(pause_secs)
    sim.say("No, don't.")
    sim.wait(3)
    assert ran(sim) == []
    assert sim.history == [("user", "Cancel my order. No, don't."), ("assistant", "Fine.")]


def test_an_interruption_keeps_a_finished_call(sim):
    sim.replies.extend([BOOK, "Your table is now booked."])
    sim.type("Book")
    sim.wait_until(lambda: sim.client.data("llm-function-call-stopped"))
    sim.say("And another thing.")
    sim.wait(2)
    assert ran(sim) == ["book"]
    assert sim.history[:3] == [("user", "Book"), ("assistant", ""), ("tool", "done")]


def test_an_interrupted_slow_tool_finishes_and_is_not_run_again(sim):
    sim.delays["tool"] = 3
    sim.replies.extend([["I will", " book it for you now.", BOOK], BOOK, "Done."])
    sim.type("Book")
    sim.wait_until(lambda: {"text": " will"} in sim.client.data("bot-tts-text"))
    sim.say("Is it done?")
    sim.wait(5)
    assert ran(sim) == ["book"]
    assert "still running" in sim.prompts[1].messages[3]["content"]
    assert sim.history[1:4] == [("assistant", "I will"), ("tool", "done"), ("user", "Is it done?")]
    assert sim.history[-1] == ("assistant", "Done.")


def test_a_tool_outlives_a_hang_up(sim):
    sim.delays["tool"] = 3
    sim.replies.append([BOOK, LOOK])
    sim.type("Book")
    sim.wait(1)
    sim.call.end()
    sim.connect()
    sim.wait(4)
    assert sim.history == [("user", "Book"), ("assistant", ""), ("tool", "done")]
    assert sim.client.types() == ["bot-ready"]


def test_a_lost_tools_worker_gives_outcome_unknown(sim):
    sim.delays["tool"] = 3
    sim.replies.append(BOOK)
    sim.type("Book")
    sim.wait(1)
    sim.kill("tools")
    sim.wait(1)
    assert "outcome unknown" in sim.history[2][1]
    assert (ran(sim), sim.heard()) == (["book"], "Fine.")


def test_rounds_are_capped_and_a_change_is_not_repeated(sim):
    sim.replies.extend([BOOK, m.ToolCall("book", '{"n":1}'), LOOK, LOOK, ["Enough.", LOOK]])
    sim.type("Go")
    sim.wait(2)
    assert ran(sim) == ["book", "look", "look"]
    assert [chat.may_call for chat in sim.prompts] == [True] * 4 + [False]
    assert sim.heard() == "Enough."


def test_broken_arguments_do_not_poison_history(sim):
    sim.replies.append(m.ToolCall("look", '{"n": '))
    sim.type("Go")
    sim.wait(1)
    assert sim.asked(m.RunTool)[0].call.arguments == '{"n": '
    assert sim.history[-1] == ("assistant", "Fine.")


@pytest.mark.parametrize("secs, heard", [(0.1, "Fine."), (2, "One moment. Fine.")])
def test_only_a_slow_tool_gets_its_holding_line(sim, secs, heard):
    sim.delays["tool"] = secs
    sim.replies.append(SEARCH)
    sim.type("Go")
    sim.wait(4)
    assert sim.heard() == sim.history[-1][1] == heard


def test_speech_plays_on_while_a_tool_blocks(sim):
    sim.delays["tool"] = 3
    sim.replies.append(["I am looking that up for you right now, which takes a little while.", LOOK])
    sim.type("Go")
    sim.wait(6)
    assert sim.heard().endswith("while. Fine.")
    assert all(later.start == earlier.end for earlier, later in pairwise(sim.client.player.pieces))


def test_the_goodbye_plays_before_a_tool_ends_the_call(sim):
    sim.tool_result = m.ToolResult(0, "ok", m.Effects(hang_up=True))
    sim.replies.extend([BOOK, "Thank you and goodbye."])
    sim.type("Bye")
    sim.wait(3)
    assert sim.heard() == "Thank you and goodbye."
    assert sim.client.closed_at > sim.client.player.plays_until


def test_a_tool_changes_the_voice_until_a_reset(sim):
    sim.tool_result = m.ToolResult(0, "ok", m.Effects(speed=1.5, voice="other"))
    sim.replies.append(LOOK)
    sim.type("Faster")
    sim.wait(1)
    sim.send("client-message", {"t": "reset"})
    sim.type("Hi")
    sim.wait(1)
    assert [(each.speed, each.voice) for each in sim.asked(m.Synthesize)] == [(1.5, "other"), (1, sim.config.tts.model)]


def test_a_hesitation_restarts_the_wait_before_a_change(sim):
    sim.replies.append(BOOK)
    sim.say("Cancel my order.")
    sim.wait(0.7)
    end = sim.say("um")
    sim.wait_until(lambda: ran(sim))
    assert sim.clock.now - end >= 1.18


def test_a_merged_turn_does_not_repeat_a_change_but_a_later_turn_may(sim):
    sim.delays["tts"] = 1
    sim.replies.extend([BOOK, "Booked.", BOOK, "Booked.", BOOK])
    sim.say("Book a table.")
    sim.wait_until(lambda: ran(sim))
    sim.say("By the window.")
    sim.wait(5)
    assert (ran(sim), sim.heard()) == (["book"], "Booked.")
    sim.say("Book another one.")
    sim.wait(2)
    assert ran(sim) == ["book", "book"]


def test_okay_during_a_slow_tool_does_not_lose_its_answer(sim):
    sim.delays["tool"] = 3
    sim.replies.extend([LOOK, "Found it."])
    sim.say("Look it up.")
    sim.wait(1.5)
    sim.say("Okay.")
    sim.wait(4)
    assert sim.history[-2:] == [("tool", "done"), ("assistant", "Found it.")]


def get_tool_results(sim):
    return [content for role, content in sim.history if role == "tool"]


def test_equal_calls_in_one_response_all_run_but_not_again_in_the_next_round(sim):
    sim.replies.extend([[BOOK, BOOK], [BOOK, BOOK, BOOK], "Two tables."])
    sim.type("Book two tables")
    sim.wait(2)
    assert ran(sim) == ["book", "book"]
    assert [is_not_run(result) for result in get_tool_results(sim)] == [False] * 2 + [True] * 3


def test_the_second_of_two_equal_calls_can_be_made_after_an_interruption(sim):
    sim.delays["tool"] = 2
    sim.replies.extend([[BOOK, BOOK], [BOOK, BOOK], "Two tables."])
    sim.type("Book two tables")
    sim.wait_until(lambda: ran(sim))
    sim.say("Is it done?")
    sim.wait(6)
    assert (ran(sim), sim.heard()) == (["book", "book"], "Two tables.")


def test_calls_past_the_16th_get_a_result_and_run_in_the_next_round(sim):
    sim.replies.extend([[BOOK] * 18, [BOOK] * 2, "Done."])
    sim.type("Book 18 tables")
    sim.wait(2)
    assert [is_not_run(result) for result in get_tool_results(sim)] == [False] * 16 + [True] * 2 + [False] * 2
    assert len(ran(sim)) == 18
    assert len(sim.client.data("llm-function-call-started")) == len(sim.client.data("llm-function-call-stopped")) == 20


@pytest.mark.parametrize("first_round", [[BOOK], [BOOK, BOOK]])
def test_a_call_that_raised_is_retried_until_it_succeeds(sim, monkeypatch, first_round):
    def answer_request(request):
        has_raised = len(ran(sim)) == 1
        yield 0.01, m.ToolResult(request.job, error_result("OSError") if has_raised else "done", may_retry=has_raised)

    monkeypatch.setattr(sim, "_tools", answer_request)
    sim.replies.extend([first_round, BOOK, BOOK, "Booked."])
    sim.type("Book")
    sim.wait(2)
    assert get_tool_results(sim).count("done") == len(first_round)
    assert is_not_run(get_tool_results(sim)[-1])


@pytest.mark.parametrize("hangs_up", [True, False])
def test_the_worker_is_told_when_a_reply_ends_before_the_result_of_its_call(sim, hangs_up):
    sim.delays["tool"] = 3
    sim.replies.append(BOOK)
    sim.type("Book")
    sim.wait_until(lambda: ran(sim))
    assert not sim.asked(m.AbandonTool)
    if hangs_up:
        sim.call.end()
    else:
        sim.say("No, stop that.")
        sim.wait(1)
    assert sim.asked(m.AbandonTool) == [m.AbandonTool(sim.asked(m.RunTool)[0].job)]
