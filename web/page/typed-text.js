// Tracks which words of a text that is being typed are still to be spoken. It has no DOM, no clock and no I/O.

/** @import { Span } from "./words.js" */

/**
 * @typedef {object} Word
 * @property {string} text
 * @property {number} from its place in the text
 * @property {number} to
 * @property {"waiting" | "sent" | "done"} state `sent` is in the open turn, and `done` is not to be spoken again
 * @property {Span & { turn: number }} [sentAs] its place in the text of the turn that it last went to
 */

/** @typedef {{ from: number, oldTo: number, newTo: number }} Edit the stretch that changed, before and after */

// As on the server, each character is a word in scripts that are written with no spaces.
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;
const WORD = new RegExp(String.raw`[${UNSPACED}][\p{M}\p{P}]*|[^\s${UNSPACED}]+`, "gu");
const LETTER = /[\p{L}\p{N}]/u;
const CLOSING_MARKS = /[.,!?;:…"'”’)\]。！？，、；：]+$/u;
const ENDS_A_WORD = /(?:(?<!\d)\.|[!?。！？，、；：])$/u; // "3." may become "3.5"

export class TypedText {
  #text = "";
  /** @type {Word[]} */
  #words = [];
  /** Where the last edit ended. */
  #caret = 0;
  #turn = 0;
  /** The text of the open turn. */
  #sent = "";

  /** @param {string} text what is already there, which is not spoken */
  constructor(text = "") {
    this.#text = text;
    this.#words = wordsOf(text, "done");
  }

  /** The number of the open turn, or of the next one. */
  get turn() {
    return this.#turn;
  }

  /** The word that is held back because more of it may be typed, if there is one. */
  get unfinished() {
    return this.#words.find((word) => word.state === "waiting" && word.to === this.#caret && this.#isHeld(word))?.text;
  }

  /**
   * Take the text as it is after an edit.
   * @param {string} text
   * @param {number} caret
   * @param {number} heard how much of the open turn's text has been heard
   * @returns {boolean} whether that turn must be cancelled. If so, the words that were not heard wait for the next
   */
  edit(text, caret, heard) {
    if (text === this.#text) return false;
    this.#noteHeard(heard);
    const edit = difference(this.#text, text, caret);
    const sentBefore = this.#words.filter(isSent).length;
    this.#words = carryOver(this.#words, wordsOf(text, "waiting"), edit);
    this.#text = text;
    this.#caret = edit.newTo;

    // What was sent cannot be changed, and nothing can be put before it.
    const firstWaiting = this.#words.findIndex(isWaiting);
    const isOutOfOrder = firstWaiting >= 0 && firstWaiting < this.#words.findLastIndex(isSent);
    const mustCancel = isOutOfOrder || this.#words.filter(isSent).length < sentBefore;
    if (mustCancel) this.endTurn(heard);
    return mustCancel;
  }

  /** Whether `take` would give something to say. @param {boolean} all */
  hasSpeech(all) {
    return this.#ready(all).some(({ text }) => LETTER.test(text));
  }

  /** The text to add to the open turn, in whole words. @param {boolean} all also a word that is being typed */
  take(all) {
    const start = this.#sent.length;
    for (const word of this.#ready(all)) {
      this.#sent += this.#separatorBefore(word);
      word.state = "sent";
      word.sentAs = { turn: this.#turn, from: this.#sent.length, to: this.#sent.length + word.text.length };
      this.#sent += word.text + (/\s/.exec(this.#text.charAt(word.to))?.[0] ?? "");
    }
    return this.#sent.slice(start);
  }

  /** The open turn is over. @param {number} [heard] if it was cut short, and the rest is still to be spoken */
  endTurn(heard) {
    if (heard !== undefined) this.#noteHeard(heard);
    for (const word of this.#words.filter(isSent)) word.state = heard === undefined ? "done" : "waiting";
    this.#sent = "";
    this.#turn++;
  }

  /** Where a word of a turn now is in the text, unless it has been changed. @param {number} turn @param {Span} span */
  locate(turn, span) {
    const word = this.#words.find(({ sentAs }) => sentAs?.turn === turn && sentAs.to >= span.to);
    if (!word?.sentAs || word.sentAs.from > span.to) return undefined;
    return { from: word.from, to: span.to ? word.to : word.from };
  }

  /** @param {number} heard */
  #noteHeard(heard) {
    for (const word of this.#words.filter(isSent)) {
      const { from = 0, to = 0 } = word.sentAs ?? {};
      // The server's word may end before ours does, as in "**bold**".
      if (from < heard && !LETTER.test(this.#sent.slice(heard, to))) word.state = "done";
    }
  }

  /** The waiting words up to the one that is being typed. @param {boolean} all */
  #ready(all) {
    const waiting = this.#words.filter(isWaiting);
    const held = all ? -1 : waiting.findIndex((word) => this.#isHeld(word));
    return held < 0 ? waiting : waiting.slice(0, held);
  }

  /** @param {Word} word */
  #isHeld({ text, from, to }) {
    return from <= this.#caret && this.#caret <= to && !(this.#caret === to && ENDS_A_WORD.test(text));
  }

  /** @param {Word} word */
  #separatorBefore(word) {
    const previous = this.#words[this.#words.indexOf(word) - 1];
    const gap = this.#text.slice(previous?.to ?? 0, word.from);
    if (!this.#sent) return "";
    if (gap.includes("\n")) return this.#sent.endsWith("\n") ? "" : "\n";
    const followsOn = !gap && previous?.sentAs?.turn === this.#turn && previous.sentAs.to === this.#sent.length;
    return followsOn || /\s/.test(this.#sent.slice(-1)) ? "" : " ";
  }
}

const isSent = (/** @type {Word} */ word) => word.state === "sent";
const isWaiting = (/** @type {Word} */ word) => word.state === "waiting";

/** @param {string} text @param {Word["state"]} state @returns {Word[]} */
function wordsOf(text, state) {
  return Array.from(text.matchAll(WORD), ({ 0: word, index }) => ({
    text: word,
    from: index,
    to: index + word.length,
    state,
  }));
}

/** The caret says which of two like words, as in "very very", is the new one. @param {string} old @param {string} text @param {number} caret @returns {Edit} */
function difference(old, text, caret) {
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  const tailGoesOn = () => head + tail < shorter && old.at(-tail - 1) === text.at(-tail - 1);
  while (tail < text.length - caret && tailGoesOn()) tail++;
  while (head + tail < shorter && old[head] === text[head]) head++;
  while (tailGoesOn()) tail++;
  return { from: head, oldTo: old.length - tail, newTo: text.length - tail };
}

/** Give the new words the states of those that they were. @param {Word[]} old @param {Word[]} words @param {Edit} edit */
function carryOver(old, words, { from, oldTo, newTo }) {
  /** @type {Map<number, Word>} */
  const byNewPlace = new Map();
  for (const word of old) {
    if (word.from >= oldTo) byNewPlace.set(word.from + newTo - oldTo, word);
    else if (word.from < from) byNewPlace.set(word.from, word);
  }
  // Rubbing out what has been heard is no reason to say the remains of it.
  const onlyErases =
    newTo === from && old.every((word) => word.state === "done" || word.to < from || word.from > oldTo);
  return words.map((word) => {
    const was = byNewPlace.get(word.from);
    if (was && withoutClosingMarks(was) === withoutClosingMarks(word)) return { ...was, ...word, state: was.state };
    return onlyErases ? { ...word, state: /** @type {const} */ ("done") } : word;
  });
}

/** A comma after a word does not make it another. @param {Word} word */
function withoutClosingMarks({ text }) {
  return text.replace(CLOSING_MARKS, "") || text;
}
