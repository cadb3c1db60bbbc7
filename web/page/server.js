// The page's connection to its server. The socket sees only a token, never the key.

import { connect, TalkwireError } from "../talkwire.js";
import { byId } from "./dom.js";
import { attempt, dismissKeyPrompt, notify } from "./notice.js";
import { gaveUp, key, request } from "./requests.js";
import { watch } from "./waiting.js";

/** @import { Client } from "../talkwire.js" */
/** @import { Info } from "../client.js" */

const RENEWAL_MARGIN_SECONDS = 60;
const NO_SOCKET = "The server answers, but its WebSocket does not open. A proxy in between may not pass WebSockets.";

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
  if (current && Date.now() > current.renewAt) disconnect();
  connection ??= open().catch((error) => {
    disconnect();
    throw error;
  });
  return connection;
}

/** Drop the connection with no notice. The next turn opens a new one. */
export function disconnect() {
  current?.client.close();
  connection = current = undefined;
  show("Not connected");
}

async function open() {
  show("Connecting…");
  // A failed handshake does not say why, so a request goes first.
  const grant = await (key() ? request("/v1/tokens", { method: "POST", body: "{}" }) : request("/v1/models"));
  dismissKeyPrompt();
  const opened = await openSocket(grant.token);
  try {
    for (const listener of listeners) await listener(opened.info);
  } catch (error) {
    opened.close();
    throw error;
  }
  const { model, models } = opened.info;
  show(models.length > 1 ? `${models.length} models` : model, true);
  current = { client: opened, renewAt: Date.now() + 1000 * ((grant.expires_in ?? Infinity) - RENEWAL_MARGIN_SECONDS) };
  opened.closed.then(() => {
    if (current?.client !== opened) return;
    disconnect();
    notify("The connection to the server was lost.", "Reconnect", () => attempt(client));
  });
  return opened;
}

/** @param {string | undefined} token */
async function openSocket(token) {
  const control = new AbortController();
  const endWatch = watch({ giveUp: () => control.abort(), explain: () => NO_SOCKET });
  try {
    return await connect({ token, signal: control.signal });
  } catch {
    throw control.signal.aborted ? gaveUp() : new TalkwireError(NO_SOCKET, "connection", true);
  } finally {
    endWatch();
  }
}

/** @param {string} text */
function show(text, isUp = false) {
  byId("connection").textContent = text;
  byId("connection").classList.toggle("up", isUp);
}

// A browser may keep the page for Back, but not its socket.
addEventListener("pagehide", disconnect);
addEventListener("pageshow", ({ persisted }) => persisted && attempt(client));
