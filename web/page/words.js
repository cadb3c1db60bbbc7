// Lights the words of a text as they are heard.

import { element } from "./dom.js";

/** @import { Turn } from "../talkwire.js" */
/** @typedef {{ from: number, to: number }} Span a word's place in a text; all before it has been heard */

/** Finds a turn's words in its text. They come in order and as written, with what is not spoken left out. */
export class WordFinder {
  #turn;
  #passed = 0;
  /** @type {Span} */
  #span = { from: 0, to: 0 };

  /** @param {Turn} turn */
  constructor(turn) {
    this.#turn = turn;
  }

  /** The last word to have begun. @param {number} seconds */
  at(seconds) {
    const { words, text } = this.#turn;
    while (this.#passed < words.length && words[this.#passed].start < seconds) {
      const word = words[this.#passed++].text;
      const from = text.indexOf(word, this.#span.to);
      if (from >= 0) this.#span = { from, to: from + word.length };
    }
    return this.#span;
  }
}

/** Show `text` in `target`, lit up to `span` or else plain. @param {HTMLElement} target @param {string} text @param {Span} [span] */
export function light(target, text, span) {
  target.classList.toggle("lit", Boolean(span));
  if (!span?.to) {
    target.textContent = text;
    return;
  }
  const heard = element("span", { textContent: text.slice(0, span.from) });
  const word = text.slice(span.from, span.to);
  target.replaceChildren(heard, word && element("mark", { textContent: word }), text.slice(span.to));
}
