import errno
import json
import time
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.processes import wait_until


@pytest.fixture
def sim(simulate, tmp_path):
    sim = simulate("transport.record_audio_data=true", f"transport.audio_log_dir={tmp_path}")
    [sim.folder] = tmp_path.iterdir()
    yield sim
    sim.agent.audio_log.close()


def converse(sim):
    sim.replies.extend(["One two three. Four five six seven eight nine ten.", "Fine."])
    sim.wait(1)
    sim.say("Count to ten.")
    sim.wait_for_word("two")
    sim.say("mm-hmm")
    sim.wait_for_word("five")
    sim.say("That is too slow.")
    sim.wait(2)


def metadata(sim):
    return json.loads((sim.folder / "session_metadata.json").read_bytes())


def test_it_is_off_by_default(simulate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converse(simulate())
    assert list(tmp_path.iterdir()) == []


def test_the_layout(sim):
    converse(sim)
    sim.call.end()
    sim.agent.audio_log.close()
    session = metadata(sim)
    users, [[first, cut], [last]] = session["user_entries"], session["agent_entries"]
    said = [(entry["transcription"], entry["is_backchannel"]) for entry in users]
    assert said == [("Count to ten.", False), ("mm-hmm", True), ("That is too slow.", False)]
    assert [entry["turn_index"] for entry in (users[0], first, cut, users[2], last)] == [1, 2, 2, 3, 4]
    assert (first["text"], first["cutoff_time"], last["counter"]) == ("One two three.", None, 3)
    assert cut["start_time"] < cut["cutoff_time"] < cut["end_time"]
    assert [session[f"total_{name}"] for name in ("user_entries", "agent_segments", "agent_turns")] == [3, 3, 2]
    assert users[0]["start_time"] == pytest.approx(1 - 0.8, abs=0.05)
    for entry in (*users, first, cut, last):
        path = sim.folder / entry["speaker"] / entry["audio_file"]
        assert json.loads(path.with_suffix(".json").read_bytes()) == entry
        assert soundfile.info(path).duration == pytest.approx(entry["audio_duration_sec"], abs=0.001)
    stereo, rate = soundfile.read(sim.folder / "conversation_stereo.wav")
    agent, user = (np.flatnonzero(np.abs(side) > 0.01) / rate for side in stereo.T)
    assert (user[0], agent[0]) == pytest.approx((1, first["start_time"]), abs=0.05)
    assert not any((agent > cut["cutoff_time"] + 0.1) & (agent < last["start_time"] - 0.05))
    assert sim.folder.stat().st_mode & 0o077 == 0


def test_finished_turns_are_readable_without_any_closing(sim):
    converse(sim)
    wait_until(lambda: len(list(sim.folder.glob("*/*.json"))) == 6 and len(metadata(sim)["agent_entries"]) == 2, 10)
    assert "end_time" not in metadata(sim)
    with wave.open(str(sim.folder / "conversation_stereo.wav")) as stereo:
        assert stereo.getnframes() / 16000 > metadata(sim)["user_entries"][-1]["end_time"]


def test_a_second_call_goes_on_in_the_same_log(sim):
    for _ in range(2):
        sim.say("Is it far?")
        sim.wait(2)
        sim.call.end()
        sim.connect()
    sim.agent.audio_log.close()
    first, second = metadata(sim)["user_entries"]
    assert second["counter"] == 2 and second["start_time"] > first["end_time"]


def test_a_full_disk_stops_the_log_with_one_message_and_not_the_call(sim, monkeypatch, caplog):
    def full(path, content):
        time.sleep(0.01)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    converse(sim)
    sim.agent.audio_log.close()
    assert sim.history[-1] == ("assistant", "Fine.") and not sim.client.data("error")
    assert len([message for message in caplog.messages if "No space left" in message]) == 1
