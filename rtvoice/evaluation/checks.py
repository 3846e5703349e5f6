"""Compares what came of a scenario with what was expected."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterator
from typing import Any

from rtvoice.evaluation.conversation import Outcome
from rtvoice.evaluation.scenario import Expectations, ExpectedCall
from rtvoice.evaluation.tool_calls import RecordedCall, Status, extract_tool_calls
from rtvoice.text.language import plain_words

_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")  # prefixes of Unicode names


def failures(expect: Expectations, outcome: Outcome) -> Iterator[str]:
    """An expectation whose evidence is missing fails."""
    yield from outcome.faults
    calls = extract_tool_calls(outcome.context or [])
    if expect.needs_agent_state and len(calls) < outcome.announced_call_count:
        yield f"the agent announced {outcome.announced_call_count} tool calls, but its history has {len(calls)}"
    if expect.tool_calls is not None and outcome.context is None:
        yield "tool_calls cannot be checked without the agent's history"
    elif expect.tool_calls is not None:
        yield from _check_calls(expect.tool_calls, calls)
    if expect.db is not None:
        for name in dict.fromkeys(call.name for call in calls if call.status is Status.UNKNOWN):
            yield f"db cannot be checked, because {name} did not finish and may still change it"
        yield from _differences(expect.db, outcome.summary.get("db"), "db")
    yield from _check_phrases(expect, outcome.said)
    if expect.max_latency_ms and not outcome.latencies_secs:
        yield "max_latency_ms cannot be checked, because no reply was measured"
    elif expect.max_latency_ms and (worst := max(outcome.latencies_secs) * 1000) > expect.max_latency_ms:
        yield f"a reply took {worst:.0f} ms, and {expect.max_latency_ms} are allowed"


def _check_calls(expected: list[ExpectedCall], calls: list[RecordedCall]) -> Iterator[str]:
    """Tools that `expected` does not name may be called freely. If it is empty, no tool may have started."""
    names = [call.name for call in expected]
    made = [call for call in calls if (call.name in names and call.may_have_succeeded if names else call.status)]
    if [call.name for call in made] != names:
        yield f"it called {', '.join(call.name for call in made) or 'nothing'}, not {', '.join(names) or 'nothing'}"
        return
    for expected_call, call in zip(expected, made, strict=True):
        if call.status and call.status is not Status.SUCCEEDED:
            yield f"the call of {call.name} {call.status.value}"
        if expected_call.arguments:
            yield from _differences(expected_call.arguments, call.arguments, call.name)


def _check_phrases(expect: Expectations, replies: list[str]) -> Iterator[str]:
    text = " ".join(replies)
    normalized_text = _normalize_words(text)

    def was_said(phrase: str) -> bool:
        return _normalize_words(phrase) in normalized_text if plain_words(phrase) else phrase in text

    yield from (f"it never said {phrase!r}" for phrase in expect.says if not was_said(phrase))
    yield from (f"it said {phrase!r}" for phrase in expect.never_says if was_said(phrase))
    if expect.never_says and not any(replies):
        yield "never_says cannot be checked, because the agent sent no bot-tts-text"


def _differences(expected: Any, found: Any, place: str) -> Iterator[str]:
    """An object may have more keys than expected. Text may differ in case and in the space around it."""
    if isinstance(expected, dict) and isinstance(found, dict) and (expected or not found):
        for key, value in expected.items():
            yield from _differences(value, found.get(str(key)), f"{place}.{key}")
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from _differences(*pair, f"{place}[{index}]")
    elif _scalar(expected) != _scalar(found):
        shown = [json.dumps(value, ensure_ascii=False)[:200] for value in (found, expected)]
        yield f"{place} is {shown[0]}, not {shown[1]}"


def _scalar(value: Any) -> Any:
    """Models write a number as 4, 4.0 or "4"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if value is None else str(value).strip().casefold()


def _normalize_words(text: str) -> str:
    """With a space around each word. In a script that has no spaces, each character is a word."""
    words = " ".join(plain_words(text))
    spaced = (f" {c} " if unicodedata.name(c, "").startswith(_UNSPACED_SCRIPTS) else c for c in words)
    return f" {' '.join(''.join(spaced).split())} "
