// Speaks the text box as it is typed. A word is sent once it is whole, so it can be corrected until then.

import { box, lighter } from "./editor.js";
import { attempt } from "./notice.js";
import { checkedSettings } from "./settings.js";
import { hasAudioLeft, onStop, perform, stop } from "./stage.js";

/** @import { Turn } from "../talkwire.js" */

const IDLE_MS = 2000;
const WHOLE_WORDS = /^.*[\s.!?。！？，、；：]/su;
const LETTER = /[\p{L}\p{N}]/u;

let before = "";
/** Where the text of the open turn, or of the next one, begins. @type {number | undefined} */
let from;
/** @type {Turn | undefined} */
let turn;
let timer = 0;

export function noteTextBefore() {
  before = box.value;
}

/** @param {InputEvent | CompositionEvent} event */
export function typed(event) {
  if ("isComposing" in event && event.isComposing) return;
  const text = box.value;
  let changedAt = 0;
  while (changedAt < text.length && text[changedAt] === before[changedAt]) changedAt++;
  const isDeletion = text.length < before.length && before.endsWith(text.slice(changedAt));
  before = text;

  if (turn && !turn.ended && changedAt < sentTo()) stop(); // what was sent cannot be taken back
  if (turn?.ended) turn = from = undefined;
  if (!turn && isDeletion) from = undefined;
  else if (!turn) from = Math.min(from ?? Infinity, wordStart(text, changedAt));
  send(false);
  waitForIdle();
}

/** Leave a typed turn to finish. */
export function finishTyping() {
  clearTimeout(timer);
  turn?.end();
  turn = from = undefined;
}

onStop(finishTyping);

const sentTo = () => (from ?? box.value.length) + (turn?.text.length ?? 0);

/** @param {string} text @param {number} index */
function wordStart(text, index) {
  return LETTER.test(text[index] ?? "") ? (WHOLE_WORDS.exec(text.slice(0, index))?.[0].length ?? 0) : index;
}

/** @param {boolean} all also a word that may not be whole @returns {boolean} whether there was anything to send */
function send(all) {
  const waiting = box.value.slice(sentTo(), box.selectionEnd);
  const piece = all ? waiting : WHOLE_WORDS.exec(waiting)?.[0];
  if (!piece || (!turn && !LETTER.test(piece))) return false;
  if (turn) {
    turn.write(piece);
    if (all || piece.endsWith("\n")) turn.flush();
  } else open(sentTo(), all);
  return true;
}

/** @param {number} start @param {boolean} all */
function open(start, all) {
  /** @type {Parameters<typeof perform>[0]} */
  const begin = (client, audio) => {
    [turn, from] = [client.open({ ...checkedSettings(), ...audio }), start];
    send(all);
    waitForIdle();
    return turn;
  };
  attempt(() => perform(begin, { show: lighter(start), isTyped: true }));
}

function waitForIdle() {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (!turn) send(true);
    else if (!turn.ended && (send(true) || hasAudioLeft())) waitForIdle();
    else finishTyping();
  }, IDLE_MS);
}
