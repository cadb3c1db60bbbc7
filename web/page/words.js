// Lights the words of a text as they are heard.

import { element } from "./dom.js";

/** @import { Playback, Turn } from "../talkwire.js" */
/** @typedef {{ from: number, to: number }} Span a word's place in a text; all before it has been heard */

const ROUNDING_SECONDS = 0.001; // of word times
const MAX_DRIFT_SECONDS = 1;
const CAUGHT_UP_SECONDS = 0.5; // of silence, after which the listener has heard all that there is

/** The last word to have begun. @param {Turn} turn @param {number} seconds @returns {Span} */
export function spanAt(turn, seconds) {
  const word = turn.words.findLast(({ start }) => start < seconds);
  return word ? { from: word.textEnd - word.text.length, to: word.textEnd } : { from: 0, to: 0 };
}

/**
 * How much of a turn has surely been heard, in whole words.
 * @param {Playback} [playback]
 * @returns {{ textEnd: number, seconds: number }} where that ends in its text and in its audio
 */
export function surelyHeard(playback) {
  if (!playback) return { textEnd: 0, seconds: 0 };
  const { heard, waiting, turn } = playback;
  // Estimated times may run early, and a word said twice is better than one lost.
  const isInDoubt = turn.words.at(0)?.estimated && waiting < CAUGHT_UP_SECONDS;
  const until = isInDoubt ? heard - Math.min(heard / 2, MAX_DRIFT_SECONDS) : heard + ROUNDING_SECONDS;
  const word = turn.words.findLast(({ end }) => end <= until);
  if (!word) return { textEnd: 0, seconds: 0 };
  return { textEnd: word.textEnd, seconds: word.estimated ? heard : word.end };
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
