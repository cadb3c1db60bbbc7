// The speech settings, offering only what the chosen voice's model can do.

import { TalkwireError } from "../talkwire.js";
import { byId, element, showProblem } from "./dom.js";
import { library, onLibrary, openLibrary } from "./library.js";
import { remember, rememberField } from "./memory.js";
import { onReady } from "./server.js";

/** @import { Info, Model, Settings } from "../client.js" */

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

/** Only what differs from the server's defaults. @param {boolean} [bringsClip] @returns {Settings} */
export function settings(bringsClip = false) {
  const model = bringsClip ? cloner() : chosenModel();
  return {
    voice: voice.value || undefined,
    language: (model === chosenModel() && language.value) || undefined,
    instructions: (model?.instructions && style.value.trim()) || undefined,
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
  return settings(bringsClip);
}

/** @param {string} name */
export function chooseVoice(name) {
  if (library.stored.includes(name)) voice.value = name;
  showProblem(voice, "");
  showModel();
}

/** The model that speaks in the chosen voice. A voice that was stored since `ready` is in no model's list. */
function chosenModel() {
  return info?.models.find((model) => model.voices.includes(voice.value || "default")) ?? cloner();
}

function cloner() {
  return info?.models.find((model) => model.clones);
}

function seedProblem() {
  const isGood = !seed.validity.badInput && (!seed.value || Number.isSafeInteger(seed.valueAsNumber));
  return isGood ? "" : "The seed must be a whole number of up to 15 digits, or empty.";
}

function showVoices() {
  if (!info) return;
  const wanted = choice(voice);
  // A stored voice that shares a built-in one's name is listed as MODEL:NAME.
  const stored = library.stored.map((name) => {
    const listed = library.usable.find((each) => each === name) ?? library.usable.findLast(qualifies(name));
    return new Option(name, listed ?? name);
  });
  const groups = info.models.map((model) => ({ label: model.id, options: builtInVoices(model, stored) }));
  const offered = [...groups, { label: "Saved voices", options: stored }].filter(({ options }) => options.length);
  const entries = info.models.length > 1 ? offered.map(grouped) : offered.flatMap(({ options }) => options);
  offer(voice, entries.length ? entries : [new Option("None saved yet", "")]);
  if (wanted && wanted !== voice.value) showProblem(voice, `“${wanted}” was removed, or cannot be read.`);
  byId("voice-field").hidden = !info.voices.length && !info.clones;
  showModel();
}

/** @param {Model} model @param {HTMLOptionElement[]} stored */
function builtInVoices(model, stored) {
  const isBuiltIn = (/** @type {string} */ name) =>
    !model.clones || (library.usable.includes(name) && !stored.some(({ value }) => value === name));
  const names = model.voices.filter(isBuiltIn);
  const [unnamed] = names.filter((name) => name === "default" || name.endsWith(":default"));
  const options = names.filter((name) => name !== unnamed).map(named);
  if (!unnamed || options.length || model.needs_clip) return options;
  return [new Option("The model’s own", unnamed === "default" ? "" : unnamed)];
}

/** @param {string} name */
function qualifies(name) {
  return (/** @type {string} */ listed) => listed.endsWith(`:${name}`);
}

/** @param {{ label: string, options: HTMLOptionElement[] }} group */
function grouped({ label, options }) {
  const group = element("optgroup", { label });
  group.append(...options);
  return group;
}

/** Offer the languages and the style of the chosen voice's model. */
function showModel() {
  const model = chosenModel();
  if (!model) return;
  const automatic = model.languages.length === 1 ? [] : [new Option("Automatic", "")];
  if (language.length === 1 && automatic.length) language.value = ""; // an only language was nobody's choice
  offer(language, [...automatic, ...model.languages.map(named)]);
  byId("language-field").hidden = !model.languages.length;
  byId("style-field").hidden = !model.instructions;
  byId("style-label").textContent = model.needs_instructions ? "Describe the voice" : "Style";
  style.placeholder = model.needs_instructions ? DESCRIPTION : "Cheerful, and a little out of breath";
  if (model.needs_instructions) style.value ||= DESCRIPTION;
}

/** @param {string} name */
function named(name) {
  return new Option(name[0].toUpperCase() + name.slice(1).replaceAll("_", " "), name);
}

/** @param {HTMLSelectElement} select @returns {string} */
function choice(select) {
  return select.length ? select.value : (earlier[select.id] ?? "");
}

/** @param {HTMLSelectElement} select @param {HTMLElement[]} entries options, or groups of them */
function offer(select, entries) {
  const { children } = select;
  const isSame = entries.length === children.length && entries.every((each, at) => each.isEqualNode(children[at]));
  if (isSame) return; // new options would close a list that is open
  const wanted = choice(select);
  select.replaceChildren(...entries);
  select.selectedIndex = Math.max(
    [...select.options].findIndex((option) => option.value === wanted),
    0,
  );
}

function showValues() {
  byId("speed-shown").textContent = `${speed.valueAsNumber.toFixed(2)}×`;
  showProblem(seed, seedProblem());
}

onReady((ready) => {
  info = ready;
  return openLibrary(ready.clones);
});
onLibrary(showVoices);

voice.addEventListener("input", () => {
  showProblem(voice, "");
  showModel();
});
byId("settings").addEventListener("input", showValues);
byId("settings").addEventListener("submit", (event) => event.preventDefault());
[style, speed, seed].forEach(rememberField);
showValues();
