import pytest

from rtvoice import messages as m


@pytest.fixture
def sim(simulate):
    return simulate("diar.enabled=true")


def take_turn(sim, text, speaker):
    sim.speaker = speaker
    ended = sim.say(text)
    sim.wait(3)
    return sim.client.player.first_audible(ended) - ended


def user_messages(sim):
    return [text for role, text in sim.history if role == "user"]


def test_turns_are_tagged_for_the_model_and_the_client(sim):
    take_turn(sim, "My name is Ada Byron.", 0)
    take_turn(sim, "And what is my name?", 1)
    tagged = ["<speaker_0> My name is Ada Byron.", "<speaker_1> And what is my name?"]
    assert user_messages(sim) == tagged
    assert sim.prompts[-1].messages[-1]["content"] == tagged[1]
    assert [each["text"] for each in sim.client.data("user-transcription") if each["final"]] == tagged


def test_a_slow_diarizer_delays_no_reply_and_history_is_tagged_later(sim, simulate):
    sim.delays["diar"] = 2
    assert take_turn(sim, "What time is it?", 1) == take_turn(simulate(), "What time is it?", 1)
    assert sim.prompts[0].messages[-1]["content"] == "What time is it?"
    assert user_messages(sim) == ["<speaker_1> What time is it?"]


def test_a_late_change_of_mind_corrects_history(sim):
    sim.say("Tell me what the time is")
    sim.delays["diar"], sim.speaker = 1, 2
    take_turn(sim, "now?", 2)
    assert sim.prompts[0].messages[-1]["content"].startswith("<speaker_0>")
    assert user_messages(sim) == ["<speaker_2> Tell me what the time is now?"]


def test_too_little_to_tell_is_the_last_speaker(sim):
    take_turn(sim, "Is it far from here?", 1)
    take_turn(sim, "Why?", None)
    assert user_messages(sim)[-1] == "<speaker_1> Why?"


def test_a_backchannel_is_not_diarized(sim):
    sim.replies.append("one two three four five six seven eight nine ten.")
    sim.type("Count.")
    sim.wait_for_word("three")
    sim.say("mm-hmm")
    sim.wait(4)
    assert sim.asked(m.Diarize) == []


def test_reset_and_a_new_call_forget_the_speakers(sim):
    take_turn(sim, "Is it far?", 0)
    take_turn(sim, "Is it near?", 0)
    assert len({request.epoch for request in sim.asked(m.Diarize)}) == 1
    sim.send("client-message", {"t": "reset"})
    take_turn(sim, "Is it far?", 0)
    sim.call.end()
    sim.connect()
    take_turn(sim, "Is it far?", 0)
    assert len({request.epoch for request in sim.asked(m.Diarize)}) == 3


def test_losing_the_diarizer_loses_only_the_tag(sim):
    sim.delays["diar"] = 100
    sim.say("Is it")
    sim.kill("diar")
    take_turn(sim, "far?", 0)
    assert sim.history == [("user", "Is it far?"), ("assistant", "Fine.")]
