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

/**
 * Show `text` in `target`, lit up to `span` or else plain. The view follows the word, unless the reader has scrolled away.
 * @param {HTMLElement} target @param {string} text @param {Span} [span]
 */
export function light(target, text, span) {
  target.classList.toggle("lit", Boolean(span));
  if (!span) {
    target.textContent = text;
    return;
  }
  const scroller = target.closest(".scroller");
  const previous = target.querySelector("mark");
  const follows = scroller && (!previous || isInView(previous, scroller));
  const heard = element("span", { textContent: text.slice(0, span.from) });
  const word = element("mark", { textContent: text.slice(span.from, span.to) });
  target.replaceChildren(heard, span.to > span.from ? word : "", text.slice(span.to));
  if (follows && word.isConnected && !isInView(word, scroller)) scroller.scrollTop = word.offsetTop - word.offsetHeight;
}

/** @param {HTMLElement} word @param {Element} scroller */
function isInView({ offsetTop, offsetHeight }, { scrollTop, clientHeight }) {
  return offsetTop >= scrollTop && offsetTop + 1.5 * offsetHeight <= scrollTop + clientHeight;
}
