import { byId } from "./dom.js";

const EVERY_MS = 50; // not every frame: the agent may well be running on the same two cores
const FALL = 0.15;

/** Moves the meters and the orb, until the function that it returns is called. */
export function showLevels({ microphone, speaker }) {
  let user = 0;
  let bot = 0;
  const timer = setInterval(() => {
    user = Math.max(microphone.level, user - FALL);
    bot = Math.max(speaker.level, bot - FALL);
    draw(user, bot);
  }, EVERY_MS);
  return () => {
    clearInterval(timer);
    draw(0, 0);
  };
}

function draw(user, bot) {
  const levels = { "user-level": user, "bot-level": bot, orb: Math.max(user, bot) };
  for (const [id, level] of Object.entries(levels)) byId(id).style.setProperty("--level", level.toFixed(2));
}
