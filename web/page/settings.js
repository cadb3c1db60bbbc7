// The speech settings, offering only what the model can do.

import { TalkwireError } from "../talkwire.js";
import { byId } from "./dom.js";
import { onReady, request } from "./server.js";

/** @import { Info, Settings } from "../client.js" */

const voice = byId("voice", HTMLSelectElement);
const language = byId("language", HTMLSelectElement);
const style = byId("style", HTMLTextAreaElement);
const speed = byId("speed", HTMLInputElement);
const seed = byId("seed", HTMLInputElement);
const DESCRIPTION = "A warm, clear voice in its thirties, speaking calmly";

/** @type {Info | undefined} */
let info;
/** The names in the voice library. @type {string[]} */
export let storedVoices = [];

/** Only what differs from the server's defaults. @returns {Settings} */
export function settings() {
  return {
    voice: voice.value || undefined,
    language: language.value || undefined,
    instructions: (info?.instructions && style.value.trim()) || undefined,
    speed: speed.valueAsNumber === 1 ? undefined : speed.valueAsNumber,
    seed: seed.value ? seed.valueAsNumber : undefined,
  };
}

/** The settings for a turn that brings no clip of its own. */
export function checkedSettings() {
  if (info?.needs_clip && !voice.value) {
    throw new TalkwireError("This model speaks only in cloned voices. Save one under Clone first.", "invalid_request");
  }
  return settings();
}

/** Read the library again, and choose `name` if it is given. @param {string} [name] */
export async function listVoices(name) {
  let builtIn = info?.voices ?? [];
  storedVoices = [];
  if (info?.clones) {
    /** @type {{ voices: string[], uploaded_voices: { name: string }[] }} */
    const library = await request("/v1/audio/voices");
    storedVoices = library.uploaded_voices.map((each) => each.name);
    builtIn = builtIn.filter((each) => library.voices.includes(each) && !storedVoices.includes(each));
  }
  const options = [...builtIn.map(named), ...storedVoices.map((each) => new Option(each, each))];
  if (!builtIn.length && !info?.needs_clip) options.unshift(new Option("The model’s own", ""));
  if (!options.length) options.push(new Option("None saved yet", ""));
  offer(voice, options, name);
  byId("voice-field").hidden = !builtIn.length && !info?.clones;
}

/** @param {string} name */
function named(name) {
  return new Option(name[0].toUpperCase() + name.slice(1).replaceAll("_", " "), name);
}

/** @param {HTMLSelectElement} select @param {HTMLOptionElement[]} options */
function offer(select, options, wanted = select.value) {
  select.replaceChildren(...options);
  select.selectedIndex = Math.max(
    options.findIndex((option) => option.value === wanted),
    0,
  );
}

function showSpeed() {
  byId("speed-shown").textContent = `${speed.valueAsNumber.toFixed(2)}×`;
}

onReady((ready) => {
  info = ready;
  const automatic = ready.languages.length === 1 ? [] : [new Option("Automatic", "")];
  offer(language, [...automatic, ...ready.languages.map(named)]);
  byId("language-field").hidden = !ready.languages.length;
  byId("style-field").hidden = !ready.instructions;
  byId("style-label").textContent = ready.needs_instructions ? "Describe the voice" : "Style";
  style.placeholder = ready.needs_instructions ? DESCRIPTION : "Cheerful, and a little out of breath";
  if (ready.needs_instructions) style.value ||= DESCRIPTION;
  return listVoices();
});

speed.addEventListener("input", showSpeed);
byId("settings").addEventListener("submit", (event) => event.preventDefault());
showSpeed();
