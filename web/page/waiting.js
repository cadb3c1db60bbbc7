// Says within seconds what the page is waiting for. It never gives up by itself, since a slow answer is still one.

import { byId } from "./dom.js";

/**
 * @typedef {object} Wait
 * @property {() => void} giveUp
 * @property {(seconds: number) => string | undefined} [explain] why it is slow, if the server itself answers
 * @property {() => unknown} [progress] a value that changes whenever it moves on
 */

const TICK_MS = 1000;
const PROBE_AFTER_SECONDS = 2;
const SILENT_SERVER_SECONDS = 3;
const SLOW_SECONDS = 5;
const HEALTH = new URL("../../health", import.meta.url);

/** @type {Set<{ wait: Wait, beganAt: number, movedAt: number, progress?: unknown }>} */
const waits = new Set();
/** The health check that has had no answer yet. @type {{ sentAt: number, request: AbortController } | undefined} */
let probe;
let timer = 0;

const secondsSince = (/** @type {number} */ time) => Math.round((performance.now() - time) / 1000);

/** Watch something that the server owes. @param {Wait} wait @returns {() => void} to call when it is over */
export function watch(wait) {
  const entry = { wait, beganAt: performance.now(), movedAt: performance.now(), progress: wait.progress?.() };
  if (!waits.size) timer = setInterval(tick, TICK_MS);
  waits.add(entry);
  return () => {
    waits.delete(entry);
    if (!waits.size) {
      clearInterval(timer);
      probe?.request.abort();
      probe = undefined;
    }
    show();
  };
}

/** Whether the server gives any answer at all. @param {AbortSignal} signal */
export function answers(signal = AbortSignal.timeout(1000 * SILENT_SERVER_SECONDS)) {
  return fetch(HEALTH, { signal, cache: "no-store" }).then(
    () => true,
    () => false,
  );
}

function tick() {
  for (const entry of waits) {
    const progress = entry.wait.progress?.();
    if (progress !== entry.progress) Object.assign(entry, { progress, movedAt: performance.now() });
  }
  if (!probe && [...waits].some(({ beganAt }) => secondsSince(beganAt) >= PROBE_AFTER_SECONDS)) sendProbe();
  show();
}

/** A frozen server and a slow one look the same until it is asked something easy. */
async function sendProbe() {
  const mine = { sentAt: performance.now(), request: new AbortController() };
  probe = mine;
  await answers(mine.request.signal);
  if (probe === mine) probe = undefined;
}

function reason() {
  if (probe && secondsSince(probe.sentAt) >= SILENT_SERVER_SECONDS) {
    return "The server is not answering. It may be frozen, or the network may be slow or down.";
  }
  const slow = [...waits].filter(({ movedAt }) => secondsSince(movedAt) >= SLOW_SECONDS);
  // In steps, or a screen reader would read it out each second.
  const inSteps = (/** @type {number} */ seconds) => seconds - (seconds % SLOW_SECONDS);
  return slow.map(({ wait, movedAt }) => wait.explain?.(inSteps(secondsSince(movedAt)))).find(Boolean) ?? "";
}

function show() {
  const [text, line] = [reason(), byId("waiting-text")];
  byId("waiting").hidden = !text;
  if (line.textContent !== text) line.textContent = text;
}

byId("give-up").addEventListener("click", () => {
  for (const { wait } of [...waits]) wait.giveUp();
});
