// The Clone tab: a clip, its transcript and consent, and the voice library.

import { TalkwireError } from "../talkwire.js";
import { byId, element } from "./dom.js";
import { attempt } from "./notice.js";
import { record } from "./recorder.js";
import { onReady, request } from "./server.js";
import { listVoices, settings, storedVoices } from "./settings.js";
import { perform, stop } from "./stage.js";

const MAX_CLIP_MIB = 20;
const AUDITION = "Hello! This is how I sound. Do you think it is a good likeness?";

const form = byId("voice-form", HTMLFormElement);
const drop = byId("drop");
const status = byId("clip-status");
const preview = byId("clip", HTMLAudioElement);
const recordButton = byId("record");
const file = byId("file", HTMLInputElement);
const transcript = byId("transcript", HTMLTextAreaElement);
const consent = byId("consent", HTMLInputElement);
const name = byId("name", HTMLInputElement);

/** @type {Blob | undefined} */
let clip;
/** @type {ReturnType<typeof record> | undefined} */
let recording;

/** @param {Blob} blob @param {string} label */
function useClip(blob, label) {
  if (blob.size > MAX_CLIP_MIB * 2 ** 20) {
    throw new TalkwireError(`A clip may be at most ${MAX_CLIP_MIB} MiB, and 30 seconds.`, "too_large");
  }
  clip = blob;
  URL.revokeObjectURL(preview.src);
  preview.src = URL.createObjectURL(blob);
  preview.hidden = false;
  status.textContent = label;
}

function neededClip() {
  if (!clip) throw new TalkwireError("Record a clip or choose a file first.", "invalid_request");
  return clip;
}

async function recordClip() {
  stop();
  preview.pause();
  recording = record((seconds) => {
    if (!seconds) status.textContent = "Recording. Speak naturally, for about ten seconds.";
    recordButton.textContent = `Finish 0:${String(seconds).padStart(2, "0")}`;
    recordButton.classList.add("on");
  });
  try {
    useClip(await (await recording).clip, "Your recording");
  } finally {
    recording = undefined;
    recordButton.textContent = "Record";
    recordButton.classList.remove("on");
  }
}

/** Leaving the tab must not leave the microphone on. */
export function stopRecording() {
  recording?.then(
    (started) => started.stop(),
    () => {}, // `recordClip` tells of it
  );
}

async function audition() {
  const ref_audio = new Uint8Array(await neededClip().arrayBuffer());
  const ref_text = transcript.value.trim();
  const reference = { voice: undefined, ref_audio, ...(ref_text ? { ref_text } : { x_vector_only_mode: true }) };
  preview.pause();
  await perform((client, audio) => client.speak(AUDITION, { ...settings(), ...reference, ...audio }));
}

async function save() {
  const wanted = name.value.trim();
  const body = new FormData();
  body.set("audio_sample", neededClip());
  body.set("name", wanted);
  body.set("consent", consent.value);
  body.set("ref_text", transcript.value.trim());
  await listVoices();
  const isTaken = storedVoices.some((each) => each.toLowerCase() === wanted.toLowerCase());
  if (isTaken && !confirm(`Replace the saved voice “${wanted}”?`)) return;
  const { voice } = await request("/v1/audio/voices", { method: "POST", body });
  await listVoices(voice.name);
  showLibrary();
  // One person's transcript and consent must not be left standing for the next.
  form.reset();
  clip = undefined;
  preview.pause();
  preview.hidden = true;
  status.textContent = `Saved “${voice.name}”. It is now the chosen voice.`;
}

/** @param {string} voice */
async function remove(voice) {
  if (!confirm(`Delete the saved voice “${voice}”?`)) return;
  try {
    await request(`/v1/audio/voices/${encodeURIComponent(voice)}`, { method: "DELETE" });
    status.textContent = `Deleted “${voice}”.`;
  } finally {
    await listVoices();
    showLibrary();
    recordButton.focus(); // the button that had it is gone
  }
}

function showLibrary() {
  const items = storedVoices.map((voice) => {
    const item = element("li", { textContent: voice });
    const onclick = () => attempt(() => remove(voice));
    item.append(element("button", { type: "button", textContent: "Delete", ariaLabel: `Delete ${voice}`, onclick }));
    return item;
  });
  byId("stored").replaceChildren(...items);
}

/** @param {FileList | null | undefined} files */
function useFile(files) {
  const picked = files?.[0];
  if (picked) attempt(() => useClip(picked, picked.name));
}

onReady(showLibrary);
recordButton.addEventListener("click", () => (recording ? stopRecording() : attempt(recordClip)));
byId("choose").addEventListener("click", () => file.click());
file.addEventListener("change", () => {
  useFile(file.files);
  file.value = ""; // so that the same file can be chosen again
});
byId("clone").addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  drop.classList.add("over");
});
byId("clone").addEventListener("dragleave", () => drop.classList.remove("over"));
byId("clone").addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  drop.classList.remove("over");
  useFile(event.dataTransfer.files);
});
byId("audition").addEventListener("click", () => consent.reportValidity() && attempt(audition));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(save);
});
