// The two protobuf frames that a call needs. See frames.proto.
const AUDIO = 2;
const MESSAGE = 4;

const varint = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...varint(n >>> 7)]);
const number = (field, value) => [field << 3, ...varint(value)];
const nested = (field, bytes) => [(field << 3) | 2, ...varint(bytes.length), ...bytes];

export function encodeAudio(samples, sampleRate) {
  const audio = [...nested(3, new Uint8Array(samples.buffer)), ...number(4, sampleRate), ...number(5, 1)];
  return new Uint8Array(nested(AUDIO, audio));
}

export function encodeMessage(message) {
  return new Uint8Array(nested(MESSAGE, nested(1, new TextEncoder().encode(JSON.stringify(message)))));
}

export function decode(buffer) {
  const frame = readFields(new Uint8Array(buffer));
  if (frame[AUDIO]) {
    const audio = readFields(frame[AUDIO]);
    return { samples: new Int16Array(audio[3].buffer), sampleRate: audio[4] };
  }
  return frame[MESSAGE] ? { message: JSON.parse(new TextDecoder().decode(readFields(frame[MESSAGE])[1])) } : {};
}

function readFields(bytes) {
  const fields = {};
  let at = 0;
  const readVarint = () => (bytes[at] < 128 ? bytes[at++] : (bytes[at++] & 127) + 128 * readVarint());
  while (at < bytes.length) {
    const tag = readVarint();
    const value = readVarint();
    fields[tag >> 3] = (tag & 7) === 2 ? bytes.slice(at, (at += value)) : value;
  }
  return fields;
}
