// Speaks the text box as it is typed. `TypedText` decides which words to send, and this runs their turns and timers.

import { byId } from "./dom.js";
import { box, lighter } from "./editor.js";
import { attempt } from "./notice.js";
import { client } from "./server.js";
import { checkedSettings } from "./settings.js";
import { keepOnly, offerStop, onStop, perform, stop } from "./stage.js";
import { TypedText } from "./typed-text.js";
import { surelyHeard } from "./words.js";

/** @import { Playback } from "../talkwire.js" */
/** @typedef {{ playback?: Playback, takesText: boolean }} Run a turn, from when it is wanted until it has been played */

const PAUSE_MS = 2000;
const PAUSE_IN_A_WORD_MS = 4000; // the rest of a long word may take some thought
const HINT_MS = 1000;

let text = new TypedText();
/** Turns that share this are replayed and downloaded together. */
let series = Symbol();
/** @type {Run | undefined} */
let run;
let hasPaused = false;
/** @type {number[]} */
let timers = [];

/** Speak only what is typed from now on. A turn that is open is left to finish. */
export function restartTyping() {
  if (run?.takesText) {
    run.playback?.turn.write(text.take(true));
    run.playback?.turn.end();
  }
  run = undefined;
  text = new TypedText(box.value);
  showWaitingWords();
  clearTimers();
}

/** Follow an edit of the box. @param {InputEvent | CompositionEvent} event */
export function typed(event) {
  if ("isComposing" in event && event.isComposing) return;
  const heard = surelyHeard(run?.playback);
  if (text.edit(box.value, box.selectionEnd, heard.textEnd)) {
    run = undefined;
    stop();
    keepOnly(heard.seconds);
  }
  if (!box.value) series = Symbol(); // an emptied box is a new beginning
  hasPaused = false;
  advance();
  if (run?.takesText && "inputType" in event && event.inputType === "insertLineBreak") run.playback?.turn.flush();

  clearTimers();
  timers = [setTimeout(pause, text.unfinished ? PAUSE_IN_A_WORD_MS : PAUSE_MS), setTimeout(showHint, HINT_MS)];
}

function pause() {
  clearTimers();
  hasPaused = true;
  advance();
}

/** Send the words that are ready. Those that come after a turn's end wait until it has been played. */
function advance() {
  if (!run && text.hasSpeech(hasPaused)) attempt(speakWaitingWords);
  else if (run?.playback && run.takesText) {
    const piece = text.take(hasPaused);
    if (piece) run.playback.turn.write(piece);
    if (hasPaused) run.playback.turn.end();
    run.takesText = !hasPaused;
  }
  showWaitingWords();
}

async function speakWaitingWords() {
  if (run || !text.hasSpeech(hasPaused)) return client(); // "Try again" after the words have gone
  /** @type {Run} */
  const mine = { takesText: true };
  const [words, number] = [text, text.turn];
  run = mine;
  try {
    await perform((connection, audio) => connection.open({ ...checkedSettings(), ...audio }), {
      series,
      show: lighter((_, span) => (words === text ? words.locate(number, span) : undefined)),
      began(playback) {
        mine.playback = playback;
        if (run === mine) advance();
        else playback.turn.end();
      },
    });
  } catch (error) {
    if (run === mine) takeBack(mine);
    throw error;
  }
  if (run !== mine) return;
  run = undefined;
  text.endTurn();
  if (mine.playback && !mine.playback.stopped) advance();
}

/** After a failure, the next turn goes on from the last word heard. @param {Run} failed */
function takeBack({ playback }) {
  const heard = surelyHeard(playback);
  text.endTurn(heard.textEnd);
  if (playback) keepOnly(heard.seconds);
  run = undefined;
  showWaitingWords();
}

/** Stop also drops words that have not been sent. */
function showWaitingWords() {
  offerStop("typing", text.hasSpeech(true));
}

function showHint() {
  byId("typing-hint").textContent = text.unfinished ? `Waiting for the end of “${text.unfinished}”` : "";
}

function clearTimers() {
  timers.forEach(clearTimeout);
  byId("typing-hint").textContent = "";
}

onStop(restartTyping);
