// The Chat tab. An answer that is interrupted is cut where its listener stopped hearing it, for the model too.

import { TalkwireError } from "../talkwire.js";
import { byId, element } from "./dom.js";
import { attempt } from "./notice.js";
import { checkedSettings } from "./settings.js";
import { perform, stop } from "./stage.js";
import { light } from "./words.js";

/** @import { ChatMessage } from "../client.js" */

const list = byId("messages");
const scroller = byId("conversation");
const question = byId("question", HTMLInputElement);

/** @type {ChatMessage[]} */
const history = [];

/** @param {ChatMessage["role"]} role @param {string} content */
function add(role, content) {
  const message = { role, content };
  const item = element("li", { className: role, textContent: content, dir: "auto" });
  history.push(message);
  list.append(item);
  scroller.scrollTop = scroller.scrollHeight;
  return { message, item };
}

/** Many chat models insist that the roles alternate, so a question with no answer joins the next. */
function messages() {
  /** @type {ChatMessage[]} */
  const joined = [];
  for (const { role, content } of history.filter((each) => each.content)) {
    const previous = joined.at(-1);
    if (previous?.role === role) previous.content += `\n\n${content}`;
    else joined.push({ role, content });
  }
  return joined;
}

/** Take the questions that have no answer out of the history, or they would be refused again with the next. */
function dropUnanswered() {
  history.length = history.findLastIndex(({ role, content }) => role === "assistant" && content) + 1;
}

async function answer() {
  const { message, item } = add("assistant", "");
  let isOver = false;
  try {
    const playback = await perform((client, audio) => client.chat(messages(), { ...checkedSettings(), ...audio }), {
      show(turn, span) {
        if (span && !isOver) message.content = turn.text.slice(0, span.to);
        light(item, isOver ? message.content : turn.text, span);
      },
    });
    if (playback && !playback.stopped) message.content = playback.turn.text;
    else item.classList.add("interrupted");
  } catch (error) {
    message.content = ""; // so that trying again asks the same
    if (error instanceof TalkwireError && !error.retryable && error.code !== "key") dropUnanswered();
    throw error;
  } finally {
    isOver = true;
    light(item, message.content);
    if (!message.content) item.remove();
  }
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!question.value.trim()) return;
  add("user", question.value.trim());
  question.value = "";
  attempt(answer);
});

byId("forget").addEventListener("click", () => {
  stop();
  history.length = 0;
  list.replaceChildren();
});
