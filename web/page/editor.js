// The text box, whose words light up.

import { byId } from "./dom.js";
import { rememberField } from "./memory.js";
import { light } from "./words.js";

/** @import { Turn } from "../talkwire.js" */
/** @import { View } from "./stage.js" */
/** @import { Span } from "./words.js" */

export const box = byId("text", HTMLTextAreaElement);
const mirror = byId("mirror");

/** @type {(() => void) | undefined} */
let relight;
const redraw = () => (relight ? relight() : light(mirror, box.value));

/** Set the text in a way that cannot be undone, for a box that holds none of the user's. @param {string} text */
export function setText(text) {
  box.value = text;
  box.dispatchEvent(new InputEvent("input", { bubbles: true }));
}

/** Set the text as if it had been pasted, so that Undo brings back what was there. @param {string} text */
export function pasteText(text) {
  box.focus();
  box.select();
  if (!document.execCommand("insertText", false, text)) setText(text);
  byId("editor").scrollTop = 0;
  if (matchMedia("(pointer: coarse)").matches) box.blur(); // or a phone's keyboard would cover the text
}

/** @param {Turn} turn @param {Span} span */
const whileUnchanged = (turn, span) => (box.value.startsWith(turn.text) ? span : undefined);

/**
 * Lights a turn's words.
 * @param {(turn: Turn, span: Span) => Span | undefined} [locate] where a word of the turn is in the box, if it still is
 * @returns {NonNullable<View["show"]>}
 */
export function lighter(locate = whileUnchanged) {
  /** @type {typeof relight} */
  let mine;
  return (turn, span) => {
    if (span) {
      mine = () => light(mirror, box.value, locate(turn, span));
      relight = mine;
    } else if (relight === mine) relight = undefined; // and not that of a turn which has taken its place
    redraw();
  };
}

byId("editor").addEventListener("input", redraw); // as it bubbles, after the box's own listeners have seen the edit
rememberField(box);
redraw();
