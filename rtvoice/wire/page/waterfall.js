// A turn's latency, which opens to a waterfall of its steps.
import { element } from "./dom.js";

const STEPS = {
  vad: "Silence noticed",
  stt: "Final transcript",
  llm: "First token",
  chunk: "First words",
  tts: "First audio",
  hold: "Wait for turn end",
  tool: "Tool",
  dropped: "Dropped draft",
};
const BESIDE = ["tool", "dropped"]; // these overlap the other steps, or come before them

// What the figure is called, and where it starts.
const ORIGINS = {
  voice: ["voice to voice", "the end of your voice"],
  text: ["text to voice", "the arrival of your message"],
  prompted: ["to first audio", "the agent's cue to speak"],
};

const ms = (value) => `${Math.round(value).toLocaleString("en")} ms`;

export function timing({ origin, latency_ms, spans }) {
  const [name, start] = ORIGINS[origin] ?? ORIGINS.prompted;
  const summary = element("summary", "", element("b", "", ms(latency_ms)), " ", name, strip(spans));
  const note = element("p", "", `The dashed lines mark ${start} and the reply's first audio, at the server.`);
  const details = element("details", "timing", summary, element("div", "waterfall", table(spans, latency_ms), note));
  details.ontoggle = () => details.open && details.scrollIntoView({ block: "nearest" });
  return details;
}

function strip(spans) {
  const parts = spans.filter(({ name }) => !BESIDE.includes(name)).map(({ name, start_ms, end_ms }) => {
    const part = element("i");
    part.dataset.step = name;
    part.style.flexGrow = end_ms - start_ms;
    return part;
  });
  return element("span", "strip", ...parts);
}

function table(spans, latency) {
  // A draft dropped long ago would squeeze the rest, so the past gets at most half of the width.
  const last = Math.max(1, latency, ...spans.map((span) => span.end_ms));
  const first = Math.max(-last, Math.min(0, ...spans.map((span) => span.start_ms)));
  const place = (time) => (100 * (Math.max(time, first) - first)) / (last - first);

  const rows = spans.toSorted((a, b) => a.start_ms - b.start_ms).map(({ name, start_ms, end_ms }) => {
    const bar = element("i");
    bar.style.left = `${place(start_ms)}%`;
    bar.style.width = `${place(end_ms) - place(start_ms)}%`;
    const label = Object.assign(element("th", "", STEPS[name] ?? name), { scope: "row" });
    const lane = element("td", "lane", bar, element("span", "unseen", `from ${ms(start_ms)}`));
    const row = element("tr", "", label, lane, element("td", "", ms(end_ms - start_ms)));
    row.dataset.step = name;
    row.title = `${name}: ${ms(start_ms)} to ${ms(end_ms)}`;
    return row;
  });

  const made = element("table", "", element("tbody", "", ...rows));
  made.setAttribute("aria-label", "Where the time went");
  made.style.setProperty("--zero", `${place(0)}%`);
  made.style.setProperty("--heard", `${place(latency)}%`);
  return made;
}
