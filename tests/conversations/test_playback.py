import random
from itertools import pairwise

import numpy as np
import pytest

from rtvoice import messages as m

STORY = "Well, there was a cat. It sat down. It got up. It ran off. It came back. It slept. It woke. The end."


def test_the_player_never_runs_dry_with_a_jittery_voice_and_a_stalled_recogniser(sim):
    chance = random.Random(0)
    sim.delays.update(tts=lambda: 0.04 + chance.uniform(0, 0.15), stt=0.5)
    sim.replies.append(STORY)
    sim.say("Tell me a story.")
    sim.wait(10)
    assert sim.heard() == STORY
    assert all(later.start == earlier.end for earlier, later in pairwise(sim.client.player.pieces))


def test_audio_is_paced_in_40_ms_frames_and_synthesis_keeps_near_it(sim):
    sim.replies.append(STORY)
    sim.type("Go")
    for _ in range(60):
        sim.wait(0.016)
        assert sim.client.player.plays_until - sim.clock.now <= 0.085
    assert {len(piece.pcm) for piece in sim.client.player.pieces} == {960}
    assert len(sim.asked(m.Synthesize)) <= 5


def test_a_new_client_hears_nothing_of_the_old_reply_and_keeps_its_history(sim):
    sim.cancel_delay = 5
    sim.replies.append(STORY)
    sim.type("Go")
    sim.wait_for_word("was")
    sim.call.end()
    sim.connect()
    sim.wait(3)
    assert sim.client.types() == ["bot-ready"] and not sim.client.player.pieces
    assert sim.history == [("user", "Go"), ("assistant", "Well, there was")]


def test_markup_and_thinking_are_neither_spoken_nor_kept(sim):
    sim.replies.append(["<thi", "nk>plan</think>", "*", "*Hi*", "* 😀"])
    sim.type("Go")
    sim.wait(1)
    assert sim.heard() == "Hi"
    assert sim.history[-1] == ("assistant", "Hi")


def test_a_failed_llm_is_reported_and_the_next_turn_works(sim):
    sim.replies.append(RuntimeError("no luck"))
    sim.say("Are you there?")
    sim.wait(4)
    assert sim.client.data("error") == [{"error": "llm: no luck", "fatal": False}]
    sim.say("Anyone home?")
    sim.wait(2)
    assert [text.split()[0] for _, text in sim.history] == ["Are", "Sorry,", "Anyone", "Fine."]


def test_a_replaced_recogniser_reads_the_turn_again(sim):
    sim.delays["stt"] = 0.5
    sim.say("Are you there?")
    sim.wait(0.3)
    sim.kill("stt")
    sim.wait(2)
    assert sim.history == [("user", "Are you there?"), ("assistant", "Fine.")]


def test_a_silent_caller_is_prompted_then_hears_the_whole_goodbye(simulate):
    sim = simulate("idle.timeout_secs=5", "idle.goodbye=Bye for now.")
    sim.wait(4.5)
    assert sim.heard() == ""
    sim.wait(10)
    assert sim.heard() == "Are you still there? Bye for now."
    assert 0 < sim.client.closed_at - sim.client.player.plays_until < 0.5
    assert not sim.asked(m.Generate)
    assert sim.history[-1] == ("assistant", sim.heard())


def test_a_caller_who_breaks_into_the_goodbye_stays_on_the_line(simulate):
    sim = simulate("idle.timeout_secs=5", "idle.prompts=0")
    sim.wait_for_word("hear")
    sim.say("I am still here.")
    sim.wait(5)
    assert sim.client.closed_at is None
    assert sim.heard().endswith("Fine.")


def test_the_watchdog_is_off_by_default_and_speaks_the_language(simulate):
    default, french = simulate(), simulate("language=fr", "idle.timeout_secs=1")
    default.wait(120)
    french.wait(2.5)
    assert (default.heard(), french.heard()) == ("", "Êtes-vous toujours là ?")


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
def test_any_rate_reaches_the_ring_with_its_pitch_and_duration(sim, rate, channels):
    tone = (8000 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)).astype(np.int16)
    for block in np.array_split(tone, 100):
        sim.call.receive_audio(np.repeat(block, channels).tobytes(), rate, channels)
        sim.clock.advance(0.02)
    ring = sim.rings[0]
    assert ring.end / 16000 == pytest.approx(2, abs=0.07)
    second = ring.read(8000, 24000)
    assert np.abs(np.fft.rfft(second)).argmax() == 440
    assert second.max() == pytest.approx(8000, rel=0.05)


@pytest.mark.parametrize("data, rate, channels", [(b"abc", 16000, 1), (b"ab", 16000, 2), (b"ab", 5, 1), (b"", 8000, 9)])
def test_bad_audio_is_refused_once_and_the_call_goes_on(sim, data, rate, channels):
    for _ in range(3):
        sim.call.receive_audio(data, rate, channels)
    sim.say("Are you there?")
    sim.wait(1)
    assert len(sim.client.data("error")) == 1
    assert sim.heard() == "Fine."
