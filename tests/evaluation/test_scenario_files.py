import json

import pytest

from rtvoice.errors import UserError
from rtvoice.evaluation.database import MAX_DB_BYTES
from rtvoice.evaluation.scenario import find_scenarios, load_scenario

CALLER = "caller: [{text: Hi}]\n"


def load_text(directory, text):
    (directory / "s.yaml").write_text(text, "utf-8")
    return load_scenario(directory / "s.yaml")


def load_database(directory, text):
    (directory / "db.json").write_text(text, "utf-8")
    return load_text(directory, f"{CALLER}db: db.json").db


@pytest.mark.parametrize(
    "text",
    "0042 42 yes no True off 1.10 1e3 .inf 12:30 0x1F 1_000 +15550100 2027-01-02 2027-01-02T19:00:00Z Why? =".split(),
)
def test_lines_and_phrases_keep_their_source_text(tmp_path, text):
    document = f"caller:\n- text: {text}\n- {{say: {text}}}\nexpect:\n  says: [{text}]\n  never_says:\n  - {text}"
    scenario = load_text(tmp_path, document)
    assert [line.input for line in scenario.caller] == [("text", text), ("say", text)]
    assert scenario.expect.says == scenario.expect.never_says == [text]


def test_databases_and_arguments_keep_their_types(tmp_path):
    values = "{n: 4, price: 1.10, paid: true, note: null, country: no, zip: 02134, time: 12:30, day: 2027-01-02}"
    expect = "expect: {db: {<<: *values}, tool_calls: [{name: book, arguments: *values}]}"
    scenario = load_text(tmp_path, f"{CALLER}db: &values {values}\n{expect}")
    expected = {"n": 4, "price": 1.1, "paid": True, "note": None}
    expected |= {"country": "no", "zip": "02134", "time": "12:30", "day": "2027-01-02"}
    for actual in (scenario.db, scenario.expect.db, scenario.expect.tool_calls[0].arguments):
        assert json.dumps(actual) == json.dumps(expected)


def test_nested_aliases_are_refused(tmp_path):
    levels = [f"  a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)]
    with pytest.raises(UserError, match=r"s\.yaml: .*aliases expanded"):
        load_text(tmp_path, "\n".join([f"{CALLER}db:\n  a0: &a0 [x]", *levels]))


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    db = f'{{"a": {"[" * depth}{"]" * depth}}}'
    with pytest.raises(UserError, match=r"s\.yaml: line 2: .*nesting"):
        load_text(tmp_path, f"{CALLER}db: {db}")
    with pytest.raises(UserError, match="deeper than the limit of 100"):
        load_database(tmp_path, db)


def test_a_database_at_the_depth_limit_is_read(tmp_path):
    db = f'{{"a": {"[" * 99}{"]" * 99}}}'
    assert load_database(tmp_path, db) == json.loads(db)


def test_a_database_is_measured_as_compact_utf8(tmp_path):
    db = {"a": "я" * ((MAX_DB_BYTES - len('{"a":""}')) // 2)}
    assert load_database(tmp_path, json.dumps(db, indent=4)) == db
    with pytest.raises(UserError, match="1,040,385 bytes of compact JSON, over the limit of 1,040,384; use db_path"):
        load_database(tmp_path, json.dumps({"a": db["a"] + "!"}))
    with pytest.raises(UserError, match="larger than the limit of 16 MiB"):
        load_database(tmp_path, " " * 2**24 + "{}")
    with pytest.raises(UserError, match="unpaired surrogate"):
        load_database(tmp_path, '{"a": "\\ud800"}')


def test_no_scenario_is_skipped_for_the_case_of_its_suffix(tmp_path):
    for name in ("a.yaml", "b.YAML", "c.Yml", "db.json"):
        (tmp_path / name).touch()
    assert list(find_scenarios([tmp_path])) == ["a", "b", "c"]
