from itertools import pairwise

import numpy as np
import pytest

from rtvoice import messages as m

COUNT = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen."


def counting(sim, until="five", reply=COUNT):
    sim.replies.append(reply)
    sim.say("Can you count?")
    sim.wait_for_word(until)
    return sim


def once(text):
    """A resumed reply may say the broken word again."""
    return " ".join(dict.fromkeys(text.split()))


@pytest.mark.parametrize("words", ["uh-huh", "Yeah, okay.", "Mm-hmm.", "I see."])
def test_a_backchannel_pauses_the_reply_and_loses_no_word(sim, words):
    counting(sim).say(words)
    sim.wait(6)
    assert once(sim.heard()) == COUNT
    assert sim.history == [("user", "Can you count?"), ("assistant", COUNT)]
    assert sim.client.types().count("bot-started-speaking") == sim.client.types().count("user-started-speaking") == 1


def test_a_reply_stays_paused_until_the_second_interim_transcript(sim):
    sim.delays["stt"] = 0.12
    sim.replies.append("one two three four five six seven eight nine ten.")
    sim.type("Count.")
    sim.wait_for_word("three")
    began = sim.clock.now
    sim.noise(0.6)  # too little to recognise
    sim.say("wait a moment please", word_secs=0.2)
    assert not sim.client.player.audible(began + 0.2)


def test_a_pause_and_its_resumption_make_no_click(sim):
    counting(sim).say("okay")
    sim.wait(2)
    audio = sim.client.player.recording(0).astype(int)
    assert (audio[np.flatnonzero(audio)[0] :] == 0).any(), "it paused"
    sounding = audio[np.flatnonzero(audio)[0] : np.flatnonzero(audio)[-1]]
    pieces = sim.client.player.pieces
    edges = [(a.pcm[-1], b.pcm[0]) for a, b in pairwise(pieces) if b.start - a.end > 0.001]
    assert edges == [(0, 0)]
    assert np.percentile(np.abs(np.diff(sounding)), 99.9) < 10


def test_real_words_stop_it_and_history_holds_what_was_heard(sim):
    counting(sim).say("Yeah, wait.")
    sim.wait(3)
    *heard, last = sim.heard().split()
    assert (heard[-1], last) == ("five", "Fine.")
    assert sim.history[1:] == [("assistant", " ".join(heard)), ("user", "Yeah, wait."), ("assistant", "Fine.")]
    assert "bot-interrupted" in sim.client.types()


def test_stop_alone_gets_silence(sim):
    counting(sim).say("Stop!")
    sim.wait(4)
    assert sim.heard().endswith("five")
    assert sim.history[-1] == ("user", "Stop!")


def test_a_player_that_never_flushes_is_quiet_within_200_ms(sim):
    counting(sim, reply=f"{COUNT} {COUNT} {COUNT} {COUNT}")
    start = sim.clock.now
    sim.say("Hold on a moment please")
    assert sim.client.player.plays_until - start < 0.2


def test_yeah_to_a_silent_bot_is_a_turn(sim):
    sim.say("Yeah.")
    sim.wait(2)
    assert sim.history == [("user", "Yeah."), ("assistant", "Fine.")]


def test_yes_over_the_end_of_a_question_is_an_answer(sim):
    counting(sim, "for", "I found a table. Shall I book it for you now?").say("Yes.")
    sim.wait(3)
    assert sim.history[2:] == [("user", "Yes."), ("assistant", "Fine.")]


@pytest.mark.parametrize(
    "delay, words, answered", [(0.5, "Mm-hmm.", False), (0, "Mm-hmm.", True), (0.5, "Okay.", True)]
)
def test_bot_stop_delay_covers_hums_but_not_words(simulate, delay, words, answered):
    sim = counting(simulate(f"turn_taking.bot_stop_delay={delay}"), "sixteen.")
    sim.wait(0.4)
    sim.say(words)
    sim.wait(3)
    assert (len(sim.history) == 4) == answered


def test_with_no_backchannel_list_any_word_interrupts_but_noise_does_not(simulate):
    sim = counting(simulate("turn_taking.backchannel_phrases_path=null"))
    sim.noise(0.3)
    sim.wait_for_word("eight")
    sim.say("Mm-hmm.")
    sim.wait(3)
    assert sim.history[2] == ("user", "Mm-hmm.")


def test_the_recognisers_backchannel_mark_is_believed(sim):
    counting(sim).say("indeed<EOB>")
    sim.wait(6)
    assert sim.history[-1] == ("assistant", COUNT)


def test_max_buffer_size_sets_how_many_interim_words_interrupt(simulate):
    for size, interrupted in ((1, True), (5, False)):
        sim = counting(simulate(f"turn_taking.max_buffer_size={size}"))
        sim.say("this is not over")
        assert ("bot-interrupted" in sim.client.types()) == interrupted


def test_backchannels_follow_the_language(simulate):
    for words, survives in (("SÍ, claro.", True), ("Exactly.", False)):
        sim = counting(simulate("language=es"))
        sim.say(words)
        sim.wait(6)
        assert (sim.history[1] == ("assistant", COUNT)) == survives


def test_a_wordless_pause_ends_within_about_a_second(sim):
    counting(sim).noise(3)
    gaps = [later.start - earlier.end for earlier, later in pairwise(sim.client.player.pieces)]
    assert 0.5 < max(gaps) < 1.35


@pytest.mark.parametrize("offset", [0.05, 0.3, 0.6])
def test_a_cough_after_the_llm_starts_does_not_lose_the_answer(sim, offset):
    sim.say("Are you there?")
    sim.wait_until(lambda: sim.asked(m.Generate))
    sim.wait(offset)
    sim.noise(0.2)
    sim.wait(3)
    assert sim.history == [("user", "Are you there?"), ("assistant", "Fine.")]
    assert sim.client.types().count("bot-started-speaking") == 1


def test_late_audio_of_a_cancelled_reply_is_never_sent(sim):
    sim.delays.update(tts=0.5, token=0.3)
    sim.cancel_delay = 5
    sim.replies.append("Old words. " * 20)
    sim.type("First")
    sim.wait_until(lambda: sim.asked(m.Synthesize))
    sim.type("Second")
    sim.wait(8)
    assert sim.heard() == "Fine."
    assert sim.asked(m.Generate)[0].job in sim.cancelled


@pytest.mark.parametrize("millis", range(0, 800, 10))
def test_a_barge_in_at_any_moment_is_answered(sim, millis):
    sim.delays.update(llm=0.3, tts=0.2)
    sim.replies.append(COUNT)
    sim.type("Count")
    sim.clock.advance(millis / 1000)
    sim.say("What time is it?")
    sim.wait(2)
    assert sim.heard().endswith("Fine.")
    assert sim.history[-2][1].endswith("What time is it?")
