// Plays one turn at a time, shows what the browser measured of it, and keeps its audio for Replay and Download.

import { Player, TalkwireError, Turn } from "../talkwire.js";
import { byId, element } from "./dom.js";
import { refreshLibrary } from "./library.js";
import { attempt, notify, skippedNote } from "./notice.js";
import { gaveUp } from "./requests.js";
import { client, disconnect, onReady } from "./server.js";
import { Timeline } from "./timeline.js";
import { watch } from "./waiting.js";
import { firstSeconds, wav } from "./wav.js";
import { spanAt } from "./words.js";

/** @import { Client, Playback } from "../talkwire.js" */
/** @import { Span } from "./words.js" */

/**
 * @typedef {object} View how the part of the page that began a turn follows it
 * @property {(playback: Playback) => void} [began]
 * @property {(turn: Turn, span?: Span) => void} [show] the text or the word has changed; with no span, playing is over
 * @property {(turn: Turn, seconds: number) => string} [explainSilence]
 * @property {symbol} [series] marks typed turns. Those of a series are kept together, and have no RTF or underruns
 */

/**
 * @typedef {object} Take a turn as it is kept
 * @property {Playback} measured its first playing, which the figures describe
 * @property {Turn} audio the turn, or as much of it as is kept
 * @property {View} view
 */

const timeline = new Timeline(byId("timeline", HTMLCanvasElement));
const replay = byId("replay", HTMLButtonElement);
const download = byId("download", HTMLButtonElement);

const player = new Player();
/** The last turn, after the earlier ones of its series. @type {Take[]} */
let takes = [];
/** @type {Playback | undefined} */
let playing;
let stops = 0;
/** What Stop would now end. @type {Set<unknown>} */
const stoppable = new Set();

export function stop() {
  stops++;
  player.stop();
}

/** Stop is enabled only while there is something to stop. @param {unknown} activity @param {boolean} isGoingOn */
export function offerStop(activity, isGoingOn) {
  if (isGoingOn) stoppable.add(activity);
  else stoppable.delete(activity);
  for (const button of document.querySelectorAll(".stop")) button.toggleAttribute("disabled", !stoppable.size);
}

/**
 * Begin a turn and play it, in place of any other. It resolves when that is over, with the playback if there was one.
 * @param {(client: Client, audio: { sample_rate: number }) => Turn} begin
 * @param {View} [view]
 */
export async function perform(begin, view = {}) {
  stop();
  player.context.resume(); // before any wait, while the click still counts
  const stopsBefore = stops;
  offerStop(begin, true);
  const connection = await client().finally(() => offerStop(begin, false));
  if (stops !== stopsBefore) return;
  const turn = begin(connection, { sample_rate: player.sampleRate });
  const measured = player.play(turn);
  const take = { measured, audio: turn, view };
  takes = [...takes.filter((earlier) => view.series && earlier.view.series === view.series), take];
  watchTurn(measured, view);
  view.began?.(measured);
  await follow(measured, take);
  if (measured.stopped) return measured;
  if (turn.seconds) byId("summary").textContent = `Finished. The first audio took ${byId("ttfp").textContent}.`;
  if (turn.reason === "length") notify("The reply reached a limit on its length, and was cut short.");
  else if (turn.skipped.length) notify(skippedNote(turn.skipped));
  return measured;
}

/** Forget the rest of the last turn's audio, since another turn will say it. @param {number} seconds */
export function keepOnly(seconds) {
  const take = takes.at(-1);
  if (!take) return;
  const { text, words, chunks } = take.audio;
  const finished = new Turn(
    () => undefined,
    () => {},
  );
  take.audio = Object.assign(finished, {
    text,
    words,
    seconds,
    chunks: firstSeconds(chunks, seconds),
    reason: "complete",
  });
  showButtons();
}

/** @param {Playback} playback @param {View} view */
function watchTurn(playback, { explainSilence = noSpeech }) {
  const { turn } = playback;
  if (turn.ended) return;
  const endWatch = watch({
    progress: () => turn.pieces.length + turn.chunks.length,
    explain: (seconds) => (playback.buffered ? undefined : explainSilence(turn, seconds)),
    giveUp() {
      turn.fail(gaveUp());
      disconnect(); // the socket may be what is dead
    },
  });
  turn.addEventListener("change", () => {
    if (turn.ended) endWatch();
    if (turn.error instanceof TalkwireError && turn.error.code === "invalid_request") refreshLibrary(); // its voice may be gone
  });
}

/** @param {Turn} _turn @param {number} seconds */
function noSpeech(_turn, seconds) {
  return `The server is up, but has sent no speech for ${seconds} s. It may be overloaded.`;
}

/** @param {Playback} playback @param {Take} take */
async function follow(playback, { measured, view }) {
  const { turn } = playback;
  let shown = "";

  function update() {
    if (playing !== playback) return;
    showFigures(measured, playback, view);
    timeline.show(measured, playback);
    showButtons();
    const span = spanAt(turn, playback.heard);
    const state = `${turn.text.length} ${span.to}`;
    if (playback.active && state !== shown) view.show?.(turn, span);
    shown = state;
    if (playback.active) requestAnimationFrame(update);
  }

  playing = playback;
  timeline.marksUnderruns = !view.series;
  byId("summary").textContent = "";
  offerStop(playback, true);
  update();
  try {
    await playback.finished;
  } finally {
    offerStop(playback, false);
    update();
    view.show?.(turn);
  }
}

/** @param {Playback} measured @param {Playback} playback @param {View} view */
function showFigures({ turn, underruns }, playback, { series }) {
  const [first, latest] = [turn.chunks.at(0), turn.chunks.at(-1)];
  const textAt = turn.pieces.at(0)?.at ?? turn.beganAt;
  const figures = {
    ttfp: first && `${Math.round(first.at - textAt)} ms`,
    rtf: latest && !series && ((latest.at - textAt) / 1000 / turn.seconds).toFixed(3),
    buffer: first && `${playback.buffered.toFixed(1)} s`,
    underruns: first && !series && String(underruns.length),
  };
  for (const [id, figure] of Object.entries(figures)) byId(id).textContent = figure || "";
}

function showButtons() {
  const isWhole = takes.every(({ audio }) => audio.ended) && takes.some(({ audio }) => audio.chunks.length);
  replay.disabled = download.disabled = !isWhole;
}

async function playAgain() {
  stop();
  const stopsBefore = stops;
  for (const take of takes.filter(({ audio }) => audio.chunks.length)) {
    if (stops !== stopsBefore) return;
    await follow(player.play(take.audio), take).catch(() => {}); // a failure was told the first time
  }
}

onReady(() => player.ready); // or the first turn would be played late

replay.addEventListener("click", () => attempt(playAgain));

download.addEventListener("click", () => {
  const file = wav(takes.flatMap(({ audio }) => audio.chunks));
  const link = element("a", { href: URL.createObjectURL(file), download: "speech.wav" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});

/** @param {() => void} listener called when the user asks for silence, or leaves the page */
export function onStop(listener) {
  for (const button of document.querySelectorAll(".stop")) button.addEventListener("click", listener);
  addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing) listener();
  });
  addEventListener("pagehide", listener);
}

onStop(stop);
