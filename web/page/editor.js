// The text box, whose words light up.

import { byId } from "./dom.js";
import { light } from "./words.js";

/** @import { View } from "./stage.js" */

export const box = byId("text", HTMLTextAreaElement);
const mirror = byId("mirror");

/** @type {(() => void) | undefined} */
let relight;
const redraw = () => (relight ? relight() : light(mirror, box.value));

/** @param {string} text */
export function setText(text) {
  box.value = text;
  byId("editor").scrollTop = 0;
  redraw();
}

/** Lights a turn whose text begins at `offset`, for as long as that text is still there. @returns {NonNullable<View["show"]>} */
export function lighter(offset = 0) {
  /** @type {typeof relight} */
  let mine;
  return (turn, span) => {
    if (span) {
      const place = { from: offset + span.from, to: offset + span.to };
      mine = () => light(mirror, box.value, box.value.startsWith(turn.text, offset) ? place : undefined);
      relight = mine;
    } else if (relight === mine) relight = undefined; // and not that of a turn which has taken its place
    redraw();
  };
}

box.addEventListener("input", redraw);
