// Plays one turn at a time, and shows what the browser measured of it.

import { Player } from "../talkwire.js";
import { byId, element } from "./dom.js";
import { attempt, notify } from "./notice.js";
import { client, onReady } from "./server.js";
import { Timeline } from "./timeline.js";
import { wav } from "./wav.js";
import { spanAt } from "./words.js";

/** @import { Client, Playback, Turn } from "../talkwire.js" */
/** @import { Span } from "./words.js" */

/**
 * @typedef {object} View how the part of the page that began a turn follows it
 * @property {(turn: Turn, span?: Span) => void} [show] the text or the word has changed; with no span, playing is over
 * @property {boolean} [isTyped] the pace is a typist's, so RTF and underruns would say nothing about the server
 */

const timeline = new Timeline(byId("timeline", HTMLCanvasElement));
const replay = byId("replay", HTMLButtonElement);
const download = byId("download", HTMLButtonElement);

const player = new Player();
/** The last turn's first playing, which the figures describe. @type {{ measured: Playback, view: View } | undefined} */
let last;
/** @type {Playback | undefined} */
let playing;
let stops = 0;

export function stop() {
  stops++;
  player.stop();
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
  const connection = await client();
  if (stops !== stopsBefore) return;
  const measured = player.play(begin(connection, { sample_rate: player.sampleRate }));
  last = { measured, view };
  timeline.marksUnderruns = !view.isTyped;
  await follow(measured, last);
  const { reason, seconds } = measured.turn;
  if (measured.stopped) return measured;
  if (seconds) byId("summary").textContent = `Finished. The first audio took ${byId("ttfp").textContent}.`;
  else notify("That text had no words to speak.");
  if (reason === "length") notify("The reply reached a limit on its length, and was cut short.");
  return measured;
}

/** @param {Playback} playback @param {NonNullable<typeof last>} take */
async function follow(playback, { measured, view }) {
  const { turn } = playback;
  let shown = "";

  function update() {
    if (playing !== playback) return;
    showFigures(measured, playback, view);
    timeline.show(measured, playback);
    replay.disabled = download.disabled = !(turn.ended && turn.seconds);
    const span = spanAt(turn, playback.heard);
    const state = `${turn.text.length} ${span.to}`;
    if (playback.active && state !== shown) view.show?.(turn, span);
    shown = state;
    if (playback.active) requestAnimationFrame(update);
  }

  playing = playback;
  byId("summary").textContent = "";
  document.body.classList.add("speaking");
  update();
  try {
    await playback.finished;
  } finally {
    update();
    view.show?.(turn);
    if (playing === playback) document.body.classList.remove("speaking");
  }
}

/** @param {Playback} measured @param {Playback} playback @param {View} view */
function showFigures({ turn, underruns }, playback, { isTyped }) {
  const [first, latest] = [turn.chunks.at(0), turn.chunks.at(-1)];
  const textAt = turn.pieces.at(0)?.at ?? turn.beganAt;
  const figures = {
    ttfp: first && `${Math.round(first.at - textAt)} ms`,
    rtf: latest && !isTyped && ((latest.at - textAt) / 1000 / turn.seconds).toFixed(3),
    buffer: first && `${playback.buffered.toFixed(1)} s`,
    underruns: first && !isTyped && String(underruns.length),
  };
  for (const [id, figure] of Object.entries(figures)) byId(id).textContent = figure || "";
}

/** Whether there is audio still to be played. */
export const hasAudioLeft = () => Boolean(playing?.buffered);

onReady(() => player.ready); // or the first turn would be played late

replay.addEventListener("click", () =>
  attempt(async () => {
    stop();
    // A failure was told the first time.
    if (last) await follow(player.play(last.measured.turn), last).catch(() => {});
  }),
);

download.addEventListener("click", () => {
  if (!last) return;
  const link = element("a", { href: URL.createObjectURL(wav(last.measured.turn.chunks)), download: "speech.wav" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});

/** @param {() => void} listener called when the user asks for silence */
export function onStop(listener) {
  for (const button of document.querySelectorAll(".stop")) button.addEventListener("click", listener);
  addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing) listener();
  });
}

onStop(stop);
