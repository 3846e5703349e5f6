import pytest

from rtvoice.errors import UserError
from rtvoice.messages import Chat
from rtvoice.workers.llm.window import Window
from tests.support.strict import check_history

SYSTEM = {"role": "system", "content": "s" * 100}


def size(chat):
    return sum(len(message["content"]) for message in chat.messages)


def tool_turn(number):
    call = {"id": str(number), "function": {"name": "f", "arguments": "{}"}}
    return [
        {"role": "user", "content": "u" * 10},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": str(number), "content": "t" * 40},
        {"role": "assistant", "content": "a" * 10},
    ]


def test_old_turns_go_whole_and_only_in_spare_time():
    window, messages, trims = Window(size, 1000, 100), [SYSTEM], 0
    for number in range(100):
        start = max(window.start, 1)
        window.fit(Chat(messages + tool_turn(number)[:3]), spare_time=False)
        assert window.start == start
        messages = messages + tool_turn(number)
        kept = window.fit(Chat(messages), spare_time=True)
        check_history(kept.messages)
        assert size(kept) <= 900 and kept.messages[0] == SYSTEM and kept.messages[-4:] == messages[-4:]
        trims += window.start > start
    assert 5 < trims < 25


def test_a_reset_opens_the_window_again():
    window, turns = Window(size, 1000, 100), [message for number in range(30) for message in tool_turn(number)]
    assert size(window.fit(Chat([SYSTEM, *turns]), spare_time=False)) <= 900
    fresh = Chat([SYSTEM, *turns[:8]], conversation=1)
    assert window.fit(fresh, spare_time=False) == fresh


def test_a_prompt_that_cannot_fit_is_an_error():
    with pytest.raises(UserError, match=r"110 tokens.*llm\.context_size"):
        Window(size, 150, 100).fit(Chat([SYSTEM, tool_turn(0)[0]]), spare_time=False)
