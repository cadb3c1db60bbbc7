// The Speak tab: the sample texts, and the three ways to send text.

import { byId, chosen, element } from "./dom.js";
import { box, lighter, pasteText, setText } from "./editor.js";
import { remember, rememberChoice } from "./memory.js";
import { attempt, notify } from "./notice.js";
import { checkedSettings } from "./settings.js";
import { perform, stop } from "./stage.js";
import { restartTyping, typed } from "./typing.js";

const TOKENS_A_SECOND = 30;
const TOKEN = /\s*\S{1,6}|\s+/gu; // about as long as an LLM's

const SAMPLES = {
  Greeting:
    "Hello there! I start to speak while the rest of this sentence is still being written, so you never have to " +
    "wait for me. Change these words, and try me again.",
  Markdown:
    "## Your order 🎉\n" +
    "- **3 items**, 4.75 kg in all, for *$128.40* (15% off)\n" +
    "- Arrives on March 3, 2027, by 10:30 am\n" +
    "Questions? See [our help page](https://example.com/help) or call 555-0142.",
  Story:
    "The lighthouse keeper counted the ships each evening, and each evening there was one too many. " +
    "“Who are you?” she called across the water. For a long while, nothing answered. Then, very politely, the fog " +
    "cleared its throat.",
};

const modes = byId("modes");
const isLive = () => chosen(modes) === "live";
const isSample = () => Object.values(SAMPLES).includes(box.value);
const ownButton = byId("own-text");

/** What the user had written when a sample took its place. @type {string} */
let ownText = remember("own text", () => ownText) ?? "";
let isReplacing = false;

/** @param {string} text */
async function* atAnLlmsPace(text) {
  let due = performance.now();
  for (const [token] of text.matchAll(TOKEN)) {
    // A hidden tab's timers are slow, so the pace is kept by the clock.
    if (due > performance.now()) await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
    yield token;
    due += 1000 / TOKENS_A_SECOND;
  }
}

function speak() {
  if (!box.value.trim()) {
    notify("Write something to speak first.");
    box.focus();
    return;
  }
  restartTyping();
  attempt(async () => {
    const text = chosen(modes) === "paced" ? atAnLlmsPace(box.value) : box.value;
    const view = { show: lighter() };
    const playback = await perform((client, audio) => client.speak(text, { ...checkedSettings(), ...audio }), view);
    const isEmpty = playback && !playback.stopped && !playback.turn.seconds && !playback.turn.skipped.length;
    if (isEmpty) notify("That text had no words to speak.");
  });
}

/** Put a text in the box without speaking it. The user's own stays one press away. @param {string} text */
function replaceText(text) {
  stop();
  restartTyping();
  if (box.value.trim() && !isSample()) ownText = box.value;
  isReplacing = true;
  pasteText(text);
  isReplacing = false;
  restartTyping();
  ownButton.hidden = !ownText || ownText === text;
}

function showMode() {
  box.placeholder = isLive() ? "Start typing, and it is spoken as you go…" : "Write something to hear…";
  if (!isLive() && !box.value) setText(SAMPLES.Greeting);
}

for (const [name, text] of Object.entries(SAMPLES)) {
  ownButton.before(element("button", { type: "button", textContent: name, onclick: () => replaceText(text) }));
}
ownButton.addEventListener("click", () => replaceText(ownText));
for (const kind of /** @type {const} */ (["input", "compositionend"])) {
  box.addEventListener(kind, (event) => isLive() && !isReplacing && typed(/** @type {InputEvent} */ (event)));
}
box.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && speak());
byId("say").addEventListener("click", speak);
modes.addEventListener("change", () => {
  if (isLive() && isSample()) {
    stop();
    setText("");
  }
  restartTyping();
  showMode();
});

rememberChoice(modes);
ownButton.hidden = !ownText || ownText === box.value;
restartTyping();
showMode();
