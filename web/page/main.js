// Starts the page, and runs its tabs.

import "./speak.js";
import "./chat.js";
import "./preview.js";
import "./saved-voices.js";
import { stopRecording } from "./clone.js";
import { byId } from "./dom.js";
import { library, onLibrary, refreshLibrary } from "./library.js";
import { remember } from "./memory.js";
import { attempt } from "./notice.js";
import { client, onReady } from "./server.js";
import { showSnippet } from "./snippets.js";

const TABS = ["speak", "chat", "clone", "use"];
const tab = (/** @type {string} */ name) => byId(`${name}-tab`);
let current = "speak";
/** The tab from before a reload. It may be one that shows only once the server has answered. */
let earlier = remember("tab", () => current);

/** @param {string} wanted */
function select(wanted) {
  current = wanted;
  for (const name of TABS) {
    tab(name).setAttribute("aria-selected", String(name === wanted));
    tab(name).tabIndex = name === wanted ? 0 : -1;
    byId(name).hidden = name !== wanted;
  }
  if (wanted !== "clone") stopRecording();
  showSnippet();
}

/** Select a tab for the user. @param {string} name */
function choose(name) {
  earlier = undefined;
  select(name);
  if (name === "clone") refreshLibrary();
}

for (const name of TABS) {
  tab(name).addEventListener("click", () => choose(name));
  tab(name).addEventListener("keydown", (event) => {
    const shown = TABS.filter((each) => !tab(each).hidden);
    const here = shown.indexOf(name);
    const there = { ArrowLeft: here - 1, ArrowRight: (here + 1) % shown.length, Home: 0, End: -1 }[event.key];
    if (there === undefined) return;
    event.preventDefault();
    choose(shown.at(there) ?? name);
    tab(current).focus();
  });
}

onReady((info) => {
  tab("chat").hidden = !info.chat;
  tab("clone").hidden = !info.clones;
  const wanted = earlier ?? current;
  earlier = undefined;
  if (info.needs_clip && !library.stored.length) select("clone");
  else select(tab(wanted).hidden ? "speak" : wanted);
});
onLibrary(showSnippet); // the chosen voice may have gone

// The second click of a double click would undo or repeat the first: finish a recording, or download twice.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

select(current);
attempt(client);
