import logging
from itertools import pairwise

import pytest

from rtvoice import messages as m
from rtvoice.telemetry.terminal import TurnLog


def timelines(sim):
    return [data["timeline"] for data in sim.client.data("metrics") if "timeline" in data]


def test_the_steps_add_up_to_what_the_caller_waited_and_drafts_are_shown(sim, caplog):
    caplog.set_level(logging.INFO, "rtvoice")
    sim.agent.sinks.append(TurnLog())
    sim.say("I would like the")
    sim.wait(0.6)
    ended = sim.say("secret menu.")
    sim.wait(2)
    [timeline] = timelines(sim)
    *steps, dropped = timeline["spans"]
    assert [span["name"] for span in steps] == ["vad", "stt", "llm", "chunk", "tts", "hold"]
    assert all(earlier["end_ms"] == later["start_ms"] for earlier, later in pairwise(steps))
    assert (steps[0]["start_ms"], steps[-1]["end_ms"]) == (0, timeline["latency_ms"])
    assert timeline["latency_ms"] == pytest.approx((sim.client.player.first_audible(ended) - ended) * 1000, abs=32)
    assert dropped["name"] == "dropped" and dropped["start_ms"] < dropped["end_ms"] < 0
    [line] = caplog.messages
    assert f"{timeline['latency_ms']} ms" in line and "drafts dropped: 1" in line and "secret" not in line


def test_a_tool_is_shown_and_named_only_on_request(simulate):
    for reports in (False, True):
        sim = simulate(f"tools.report_names={reports}", tools=[m.ToolSpec("look", "", {}, read_only=True)])
        sim.delays["tool"] = 0.3
        sim.replies.append(m.ToolCall("look", "{}"))
        sim.type("Look.")
        sim.wait(2)
        [timeline] = timelines(sim)
        tool = timeline["spans"][-1]
        assert (timeline["origin"], tool["name"], tool["end_ms"] - tool["start_ms"]) == ("text", "tool", 300)
        assert sim.client.data("llm-function-call-stopped")[0].get("function_name") == ("look" if reports else None)
