"""NeMo Voice Agent's `turn_taking.type`, `end_of_turn` and `user_speech_timeout`."""

import pytest

from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.text.language import language_for
from rtvoice.text.patience import Patience

SMART_TURN = ["turn_taking.end_of_turn=smart_turn_v3", "vad.stop_secs=0.2", "turn_taking.user_speech_timeout=1.5"]
SPEECH_TIMEOUT = ["turn_taking.type=speech_timeout", "vad.stop_secs=0.4"]
VAD = ["turn_taking.end_of_turn=vad", "vad.stop_secs=0.9"]


@pytest.mark.parametrize("probability", [0.1, None], ids=["incomplete", "smart-turn-unavailable"])
def test_a_half_second_pause_stays_in_one_turn(simulate, probability):
    sim = simulate(*SMART_TURN)
    sim.opinion = probability
    sim.say("I want a coffee.")
    sim.wait(0.5)
    sim.say("With milk.")
    assert "bot-started-speaking" not in sim.client.types()
    sim.wait(3)
    assert sim.history == [("user", "I want a coffee. With milk."), ("assistant", "Fine.")]


@pytest.mark.parametrize(
    "settings, text, probability, expected_secs",
    [
        (SMART_TURN, "What is it?", 0.4, 1.7),
        (SMART_TURN, "What is it?", None, 1.7),
        ([*SMART_TURN, "vad.stop_secs=0.5"], "I want the", 0.6, 0.53),
        ([*SMART_TURN, "vad.stop_secs=0.5", "stt.ignore_eou_eob=true"], "Yes <EOU>", 0.6, 0.53),
        (SPEECH_TIMEOUT, "What is it? <EOU>", 0.99, 1.0),
        (["turn_taking.type=speech_timeout"], "What is it?", 0.99, 0.8),
        (VAD, "What is it?", 0.99, 0.9),
        ([*VAD, "turn_taking.user_speech_timeout=2"], "I want the", 0.01, 0.9),
        (["turn_taking.type=nemo", "turn_taking.enabled=false"], "What is it?", None, 1.2),
        ([*SMART_TURN, "turn_taking.end_of_turn=null", "vad.stop_secs=1.7"], "What is it?", None, 0.36),
        (["turn_taking.enabled=false", "vad.stop_secs=1"], "What is it?", None, 1.0),
    ],
)
def test_the_endpointing_delay(simulate, settings, text, probability, expected_secs):
    sim = simulate(*settings)
    sim.opinion = probability
    voice_end = sim.say(text)
    sim.wait(3)
    assert sim.client.player.first_audible(voice_end) - voice_end == pytest.approx(expected_secs, abs=0.06)


@pytest.mark.parametrize("settings", [SMART_TURN, VAD])
def test_an_end_of_utterance_mark_commits_at_once(simulate, settings):
    sim = simulate(*settings)
    voice_end = sim.say("I want the <EOU>")
    sim.wait(3)
    assert sim.client.player.first_audible(voice_end) - voice_end < 0.35


def test_smart_turn_runs_after_stop_secs_of_silence(simulate):
    sim = simulate(*SMART_TURN, "vad.stop_secs=0.6")
    voice_end = sim.say("What is it?")
    sim.wait_until(lambda: sim.asked(m.JudgeTurn))
    assert sim.clock.now - voice_end == pytest.approx(0.6, abs=0.06)


def test_the_turn_ends_when_the_client_stops_sending_audio(simulate):
    sim = simulate(*SMART_TURN)
    sim.say("What is it?")
    sim.sending_audio = False
    sim.wait(4)
    assert sim.heard() == "Fine."


def test_speech_timeout_neither_filters_backchannels_nor_runs_smart_turn(simulate):
    sim = simulate(*SPEECH_TIMEOUT)
    sim.replies.append("One two three four five six seven eight nine ten.")
    sim.say("Count.")
    sim.wait_for_word("four")
    sim.say("okay")
    sim.wait(4)
    assert ("user", "okay") in sim.history and "ten." not in sim.heard()
    assert not sim.asked(m.JudgeTurn)


def test_settings_that_the_mode_ignores_are_named(caplog):
    load_config("default", [*SPEECH_TIMEOUT, "turn_taking.enabled=false", "turn_taking.max_buffer_size=3"])
    load_config("default", ["turn_taking.user_speech_timeout=1"])
    assert [message.split(": ")[-1] for message in caplog.messages] == [
        "turn_taking.max_buffer_size, turn_taking.enabled",
        "turn_taking.user_speech_timeout",
    ]


def test_the_adaptive_delay_handles_very_long_text():
    policy = Patience(language_for("en"))
    assert policy.wait_secs("Yes.", "x" * 1_000_000 + ". Is that all?") == policy.wait_secs("Yes.", "Is that all?")
