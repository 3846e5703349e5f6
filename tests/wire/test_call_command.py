"""`rtvoice call` as a client: its conversation id, refusals, signals, output file and terminal output."""

import asyncio
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rtvoice.cli import main
from rtvoice.client.caller import Event, Refused, dial
from rtvoice.client.clips import AUDIO_SUFFIXES
from rtvoice.client.recording import check_output_path, save_recording
from rtvoice.client.session import Session
from rtvoice.client.transcript import Transcript
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.wire import rtvi
from tests.support.agents import scripted_agent
from tests.support.listeners import served, until
from tests.support.processes import RTVOICE

PCM = np.arange(2400, dtype=np.int16)


async def test_it_prints_the_id_resumes_with_it_and_stops_at_a_refusal(capsys, monkeypatch):
    async def call(text, conversation_id):
        await Session([("text", text)], load_config(), None).run(runtime.websocket_url, conversation_id)
        return capsys.readouterr().err, len(runtime.agent.history.messages)

    async with scripted_agent() as runtime:
        output, message_count = await call("Hello.", "0" * 32)
        assert "does not have that conversation" in output and message_count == 3
        conversation_id = re.search(r"--conversation (\w{32})", output)[1]
        output, message_count = await call("Again.", conversation_id)
        assert "does not have" not in output and message_count == 5

        monkeypatch.setattr("rtvoice.client.lines.ANSWER_SECS", 3600)
        with pytest.raises(UserError, match="did not answer"):
            await asyncio.wait_for(call("a" * (rtvi.LONGEST_TEXT + 1), conversation_id), 60)
        assert "error: bad data for send-text" in capsys.readouterr().out


async def test_a_refused_handshake_is_reported(monkeypatch):
    monkeypatch.setattr("rtvoice.client.caller._AFTER_REFUSAL_SECS", 0)
    async with served() as agent:
        refusal = rtvi.message("error-response", {"error": "too old"}, "1")
        agent.calls.receive_message.side_effect = lambda text: agent.transports[0].send(refusal)
        with pytest.raises(Refused, match="too old"):
            async with asyncio.timeout(60), dial(agent.url):
                pass


def test_a_conversation_id_needs_a_url(monkeypatch):
    monkeypatch.setattr("rtvoice.cli.install_exception_hooks", lambda: None)
    with pytest.raises(SystemExit, match="give that agent's --url"):
        main(["call", "--text=Hi", "--conversation=abc"])


@pytest.mark.parametrize(("command", "number"), [("call", signal.SIGTERM), ("eval", signal.SIGHUP)])
async def test_a_signal_gives_its_exit_status(tmp_path, command, number):
    (tmp_path / "scenario.yaml").write_text("caller: [{text: Hello}]\n")
    arguments = {"call": ["--text=Hello"], "eval": ["scenario.yaml"]}[command]
    async with served() as agent:
        process = await asyncio.create_subprocess_exec(
            RTVOICE, command, *arguments, f"--url={agent.url}", cwd=tmp_path, stdout=subprocess.DEVNULL
        )
        await until(lambda: agent.calls.receive_message.called or process.returncode is not None, 120)
        process.send_signal(number)
        assert await process.wait() == 128 + number


def test_an_unwritable_output_path_is_refused_before_the_call(tmp_path):
    (path := tmp_path / "heard.wav").symlink_to(tmp_path / "missing" / "heard.wav")
    for unwritable in (path, tmp_path / f"{'a' * 300}.wav"):
        with pytest.raises(UserError, match="cannot write"):
            check_output_path(unwritable, [])
    check_output_path(tmp_path / "other.wav", [])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", AUDIO_SUFFIXES)
def test_each_format_replaces_an_earlier_file_and_keeps_its_mode(tmp_path, suffix):
    (path := tmp_path / f"heard{suffix.upper()}").touch(0o600)
    save_recording(path, PCM[:0], 24000)
    save_recording(path, PCM, 24000)
    assert soundfile.info(path).frames == len(PCM) and path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_a_long_call_is_saved_as_ogg(tmp_path):
    save_recording(tmp_path / "heard.ogg", np.zeros(100 * 24000, np.int16), 24000)
    assert soundfile.info(tmp_path / "heard.ogg").duration == 100


def test_on_a_full_disk_the_earlier_file_and_the_audio_are_kept(tmp_path, monkeypatch):
    def write_partly(path, data):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "heard.wav").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", write_partly)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(UserError, match="No space left on device") as raised:
        save_recording(path, PCM, 24000)
    fallback_path = Path(re.search(r"saved in (.+) instead", str(raised.value))[1])
    assert np.array_equal(soundfile.read(fallback_path, dtype="int16")[0], PCM)
    assert path.read_text() == "earlier" and set(tmp_path.iterdir()) == {path, fallback_path}


def test_the_transcript_escapes_control_characters():
    lines, text = [], "a\x1b[2J\x9b\nb\u200cc"
    transcript = Transcript(lines.append)
    transcript.follow(Event(0, "error", {"error": text}, None))
    transcript.note(text)
    assert lines == ["error: a\\x1b[2J\\x9b b\u200cc", "     [a\\x1b[2J\\x9b b\u200cc]"]
