// The server's stored voices, kept fresh while other tabs and programs change them.

import { request } from "./requests.js";

/**
 * @typedef {object} Library
 * @property {string[]} usable the names that can be spoken in, built-in ones too
 * @property {string[]} stored
 * @property {string[]} damaged what is wrong with each file that cannot be read
 */

const PATH = "/v1/audio/voices";
const otherTabs = new BroadcastChannel("talkwire voices");

/** @type {Library} */
export let library = { usable: [], stored: [], damaged: [] };
let isInUse = false;
let [readsBegun, newestRead] = [0, 0];
/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener */
export function onLibrary(listener) {
  listeners.push(listener);
}

/** Read it for a new connection. @param {boolean} clones whether the model can use it */
export async function openLibrary(clones) {
  isInUse = clones;
  if (clones) await read();
  else update({ usable: [], stored: [], damaged: [] });
}

/** Nobody asked for this, so a failure is not told. The next thing that is asked for meets it too. */
export async function refreshLibrary() {
  if (isInUse) await read().catch(() => {});
}

/** It throws `name_taken` if there is a voice of that name and `replace` is false. @param {FormData} form @param {boolean} replace @returns {Promise<string>} */
export async function addVoice(form, replace) {
  form.set("replace", String(replace));
  const { voice } = await request(PATH, { method: "POST", body: form });
  await changed();
  return voice.name;
}

/** @param {string} name */
export async function removeVoice(name) {
  try {
    await request(`${PATH}/${encodeURIComponent(name)}`, { method: "DELETE" });
  } finally {
    await changed(); // it may have failed because the voice was already gone
  }
}

function changed() {
  otherTabs.postMessage("changed");
  return refreshLibrary();
}

async function read() {
  const number = ++readsBegun;
  /** @type {{ voices: string[], uploaded_voices: { name: string }[], damaged: string[] }} */
  const { voices, uploaded_voices, damaged } = await request(PATH);
  if (number < newestRead) return;
  newestRead = number;
  update({ usable: voices, stored: uploaded_voices.map(({ name }) => name), damaged });
}

/** @param {Library} fresh */
function update(fresh) {
  library = fresh;
  for (const listener of listeners) listener();
}

otherTabs.onmessage = refreshLibrary;
addEventListener("focus", refreshLibrary); // the user may be back from a terminal
