"""The rules by which strict LLM servers refuse a request."""

import json


def check_history(messages):
    assert messages[0]["role"] == "system"
    previous, unanswered, ids = "system", [], set()
    for message in messages[1:]:
        role = message["role"]
        if role == "tool":
            assert unanswered and message["tool_call_id"] == unanswered.pop(0), "a result without its call"
        else:
            assert not unanswered, "a call without its result"
            assert role != previous, f"two {role} messages in a row"
            assert previous != "system" or role == "user", "the user must speak first"
            assert message["content"] or message.get("tool_calls"), "an empty message"
        for call in message.get("tool_calls", ()):
            assert call["id"] not in ids and isinstance(json.loads(call["function"]["arguments"]), dict)
            ids.add(call["id"])
            unanswered.append(call["id"])
        previous = role
    assert not unanswered, "a call without its result"
