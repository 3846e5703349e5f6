import socket
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from rtvoice.audio import MIC_RATE
from rtvoice.client import audio_file
from rtvoice.client.clips import read_clip
from rtvoice.errors import UserError

SAMPLE_RATE = 48000


def make_tone(duration_secs, sample_rate=SAMPLE_RATE):
    return 0.2 * np.sin(2 * np.pi * 440 * np.arange(round(duration_secs * sample_rate)) / sample_rate)


def encode_audio(path, codec, samples, sample_rate=SAMPLE_RATE, variable_bitrate=False, **container_options):
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=sample_rate, layout="mono")
        if variable_bitrate:
            stream.codec_context.qscale, stream.codec_context.global_quality = True, 500
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def encode_headerless_mp3(path, samples):
    return encode_audio(path, "libmp3lame", samples, variable_bitrate=True, write_xing="0", id3v2_version="0")


def assert_is_tone(clip, duration_secs):
    assert clip.dtype == np.float32 and len(clip) / MIC_RATE == pytest.approx(duration_secs, abs=0.1)
    tail = clip[-MIC_RATE * 3 // 4 : -MIC_RATE // 4]
    assert np.abs(np.fft.rfft(tail)).argmax() * 2 == 440
    assert tail.std() == pytest.approx(0.2 / 2**0.5, rel=0.1)


def test_a_variable_bitrate_mp3_without_a_xing_header_is_read_whole(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, SAMPLE_RATE // 2)  # the first frames have a high bitrate
    path = encode_headerless_mp3(tmp_path / "a.mp3", np.concatenate([noise, make_tone(10.5)]))
    assert b"Xing" not in path.read_bytes()
    assert_is_tone(read_clip(path), 11)


@pytest.mark.parametrize("name, codec", [("a.m4a", "aac"), ("a.aac", "aac"), ("a.webm", "libopus")])
def test_phone_and_browser_formats_are_read(tmp_path, name, codec):
    assert_is_tone(read_clip(encode_audio(tmp_path / name, codec, make_tone(1))), 1)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_channels_are_averaged(tmp_path, suffix):
    tone = make_tone(1, 44100)
    soundfile.write(tmp_path / f"a.{suffix}", np.stack([0 * tone, 2 * tone], axis=1), 44100)
    assert_is_tone(read_clip(tmp_path / f"a.{suffix}"), 1)


def test_joined_and_padded_mp3_files_are_read_whole(tmp_path):
    parts = [encode_audio(tmp_path / "a.mp3", "libmp3lame", make_tone(1), rate).read_bytes() for rate in (48000, 32000)]
    (tmp_path / "a.mp3").write_bytes(b"".join(parts) + bytes(3000))
    assert_is_tone(read_clip(tmp_path / "a.mp3"), 2)


@pytest.mark.parametrize("name", ["concat:b.wav|b.wav", "file:b.wav", "12:30 call.wav", "take%d.wav"])
def test_a_file_name_is_not_parsed_as_a_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    soundfile.write("b.wav", make_tone(3), SAMPLE_RATE)
    with pytest.raises(UserError, match="No such file"):
        read_clip(Path(name))
    soundfile.write(name, make_tone(1), SAMPLE_RATE)
    assert_is_tone(read_clip(Path(name)), 1)


@pytest.mark.parametrize(
    "name, template",
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"),
        ("a.wav", "ffconcat version 1.0\nfile '{}'\n"),
    ],
)
def test_a_playlist_opens_no_file_or_url(tmp_path, monkeypatch, name, template):
    monkeypatch.chdir(tmp_path)
    encode_audio(tmp_path / "b.aac", "aac", make_tone(1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("b.aac", f"http://127.0.0.1:{server.getsockname()[1]}/b.aac"):
            Path(name).write_text(template.format(target))
            with pytest.raises(UserError, match="cannot decode"):
                read_clip(Path(name))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_two_hour_recording_is_refused_without_decoding_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(audio_file, "MAX_DURATION_SECS", 60)
    path = encode_headerless_mp3(tmp_path / "a.mp3", make_tone(10))
    path.write_bytes(path.read_bytes() * 720)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="longer than the limit of 1 minutes"):
            read_clip(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * 60 * MIC_RATE * 4
    finally:
        tracemalloc.stop()


def test_the_limit_is_ten_minutes(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(600 * 8000, np.int16), 8000)
    assert len(read_clip(tmp_path / "a.wav")) == 600 * MIC_RATE
    soundfile.write(tmp_path / "a.wav", np.zeros(601 * 8000, np.int16), 8000)
    with pytest.raises(UserError, match="longer than the limit of 10 minutes"):
        read_clip(tmp_path / "a.wav")


def test_empty_and_damaged_files_are_refused(tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), MIC_RATE)
    soundfile.write(tmp_path / "nan.wav", np.full(100, np.nan), MIC_RATE, "FLOAT")
    soundfile.write(tmp_path / "rate.wav", np.zeros(10), 1)
    flac = encode_audio(tmp_path / "truncated.flac", "flac", make_tone(1))
    flac.write_bytes(flac.read_bytes()[:-100])
    wav = bytearray((tmp_path / "nan.wav").read_bytes())
    wav[20:22] = b"\x77\x77"  # the format tag
    (tmp_path / "codec.wav").write_bytes(wav)
    for name, message in [
        ("empty.wav", "holds no audio"),
        ("nan.wav", "NaN"),
        ("rate.wav", "sample rate of 1 Hz"),
        ("truncated.flac", "cannot decode"),
        ("codec.wav", "cannot decode"),
    ]:
        with pytest.raises(UserError, match=message):
            read_clip(tmp_path / name)


def test_a_wav_that_ends_inside_a_sample_is_read(tmp_path):
    header_size, sample_count = 44, 2**14  # a whole number of FFmpeg's packets
    soundfile.write(path := tmp_path / "interrupted.wav", make_tone(2, MIC_RATE), MIC_RATE)
    path.write_bytes(path.read_bytes()[: header_size + 2 * sample_count + 1])
    assert len(read_clip(path)) == sample_count
