"""Whatever happens, in whatever order."""

import numpy as np
import pytest

from rtvoice import frames as f
from rtvoice import messages as m
from rtvoice.builders import Bot, default_observers
from rtvoice.pipeline import Observer
from tests.support.strict import check_history


class LiveReply(Observer):
    """Notes, for each frame of audio that is sent, the reply that was live."""

    sees_drafts = True

    def __init__(self, sent):
        self._sent, self._live = sent, None

    def observe(self, frame):
        match frame:
            case f.ReplyCommitted():
                self._live = frame.reply
            case f.ReplyEnded():
                self._live = None
            case f.AudioSent():
                self._sent.append((frame.pcm, self._live))


@pytest.mark.parametrize("seed", range(40))
def test_no_stale_audio_no_stuck_turn_and_a_valid_history(simulate, seed):
    chance, sent = np.random.default_rng(seed), []
    tools = [m.ToolSpec("look", "", {}, read_only=True), m.ToolSpec("book", "", {})]
    bot = Bot(observers=lambda call: [*default_observers(call), LiveReply(sent)])
    sim = simulate(f"diar.enabled={seed % 2 == 0}", f"llm.max_drafts={seed % 5}", tools=tools, bot=bot)
    sim.cancel_delay = 0.1
    replies = [
        "One two three. Four five six?",
        ["Let me see. ", m.ToolCall("look", "{}")],
        m.ToolCall("book", "{"),
        RuntimeError("refused"),
    ]
    actions = {
        lambda: sim.say(chance.choice(["yeah", "Stop.", "I want the", "What is it?", "uh"])): 8,
        lambda: sim.noise(chance.uniform(0.02, 1.5)): 3,
        lambda: sim.type(
            "Typed.", run_immediately=bool(chance.integers(2)), audio_response=bool(chance.integers(2))
        ): 4,
        lambda: sim.send("client-message", {"t": "reset"}): 1,
        lambda: sim.kill(chance.choice(["stt", "llm", "tts", "tools", "diar"])): 3,
        lambda: sim.delays.update({str(chance.choice(list(sim.delays))): chance.exponential(0.1)}): 2,
        lambda: (sim.call.end(), sim.connect()): 1,
    }
    weights = np.array(list(actions.values()))
    for _ in range(40):
        sim.replies.append(replies[chance.choice(4, p=[0.6, 0.15, 0.15, 0.1])])
        list(actions)[chance.choice(len(actions), p=weights / weights.sum())]()
        sim.wait(chance.exponential(0.4))
        check_history(sim.agent.history.messages)
    sim.replies.clear()
    sim.wait(12)
    sim.say("Are you there?")
    sim.wait(4)
    assert sim.history[-1] == ("assistant", "Fine.") and sim.heard().endswith("Fine.")
    for pair in ("bot-{}-speaking", "user-{}-speaking", "bot-llm-{}"):
        assert sim.client.types().count(pair.format("started")) == sim.client.types().count(pair.format("stopped"))
    # The end of a whole frame is past any fade-in, so its value names the word. A fade-out ends in silence.
    owners = [(sim.reply_of_value[pcm[-1]], live) for pcm, live in sent if pcm[-1]]
    assert owners and all(owner == live for owner, live in owners)
    jobs = [request.job for request in sim.asked(m.RunTool)]
    assert len(jobs) == len(set(jobs))
