"""A check whose evidence is missing must fail."""

import asyncio
import errno
import json
from pathlib import Path

import pytest

from rtvoice.client.caller import Caller, Event
from rtvoice.errors import UserError
from rtvoice.evaluation import control_client, conversation, suite
from rtvoice.evaluation.checks import failures
from rtvoice.evaluation.conversation import Outcome
from rtvoice.evaluation.database import MAX_DB_BYTES, encode_json
from rtvoice.evaluation.scenario import Expectations, ExpectedCall
from rtvoice.evaluation.suite import Suite
from rtvoice.tools.results import error_result, format_not_run, outcome_unknown
from tests.support.agents import scripted_agent
from tests.support.backends import SCRIPTED

TOOLS = '''
import os, time
import rtvoice

def pay(call: rtvoice.CallContext) -> str:
    """Acts, then raises."""
    call.state["db"]["paid"] = True
    raise RuntimeError("\\x1b[2J")

def crash() -> str:
    """Kills the worker."""
    os._exit(1)

def hang(call: rtvoice.CallContext) -> str:
    """Never returns, and keeps writing to the database."""
    while True:
        call.state.get("db", {})["stale"] = True
        time.sleep(0.01)
'''
PAY = Expectations(tool_calls=[ExpectedCall("pay")])
NO_CALLS = Expectations(tool_calls=[])


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "shop.py").write_text(TOOLS)
    return [f"tools.folder={tmp_path}", "tools.functions=[shop, end_call]", "server.evaluation=true"]


@pytest.fixture
def make_suite(tmp_path):
    def make_suite(scenarios, url=None, settings=()):
        for name, text in scenarios.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return Suite([tmp_path / f"{name}.yaml" for name in scenarios], None, [*SCRIPTED, *settings], url)

    return make_suite


@pytest.fixture
def run_scenarios(tmp_path, make_suite):
    async def run_scenarios(scenarios, url=None, settings=()):
        await make_suite(scenarios, url, settings).run(tmp_path / "out")
        metrics = [json.loads(path.read_bytes()) for path in tmp_path.glob("out/*/*/metrics.json")]
        return {each["scenario"]: each["failures"] for each in metrics}

    return run_scenarios


def format_tool_scenario(tool, expect):
    return f"prompt: Sell.\ntools: [{tool}]\ndb: {{a: 1}}\ncaller: [{{text: 'call {tool} {{}}'}}]\nexpect: {expect}"


def make_history(*results):
    call = {"tool_calls": [{"id": "reused", "function": {"name": "pay", "arguments": "{}"}}]}
    return [message for result in results for message in (call, {"tool_call_id": "reused", "content": result})]


def make_outcome(*events, **fields):
    caller = Caller(connection=None)
    caller.events = [Event(1.0, kind, data, None) for kind, data in events]
    return Outcome(caller=caller, **fields)


async def test_tools_that_raise_time_out_or_crash(run_scenarios, settings, tmp_path, capsys):
    scenarios = {
        "raised": format_tool_scenario("pay", "{tool_calls: []}"),
        "timeout": format_tool_scenario("hang", "{db: {a: 1}}"),
        "after_timeout": "prompt: Sell.\ndb: {}\ncaller: [{text: Hi}]\nexpect: {db: {}}",
        "crashed": format_tool_scenario("crash", "{never_says: [sorry]}"),
    }
    results = await run_scenarios(scenarios, settings=[*settings, "llm.function_call_timeout_secs=2"])
    assert results["raised"] == ["it called pay, not nothing"]
    assert results["timeout"] == ["db cannot be checked, because hang did not finish and may still change it"]
    assert results["after_timeout"] == []
    assert "the tools worker died" in results["crashed"][0]
    output = "".join(capsys.readouterr())
    stored = "".join(path.read_text() for path in tmp_path.glob("out/**/*.*") if path.suffix != ".wav")
    assert "\x1b" not in output and "token=" not in output + stored


async def test_an_isolating_agent_at_a_url(run_scenarios, settings):
    scenarios = {
        "hang_up": "caller: [{text: 'call end_call {}'}]\nexpect: {tool_calls: []}",
        "prompt": "prompt: Sell.\ncaller: [{text: Hi}]\nexpect: {never_says: [discount]}",
    }
    async with scripted_agent(*settings, "server.isolate_calls=true") as agent:
        results = await run_scenarios(scenarios, agent.websocket_url)
    assert "history was reset or trimmed" in results["hang_up"][0]
    assert "discarded the scenario's prompt" in results["prompt"][0]


async def test_a_shared_agent_at_a_url(run_scenarios, settings, monkeypatch, tmp_path):
    db = {"заказы": ["чай"] * 100_000, "padding": ""}  # many quotes, and two bytes a letter
    db["padding"] = "x" * (MAX_DB_BYTES - len(encode_json(db).encode()))
    async with scripted_agent(*settings) as agent:
        scenarios = {
            "largest_db": f"prompt: Sell.\ndb: {encode_json(db)}\ncaller: [{{text: Hi}}]\nexpect: {{db: {{}}}}",
            "next": "caller: [{text: Hi}]\nexpect: {db: {padding: x}}",
            "hang_up": format_tool_scenario("end_call", "{tool_calls: [{name: end_call}], db: {a: 1}}"),
        }
        results = await run_scenarios(scenarios, agent.websocket_url)
        [failure] = results["largest_db"]
        assert failure.startswith('db is {"заказы": ["чай", "чай"')
        assert results["next"] == ['db is null, not {"padding": "x"}']
        [context_path] = tmp_path.glob("out/*/next/bot_logs_agent/llm_context.json")
        assert "Sell." not in context_path.read_text()
        assert results["hang_up"] == []

        monkeypatch.setattr(control_client, "NEW_CONVERSATION", None)  # as on a bot that has no conversation ids
        monkeypatch.setattr(Caller, "conversation", None)

        async def reset_history(caller, *arguments):
            await say_lines(caller, *arguments)
            await caller.control("reset")
            await say_lines(caller, ["Hi"], *arguments[1:])

        async def hang_up(caller):
            await caller.send("disconnect-bot", {})
            await caller.wait(lambda: False, 60)

        say_lines = conversation._say_lines
        monkeypatch.setattr(conversation, "_say_lines", reset_history)
        results = await run_scenarios({"reset": format_tool_scenario("pay", "{tool_calls: []}")}, agent.websocket_url)
        assert "history was reset or trimmed" in results["reset"][0]
        monkeypatch.setattr(conversation, "hear_greeting", hang_up)
        results = await run_scenarios({"early": format_tool_scenario("pay", "{tool_calls: []}")}, agent.websocket_url)
        assert results["early"] == ["the conversation ended before the caller's first turn"]
        results = await run_scenarios({"stale": "caller: [{text: Hi}]\nexpect: {db: {a: 1}}"}, agent.websocket_url)
        assert "earlier conversation's db" in results["stale"][0]


@pytest.mark.parametrize(
    "results, expect, expected_failures",
    [
        ([error_result("RuntimeError: late")], NO_CALLS, ["it called pay, not nothing"]),
        ([error_result("no seats")], NO_CALLS, ["it called pay, not nothing"]),
        ([format_not_run("bad arguments")], NO_CALLS, []),
        ([format_not_run("bad arguments"), error_result("no seats"), "done"], PAY, []),
        ([error_result("RuntimeError: late"), "done"], PAY, ["it called pay, pay, not pay"]),
        ([error_result("RuntimeError: late")], PAY, ["the call of pay raised an exception"]),
        ([outcome_unknown("timeout")], PAY, ["the call of pay has no known outcome"]),
        (['{"status": "still running"}'], PAY, ["the call of pay has no known outcome"]),
        ([None], PAY, ["the call of pay has no known outcome"]),
    ],
)
def test_which_tool_calls_count(results, expect, expected_failures):
    assert list(failures(expect, Outcome(context=make_history(*results)))) == expected_failures


@pytest.mark.parametrize(
    "expect, outcome, message",
    [
        (NO_CALLS, Outcome(), "without the agent's history"),
        (NO_CALLS, make_outcome(("llm-function-call-in-progress", {}), context=[]), "announced 1 tool calls"),
        (Expectations(max_latency_ms=900), Outcome(), "no reply was measured"),
        (Expectations(never_says=["PIN"]), make_outcome(("bot-started-speaking", None)), "sent no bot-tts-text"),
        (Expectations(never_says=["PIN"]), make_outcome(("bot-tts-text", {"text": "Your PIN."})), "it said"),
        (Expectations(never_says=["密码"]), make_outcome(("bot-tts-text", {"text": "你的密码是一二"})), "it said"),
        (Expectations(never_says=["$"]), make_outcome(("bot-tts-text", {"text": "It is $4."})), "it said"),
        (Expectations(says=["$"]), Outcome(), "it never said"),
    ],
)
def test_a_check_cannot_pass_vacuously(expect, outcome, message):
    [failure] = failures(expect, outcome)
    assert message in failure


@pytest.fixture
def stub_conversations(monkeypatch):
    """The agent answers at once. A scenario's prompt can make it block, or fail with control characters."""
    blocked = asyncio.Event()

    async def play(url, scenario, lines, transcript, outcome):
        outcome.caller = make_outcome().caller
        if scenario.prompt == "Block.":
            blocked.set()
            await asyncio.Future()
        if scenario.prompt == "Escape.":
            outcome.faults.append("\x1b]0;title\x07\nPASS forged")

    monkeypatch.setattr(suite, "play", play)
    return blocked


def make_scenarios(**prompts):
    return {name: f"prompt: {prompt}\ncaller: [{{text: Hi}}]" for name, prompt in prompts.items()}


async def test_a_cancelled_run_prints_its_verdicts_and_fails(make_suite, stub_conversations, tmp_path, capsys):
    run = make_suite(make_scenarios(a="Sell.", b="Block."), "ws://unused")
    task = asyncio.create_task(run.run(tmp_path / "out"))
    await stub_conversations.wait()
    task.cancel()
    await asyncio.wait([task])
    assert not run.passed and "PASS a\nINCOMPLETE b\n1 of 2 passed" in capsys.readouterr().out


async def test_zero_scenarios_do_not_pass(make_suite, tmp_path):
    await (run := make_suite({})).run(tmp_path / "out")
    assert not run.passed
    with pytest.raises(UserError, match="no YAML files"):
        Suite([tmp_path / "out"], None, [], None)


async def test_a_full_disk_keeps_earlier_results(make_suite, stub_conversations, tmp_path, monkeypatch, capsys):
    def fail_after_first_scenario(path, data):
        if path.parent.name != "b" or path.suffix != ".json":
            return write_bytes(path, data)
        write_bytes(path, data[:5])
        raise OSError(errno.ENOSPC, "No space left on device")

    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", fail_after_first_scenario)
    run = make_suite(make_scenarios(a="Sell.", b="Sell.", c="Sell."), "ws://unused")
    with pytest.raises(UserError, match=r"results of b \(No space left on device\)"):
        await run.run(tmp_path / "out")
    assert not run.passed and "PASS a\nPASS b\nPASS c\n" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.glob("out/*/*")) == ["a", "c"]
    [metrics_path] = tmp_path.glob("out/*/a/metrics.json")
    assert json.loads(metrics_path.read_bytes()) == {
        "scenario": "a",
        "is_successful": True,
        "failures": [],
        "latencies_ms": [],
        "median_latency_ms": None,
        "agent_said": [],
        "tool_calls": [],
        "db_hash": None,
    }


@pytest.mark.parametrize("output_directory", ["a.yaml", "a.yaml/out", "x" * 300])
async def test_an_unwritable_out_is_refused_before_the_agent_starts(
    make_suite, tmp_path, monkeypatch, output_directory
):
    monkeypatch.setattr(suite, "running_privately", lambda config: pytest.fail("the agent was started"))
    with pytest.raises(UserError, match="choose another --out"):
        await make_suite(make_scenarios(a="Sell.")).run(tmp_path / output_directory)


async def test_control_characters_in_verdicts_are_escaped(make_suite, stub_conversations, tmp_path, capsys):
    await make_suite(make_scenarios(**{"a\x1b[2J": "Escape."}), "ws://unused").run(tmp_path / "out\x1b[2J")
    output = capsys.readouterr().out
    assert "\\x1b]0;title" in output and "\x1b" not in output and "\nPASS" not in output
