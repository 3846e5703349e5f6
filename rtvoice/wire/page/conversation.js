// The id of this tab's conversation, which the agent needs to resume it.
import { loadValue, saveValue } from "./storage.js";

/** Always present: a client without the parameter may share a conversation with other such clients. */
export const getConversationId = () => loadValue("conversation") ?? "new";

export const setConversationId = (id) => saveValue("conversation", id);
