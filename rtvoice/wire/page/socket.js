// The WebSocket transport. A transport is a function like `openSocket`, and call.js knows no more of it than this:
//
//   open(invitation, {microphone, speaker, onOpen(), onMessage(message), onEnd(why, detail)})
//     -> {send(message), startAudio(), close()}
//
// `why` is "hung-up", "busy", "lost", "unreachable", "refused" or "no-udp".
// Nothing is reported after `onEnd` or `close`.
import { getConversationId } from "./conversation.js";
import { decode, encodeAudio, encodeMessage } from "./frames.js";
import { Refusal } from "./server.js";

const ENDINGS = { 1000: "hung-up", 1013: "busy" };
const MOST_UNSENT_BYTES = 256 * 1024; // seconds of audio: browsers take minutes to notice a dead network

export function openSocket({ ws_url, token }, { microphone, speaker, onOpen, onMessage, onEnd }) {
  const url = new URL(ws_url, location.href);
  if (token) url.searchParams.set("token", token);
  url.searchParams.set("conversation", getConversationId());
  const socket = create(url);
  let opened = false;

  function close() {
    socket.onopen = socket.onmessage = socket.onclose = microphone.onAudio = null;
    socket.close(1000);
  }

  function end(why) {
    close();
    onEnd(why, url.host);
  }

  function write(bytes) {
    if (socket.bufferedAmount > MOST_UNSENT_BYTES) end("lost");
    else if (socket.readyState === WebSocket.OPEN) socket.send(bytes);
  }

  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    opened = true;
    onOpen();
  };
  socket.onmessage = ({ data }) => {
    const { samples, sampleRate, message } = decode(data);
    if (samples) speaker.play(samples, sampleRate);
    if (message) onMessage(message);
  };
  socket.onclose = ({ code }) => end(opened ? (ENDINGS[code] ?? "lost") : "unreachable");

  return {
    send: (message) => write(encodeMessage(message)),
    startAudio: () => (microphone.onAudio = (samples, sampleRate) => write(encodeAudio(samples, sampleRate))),
    close,
  };
}

function create(url) {
  try {
    return new WebSocket(url);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
    throw new Refusal("A page on HTTPS needs a secure socket. Put it behind TLS, and set WEBSOCKET_SCHEME=wss.");
  }
}
