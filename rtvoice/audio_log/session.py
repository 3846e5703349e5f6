"""One session directory of the audio log, in NeMo Voice Agent's layout.

Every file is readable at every moment: entries appear by a rename, and the long recording's header is kept current.
"""

from __future__ import annotations

import io
import tempfile
import wave
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from rtvoice.audio import MIC_RATE, Pcm
from rtvoice.errors import UserError


class SessionWriter:
    """Its methods block on the disk. `offset_secs` is where its stereo file starts on the log's timeline."""

    def __init__(self, root: Path, offset_secs: float) -> None:
        self.offset_secs = offset_secs
        self.sample_count = self.entry_count = 0
        self._started = datetime.now()
        self.directory = _create_directory(root, f"session_{self._started:%Y%m%d_%H%M%S}")
        self._file = open(self.directory / "conversation_stereo.wav", "wb")  # noqa: SIM115
        self._stereo = _open_wav(self._file, MIC_RATE, channels=2)
        self._user: list[dict[str, Any]] = []
        self._agent: list[list[dict[str, Any]]] = []
        self._turn, self._speaker = 0, ""

    def write_stereo(self, pcm: Pcm) -> None:
        self._stereo.writeframes(pcm.data)
        self._file.flush()
        self.sample_count += len(pcm)

    def close_stereo(self) -> None:
        """Entries may still be written afterwards."""
        with self._file:
            self._stereo.close()

    def write_entry(
        self, speaker: str, pcm: Pcm, rate: int, start_secs: float, fields: dict[str, Any], when: datetime
    ) -> None:
        """`start_secs` and a `cutoff_time` in `fields` are on the log's timeline."""
        start_secs -= self.offset_secs
        if fields.get("cutoff_time") is not None:
            fields = fields | {"cutoff_time": round(fields["cutoff_time"] - self.offset_secs, 3)}
        if speaker != self._speaker and not fields.get("is_backchannel"):
            self._turn, self._speaker = self._turn + 1, speaker
        counter = 1 + (len(self._user) if speaker == "user" else sum(map(len, self._agent)))
        name, secs = f"{counter:05d}_{when:%H%M%S}", len(pcm) / rate
        entry = {"base_name": name, "counter": counter, "turn_index": self._turn, "speaker": speaker}
        entry |= {"timestamp": when.isoformat(), "start_time": round(start_secs, 3)}
        entry |= {"end_time": round(start_secs + secs, 3), "audio_file": f"{name}.wav", "sample_rate": rate}
        entry |= {"num_channels": 1, "audio_duration_sec": round(secs, 3), **fields}
        with _open_wav(audio := io.BytesIO(), rate, channels=1) as writer:
            writer.writeframes(pcm.tobytes())
        self._replace(f"{speaker}/{name}.wav", audio.getvalue())
        self._replace(f"{speaker}/{name}.json", _json(entry))
        if speaker == "user":
            self._user.append(entry)
        elif self._agent and self._agent[-1][-1]["turn_index"] == self._turn:
            self._agent[-1].append(entry)
        else:
            self._agent.append([entry])
        self.entry_count += 1
        self.write_metadata(final=self._file.closed)

    def write_metadata(self, final: bool) -> None:
        now = datetime.now().isoformat()
        session = {"session_id": self.directory.name, "start_time": self._started.isoformat(), "last_updated": now}
        totals = {"end_time": now, "total_user_entries": len(self._user), "total_agent_turns": len(self._agent)}
        totals |= {"total_agent_segments": sum(map(len, self._agent))}
        entries = {"user_entries": self._user, "agent_entries": self._agent}
        self._replace("session_metadata.json", _json({**session, **entries, **(totals if final else {})}))

    def _replace(self, name: str, content: bytes) -> None:
        partial_file = self.directory / ".partial"
        try:
            partial_file.write_bytes(content)
            partial_file.replace(self.directory / name)
        finally:
            partial_file.unlink(missing_ok=True)


def _create_directory(root: Path, name: str) -> Path:
    """Private to its owner, because it holds callers' voices."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        try:
            (directory := root / name).mkdir(mode=0o700)
        except FileExistsError:  # another agent started in the same second
            directory = Path(tempfile.mkdtemp(prefix=f"{name}_", dir=root))
        for speaker in ("user", "agent"):
            (directory / speaker).mkdir()
    except OSError as error:
        raise UserError(f"transport.audio_log_dir: cannot write in {root} ({error.strerror}); choose another") from None
    return directory


def _open_wav(file: Any, rate: int, channels: int) -> wave.Wave_write:
    writer = wave.Wave_write(file)
    writer.setparams((channels, 2, rate, 0, "NONE", ""))
    return writer


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))
