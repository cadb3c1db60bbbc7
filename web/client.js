// The native WebSocket protocol: a connection, and the turns that it carries.

import { decode, encode } from "./msgpack.js";

/**
 * What one of the server's models can do.
 * @typedef {object} Model
 * @property {string} id
 * @property {string[]} voices each of these names chooses this model, or for a stored voice any that clones
 * @property {string[]} languages
 * @property {boolean} instructions whether it takes them
 * @property {boolean} needs_instructions
 * @property {boolean} clones
 * @property {boolean} needs_clip
 */

/**
 * The server's `ready` message.
 * @typedef {object} Info
 * @property {string} model the default one
 * @property {Model[]} models
 * @property {string[]} voices
 * @property {string[]} languages
 * @property {boolean} instructions whether the model takes them
 * @property {boolean} needs_instructions
 * @property {boolean} clones
 * @property {boolean} needs_clip whether it can speak only from a clip or a stored voice
 * @property {boolean} chat whether the server has a chat model
 */

/**
 * The protocol's speech settings, under their own names. The audio is always `pcm`.
 * @typedef {{
 *   model?: string, voice?: string, language?: string, instructions?: string, speed?: number, seed?: number,
 *   sample_rate?: number, ref_audio?: Uint8Array | string, ref_text?: string, response_format?: "pcm",
 *   [other: string]: unknown,
 * }} Settings
 */

/** @typedef {{ role: "system" | "user" | "assistant", content: string }} ChatMessage */
/**
 * @typedef {{ text: string, start: number, end: number, textEnd: number, estimated: boolean }} Word in seconds from
 * the turn's first sample. `turn.text.slice(0, textEnd)` ends with it
 */
/** @typedef {{ text: string, at: number }} Piece `at` is when it left or came, by `performance.now()` */
/** @typedef {{ samples: Int16Array<ArrayBuffer>, sampleRate: number, at: number }} Chunk */

const MAX_MESSAGE_MIB = 28;

export class TalkwireError extends Error {
  name = "TalkwireError";

  /** @param {string} message @param {string} code the server's, or `connection` @param {boolean} retryable */
  constructor(message, code, retryable = false) {
    super(message);
    this.code = code;
    this.retryable = retryable;
  }
}

const lost = () => new TalkwireError("the connection was lost", "connection", true);

/**
 * Open a connection, which can carry many turns.
 * @param {object} [options]
 * @param {string | URL} [options.url] the server; by default, the one that this module came from
 * @param {string} [options.token] from `POST /v1/tokens`, if the server has a key
 * @param {AbortSignal} [options.signal] gives up on a connection that has not opened yet
 * @returns {Promise<Client>}
 */
export function connect({ url = new URL("..", import.meta.url), token, signal } = {}) {
  const address = new URL(
    String(url)
      .replace(/^http/, "ws")
      .replace(/\/*(\/v1(\/stream)?\/*)?$/, "/v1/stream"),
  );
  if (token) address.searchParams.set("access_token", token);
  const socket = new WebSocket(address);
  socket.binaryType = "arraybuffer";
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal?.reason);
      socket.close();
    };
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    socket.onmessage = ({ data }) => {
      signal?.removeEventListener("abort", abort);
      resolve(new Client(socket, decode(data)));
    };
    // A browser does not tell a page why a handshake failed.
    const causes = "it is down, wants a token, or does not allow this page's origin";
    socket.onclose = () => reject(new TalkwireError(`cannot connect to ${url}: ${causes}`, "connection", true));
  });
}

export class Client {
  #socket;
  #opened = 0;
  /** @type {Map<string, Turn>} */
  #turns = new Map();

  /** Use `connect`. @param {WebSocket} socket @param {Info} info */
  constructor(socket, info) {
    this.#socket = socket;
    this.info = info;
    socket.onmessage = ({ data }) => {
      const message = decode(data);
      this.#turns.get(message.id)?.receive(message);
    };
    /** Resolves when the connection has closed, for any reason. @type {Promise<void>} */
    this.closed = new Promise((resolve) => {
      socket.onclose = () => {
        for (const turn of this.#turns.values()) turn.fail(lost());
        resolve();
      };
    });
  }

  /**
   * Speak a string, or pieces of text as they come, cut anywhere.
   * @param {string | Iterable<string | null | undefined> | AsyncIterable<string | null | undefined>} text
   * @param {Settings} [settings]
   */
  speak(text, settings) {
    if (typeof text === "string") return this.#start("start", { ...settings, input: text });
    const turn = this.open(settings);
    feed(turn, text).catch((error) => turn.fail(error));
    return turn;
  }

  /** A turn to give text to with `write`, `flush` and `end`. @param {Settings} [settings] */
  open(settings) {
    return this.#start("start", { ...settings });
  }

  /** Speak the chat model's answer. @param {ChatMessage[]} messages @param {Settings} [settings] */
  chat(messages, settings) {
    return this.#start("chat", { ...settings, messages });
  }

  close() {
    this.#socket.close();
  }

  /** @param {"start" | "chat"} type @param {Settings & { input?: string }} fields */
  #start(type, fields) {
    if ((fields.response_format ?? "pcm") !== "pcm") {
      throw new TalkwireError("response_format: this module takes only pcm", "invalid_request");
    }
    const id = String(this.#opened++);
    const turn = new Turn(
      (message) => this.#send({ ...message, id }),
      () => this.#turns.delete(id),
    );
    turn.begin(type, fields);
    if (!turn.ended) this.#turns.set(id, turn);
    return turn;
  }

  /** @param {object} message @returns {TalkwireError | undefined} why it could not be sent */
  #send(message) {
    if (this.#socket.readyState !== WebSocket.OPEN) return lost();
    const frame = encode(message);
    // The server would close the socket, and other turns with it.
    if (frame.length > MAX_MESSAGE_MIB * 2 ** 20) {
      return new TalkwireError(`a message may be at most ${MAX_MESSAGE_MIB} MiB`, "too_large");
    }
    this.#socket.send(frame);
  }
}

/** @param {Turn} turn @param {Exclude<Parameters<Client["speak"]>[0], string>} pieces */
async function feed(turn, pieces) {
  for await (const piece of pieces) {
    if (turn.ended) return;
    if (piece) turn.write(piece); // LLM clients yield null and "" too
  }
  turn.end();
}

/** One reply. It keeps all that it has carried, and fires `change` whenever there is more or it ends. */
export class Turn extends EventTarget {
  /** The text so far: what was sent, or the chat model's answer. */
  text = "";
  /** @type {Piece[]} */
  pieces = [];
  /** @type {Chunk[]} */
  chunks = [];
  /** @type {Word[]} */
  words = [];
  /** Of audio so far. */
  seconds = 0;
  /** @type {"complete" | "cancelled" | "length" | undefined} */
  reason;
  /** Words that were left out, since the voice cannot pronounce them. @type {string[]} */
  skipped = [];
  /** In place of a reason. @type {Error | undefined} */
  error;
  beganAt = performance.now();
  #takesText = true;
  #samples = 0;
  #send;
  #release;
  #place = { codePoints: 0, index: 0 };

  /** Use a `Client`. @param {(message: object) => Error | undefined} send @param {() => void} release */
  constructor(send, release) {
    super();
    this.#send = send;
    this.#release = release;
  }

  get ended() {
    return Boolean(this.reason ?? this.error);
  }

  /** @param {string} text */
  write(text) {
    if (typeof text !== "string") throw new TypeError(`text must be given as strings, not ${typeof text}`);
    if (!this.#takesText) throw new TalkwireError("this turn's text has already ended", "invalid_request");
    this.#tell({ type: "text", text });
    this.#note(text);
  }

  /** Speak all that has come so far. The turn stays open. */
  flush() {
    this.#tell({ type: "flush" });
  }

  /** No more text. */
  end() {
    this.#takesText = false;
    this.#tell({ type: "end" });
  }

  cancel() {
    this.#abort({ reason: "cancelled" });
  }

  /** Each chunk from the first. It throws if the turn fails, and leaving the loop cancels the turn. */
  async *[Symbol.asyncIterator]() {
    try {
      for (let next = 0; next < this.chunks.length || !this.ended; ) {
        if (next < this.chunks.length) yield this.chunks[next++];
        else await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
      }
      if (this.error) throw this.error;
    } finally {
      this.cancel();
    }
  }

  /** For the client. @param {"start" | "chat"} type @param {{ input?: string }} fields */
  begin(type, fields) {
    this.#takesText = type === "start" && fields.input === undefined;
    this.#tell({ ...fields, type });
    if (fields.input) this.#note(fields.input);
  }

  /** For the client. @param {Error} error */
  fail(error) {
    this.#abort({ error });
  }

  /** For the client. @param {any} message */
  receive(message) {
    if (message.type === "audio") {
      const samples = new Int16Array(message.data.buffer);
      this.chunks.push({ samples, sampleRate: message.sample_rate, at: performance.now() });
      this.#samples += samples.length;
      this.seconds = this.#samples / message.sample_rate; // a sum of fractions would never quite equal what was played
      this.#changed();
    } else if (message.type === "words") {
      for (const [index, word] of message.words.entries()) {
        this.words.push({ ...word, estimated: message.estimated, textEnd: this.#indexOf(message.text_ends[index]) });
      }
      this.#changed();
    } else if (message.type === "reply") this.#note(message.text);
    else if (message.type === "done") this.#finish({ reason: message.reason, skipped: message.skipped ?? [] });
    else if (message.type === "error") {
      this.#finish({ error: new TalkwireError(message.message, message.code, message.retryable) });
    }
  }

  /** The server counts code points, and a string counts some of them twice. @param {number} codePoints no fewer than last time */
  #indexOf(codePoints) {
    const place = this.#place;
    for (; place.codePoints < codePoints; place.codePoints++) {
      place.index += (this.text.codePointAt(place.index) ?? 0) > 0xffff ? 2 : 1;
    }
    return place.index;
  }

  /** @param {object} message */
  #tell(message) {
    const error = this.ended ? undefined : this.#send(message);
    if (error) this.fail(error);
  }

  /** @param {string} text */
  #note(text) {
    if (this.ended) return;
    this.text += text;
    this.pieces.push({ text, at: performance.now() });
    this.#changed();
  }

  /** @param {Partial<Pick<Turn, "reason" | "error">>} ending */
  #abort(ending) {
    if (this.ended) return;
    this.#send({ type: "cancel" });
    this.#finish(ending);
  }

  /** @param {Partial<Pick<Turn, "reason" | "error" | "skipped">>} ending */
  #finish(ending) {
    Object.assign(this, ending);
    this.#release();
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
