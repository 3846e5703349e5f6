"""Saves what a caller heard to the file that `--out` names."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import soundfile

from rtvoice.audio import Pcm
from rtvoice.client.clips import AUDIO_SUFFIXES
from rtvoice.errors import UserError, one_line

_BLOCK_SAMPLES = 1 << 16  # the Ogg encoder overflows the stack on one long write


def check_output_path(path: Path, input_paths: list[Path]) -> None:
    """Raise before the call if `path` could not be written after it."""
    try:
        if path.is_dir() or not path.parent.is_dir() or path.suffix.lower() not in AUDIO_SUFFIXES:
            raise UserError(f"cannot write {path}; give a .wav, .flac, .ogg or .mp3 file in a folder that exists")
        target = path.resolve()
        if target in (each.resolve() for each in input_paths):
            raise UserError(f"--out would overwrite the input {path}; choose another name")
        with suppress(FileNotFoundError):
            if stat.S_ISREG(target.stat().st_mode):
                target.open("ab").close()
        with tempfile.TemporaryFile(dir=target.parent, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise UserError(f"cannot write {path} ({error.strerror}); choose another --out") from None


def save_recording(path: Path, pcm: Pcm, sample_rate: int) -> None:
    """If that fails, a file at `path` is kept, and the error names a copy of the audio in the temporary directory."""
    try:
        _replace_file(path.resolve(), _encode_audio(pcm, sample_rate, path.suffix[1:]))
    except (OSError, soundfile.LibsndfileError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise UserError(f"cannot write {path} ({reason}); {_save_fallback(pcm, sample_rate)}") from None


def _save_fallback(pcm: Pcm, sample_rate: int) -> str:
    """Returns the outcome, for the error message."""
    name = None
    try:
        descriptor, name = tempfile.mkstemp(prefix="rtvoice_call_", suffix=".wav")
        with open(descriptor, "wb") as file:
            file.write(_encode_audio(pcm, sample_rate, "wav"))
    except OSError as error:
        if name:
            os.unlink(name)
        return f"nor could the audio be saved in the temporary directory ({error.strerror})"
    return f"the audio is saved in {name} instead"


def _encode_audio(pcm: Pcm, sample_rate: int, file_format: str) -> bytes:
    """In memory, because libsndfile does not report why a write failed."""
    with soundfile.SoundFile(data := io.BytesIO(), "w", sample_rate, channels=1, format=file_format) as file:
        for start in range(0, len(pcm), _BLOCK_SAMPLES):
            file.write(pcm[start : start + _BLOCK_SAMPLES])
    return data.getvalue()


def _replace_file(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        path.write_bytes(data)
        return
    with tempfile.TemporaryDirectory(prefix=".rtvoice-", dir=path.parent) as directory:
        (partial_path := Path(directory, path.name)).write_bytes(data)
        if path.exists():
            shutil.copymode(path, partial_path)
        partial_path.replace(path)
