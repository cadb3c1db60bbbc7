// Starts the page, and runs its tabs.

import "./speak.js";
import "./chat.js";
import { stopRecording } from "./clone.js";
import { byId } from "./dom.js";
import { attempt } from "./notice.js";
import { client, onReady } from "./server.js";
import { storedVoices } from "./settings.js";
import { showSnippet } from "./snippets.js";

const TABS = ["speak", "chat", "clone", "use"];
const tab = (/** @type {string} */ name) => byId(`${name}-tab`);
let current = "speak";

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

for (const name of TABS) {
  tab(name).addEventListener("click", () => select(name));
  tab(name).addEventListener("keydown", (event) => {
    const shown = TABS.filter((each) => !tab(each).hidden);
    const here = shown.indexOf(name);
    const there = { ArrowLeft: here - 1, ArrowRight: (here + 1) % shown.length, Home: 0, End: -1 }[event.key];
    if (there === undefined) return;
    event.preventDefault();
    select(shown.at(there) ?? name);
    tab(current).focus();
  });
}

onReady((info) => {
  tab("chat").hidden = !info.chat;
  tab("clone").hidden = !info.clones;
  if (info.needs_clip && !storedVoices.length) select("clone");
  else select(tab(current).hidden ? "speak" : current);
});

select(current);
attempt(client);
