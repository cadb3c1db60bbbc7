// The messages of the Chat tab: what is shown of them, and what the chat model is sent.

import { byId, element } from "./dom.js";
import { remember } from "./memory.js";
import { light } from "./words.js";

/** @import { ChatMessage } from "../client.js" */
/** @import { Span } from "./words.js" */

/**
 * @typedef {object} Message
 * @property {ChatMessage["role"]} role
 * @property {string} content
 * @property {"" | "waiting" | "thinking" | "interrupted" | "cut" | "silent" | "refused"} mark its class in the style sheet
 * @property {boolean} [isLeftOut] it stays on the screen, but the model no longer sees it
 */

const list = byId("messages");
const scroller = byId("conversation");
const clear = byId("forget", HTMLButtonElement);

/** @type {Map<Message, HTMLElement>} */
const items = new Map();

/** @param {Message} message */
export function add(message) {
  const item = element("li", { dir: "auto" });
  items.set(message, item);
  list.append(item);
  show(message);
  clear.disabled = false;
  scroller.scrollTop = scroller.scrollHeight;
  return message;
}

/** @param {Message} message @param {string} [text] more than its content, while it is being spoken @param {Span} [span] */
export function show(message, text = message.content, span = undefined) {
  const item = items.get(message);
  if (!item) return;
  item.className = `${message.role} ${message.mark}`;
  light(item, text, span);
}

/** @param {Message} message */
export function remove(message) {
  items.get(message)?.remove();
  items.delete(message);
}

export function removeAll() {
  [...items.keys()].forEach(remove);
  clear.disabled = true;
}

/** Many chat models insist that the roles alternate, so a question with no answer joins the next. */
export function history() {
  /** @type {ChatMessage[]} */
  const joined = [];
  for (const { role, content } of seenByModel()) {
    const previous = joined.at(-1);
    if (previous?.role === role) previous.content += `\n\n${content}`;
    else joined.push({ role, content });
  }
  return joined;
}

/** Leave out an answer at the end, so that the model answers the last question anew. */
export function leaveOutLastAnswer() {
  const last = seenByModel().at(-1);
  if (last?.role === "assistant") last.isLeftOut = true;
}

/** Leave out the questions that have no answer, or they would be refused again with the next. */
export function leaveOutUnanswered() {
  const seen = seenByModel();
  for (const message of seen.slice(seen.findLastIndex(({ role }) => role === "assistant") + 1)) {
    show(Object.assign(message, { mark: "refused", isLeftOut: true }));
  }
}

function seenByModel() {
  return [...items.keys()].filter(({ content, isLeftOut }) => content && !isLeftOut);
}

/** An answer that is under way when the page is left has been interrupted. @returns {Message[]} */
function kept() {
  const written = [...items.keys()].filter(({ content }) => content);
  return written.map((each) =>
    items.get(each)?.matches(".lit") && !each.mark ? { ...each, mark: "interrupted" } : each,
  );
}

remember("conversation", kept)?.forEach(add);
