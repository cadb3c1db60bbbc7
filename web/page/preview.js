// Shows the text as the model would get it: with no markup, its numbers in words, and cut into segments.

import { TalkwireError } from "../talkwire.js";
import { byId, element } from "./dom.js";
import { box } from "./editor.js";
import { sentence, skippedNote } from "./notice.js";
import { request } from "./requests.js";
import { onReady } from "./server.js";
import { checkedSettings } from "./settings.js";

const QUIET_MS = 400;

const button = byId("preview-toggle");
const panel = byId("preview");
let timer = 0;
let requests = 0;

/** @returns {Promise<{ segments: string[], note: string }>} */
async function reading() {
  if (!box.value.trim()) return { segments: [], note: "There is no text yet." };
  try {
    const body = JSON.stringify({ ...checkedSettings(), input: box.value });
    const { segments, language, skipped } = await request("/v1/audio/speech/preview", { method: "POST", body });
    return { segments, note: describe(segments, language) + (skipped ? ` ${skippedNote(skipped)}` : "") };
  } catch (error) {
    if (!(error instanceof TalkwireError)) throw error;
    return { segments: [], note: sentence(error) };
  }
}

/** @param {string[]} segments @param {string | null} language */
function describe(segments, language) {
  if (!segments.length) return "This text has no words to speak.";
  if (!language) return "The language is not known, so numbers stay as they are written.";
  return `Read as ${language[0].toUpperCase()}${language.slice(1)}, a line for each segment.`;
}

async function refresh() {
  if (panel.hidden) return;
  const number = ++requests;
  const { segments, note } = await reading();
  if (number !== requests) return;
  byId("preview-note").textContent = note;
  byId("preview-segments").replaceChildren(
    ...segments.map((each) => element("li", { textContent: each, dir: "auto" })),
  );
}

function refreshSoon() {
  clearTimeout(timer);
  timer = setTimeout(refresh, QUIET_MS);
}

button.addEventListener("click", () => {
  panel.hidden = !panel.hidden;
  button.setAttribute("aria-expanded", String(!panel.hidden));
  byId("preview-note").textContent = "Reading…";
  byId("preview-segments").replaceChildren();
  refresh();
});
for (const source of [box, byId("settings")]) source.addEventListener("input", refreshSoon);
onReady(refreshSoon);
