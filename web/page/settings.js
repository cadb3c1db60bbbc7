// The speech settings, offering only what the model can do.

import { TalkwireError } from "../talkwire.js";
import { byId, showProblem } from "./dom.js";
import { library, onLibrary, openLibrary } from "./library.js";
import { remember, rememberField } from "./memory.js";
import { onReady } from "./server.js";

/** @import { Info, Settings } from "../client.js" */

const voice = byId("voice", HTMLSelectElement);
const language = byId("language", HTMLSelectElement);
const style = byId("style", HTMLTextAreaElement);
const speed = byId("speed", HTMLInputElement);
const seed = byId("seed", HTMLInputElement);
const DESCRIPTION = "A warm, clear voice in its thirties, speaking calmly";

/** @type {Info | undefined} */
let info;
/** The choices from before a reload, which hold until the server has said what there is. @type {Record<string, string>} */
const earlier = remember("choices", () => ({ voice: choice(voice), language: choice(language) })) ?? {};

/** Only what differs from the server's defaults. @returns {Settings} */
export function settings() {
  return {
    voice: voice.value || undefined,
    language: language.value || undefined,
    instructions: (info?.instructions && style.value.trim()) || undefined,
    speed: speed.valueAsNumber === 1 ? undefined : speed.valueAsNumber,
    seed: seed.value && !seedProblem() ? seed.valueAsNumber : undefined,
  };
}

/** The settings for a turn. It throws if they cannot work. @param {boolean} [bringsClip] */
export function checkedSettings(bringsClip = false) {
  if (seedProblem()) throw new TalkwireError(seedProblem(), "settings");
  if (info?.needs_clip && !voice.value && !bringsClip) {
    throw new TalkwireError("This model speaks only in cloned voices. Save one under Clone first.", "settings");
  }
  return settings();
}

/** @param {string} name */
export function chooseVoice(name) {
  if (library.stored.includes(name)) voice.value = name;
  showProblem(voice, "");
}

function seedProblem() {
  const isGood = !seed.validity.badInput && (!seed.value || Number.isSafeInteger(seed.valueAsNumber));
  return isGood ? "" : "The seed must be a whole number of up to 15 digits, or empty.";
}

function showVoices() {
  const { usable, stored } = library;
  const builtIn = (info?.voices ?? []).filter(
    (each) => !info?.clones || (usable.includes(each) && !stored.includes(each)),
  );
  const options = [...builtIn.map(named), ...stored.map((each) => new Option(each, each))];
  if (!builtIn.length && !info?.needs_clip) options.unshift(new Option("The model’s own", ""));
  if (!options.length) options.push(new Option("None saved yet", ""));
  const wanted = choice(voice);
  offer(voice, options);
  if (wanted && wanted !== voice.value) showProblem(voice, `“${wanted}” was removed, or cannot be read.`);
  byId("voice-field").hidden = !builtIn.length && !info?.clones;
}

/** @param {string} name */
function named(name) {
  return new Option(name[0].toUpperCase() + name.slice(1).replaceAll("_", " "), name);
}

/** @param {HTMLSelectElement} select @returns {string} */
function choice(select) {
  return select.length ? select.value : (earlier[select.id] ?? "");
}

/** @param {HTMLSelectElement} select @param {HTMLOptionElement[]} options */
function offer(select, options) {
  const isSame = options.length === select.length && options.every((each, index) => each.isEqualNode(select[index]));
  if (isSame) return; // new options would close a list that is open
  const wanted = choice(select);
  select.replaceChildren(...options);
  select.selectedIndex = Math.max(
    options.findIndex((option) => option.value === wanted),
    0,
  );
}

function showValues() {
  byId("speed-shown").textContent = `${speed.valueAsNumber.toFixed(2)}×`;
  showProblem(seed, seedProblem());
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
  return openLibrary(ready.clones);
});
onLibrary(showVoices);

voice.addEventListener("input", () => showProblem(voice, ""));
byId("settings").addEventListener("input", showValues);
byId("settings").addEventListener("submit", (event) => event.preventDefault());
[style, speed, seed].forEach(rememberField);
showValues();
