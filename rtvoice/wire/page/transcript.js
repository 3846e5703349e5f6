import { announce, element } from "./dom.js";
import { timing } from "./waterfall.js";

const NEAR_END_PX = 48;
const NEW_CONVERSATION = "A new conversation starts here. The agent does not remember the one above.";
const RESUMED_CONVERSATION = "This continues the conversation from before the page was reloaded.";

export class Transcript {
  #list;
  #user = null; // the lines that are still growing
  #bot = null;
  #unsaid = new Map(); // what is left of each chunk of the reply
  #tools = new Map();
  #isFirstCall = true; // since the page was loaded

  constructor(list, scroller) {
    this.#list = list;
    // Follow new lines, unless the reader has scrolled back.
    let following = true;
    let top = 0;
    scroller.addEventListener("scroll", () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
      following = atEnd || (following && scroller.scrollTop >= top);
      top = scroller.scrollTop;
    });
    const follow = () => following && (scroller.scrollTop = scroller.scrollHeight);
    new MutationObserver(follow).observe(list, { childList: true, subtree: true });
    new ResizeObserver(follow).observe(scroller);
  }

  observe(type, data) {
    switch (type) {
      case "user-transcription":
        return this.#hear(data);
      case "user-stopped-speaking":
        return this.#dropInterim();
      case "user-llm-text":
      case "bot-stopped-speaking":
        return this.#endReply();
      case "bot-output":
        if (!data.will_be_spoken) return this.#reply().words.append(` ${data.text}`);
        return this.#unsaid.set(data.segment_id, data.spoken_progress.remaining_text.trim());
      case "bot-tts-text":
        return this.#reply().words.append(data.text);
      case "bot-interrupted":
        return this.#cutOff();
      case "llm-function-call-in-progress":
        return this.#startTool(data);
      case "llm-function-call-stopped":
        return this.#endTool(data.tool_call_id, data.cancelled ? "Cancelled" : "Used", data.function_name);
      case "metrics":
        return data.timeline && this.#reply().item.append(timing(data.timeline));
    }
  }

  typed(text) {
    this.#line("user", "You").words.append(text);
  }

  /** Adds a divider where the agent's history differs from what the transcript shows. */
  markConversation(isResumed) {
    const [isFirstCall, last] = [this.#isFirstCall, this.#list.lastElementChild];
    this.#isFirstCall = false;
    if (isResumed ? !isFirstCall : !last || last.textContent === NEW_CONVERSATION) return;
    const text = isResumed ? RESUMED_CONVERSATION : NEW_CONVERSATION;
    this.#list.append(element("li", "divider", text));
    announce(text);
  }

  /** The connection has gone, so nothing that is under way will finish. */
  breakOff() {
    this.#dropInterim();
    this.#cutOff();
    for (const id of this.#tools.keys()) this.#endTool(id, "Started");
  }

  clear() {
    this.breakOff();
    this.#list.replaceChildren();
  }

  #line(side, name) {
    const [who, words] = [element("span", "who", name), element("p", "words")];
    return { who, words, item: this.#list.appendChild(element("li", side, who, words)) };
  }

  #hear({ text, final }) {
    const [, speaker, said] = /^(?:<speaker_(\d+)> )?(.*)/s.exec(text);
    const { item, who, words } = (this.#user ??= this.#line("user", ""));
    who.textContent = speaker ? `Speaker ${Number(speaker) + 1}` : "You";
    words.textContent = said;
    item.classList.toggle("interim", !final);
    if (final) this.#user = null;
  }

  #dropInterim() {
    this.#user?.item.remove();
    this.#user = null;
  }

  #reply() {
    return (this.#bot ??= this.#line("bot", "Agent"));
  }

  #cutOff() {
    const unsaid = [...this.#unsaid.values()].filter(Boolean).join(" ");
    const words = this.#bot?.words;
    words?.append(" ", element("span", "tag cut", "cut off"));
    this.#endReply();
    if (unsaid) words?.append(" ", element("del", "", element("span", "unseen", "Not said: "), unsaid));
  }

  #endReply() {
    if (this.#bot) announce(`Agent: ${this.#bot.words.textContent.trim()}`);
    this.#bot = null;
    this.#unsaid.clear();
  }

  #startTool({ tool_call_id, function_name: name = "a tool" }) {
    const tag = this.#reply().words.appendChild(element("span", "tag tool", `Using ${name}…`));
    this.#tools.set(tool_call_id, { tag, name });
  }

  #endTool(id, verb, name) {
    const tool = this.#tools.get(id);
    if (tool) tool.tag.textContent = `${verb} ${name ?? tool.name}`;
    this.#tools.delete(id);
  }
}
