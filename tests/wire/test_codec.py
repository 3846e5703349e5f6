import json
from pathlib import Path

import pytest
from pipecat.frames import frames as pipecat
from pipecat.serializers.protobuf import ProtobufFrameSerializer

from rtvoice.wire import codec, rtvi
from rtvoice.wire.frames_pb2 import Frame

VECTORS = {each["name"]: each for each in json.loads((Path(__file__).parent / "vectors.json").read_bytes())["frames"]}


@pytest.mark.parametrize("name", VECTORS)
def test_each_vector_decodes_and_encodes_byte_for_byte(name):
    vector, data = VECTORS[name], bytes.fromhex(VECTORS[name]["hex"])
    fields = dict(vector["fields"])
    if "audio_hex" in fields:
        fields["audio"] = bytes.fromhex(fields.pop("audio_hex"))
    expected = Frame(**{vector["kind"]: fields})
    assert expected.SerializeToString() == data
    carries_the_call = vector["kind"] in ("audio", "message")
    assert codec.decode(data) == (getattr(expected, vector["kind"]) if carries_the_call else None)


def test_our_audio_is_the_minimal_vector():
    vector = VECTORS["audio_minimal"]
    assert codec.encode_audio(bytes.fromhex(vector["fields"]["audio_hex"]), 24000).hex() == vector["hex"]


async def test_a_round_trip_with_pipecats_serializer():
    serializer, message = ProtobufFrameSerializer(), rtvi.message("send-text", {"content": "Zoë 😀", "x": None}, "7")
    theirs = await serializer.deserialize(codec.encode_audio(b"\1\2\3\4", 24000))
    assert (theirs.audio, theirs.sample_rate, theirs.num_channels) == (b"\1\2\3\4", 24000, 1)
    assert (await serializer.deserialize(codec.encode_message(message))).message == message
    ours = codec.decode(await serializer.serialize(pipecat.OutputAudioRawFrame(b"\1\2\3\4", 48000, 2)))
    assert (ours.audio, ours.sample_rate, ours.num_channels) == (b"\1\2\3\4", 48000, 2)
    ours = codec.decode(await serializer.serialize(pipecat.OutputTransportMessageFrame(message)))
    assert rtvi.parse(ours.data) == rtvi.Request("send-text", "7", message["data"])


@pytest.mark.parametrize("junk", [b"\xff\xff\xff", b"\x12\x7f\x00", "text"])
def test_junk_is_named(junk):
    with pytest.raises(codec.BadFrame, match="protobuf"):
        codec.decode(junk)
