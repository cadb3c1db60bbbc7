// The page's HTTP requests, and the true cause of each way in which one can fail. The key stays in its field.

import { TalkwireError } from "../talkwire.js";
import { keyField } from "./notice.js";
import { answers, watch } from "./waiting.js";

export const serverUrl = new URL("../..", import.meta.url).href.replace(/\/$/, "");
export const key = () => keyField.value.trim();
export const gaveUp = () => new TalkwireError("You stopped waiting.", "gave_up", true);

/** @param {string} path @param {RequestInit} [options] @returns {Promise<any>} */
export async function request(path, options) {
  const [control, keyUsed] = [new AbortController(), key()];
  const endWatch = watch({
    giveUp: () => control.abort(),
    explain: (seconds) => `The server is up, but has not finished a request after ${seconds} s.`,
  });
  try {
    const response = await fetch(serverUrl + path, { ...options, headers: headers(), signal: control.signal });
    if (response.status === 401 && key() !== keyUsed) return await request(path, options); // it was entered meanwhile
    return answerIn(response.status, await response.text());
  } catch (error) {
    if (error instanceof TalkwireError) throw error;
    throw control.signal.aborted ? gaveUp() : await networkFailure();
  } finally {
    endWatch();
  }
}

/** A header holds bytes, and `fetch` fails on any other character just as if the server were down. */
function headers() {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key()));
  return bytes ? { Authorization: `Bearer ${bytes}` } : undefined;
}

/** @param {number} status @param {string} text */
function answerIn(status, text) {
  const body = parsed(text);
  if (status < 300 && body) return body;
  if (status === 401) throw new TalkwireError(keyProblem(), "key");
  const message = body?.error?.message ?? `Something in front of the server, such as a proxy, answered ${status}.`;
  throw new TalkwireError(message, status === 409 ? "name_taken" : "refused", status === 429 || status >= 500);
}

/** @param {string} text */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function keyProblem() {
  if (!key()) return "This server needs its API key.";
  const stray = /^["']|[^ -~]/u.exec(key());
  if (!stray) return "That key was not accepted.";
  const kind = /\p{Quotation_Mark}/u.test(stray[0]) ? "quotation marks" : "an unusual or invisible character";
  return `That key was not accepted. It has ${kind}, which may have come with copying it.`;
}

/** A browser gives one error for every failure, so the server is asked whether it is there. */
async function networkFailure() {
  let message = "The server cannot be reached. Is it running?";
  if (await answers()) message = "The server is up, but the connection broke during the request.";
  else if (!navigator.onLine) message = "This device is offline.";
  return new TalkwireError(message, "connection", true);
}
