"""Decodes a local audio file with FFmpeg."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import av
import numpy as np
import soxr
from av.container import InputContainer

from rtvoice.audio import MIC_RATE, Wave
from rtvoice.errors import UserError

MAX_DURATION_SECS = 600
_MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE = 4000, 768_000  # at 1 Hz, the resampler allocates gigabytes
# Padding and tags between the frames of an MP3 are invalid packets, as is a partial sample at the end of a WAV.
_MAX_INVALID_PACKETS = {"mp3": 16, "wav": 1}

# Playlists and other demuxers that reference further files are not listed, and no protocol is named "none".
_CONTAINER_OPTIONS = {
    "format_whitelist": "wav,w64,flac,ogg,mp3,aac,mov,matroska,aiff,caf,au,asf,amr,nistsphere,voc,ircam",
    "protocol_whitelist": "none",
}


def decode_audio_file(path: Path) -> Wave:
    """The file's first audio stream, as 16 kHz mono."""
    try:
        # FFmpeg gets a file object, because it would parse a name such as "concat:a|b" as a URL.
        with path.open("rb") as file, av.open(file, "r", container_options=_CONTAINER_OPTIONS) as container:
            blocks = list(_resample_frames(_enforce_limits(_decode_frames(container), path)))
    except av.FFmpegError as error:
        raise UserError(
            f"cannot decode {path} ({error.strerror}); give an undamaged WAV, FLAC, Ogg, MP3, M4A, AAC or WebM file"
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {path} ({error.strerror}); check the path") from None
    if not any(map(len, blocks)):
        raise UserError(f"{path} holds no audio; give a recording of speech")
    if not np.isfinite(clip := np.concatenate(blocks)).all():
        raise UserError(f"{path} contains NaN or infinite samples; export it again")
    return clip


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    skips_left = _MAX_INVALID_PACKETS.get(container.format.name, 0)
    for stream in container.streams.audio[:1]:
        for packet in container.demux(stream):
            try:
                yield from stream.decode(packet)
            except av.InvalidDataError:
                if not skips_left:
                    raise
                skips_left -= 1


def _enforce_limits(frames: Iterable[av.AudioFrame], path: Path) -> Iterator[av.AudioFrame]:
    """Counts decoded samples, because a header's duration can be missing, or estimated from the first bitrate."""
    duration_secs = 0.0
    for frame in frames:
        if not _MIN_SAMPLE_RATE <= frame.sample_rate <= _MAX_SAMPLE_RATE:
            limits = f"{_MIN_SAMPLE_RATE} to {_MAX_SAMPLE_RATE} Hz"
            raise UserError(f"{path} has a sample rate of {frame.sample_rate} Hz; resample it to {limits}")
        duration_secs += frame.samples / frame.sample_rate
        if round(duration_secs) > MAX_DURATION_SECS:
            raise UserError(f"{path} is longer than the limit of {MAX_DURATION_SECS // 60} minutes; split it")
        yield frame


def _resample_frames(frames: Iterable[av.AudioFrame]) -> Iterator[Wave]:
    """One frame at a time, so that only the 16 kHz result is held. The format can change within a stream."""
    for (sample_rate, *_), segment in groupby(frames, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
        converter, resampler = av.AudioResampler("flt"), soxr.ResampleStream(sample_rate, MIC_RATE, 1)
        for frame in segment:
            for interleaved in converter.resample(frame):
                yield resampler.resample_chunk(interleaved.to_ndarray().reshape(interleaved.samples, -1).mean(axis=1))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
