// The Clone tab's list of saved voices.

import { byId, element } from "./dom.js";
import { library, onLibrary, removeVoice } from "./library.js";
import { attempt, sentence } from "./notice.js";

let shown = "";

/** @param {string} voice @param {HTMLButtonElement} button */
async function remove(voice, button) {
  if (!confirm(`Delete the saved voice “${voice}”?`)) return;
  button.disabled = true;
  try {
    await removeVoice(voice);
    byId("library-status").textContent = `Deleted “${voice}”.`;
  } finally {
    button.disabled = false;
    byId("clone-tab").focus(); // the button that had it is gone
  }
}

function showLibrary() {
  if (shown === JSON.stringify(library)) return; // new buttons would lose the focus, and a click under way
  shown = JSON.stringify(library);
  const items = library.stored.map((voice) => {
    const button = element("button", { type: "button", textContent: "Delete", ariaLabel: `Delete ${voice}` });
    button.onclick = () => attempt(() => remove(voice, button));
    const item = element("li", {});
    item.append(element("bdi", { textContent: voice }), button);
    return item;
  });
  byId("stored").replaceChildren(...items);
  byId("damaged").replaceChildren(
    ...library.damaged.map((message) => element("li", { textContent: sentence({ message }) })),
  );
}

onLibrary(showLibrary);
