// Says what the agent is doing, and what has gone wrong.
import { announce, byId } from "./dom.js";

// The look, the name and a hint.
const STATES = {
  off: ["off", "Not connected", ""],
  asking: ["waiting", "Connecting", "Allow the microphone if the browser asks."],
  connecting: ["waiting", "Connecting", ""],
  loading: ["waiting", "Loading models", "The first start also downloads them."],
  reconnecting: ["waiting", "Reconnecting", ""],
  listening: ["listening", "Listening", "Go ahead."],
  hearing: ["hearing", "Listening", ""],
  muted: ["off", "Muted", "The agent cannot hear you."],
  deaf: ["off", "No microphone", "You can still type."],
  thinking: ["thinking", "Thinking", ""],
  tool: ["thinking", "Using a tool", ""],
  speaking: ["speaking", "Speaking", "Talk to interrupt."],
};

// The message that begins each activity, and those that end it. The first that is under way is shown.
const ACTIVITIES = [
  ["hearing", "user-started-speaking", "user-stopped-speaking"],
  ["tool", "llm-function-call-in-progress", "llm-function-call-stopped", "bot-interrupted"],
  ["speaking", "bot-started-speaking", "bot-stopped-speaking"],
  ["thinking", "llm-function-call-started", "llm-function-call-in-progress", "bot-llm-started", "bot-interrupted"],
  ["thinking", "bot-llm-started", "bot-llm-stopped"],
  ["thinking", "bot-tts-started", "bot-tts-stopped"],
];

export class Status {
  #phase = "off";
  #workers = [];
  #rest = "listening";
  #active = new Set();

  /** "ready", or a state in which there is no conversation. */
  setPhase(phase, workers = []) {
    if (phase !== this.#phase) announce(phase === "ready" ? "Connected" : STATES[phase][1]);
    this.#phase = phase;
    this.#workers = workers;
    this.#active.clear();
    this.#draw();
  }

  setMicrophone({ stream, muted }) {
    this.#rest = !stream ? "deaf" : muted ? "muted" : "listening";
    this.#draw();
  }

  observe(type) {
    for (const activity of ACTIVITIES) {
      const [, begins, ...ends] = activity;
      if (type === begins) this.#active.add(activity);
      else if (ends.includes(type)) this.#active.delete(activity);
    }
    this.#draw();
  }

  #draw() {
    const doing = ACTIVITIES.find((activity) => this.#active.has(activity))?.[0] ?? this.#rest;
    const [look, name, hint] = STATES[this.#phase === "ready" ? doing : this.#phase];
    document.body.dataset.state = look;
    byId("state").textContent = name;
    byId("hint").textContent = this.#workers.length ? `Waiting for ${this.#workers.join(", ")}. ${hint}` : hint;
  }
}

/** Shows one message until it is dismissed or replaced. An empty one hides it. */
export function notify(text) {
  if (byId("notice-text").textContent !== text) byId("notice-text").textContent = text;
}
