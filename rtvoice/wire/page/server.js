// The server's HTTP side. Addresses are relative, so that the page works under a proxy's path prefix.
import { getConversationId } from "./conversation.js";
import { loadValue, saveValue } from "./storage.js";

/** An error that trying again will not mend. */
export class Refusal extends Error {}

export class Busy extends Error {}

/** Moves a token out of the address bar, where it would be bookmarked or shared. */
export function takeToken() {
  const given = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!given) return;
  saveValue("token", given);
  history.replaceState(null, "", location.pathname + location.search);
}

async function request(method, path, body) {
  const token = loadValue("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(body ? 15_000 : 5000); // an answer may wait 5 s for a STUN or TURN server
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The server does not answer. Check that rtvoice is running.");
  });
  if ([401, 403].includes(response.status)) throw new Refusal((await response.text()).trim() || "Access was refused.");
  return response;
}

async function json(method, path, body) {
  const response = await request(method, path, body);
  if (response.status === 409) throw new Busy();
  if (body && response.status === 400) throw new Refusal((await response.json()).detail);
  if (!response.ok) throw new Error(`The server answered with HTTP ${response.status}. Check its log.`);
  return response.json();
}

/** Where to call: `{ws_url, token?}`, and `iceConfig` if the server has WebRTC. */
export const invitation = () => json("POST", "connect?transport=webrtc");

/** Sends a WebRTC offer by POST, or candidates by PATCH. */
export const signal = (method, body) =>
  json(method, `api/offer?conversation=${encodeURIComponent(getConversationId())}`, body);

/** The names of the workers that are not ready, or null once the agent is. */
export async function loadingWorkers() {
  const response = await request("GET", "health");
  if (response.status !== 503) return null;
  const { workers } = await response.json();
  return Object.keys(workers).filter((name) => workers[name].state !== "ready");
}
