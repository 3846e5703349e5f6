// One call, from Connect until it is over: the RTVI handshake, and dialling again when the connection is lost.
import { setConversationId } from "./conversation.js";
import { Refusal, invitation, loadingWorkers } from "./server.js";

const PATIENCE_MS = 90_000; // longer than the server takes to drop a dead connection and free the line
const HEALTH_EVERY_MS = 500;

const ENDINGS = {
  "hung-up": () => "The agent ended the call.",
  busy: () => "The agent is busy with another caller, perhaps in another tab. Try again when that call is over.",
  refused: (reason) => reason,
  lost: () => "The connection was lost.",
  unreachable: (host) => `Cannot reach the agent at ${host}. Check that this port is open, and SERVER_PUBLIC_HOST.`,
};

export class Call {
  ready = false;
  #open;
  #audio;
  #listener;
  #transport = null;
  #timer = null;
  #over = false;
  #outage = null;
  #fatal = null;
  #nextId = 0;

  /** `listener` has onPhase(phase, workers), onConversation(isResumed), onMessage(type, data) and onEnd(reason). */
  constructor(openTransport, audio, listener) {
    this.#open = openTransport;
    this.#audio = audio;
    this.#listener = listener;
  }

  async dial() {
    if (this.#over) return;
    if (!this.#outage) this.#listener.onPhase("connecting");
    try {
      const invited = await invitation();
      if (this.#over) return;
      this.#transport = this.#open(invited, {
        ...this.#audio,
        onOpen: () => this.#shakeHands(),
        onMessage: (message) => this.#receive(message),
        onEnd: (why, detail) => this.#ended(why, detail),
      });
    } catch (error) {
      if (this.#outage && !(error instanceof Refusal)) this.#redial(error.message);
      else this.end(error.message);
    }
  }

  send(type, data) {
    this.#transport?.send({ label: "rtvi-ai", type, id: String(this.#nextId++), data });
  }

  end(reason = "") {
    if (this.#over) return;
    this.#over = true;
    this.#transport?.close();
    this.#dropTransport();
    this.#listener.onEnd(reason);
  }

  #shakeHands() {
    this.send("client-ready", { version: "2.1.0", about: { library: "rtvoice-page" } });
    this.#watchLoading(this.#transport);
  }

  async #watchLoading(transport) {
    const workers = await loadingWorkers().catch(() => null); // only for show: the transport reports what matters
    if (!workers || this.ready || transport !== this.#transport) return;
    this.#listener.onPhase("loading", workers);
    this.#timer = setTimeout(() => this.#watchLoading(transport), HEALTH_EVERY_MS);
  }

  #receive({ type, data }) {
    if (type === "bot-ready") {
      this.ready = true;
      this.#outage = null;
      if (data.conversation) {
        setConversationId(data.conversation.id);
        this.#listener.onConversation(data.conversation.resumed);
      }
      this.#transport.startAudio(); // not earlier, or all that was said while the models loaded would be answered
      this.#listener.onPhase("ready");
    }
    if (type === "error" && data.fatal) this.#fatal = `The call failed: ${data.error}`;
    else this.#listener.onMessage(type, data);
  }

  #ended(why, detail) {
    this.#dropTransport();
    if (why === "no-udp") return this.dial(); // by another transport
    const reason = this.#fatal ?? ENDINGS[why](detail);
    // During an outage, the caller who keeps the line busy is most likely our own dead connection.
    const worthRetrying = why === "lost" || (this.#outage && !["hung-up", "refused"].includes(why));
    if (worthRetrying && !this.#fatal) this.#redial(reason);
    else this.end(reason);
  }

  #redial(reason) {
    if (this.#over) return;
    const outage = (this.#outage ??= { since: Date.now(), tries: 0 });
    if (Date.now() - outage.since > PATIENCE_MS) return this.end(`Could not reconnect. ${reason}`);
    this.#listener.onPhase("reconnecting");
    this.#timer = setTimeout(() => this.dial(), Math.min(250 * 2 ** outage.tries++, 3000));
  }

  #dropTransport() {
    clearTimeout(this.#timer);
    this.#transport = null;
    this.ready = false;
  }
}
