// The page's way to its server. The key stays in its field, and the socket sees only a token.

import { connect, TalkwireError } from "../talkwire.js";
import { byId } from "./dom.js";
import { attempt, keyField, notify } from "./notice.js";

/** @import { Client } from "../talkwire.js" */
/** @import { Info } from "../client.js" */

const RENEWAL_MARGIN_SECONDS = 60;

export const serverUrl = new URL("../..", import.meta.url).href.replace(/\/$/, "");
export const key = () => keyField.value.trim();

/** @type {Promise<Client> | undefined} */
let connection;
/** A socket whose token has expired takes no new turns. @type {{ client: Client, renewAt: number } | undefined} */
let current;
/** @type {((info: Info) => unknown)[]} */
const listeners = [];

/** Runs on each connection, since a restarted server may have another model. @param {(info: Info) => unknown} listener */
export function onReady(listener) {
  listeners.push(listener);
}

/** The open connection, or a new one. */
export function client() {
  if (current && Date.now() > current.renewAt) {
    current.client.close();
    disconnected();
  }
  connection ??= open().catch((error) => {
    disconnected();
    throw error;
  });
  return connection;
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<any>} */
export async function request(path, options) {
  const headers = key() ? { Authorization: `Bearer ${key()}` } : undefined;
  const response = await fetch(serverUrl + path, { ...options, headers }).catch(() => {
    throw new TalkwireError("The server cannot be reached. Is it running?", "connection", true);
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    throw new TalkwireError(key() ? "That key was not accepted." : "This server needs its API key.", "key");
  }
  const body = await response.json().catch(() => undefined); // a proxy may have answered
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw new TalkwireError(message, "refused", response.status === 429 || response.status >= 500);
}

async function open() {
  show("Connecting…");
  // A failed handshake does not say why, so a request goes first.
  const grant = await (key() ? request("/v1/tokens", { method: "POST", body: "{}" }) : request("/v1/models"));
  const opened = await connect({ token: grant.token });
  try {
    for (const listener of listeners) await listener(opened.info);
  } catch (error) {
    opened.close();
    throw error;
  }
  show(opened.info.model, true);
  current = { client: opened, renewAt: Date.now() + 1000 * ((grant.expires_in ?? Infinity) - RENEWAL_MARGIN_SECONDS) };
  opened.closed.then(() => {
    if (current?.client !== opened) return;
    disconnected();
    notify("The connection to the server was lost.", "Reconnect", () => attempt(client));
  });
  return opened;
}

function disconnected() {
  connection = current = undefined;
  show("Not connected");
}

/** @param {string} text */
function show(text, isUp = false) {
  byId("connection").textContent = text;
  byId("connection").classList.toggle("up", isUp);
}
