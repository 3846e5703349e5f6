from typing import Any

import pytest
from msgspec import Struct

from rtvoice.config.yaml_reader import YamlOptions, parse_yaml, read_yaml
from rtvoice.errors import UserError


class Record(Struct):
    text: str | None = None
    texts: list[str] = []
    count: int = 0
    flag: bool = False
    index_or_name: int | str = 0
    labels: dict[str, str] = {}
    untyped: Any = None


def make_alias_chain(first, template):
    lines = [f"a{level}: &a{level} {template.format(', '.join([f'*a{level - 1}'] * 9))}" for level in range(1, 12)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize("text", ["no", "Yes", "true", "0042", "1.10", "7:30", "1e3", "0x1F", "+49", "2027-01-08", "="])
def test_a_scalar_keeps_its_source_text_where_a_string_is_expected(text):
    source = f"text: {text}\ntexts:\n- {text}\nlabels:\n  {text}: {text}"
    assert parse_yaml(source, Record) == {"text": text, "texts": [text], "labels": {text: text}}


def test_other_scalars_have_the_expected_type():
    data = parse_yaml("{text: null, count: 010, flag: yes, index_or_name: 3}", Record)
    assert data == {"text": None, "count": 10, "flag": True, "index_or_name": 3}
    assert parse_yaml("index_or_name: no", Record) == {"index_or_name": "no"}


@pytest.mark.parametrize("is_bool, expected", [(True, False), (False, "no")])
def test_untyped_scalars(is_bool, expected):
    source = "[no, true, 5, 0, 1e-3, 0042, 7:30, 2027-01-08, '5', +15551234567]"
    data = parse_yaml(source, options=YamlOptions(untyped_yes_no_is_bool=is_bool))
    assert data == [expected, True, 5, 0, 0.001, "0042", "7:30", "2027-01-08", "5", "+15551234567"]


def test_untyped_keys_are_integers_or_strings():
    assert parse_yaml("{5: a, on: b, null: c, 1.10: d}") == {5: "a", "on": "b", "null": "c", "1.10": "d"}


def test_an_alias_is_typed_at_each_use_and_explicit_keys_override_merged_keys():
    data = parse_yaml("count: &n 12\ntext: *n\nuntyped: &m {a: 1, b: 2}\nlabels: {b: 3, <<: [*m, {a: 4}]}", Record)
    assert data == {"count": 12, "text": "12", "untyped": {"a": 1, "b": 2}, "labels": {"a": "1", "b": "3"}}


@pytest.mark.parametrize(
    "source, message",
    [
        (make_alias_chain("[x]", "[{}]"), "aliases expanded.*10,000 nodes"),
        (make_alias_chain("{x: 1}", "{{<<: [{}]}}"), "aliases expanded"),
        (f"- &a {'x' * 100_000}\n" + "- *a\n" * 20, "1,048,576 characters"),
        ("[" * 33, "deeper than the limit of 32"),
        ("[" * 200_000, "nesting"),
        ("- &a0 []\n" + "".join(f"- &a{level + 1} [*a{level}]\n" for level in range(40)), "deeper"),
        ("#" * (2**20 + 1), "larger than the limit"),
        ("a: &a [*a]", "recursive"),
        ("a: 1\na: 2", "line 2: found duplicate key a"),
        ("a: {{name}}", "key must be a scalar"),
        ("a: !!python/object/apply:os.getcwd []", "tag .* is not supported"),
        ("a: !secret x", "tags are not supported"),
        ("a: !!bool maybe", "not a valid bool"),
        ("a: {<<: 1}", "merge key"),
        ("a: \0", "not UTF-8 or UTF-16"),
    ],
    ids=lambda value: value[:24].encode("unicode_escape").decode(),
)
def test_invalid_yaml_raises_a_one_line_error_with_the_path(source, message, tmp_path):
    (path := tmp_path / "input.yaml").write_text(source)
    with pytest.raises(UserError, match=rf"input\.yaml: .*{message}") as error:
        read_yaml(path)
    assert "\n" not in str(error.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"missing\.yaml: cannot read"):
        read_yaml(tmp_path / "missing.yaml")
