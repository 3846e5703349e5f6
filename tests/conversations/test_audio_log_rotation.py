import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rtvoice.audio import MIC_RATE
from rtvoice.audio_log import files
from rtvoice.audio_log.files import AudioLog

SECOND = np.ones(MIC_RATE, np.int16)


class SparseFile(io.FileIO):
    """Stores long writes as holes, so that gigabytes of silence take no disk space."""

    def write(self, data):
        size = memoryview(data).nbytes
        if size < 1 << 20:
            return super().write(data)
        self.truncate(self.seek(size, os.SEEK_CUR))
        return size


def read_sessions(root):
    """Each session's metadata and the duration of its stereo file, oldest first."""
    sessions = [
        json.loads((directory / "session_metadata.json").read_bytes())
        | {"stereo_secs": soundfile.info(directory / "conversation_stereo.wav").duration}
        for directory in root.iterdir()
    ]
    return sorted(sessions, key=lambda session: session["start_time"])


def add_silence(audio_log, secs):
    audio_log.add_stereo(np.zeros((secs * MIC_RATE, 2), np.int16))


def test_recording_continues_past_the_size_limit_of_a_wav_file(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rtvoice.audio_log.session.open", SparseFile, raising=False)
        audio_log = AudioLog(str(tmp_path))
        hour = np.zeros((3600 * MIC_RATE, 2), np.int16)  # its pages are never touched
        for _ in range(20):
            audio_log.add_stereo(hour)
        audio_log.add_entry("agent", SECOND, MIC_RATE, 19 * 3600, {"text": "Hello.", "cutoff_time": 19 * 3600 + 0.5})
        audio_log.close()
    first, second = read_sessions(tmp_path)
    assert (first["stereo_secs"], second["stereo_secs"]) == (18 * 3600, 2 * 3600)
    assert "end_time" in first and first["agent_entries"] == []
    [[entry]] = second["agent_entries"]
    assert (entry["start_time"], entry["cutoff_time"], entry["end_time"]) == (3600, 3600.5, 3601)
    assert soundfile.info(Path(tmp_path, second["session_id"], "agent", entry["audio_file"])).duration == 1
    assert all(directory.stat().st_mode & 0o077 == 0 for directory in tmp_path.iterdir())


def test_entry_that_spans_a_rotation_stays_in_the_session_where_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_SESSION_SAMPLES", 10 * MIC_RATE)
    audio_log = AudioLog(str(tmp_path))
    for secs in (10, 1):
        add_silence(audio_log, secs)
    audio_log.add_entry("user", SECOND, MIC_RATE, 9.5, {"transcription": "Hello."})
    audio_log.close()
    first, second = read_sessions(tmp_path)
    assert [entry["start_time"] for entry in first["user_entries"]] == [9.5]
    assert (first["total_user_entries"], second["total_user_entries"]) == (1, 0)


def test_nearly_full_session_rotates_between_calls(simulate, tmp_path, monkeypatch):
    sim = simulate("transport.record_audio_data=true", f"transport.audio_log_dir={tmp_path}")
    for _ in range(2):
        sim.wait(1)
        sim.say("Is it far?")
        sim.wait(2)
        sim.call.end()
        if sim.agent.audio_log.samples * 1.05 < files._MAX_SESSION_SAMPLES:
            monkeypatch.setattr(files, "_MAX_SESSION_SAMPLES", round(sim.agent.audio_log.samples * 1.04))
        sim.connect()
    sim.agent.audio_log.close()
    first, second = read_sessions(tmp_path)
    assert first["stereo_secs"] == pytest.approx(second["stereo_secs"], abs=0.05)
    for session in (first, second):
        [entry] = session["user_entries"]
        assert entry["counter"] == 1 and entry["start_time"] == pytest.approx(0.2, abs=0.05)


def test_entries_without_microphone_audio_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_SESSION_ENTRIES", 3)
    audio_log = AudioLog(str(tmp_path))
    for _ in range(7):
        audio_log.add_entry("agent", SECOND, MIC_RATE, 0, {"text": "Hello.", "cutoff_time": None})
    audio_log.close()
    assert [session["total_agent_segments"] for session in read_sessions(tmp_path)] == [3, 3, 1]
