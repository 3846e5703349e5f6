import base64

import pytest

from rtvoice import messages as m


def test_the_events_of_a_turn_come_in_the_references_order(sim):
    sim.replies.append("Sure, it is noon. Bye.")
    sim.say("What time is it?")
    sim.wait(3)
    order = list(dict.fromkeys(sim.client.types()))
    expected = ["user-started-speaking", "user-transcription", "user-stopped-speaking", "user-llm-text"]
    expected += ["bot-llm-started", "bot-llm-text", "bot-started-speaking", "bot-tts-text", "bot-stopped-speaking"]
    assert [kind for kind in order if kind in expected] == expected
    assert order[-1] == sim.client.types()[-1] == "bot-stopped-speaking"
    assert "".join(data["text"] for data in sim.client.data("bot-tts-text")) == " Sure, it is noon. Bye."
    assert [data["text"] for data in sim.client.data("bot-transcription")] == ["Sure, it is noon.", "Bye."]
    assert [data["text"] for data in sim.client.data("user-transcription") if data["final"]] == ["What time is it?"]
    tokens = [data["tokens"] for data in sim.client.data("metrics") if "tokens" in data]
    assert tokens == [[{"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}]]


def test_the_reported_stages_add_up_to_the_latency(sim):
    end = sim.say("What time is it?")
    sim.wait(2)
    (stages,) = [data["processing"] for data in sim.client.data("metrics") if "processing" in data]
    assert sum(stage["value"] for stage in stages) == pytest.approx(
        sim.client.player.first_audible(end) - end, abs=0.04
    )


@pytest.mark.parametrize(
    "offered, agreed, refused, progress",
    [("2.7.0", "2.1.0", False, True), ("1.1.0", "1.1.0", False, False), ("3.0.0", "2.1.0", True, True)],
)
def test_the_handshake(sim, offered, agreed, refused, progress):
    sim.client.messages.clear()
    sim.send("client-ready", {"version": offered})
    assert sim.client.types() == ["error-response"] * refused + ["bot-ready"]
    assert (sim.client.messages[-1]["id"], sim.client.messages[-1]["data"]["version"]) == ("1", agreed)
    sim.replies.append("Two words.")
    sim.type("Hi")
    sim.wait(1)
    statuses = [data["spoken_status"] for data in sim.client.data("bot-output")]
    assert statuses == ["new", *["in-progress"] * progress, "completed"]


def test_talk_first_greets_once_on_each_connection(simulate):
    sim = simulate("server.talk_first=true")
    sim.wait(1)
    sim.send("client-ready", {"version": "2.1.0"})
    sim.wait(1)
    assert sim.heard() == "Fine."
    assert not sim.client.data("user-llm-text")
    sim.call.end()
    sim.connect()
    sim.wait(1)
    assert sim.heard() == "Fine."


def test_reset_in_mid_reply_leaves_only_the_prompt(sim):
    sim.replies.append("One two three four five six.")
    sim.type("Count")
    sim.wait_for_word("two")
    sim.send("client-message", {"t": "reset"})
    sim.wait(2)
    assert sim.client.data("server-response") == [{"t": "reset", "d": True}]
    assert (sim.history, sim.heard()) == ([], "One two")


def test_text_that_asks_for_no_answer_waits_behind_the_reply(sim):
    sim.type("First")
    sim.type("A note.", run_immediately=False)
    sim.wait(2)
    assert sim.history == [("user", "First"), ("assistant", "Fine."), ("user", "A note.")]


def test_text_can_be_answered_without_audio(sim):
    sim.type("Hi", audio_response=False)
    sim.wait(1)
    assert not sim.asked(m.Synthesize) and not sim.client.player.pieces
    assert sim.client.data("bot-transcription") == [{"text": "Fine."}]
    assert sim.history == [("user", "Hi"), ("assistant", "Fine.")]


def test_audio_can_come_as_a_message(sim):
    audio = base64.b64encode(b"\1\0" * 320).decode()
    sim.send("raw-audio-batch", {"base64AudioBatch": [audio, audio], "sampleRate": 16000, "numChannels": 1})
    assert sim.rings[0].read(0, sim.rings[0].end).tolist() == [1] * 640


def test_disconnect_bot_closes_the_call(sim):
    sim.send("disconnect-bot", {})
    assert sim.client.closed_at


@pytest.mark.parametrize(
    "kind, data, cause",
    [
        ("append-to-context", {}, "append-to-context"),
        ("client-message", {"t": "fly"}, "unknown message type: fly"),
        ("client-message", None, "bad data"),
        ("send-text", {"content": 5}, "content"),
        ("send-text", {"content": " "}, "no content"),
    ],
)
def test_a_bad_request_is_refused_by_its_id(sim, kind, data, cause):
    sim.send(kind, data)
    answer = sim.client.messages[-1]
    assert (answer["type"], answer["id"]) == ("error-response", "1")
    assert cause in answer["data"]["error"]


@pytest.mark.parametrize(
    "text, errors",
    [("{", 1), ("[]", 1), ('{"label": "rtvi-ai"}', 1), ('{"a":' * 50000, 1), ('{"label": "x"}', 0)],
    ids=["broken", "list", "no type", "deep", "other label"],
)
def test_a_bad_envelope_is_not_fatal(sim, text, errors):
    sim.call.receive_message(text)
    assert [data["fatal"] for data in sim.client.data("error")] == [False] * errors
