// Connects the controls to a call, and the call to what is shown.
import { Call } from "./call.js";
import { announce, byId } from "./dom.js";
import { showLevels } from "./meters.js";
import { Microphone, listMicrophones } from "./microphone.js";
import { takeToken } from "./server.js";
import { Speaker } from "./speaker.js";
import { Status, notify } from "./status.js";
import { Transcript } from "./transcript.js";
import { bestTransport } from "./transport.js";

const INSECURE =
  "Browsers allow the microphone only on HTTPS or localhost. Open this page through an SSH tunnel or a TLS proxy.";
const LOST = "The connection was lost. Trying again…";
const NO_UDP = "WebRTC could not connect, so this call uses the WebSocket. UDP may be blocked on the way to the agent.";

const [connect, mute, reset, device, message] = ["connect", "mute", "reset", "device", "message"].map(byId);
const status = new Status();
const transcript = new Transcript(byId("transcript"), byId("scroller"));
let call = null;
let microphone = null;
let sendWhenReady = false;

async function start() {
  if (!isSecureContext) return notify(INSECURE);
  const speaker = new Speaker();
  const audio = { speaker, microphone: (microphone = new Microphone()) };
  const hideLevels = showLevels(audio);
  const transport = bestTransport(() => notify(NO_UDP));
  const started = (call = new Call(transport, audio, {
    onPhase(phase, workers) {
      if (phase === "reconnecting") speaker.silence();
      showPhase(phase, workers);
    },
    onConversation: (isResumed) => transcript.markConversation(isResumed),
    onMessage(type, data) {
      if (type === "bot-interrupted") speaker.silence();
      showMessage(type, data);
    },
    onEnd(reason) {
      hideLevels();
      speaker.close();
      microphone.close();
      call = microphone = null;
      sendWhenReady = false;
      showPhase("off");
      notify(reason);
    },
  }));
  microphone.onUnplugged = () => {
    notify("The microphone was disconnected, so the default one is used.");
    device.value = "";
    openMicrophone();
  };
  notify("");
  showPhase("asking");
  await openMicrophone();
  started.dial();
}

async function openMicrophone() {
  await microphone.open(device.value).catch((error) => notify(`${error.message} You can still type.`));
  showControls();
  showDevices(); // they have names only once the microphone is allowed
}

function sendText() {
  const content = message.value.trim();
  sendWhenReady = Boolean(content) && !call?.ready;
  if (!content) return;
  if (!call) start();
  if (sendWhenReady) return;
  call.send("send-text", { content });
  transcript.typed(content);
  message.value = "";
}

function showPhase(phase, workers) {
  status.setPhase(phase, workers);
  showControls();
  if (phase === "reconnecting") notify(LOST);
  else if (byId("notice-text").textContent === LOST) notify("");
  if (phase !== "ready") transcript.breakOff();
  else if (sendWhenReady) sendText();
}

function showMessage(type, data) {
  status.observe(type);
  transcript.observe(type, data);
  if (type === "error" || type === "error-response") notify(data.error.replace(/^the /, "The "));
  if (type === "server-response" && data.t === "reset") {
    transcript.clear();
    announce("The conversation was reset");
  }
}

function showControls() {
  connect.textContent = call ? "Disconnect" : "Connect";
  connect.classList.toggle("primary", !call);
  mute.textContent = microphone?.muted ? "Unmute" : "Mute";
  mute.classList.toggle("on", Boolean(microphone?.muted));
  mute.disabled = !microphone?.stream;
  reset.disabled = !call?.ready;
  if (microphone) status.setMicrophone(microphone);
}

async function showDevices() {
  const options = (await listMicrophones()).map(({ label, deviceId }) => new Option(label, deviceId));
  const chosen = device.value;
  device.replaceChildren(device.options[0], ...options);
  device.value = options.some(({ value }) => value === chosen) ? chosen : "";
}

connect.onclick = () => (call ? call.end() : start());
reset.onclick = () => call.send("client-message", { t: "reset" });
mute.onclick = () => {
  microphone.muted = !microphone.muted;
  announce(microphone.muted ? "Muted" : "Unmuted");
  showControls();
};
device.onchange = () => {
  if (!microphone) return;
  notify("");
  openMicrophone();
};
byId("dismiss").onclick = () => {
  notify("");
  connect.focus();
};
byId("composer").onsubmit = (event) => {
  event.preventDefault();
  sendText();
};
addEventListener("pagehide", () => call?.end());
addEventListener("hashchange", takeToken);

takeToken();
if (isSecureContext) {
  navigator.mediaDevices.addEventListener("devicechange", showDevices);
  showDevices();
} else {
  notify(INSECURE);
  connect.disabled = device.disabled = true;
}
