// The one place where the page says what went wrong, and offers a way on.

import { TalkwireError } from "../talkwire.js";
import { byId } from "./dom.js";

const NAMED_WORDS = 10;

const form = byId("notice", HTMLFormElement);
export const keyField = byId("key", HTMLInputElement);
const button = byId("notice-action");

/** @param {string} message @param {string} [label] @param {() => void} [action] @param {boolean} [asksForKey] */
export function notify(message, label = "Dismiss", action, asksForKey = false) {
  const cameFrom = document.activeElement;
  // Someone who is writing would go on writing into the key's field, or over the half of the key that is there.
  const isWriting = cameFrom?.matches("textarea, input:not([type]), #seed") || (cameFrom === keyField && !form.hidden);
  form.hidden = false;
  keyField.hidden = keyField.disabled = !asksForKey;
  byId("notice-text").textContent = message;
  button.textContent = label;
  form.onsubmit = (event) => {
    event.preventDefault();
    form.hidden = true;
    if (cameFrom instanceof HTMLElement) cameFrom.focus();
    action?.();
  };
  if (asksForKey && !isWriting) keyField.select();
}

/** Take the notice away. A question for the key stays, since nothing works until it is answered. */
export function dismiss() {
  if (keyField.disabled) form.hidden = true;
}

export function dismissKeyPrompt() {
  if (!keyField.disabled) form.hidden = true;
}

/** An error's message as a sentence. A field's name at its start keeps its case. @param {{ message: string }} error */
export function sentence({ message }) {
  return message.replace(/^[a-z](?!\w*[_:])/, (first) => first.toUpperCase()).replace(/(?<![.?…])$/, ".");
}

/** @param {string[]} words */
export function skippedNote(words) {
  const more = words.length > NAMED_WORDS ? ", and more" : "";
  return `Left out, since this voice cannot pronounce it: ${words.slice(0, NAMED_WORDS).join(", ").slice(0, 200)}${more}.`;
}

/** Do what the user asked for. If it fails, say why, and offer it again where that can help. @param {() => unknown} action */
export async function attempt(action) {
  dismiss();
  try {
    await action();
  } catch (error) {
    if (!(error instanceof TalkwireError)) {
      notify(`Something went wrong in this page: ${error}`);
      throw error;
    }
    const again = () => attempt(action);
    if (error.code === "key") notify(sentence(error), "Connect", again, true);
    else if (error.retryable) notify(sentence(error), "Try again", again);
    else notify(sentence(error));
  }
}
