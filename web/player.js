// Plays turns through the speakers, one at a time.

import { MIN_CUSHION, Playout } from "./playout.js";

/** @import { Chunk, Turn } from "./client.js" */
/** @import { Command, Progress } from "./playout.js" */
/** @typedef {{ node: AudioNode, send: (command: Command) => void }} Voice a playout, as a node of the audio graph */
/** @typedef {(report: (progress: Progress) => void) => Promise<Voice>} MakeVoice */

const CUSHION_KEPT = 0.8; // from one turn to the next, so that a bad moment is forgotten

export class Player {
  /** @type {Playback | undefined} */
  #playback;

  /**
   * @param {object} [options]
   * @param {AudioContext} [options.context] your own; then ask for speech with `sample_rate: player.sampleRate`
   * @param {AudioNode} [options.destination] where the sound goes, if not straight to the speakers
   */
  constructor({ context = new AudioContext({ sampleRate: 24000 }), destination = context.destination } = {}) {
    this.context = context;
    this.destination = destination;
    /** Resolves once it can play without delay. `play` waits for it by itself. */
    this.ready = Promise.resolve(context.audioWorklet?.addModule(new URL("worklet.js", import.meta.url)));
  }

  get sampleRate() {
    return this.context.sampleRate;
  }

  /**
   * Stop what is playing, and play `turn` from its beginning. Browsers allow sound only after a click or a key.
   * @param {Turn} turn
   */
  play(turn) {
    this.#playback?.stop({ cancel: turn !== this.#playback.turn });
    this.context.resume();
    const cushion = Math.max((this.#playback?.cushion ?? 0) * CUSHION_KEPT, MIN_CUSHION);
    this.#playback = new Playback(turn, this.context, (report) => this.#voice(cushion, report));
    this.#playback.cushion = cushion;
    return this.#playback;
  }

  /** Be silent at once, and cancel the turn. */
  stop() {
    this.#playback?.stop();
  }

  /** @param {number} cushion @param {(progress: Progress) => void} report @returns {Promise<Voice>} */
  async #voice(cushion, report) {
    await this.ready;
    const voice = (this.context.audioWorklet ? inWorklet : onMainThread)(this.context, cushion, report);
    voice.node.connect(this.destination);
    return voice;
  }
}

/** @param {AudioContext} context @param {number} cushion @param {(progress: Progress) => void} report */
function inWorklet(context, cushion, report) {
  const options = { numberOfInputs: 0, outputChannelCount: [1], processorOptions: { cushion } };
  const node = new AudioWorkletNode(context, "talkwire-playout", options);
  node.port.onmessage = ({ data }) => report(data);
  return { node, send: (/** @type {Command} */ command) => node.port.postMessage(command) };
}

/**
 * Browsers offer no worklet on plain HTTP away from localhost, which is how a phone reaches a server at home.
 * @param {AudioContext} context @param {number} cushion @param {(progress: Progress) => void} report
 */
function onMainThread(context, cushion, report) {
  const node = context.createScriptProcessor(1024, 0, 1);
  const playout = new Playout(context.sampleRate, cushion, report);
  node.onaudioprocess = ({ outputBuffer }) => playout.render(outputBuffer.getChannelData(0));
  return { node, send: (/** @type {Command} */ command) => playout.take(command) };
}

/** One playing of a turn. Its figures are in seconds. */
export class Playback {
  /** How much of the turn has been played. */
  played = 0;
  /** How long it has been waiting for audio, now. */
  waiting = 0;
  /** @type {Progress["underruns"]} */
  underruns = [];
  cushion = MIN_CUSHION;
  /** When the first sample was played, by `performance.now()`. @type {number | undefined} */
  startedAt;
  /** False once it has played to the end, failed or been stopped. */
  active = true;
  stopped = false;
  #context;
  /** @type {Voice | undefined} */
  #voice;
  #cancels = true;
  #stopReading = () => {};

  /** Use a `Player`. @param {Turn} turn @param {AudioContext} context @param {MakeVoice} makeVoice */
  constructor(turn, context, makeVoice) {
    this.turn = turn;
    this.#context = context;
    /** Resolves when it has ended or been stopped. If the turn fails, it rejects once what came has been played. */
    this.finished = this.#run(makeVoice)
      .catch((error) => {
        if (!this.stopped) throw error;
      })
      .finally(() => {
        this.active = false;
        if (this.#cancels) turn.cancel();
      });
  }

  /** The audio that has come and is still to be played. */
  get buffered() {
    return this.active ? Math.max(this.turn.seconds - this.played, 0) : 0;
  }

  /** The place in the turn's audio that the listener is hearing, to compare with its `words`. */
  get heard() {
    const onItsWay = this.active ? Math.max((this.#context.outputLatency ?? 0) - this.waiting, 0) : 0;
    return Math.max(this.played - onItsWay, 0);
  }

  /** @param {{ cancel?: boolean }} [options] whether to cancel the turn too */
  stop({ cancel = true } = {}) {
    if (!this.active) return;
    this.active = false;
    this.stopped = true;
    this.#cancels = cancel;
    if (cancel) this.turn.cancel();
    this.#stopReading();
    this.#voice?.send("stop");
  }

  /** @param {MakeVoice} makeVoice */
  async #run(makeVoice) {
    let drain = () => {};
    const drained = new Promise((resolve) => {
      drain = () => resolve(undefined);
    });
    this.#voice = await makeVoice(({ finished, ...progress }) => {
      Object.assign(this, progress);
      const lapsed = this.underruns.reduce((sum, { seconds }) => sum + seconds, this.played + this.waiting);
      // A report can only be late, so the earliest estimate is the best.
      if (this.played) this.startedAt = Math.min(this.startedAt ?? Infinity, performance.now() - 1000 * lapsed);
      if (finished) drain();
    });
    const { node, send } = this.#voice;
    const rate = this.#context.sampleRate;
    try {
      // Not `for await`, which would cancel a turn that is being played again.
      const chunks = this.turn[Symbol.asyncIterator]();
      while (!this.stopped) {
        /** @type {Chunk | void} */
        const chunk = await new Promise((resolve, reject) => {
          this.#stopReading = () => resolve(undefined);
          chunks.next().then(({ value }) => resolve(value), reject);
        });
        if (!chunk || this.stopped) break;
        const { samples, sampleRate } = chunk;
        if (sampleRate !== rate) throw new RangeError(`this player needs speech with sample_rate: ${rate}`);
        send(samples);
      }
    } finally {
      send("end");
      await drained;
      setTimeout(() => node.disconnect(), 1000); // the last block is still on its way out
    }
  }
}
