// The Clone tab: a clip, its transcript and consent, and saving them as a voice.

import { TalkwireError } from "../talkwire.js";
import { bytesOf, checkClipFile } from "./clip-file.js";
import { byId, showProblem } from "./dom.js";
import { addVoice } from "./library.js";
import { attempt, notify, sentence } from "./notice.js";
import { record } from "./recorder.js";
import { checkedSettings, chooseVoice } from "./settings.js";
import { perform, stop } from "./stage.js";

/** @typedef {"idle" | "asking" | "recording" | "saving"} State `asking` is for the microphone */

const AUDITION = "Hello! This is how I sound. Do you think it is a good likeness?";
const ACTIVITY = {
  idle: "",
  asking: "Waiting for the microphone…",
  recording: "Recording. Speak naturally, for about ten seconds.",
  saving: "Saving the voice…",
};

const form = byId("voice-form", HTMLFormElement);
const drop = byId("drop");
const status = byId("clip-status");
const preview = byId("clip", HTMLAudioElement);
const recordButton = byId("record", HTMLButtonElement);
const saveButton = byId("save", HTMLButtonElement);
const file = byId("file", HTMLInputElement);
const transcript = byId("transcript", HTMLTextAreaElement);
const consent = byId("consent", HTMLInputElement);
const name = byId("name", HTMLInputElement);

/** @type {State} */
let state = "idle";
/** A recording is nowhere else, so it is never dropped unasked. @type {{ file: File, isRecording: boolean } | undefined} */
let clip;
/** What the drop zone says when nothing is going on. */
let caption = status.textContent;
/** @type {ReturnType<typeof record> | undefined} */
let recording;

/** Show a state, and disable what makes no sense in it. @param {State} next */
function enter(next) {
  state = next;
  status.textContent = ACTIVITY[state] || caption;
  preview.hidden = !clip || Boolean(preview.error) || state === "recording";
  recordButton.disabled = state === "asking" || state === "saving";
  recordButton.classList.toggle("on", state === "recording");
  if (state !== "recording") recordButton.textContent = "Record";
  for (const id of ["choose", "audition", "save"]) byId(id, HTMLButtonElement).disabled = state !== "idle";
  for (const field of [transcript, consent, name]) field.readOnly = state === "saving";
  saveButton.textContent = state === "saving" ? "Saving…" : "Save voice";
}

/** Run `work` in a state, and come back from it however that ends. @param {State} during @param {HTMLElement} button @param {() => Promise<void>} work */
async function busy(during, button, work) {
  if (state !== "idle") return;
  enter(during);
  try {
    await work();
  } finally {
    enter("idle");
    if (document.activeElement === document.body) button.focus(); // it lost the focus when it was disabled
  }
}

/** @param {typeof clip} next @param {string} label */
function setClip(next, label) {
  [clip, caption] = [next, label];
  URL.revokeObjectURL(preview.src);
  if (clip) preview.src = URL.createObjectURL(clip.file);
  else preview.pause();
  enter(state);
}

const mayReplaceClip = () => !clip?.isRecording || confirm("Replace your recording? It has not been saved.");

function neededClip() {
  if (!clip) throw new TalkwireError("Record a clip or choose a file first.", "clip");
  return clip.file;
}

async function recordClip() {
  if (!mayReplaceClip()) return;
  stop();
  preview.pause();
  recording = record((seconds) => {
    recordButton.textContent = `Finish 0:${String(seconds).padStart(2, "0")}`;
    if (seconds) return;
    enter("recording");
    if (document.activeElement === document.body) recordButton.focus();
  });
  try {
    const sound = await (await recording).clip;
    setClip({ file: new File([sound], "recording", { type: sound.type }), isRecording: true }, "Your recording");
  } finally {
    recording = undefined;
  }
}

/** Leaving the tab must not leave the microphone on. */
export function stopRecording() {
  recording?.then(
    (started) => started.stop(),
    () => {}, // `recordClip` tells of it
  );
}

/** @param {FileList | null | undefined} files */
function useFile(files) {
  const picked = files?.[0];
  if (!picked) return;
  attempt(async () => {
    await checkClipFile(picked);
    if (state !== "idle") notify(`Wait until the ${state === "saving" ? "voice is saved" : "recording is finished"}.`);
    else if (mayReplaceClip()) setClip({ file: picked, isRecording: false }, picked.name);
  });
}

async function audition() {
  const ref_audio = await bytesOf(neededClip());
  const ref_text = transcript.value.trim();
  const reference = { voice: undefined, ref_audio, ...(ref_text ? { ref_text } : { x_vector_only_mode: true }) };
  preview.pause();
  await perform((client, audio) => client.speak(AUDITION, { ...checkedSettings(true), ...reference, ...audio }));
}

async function save() {
  const sound = neededClip();
  const body = new FormData();
  body.set("audio_sample", new Blob([await bytesOf(sound)], { type: sound.type }));
  body.set("name", name.value.trim());
  body.set("consent", consent.value);
  body.set("ref_text", transcript.value.trim());
  // Only the server knows which names are the same, such as "Weiß" and "Weiss".
  const saved = await addVoice(body, false).catch((error) => {
    if (error.code !== "name_taken") throw error;
    return confirm(`${sentence(error)} Replace it?`) ? addVoice(body, true) : undefined;
  });
  if (!saved) return name.focus();
  chooseVoice(saved);
  form.reset(); // one person's transcript and consent must not be left standing for the next
  setClip(undefined, `Saved “${saved}”. It is now the chosen voice.`);
}

recordButton.addEventListener("click", () =>
  recording ? stopRecording() : attempt(() => busy("asking", recordButton, recordClip)),
);
preview.addEventListener("error", () => {
  if (clip) caption = `${clip.file.name}. This browser cannot play it, but the server may be able to read it.`;
  enter(state);
});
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
name.addEventListener("input", () => {
  const problem = /[/\\]/.test(name.value) ? "A name cannot have a slash or a backslash." : "";
  showProblem(name, problem);
  name.setCustomValidity(problem || (name.value.trim() ? "" : "Give the voice a name."));
});
consent.addEventListener("input", () =>
  consent.setCustomValidity(consent.value.trim() ? "" : "Say who agreed, and how."),
);
byId("audition").addEventListener("click", () => consent.reportValidity() && attempt(audition));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(() => busy("saving", saveButton, save));
});
// A clip cannot be kept through a reload, and its consent must not outlive it.
addEventListener("beforeunload", (event) => {
  if (state === "recording" || state === "saving" || clip?.isRecording || transcript.value) event.preventDefault();
});
