"""Mono Opus, a packet at a time. A packet takes well under a millisecond, which is less than a thread would add."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import av
import numpy as np

RTP_RATE = 48000  # of the timestamps, whatever the audio's own rate
PACKET_SECS = 0.02
PACKET_TICKS = round(PACKET_SECS * RTP_RATE)

_CODED_RATE = 24000
_PACKET_BYTES = 2 * round(PACKET_SECS * _CODED_RATE)


def empty_like(payload: bytes) -> bytes:
    """A header with no frame. A decoder makes up one frame's worth, and a browser takes it for a pause."""
    return bytes([payload[0] & 0xFC])


def stamped(payload: bytes, ticks: int) -> av.Packet[Any]:
    packet = av.Packet(payload)
    packet.pts, packet.time_base = ticks, Fraction(1, RTP_RATE)
    return packet


class Encoder:
    def __init__(self) -> None:
        self._codec = av.CodecContext.create("libopus", "w")
        self._codec.format, self._codec.layout, self._codec.sample_rate = "s16", "mono", _CODED_RATE
        self._codec.bit_rate = 40000
        self._codec.options = {"application": "voip", "fec": "1", "packet_loss": "5", "compression_level": "5"}
        self._resampler = av.AudioResampler("s16", "mono", _CODED_RATE)
        self._waiting = bytearray()

    @property
    def waiting_secs(self) -> float:
        return len(self._waiting) / _PACKET_BYTES * PACKET_SECS

    def add(self, pcm: bytes, sample_rate: int) -> None:
        self._waiting += _resampled(self._resampler, _frame(pcm, sample_rate))

    def take(self) -> bytes:
        """The next packet, filled up with silence."""
        pcm = bytes(self._waiting[:_PACKET_BYTES]).ljust(_PACKET_BYTES, b"\0")
        del self._waiting[:_PACKET_BYTES]
        (packet,) = self._codec.encode(_frame(pcm, _CODED_RATE))
        return bytes(packet)


class Decoder:
    def __init__(self, sample_rate: int) -> None:
        self._codec = av.CodecContext.create("libopus", "r")
        self._codec.format, self._codec.layout, self._codec.sample_rate = "s16", "mono", RTP_RATE
        self._resampler = av.AudioResampler("s16", "mono", sample_rate)

    def decode(self, payload: bytes) -> tuple[bytes, int]:
        """The audio, and its length in ticks. A broken packet has none."""
        try:
            (frame,) = self._codec.decode(av.Packet(payload))
        except av.FFmpegError, ValueError:
            return b"", 0
        return _resampled(self._resampler, frame), frame.samples


def _frame(pcm: bytes, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
    frame.sample_rate = sample_rate
    return frame


def _resampled(resampler: av.AudioResampler, frame: av.AudioFrame) -> bytes:
    return b"".join(each.to_ndarray().tobytes() for each in resampler.resample(frame))
