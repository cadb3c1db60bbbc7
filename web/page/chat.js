// The Chat tab. An answer that is interrupted is cut where its listener stopped hearing it, for the model too.

import { TalkwireError } from "../talkwire.js";
import * as conversation from "./conversation.js";
import { byId } from "./dom.js";
import { rememberField } from "./memory.js";
import { attempt, dismiss, notify, sentence } from "./notice.js";
import { withoutReasoning } from "./reasoning.js";
import { checkedSettings } from "./settings.js";
import { perform, stop } from "./stage.js";

/** @import { Playback, Turn } from "../talkwire.js" */
/** @import { Message } from "./conversation.js" */
/** @import { Span } from "./words.js" */

const ABOUT_THE_MESSAGES = /^(the chat model|messages)\b/;

const question = byId("question", HTMLInputElement);

/** @param {string} content */
function ask(content) {
  conversation.add({ role: "user", content, mark: "" });
  attempt(() => answer(content));
}

/** @param {string} asked */
async function answer(asked) {
  conversation.leaveOutLastAnswer(); // one that broke off, when this is "Try again"
  const message = conversation.add({ role: "assistant", content: "", mark: "waiting" });
  /** @type {Playback | undefined} */
  let playback;
  let isOver = false;
  try {
    await perform((client, audio) => client.chat(conversation.history(), { ...checkedSettings(), ...audio }), {
      began: (begun) => {
        playback = begun;
      },
      show(turn, span) {
        if (isOver) conversation.show(message, message.content, span && placeInAnswer(turn, span));
        else if (span) showProgress(message, turn, span);
      },
      explainSilence,
    });
  } catch (error) {
    if (!isRefusal(error)) throw error;
    adviseOn(error, asked);
  } finally {
    isOver = true;
    settle(message, playback);
  }
}

/** @param {Message} message @param {Turn} turn @param {Span} span */
function showProgress(message, turn, span) {
  const [text, place] = [withoutReasoning(turn.text, !turn.ended), placeInAnswer(turn, span)];
  message.content = text.slice(0, place.to);
  if (text) message.mark = "";
  else message.mark = turn.text.trim() ? "thinking" : "waiting";
  conversation.show(message, text, place);
}

/** Give an answer its last text, and the mark of how it ended. @param {Message} message @param {Playback} [playback] */
function settle(message, playback) {
  if (playback) {
    const { turn, stopped } = playback;
    if (!stopped) message.content = withoutReasoning(turn.text).trimEnd();
    if (stopped) message.mark = "interrupted";
    else if (turn.reason !== "complete") message.mark = "cut";
    else message.mark = turn.seconds ? "" : "silent";
  }
  if (message.content || message.mark === "silent") conversation.show(message);
  else conversation.remove(message);
}

/** Where a word of the turn's text is, once the reasoning is out. @param {Turn} turn @param {Span} span */
function placeInAnswer(turn, { from, to }) {
  const end = withoutReasoning(turn.text.slice(0, to)).length;
  return { from: Math.max(end - (to - from), 0), to: end };
}

/** @param {Turn} turn @param {number} seconds */
function explainSilence(turn, seconds) {
  if (!turn.text) return `The chat model has sent nothing for ${seconds} s. It may be loading, busy or stuck.`;
  return `No more of the answer has come for ${seconds} s. The chat model may be busy or stuck.`;
}

/** Whether the same messages would fail again. @param {unknown} error @returns {error is TalkwireError} */
function isRefusal(error) {
  return error instanceof TalkwireError && !error.retryable && ABOUT_THE_MESSAGES.test(error.message);
}

/** Each chat server words a full context in its own way, so any refusal of a history may be one. @param {TalkwireError} error @param {string} asked */
function adviseOn(error, asked) {
  conversation.leaveOutUnanswered();
  if (!conversation.history().length) return notify(sentence(error));
  notify(`${sentence(error)} The conversation may have grown too long for it.`, "Clear and ask again", () => {
    conversation.removeAll();
    ask(asked);
  });
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = question.value.trim();
  if (!content) return question.focus();
  attempt(() => {
    checkedSettings(); // while the question is still in its field
    question.value = "";
    ask(content);
  });
});

byId("forget").addEventListener("click", () => {
  stop();
  dismiss();
  conversation.removeAll();
  question.focus(); // the button is now disabled
});

rememberField(question);
