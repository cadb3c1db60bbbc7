// The one place where the page says what went wrong, and offers a way on.

import { TalkwireError } from "../talkwire.js";
import { byId } from "./dom.js";

const form = byId("notice", HTMLFormElement);
export const keyField = byId("key", HTMLInputElement);
const button = byId("notice-action");

/** @param {string} message @param {string} [label] @param {() => void} [action] @param {boolean} [asksForKey] */
export function notify(message, label = "Dismiss", action, asksForKey = false) {
  const cameFrom = document.activeElement;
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
  if (asksForKey) keyField.select();
}

/** Do what the user asked for. If it fails, say why, and offer it again where that can help. @param {() => unknown} action */
export async function attempt(action) {
  form.hidden = true;
  try {
    await action();
  } catch (error) {
    if (!(error instanceof TalkwireError)) {
      notify(`Something went wrong in this page: ${error}`);
      throw error;
    }
    const again = () => attempt(action);
    const message = error.message
      .replace(/^[a-z](?!\w*[_:])/, (first) => first.toUpperCase())
      .replace(/(?<![.?…])$/, ".");
    if (error.code === "key") notify(message, "Connect", again, true);
    else if (error.retryable) notify(message, "Try again", again);
    else notify(message);
  }
}
