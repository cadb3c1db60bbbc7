// The Use it tab: the current text and settings as code. The key itself never appears.

import { byId, chosen } from "./dom.js";
import { box } from "./editor.js";
import { rememberChoice } from "./memory.js";
import { key, serverUrl } from "./requests.js";
import { settings } from "./settings.js";

/** @typedef {(text: string, fields: [string, unknown][]) => string} Writer */

const snippet = byId("snippet");
const copy = byId("copy");
// The settings are strings and numbers, whose JSON is also Python and JavaScript.
const literal = JSON.stringify;
const scriptLiteral = (/** @type {unknown} */ value) => literal(value).replaceAll("<", "\\u003c"); // it may go in a page
const shellWord = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @type {Record<string, Writer>} */
const WRITERS = {
  curl: (text, fields) =>
    [
      `curl --fail ${shellWord(`${serverUrl}/v1/audio/speech`)} -o speech.wav`,
      ...(key() ? ['-H "Authorization: Bearer $TALKWIRE_API_KEY"'] : []),
      "-H 'Content-Type: application/json'",
      `-d ${shellWord(literal({ input: text, ...Object.fromEntries(fields) }, null, 2).replaceAll("\n", "\n  "))}`,
    ].join(" \\\n  "),

  python: (text, fields) => `import asyncio, wave
import talkwire

# A string, or any (async) iterable of strings
text = ${literal(text)}

async def main():
    async with talkwire.connect(${literal(serverUrl)}) as client:${key() ? "  # it reads TALKWIRE_API_KEY" : ""}
        with wave.open("speech.wav", "wb") as wav:
            wav.setparams((1, 2, 24000, 0, "NONE", ""))
            async for chunk in client.speak(text${fields.map(([name, value]) => `, ${name}=${literal(value)}`).join("")}):
                wav.writeframes(chunk.data)

asyncio.run(main())`,

  javascript: (text, fields) => `// For a page on another origin, start the server with --allowed-origins.
import { connect, Player } from ${literal(`${serverUrl}/static/talkwire.js`)};

// A string, or any (async) iterable of strings
const text = ${scriptLiteral(text)};
const settings = { ${fields.map(([name, value]) => `${name}: ${scriptLiteral(value)}`).join(", ")} };
${key() ? "const client = await connect({ token }); // your backend gets it from POST /v1/tokens" : "const client = await connect();"}
const player = new Player();

document.querySelector("button").onclick = () => player.play(client.speak(text, settings));`,
};

export function showSnippet() {
  const fields = Object.entries(settings()).filter(([, value]) => value !== undefined);
  snippet.textContent = WRITERS[chosen(byId("dialects"))](box.value.trim() || "Hello there.", fields);
  copy.textContent = "Copy";
}

copy.addEventListener("click", () => {
  // navigator.clipboard is missing on plain HTTP away from localhost.
  getSelection()?.selectAllChildren(snippet);
  if (!document.execCommand("copy")) return; // it stays selected, to be copied by hand
  getSelection()?.removeAllRanges();
  copy.textContent = "Copied";
});
rememberChoice(byId("dialects"));
for (const id of ["settings", "dialects"]) byId(id).addEventListener("input", showSnippet);
