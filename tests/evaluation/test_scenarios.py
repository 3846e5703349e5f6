import json
from pathlib import Path

import pytest
import soundfile

from perf.common.scripted_llm import scripted_llm
from rtvoice.errors import UserError
from rtvoice.evaluation.checks import failures
from rtvoice.evaluation.conversation import Outcome
from rtvoice.evaluation.scenario import load_scenario
from rtvoice.tools.results import outcome_unknown
from rtvoice.workers.tools.database import hash_database
from tests.support.processes import rtvoice, scripted, started

EXAMPLES = Path(__file__).parents[2] / "examples"
RESTAURANT = EXAMPLES / "restaurant/scenarios"


def call(name, **arguments):
    return [{"tool_calls": [{"index": 0, "id": "a", "function": {"name": name, "arguments": json.dumps(arguments)}}]}]


def evaluate(out, *arguments):
    done = rtvoice("eval", *map(str, arguments), f"--out={out}")
    return done, {path.parent.name: json.loads(path.read_bytes()) for path in out.glob("*/*/metrics.json")}


def with_llm(llm):
    return [f"--set={each}" for each in ("llm.type=vllm", f"llm.base_url={llm.url}", "turn_taking.smart_turn=null")]


def test_a_right_agent_passes_and_leaves_its_results(tmp_path):
    with scripted_llm() as llm:
        llm.replies.extend([["Hi."], call("book_table", people=4, time="7 pm"), ["It is booked."]])
        llm.replies.extend([call("get_opening_hours", day="saturday"), ["Until midnight."]])
        scenarios = [RESTAURANT / "booking.yaml", RESTAURANT / "hours.yaml"]
        done, metrics = evaluate(tmp_path, *scenarios, *with_llm(llm), "--set=llm.max_drafts=0")
    assert done.returncode == 0 and "2 of 2 passed" in done.stdout, done.stdout + done.stderr
    assert metrics["booking"]["is_successful"] and len(metrics["booking"]["latencies_ms"]) == 1
    [folder] = tmp_path.glob("*/booking")
    db = {"bookings": [{"people": 2, "time": "6 pm"}, {"people": 4, "time": "7 pm"}]}
    assert (folder / "final_scenario_db_hash.txt").read_text().strip() == hash_database(db)
    context = json.loads((folder / "bot_logs_agent/llm_context.json").read_bytes())
    assert [message["role"] for message in context] == ["system", "user", "assistant", "tool", "assistant"]
    assert "table" in context[1]["content"] and "bot: It is booked." in (folder / "bridge_log.txt").read_text()
    agent, caller = (abs(soundfile.read(folder / "conversation_stereo.wav")[0]).T > 0.02).tolist()
    assert len(caller) - caller[::-1].index(True) < agent.index(True)


def test_a_wrong_agent_fails_every_shipped_scenario(tmp_path):
    with scripted_llm("Until noon.") as llm:
        llm.replies.extend([["Hi."], call("book_table", people=5, time="7 pm")])
        settings = [
            f"--config={RESTAURANT.parent}/agent.yaml",
            "--set=server.evaluation=true",
            "--set=llm.max_drafts=0",
        ]
        with started(*settings, *with_llm(llm)) as agent:
            scenarios = [RESTAURANT / "booking.yaml", RESTAURANT / "hours.yaml", EXAMPLES / "scenarios"]
            done, metrics = evaluate(tmp_path, *scenarios, f"--url={agent.url}")
    assert done.returncode == 1 and "0 of 3 passed" in done.stdout, done.stdout + done.stderr
    assert metrics["booking"]["failures"] == ["book_table.people is 5, not 4", "db.bookings[1].people is 5, not 4"]
    assert metrics["hours"]["failures"] == ["it called nothing, not get_opening_hours", "it never said 'midnight'"]
    assert metrics["capital"]["failures"][:2] == ["it never said 'Paris'", "it never said 'Madrid'"]


def test_a_second_bot_plays_the_caller(tmp_path):
    farewell = "Thank you for calling and have a good morning."  # a shorter one is at times misheard
    with scripted_llm("What time do you open tomorrow?") as user, scripted_llm(farewell) as agent:
        (tmp_path / "user.yaml").write_text(
            f"llm: {{type: vllm, base_url: '{user.url}'}}\n"
            "tts: {model: en_US-john-medium}\nturn_taking: {enabled: false}"
        )
        (tmp_path / "s.yaml").write_text(
            "caller: {persona: Be curious., config: user.yaml, turns: 1}\nexpect: {says: [morning]}"
        )
        done, metrics = evaluate(tmp_path / "out", tmp_path / "s.yaml", *with_llm(agent))
    assert done.returncode == 0 and len(metrics["s"]["latencies_ms"]) == 1, done.stdout + done.stderr
    assert user.requests[-1]["messages"][0]["content"] == "Be curious."
    assert any("morning" in each["content"] for each in user.requests[-1]["messages"] if each["role"] == "user")
    assert "tomorrow" in agent.requests[-1]["messages"][-1]["content"]


def test_an_agent_without_the_control_plane_is_judged_by_its_words_alone(tmp_path):
    (tmp_path / "words.yaml").write_text("caller: [{text: say hello there}]\nexpect: {says: [hello]}")
    (tmp_path / "tools.yaml").write_text("caller: [{text: say hello}]\nexpect: {tool_calls: []}")
    with started(*scripted()) as agent:
        _, metrics = evaluate(tmp_path / "out", tmp_path, f"--url={agent.url}")
    assert metrics["words"]["is_successful"]
    assert "server.evaluation=true" in metrics["tools"]["failures"][0]


def test_a_config_that_isolates_calls_keeps_the_scenario_that_was_set_up(tmp_path):
    (tmp_path / "agent.yaml").write_text("server: {isolate_calls: true}")
    (tmp_path / "s.yaml").write_text(
        "agent: agent.yaml\nprompt: Sell.\ndb: {items: [tea]}\ncaller: [{text: Hi}]\nexpect: {db: {items: [tea]}}"
    )
    done, _ = evaluate(tmp_path / "out", tmp_path / "s.yaml", *scripted())
    assert done.returncode == 0, done.stdout + done.stderr
    [context] = tmp_path.glob("out/*/s/bot_logs_agent/llm_context.json")
    assert json.loads(context.read_bytes())[0]["content"].startswith("Sell.")


def test_hanging_up_without_a_word_fails(tmp_path):
    (tmp_path / "s.yaml").write_text("caller: [{text: 'call end_call {}'}]")
    settings = scripted("tools.functions=[end_call]", "llm.options.reply=''")
    _, metrics = evaluate(tmp_path / "out", tmp_path / "s.yaml", *settings)
    assert metrics["s"]["failures"] == ["the agent hung up without answering line 1"]


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
        return load_scenario(tmp_path / "s.yaml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(load, tmp_path, encoding):
    (tmp_path / "db.json").write_text('{"day": "é"}', encoding)
    text = "db: db.json\r\ncaller:\r\n- say: yes\r\n- say: 42\r\nexpect: {says: [no, 7:30], db: {day: 2027-01-02}}\r\n"
    scenario = load(text, encoding)
    assert [line.input for line in scenario.caller] == [("say", "yes"), ("say", "42")]
    assert (scenario.db, scenario.expect.says, scenario.expect.db) == (
        {"day": "é"},
        ["no", "7:30"],
        {"day": "2027-01-02"},
    )


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "Expected `object`"),
        ("caller: []", "length >= 1"),
        ("caller: [{say: a, text: b}]", "one of say, text and audio"),
        ("caller: [{say: a}]\nexpect: {sais: [a]}", "unknown field `sais`"),
        ("caller: [{say: a}]\ntools: [a]", "give a prompt too"),
        ("caller: [{say: a}]\ndb: lost.json", "lost.json"),
        ("caller: [{say: a}]\ndb: s.yaml", "db: .*s.yaml is not a JSON object"),
        ("caller: [{say: a}]\ncaller: [{say: b}]", "duplicate key"),
    ],
)
def test_a_faulty_scenario_is_named(load, text, message):
    with pytest.raises(UserError, match=f"s.yaml: .*{message}"):
        load(text)


def test_checks(load):
    def made(name, result):
        calls = [{"id": result, "function": {"name": name, "arguments": '{"n": 4.0}'}}]
        return [{"tool_calls": calls}, {"tool_call_id": result, "content": result}]

    def check(expect, **outcome):
        return list(failures(load(f"caller: [{{say: a}}]\nexpect: {expect}").expect, Outcome(**outcome)))

    once = "{tool_calls: [{name: book, arguments: {n: 4}}]}"
    assert check(once, context=made("look", "1") + made("book", '{"error": "no"}') + made("book", "2")) == []
    assert check(once, context=made("book", "1") + made("book", "2")) == ["it called book, book, not book"]
    assert check("{tool_calls: []}", context=made("look", "1")) == ["it called look, not nothing"]
    assert check("{db: {orders: {}}}", summary={"db": {"orders": {"1": 2}}}) == ['db.orders is {"1": 2}, not {}']
    assert check("{tool_calls: []}", context=made("pay", outcome_unknown("late"))) == ["it called pay, not nothing"]
    assert check("{db: {}}", summary={"db": {"a": 1}}) == ['db is {"a": 1}, not {}']
    assert check("{db: {paid: true}}", summary={"db": None}) == ['db is null, not {"paid": true}']
    assert check("{max_latency_ms: 900}", latencies_secs=[0.2, 1]) == ["a reply took 1000 ms, and 900 are allowed"]


def test_ignored_settings_are_named_once_for_all_scenarios(tmp_path):
    (config := tmp_path / "agent.yaml").write_text("inspector: {enabled: true}\nstt: {buffer_size: 8}")
    scenarios = [tmp_path / f"{name}.yaml" for name in "ab"]
    for path in scenarios:
        path.write_text("caller: [{text: Hi}]")
    done, _ = evaluate(config / "out", *scenarios, f"--config={config}")  # it stops before the agent starts
    assert "choose another --out" in done.stderr
    assert (done.stderr.count("inspector.enabled"), done.stderr.count("stt.buffer_size")) == (1, 1)
