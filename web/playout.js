// One turn's buffer, counted on the audio clock: chunks go in at any time, and blocks of samples come out.

/**
 * All in seconds.
 * @typedef {object} Progress
 * @property {number} played
 * @property {number} waiting how long it has been silent for want of audio, now
 * @property {{ at: number, seconds: number }[]} underruns where in the audio it ran dry, and for how long
 * @property {number} cushion how long audio waits before it starts
 * @property {boolean} finished
 */

/** @typedef {Int16Array | "end" | "stop"} Command */

export const MIN_CUSHION = 0.02;
const MAX_CUSHION = 0.4;
const FADE_SECONDS = 0.004; // a cut in the middle of a wave would click
const REPORT_SECONDS = 0.015;

export class Playout {
  /** @type {Int16Array[]} */
  #queue = [];
  #ended = false;
  #playing = false;
  /** @type {Progress["underruns"]} */
  #underruns = [];
  // These count samples.
  #queued = 0;
  #played = 0;
  #held = 0;
  #silent = 0;
  #unreported = 0;
  #rate;
  #cushion;
  #report;

  /** @param {number} rate @param {number} cushion @param {(progress: Progress) => void} report */
  constructor(rate, cushion, report) {
    this.#rate = rate;
    this.#cushion = cushion;
    this.#report = report;
  }

  /** @param {Command} command */
  take(command) {
    if (command === "end") this.#ended = true;
    else if (command === "stop") this.#fade();
    else {
      this.#queue.push(command);
      this.#queued += command.length;
    }
  }

  /** @param {Float32Array} block @returns {boolean} whether there may be more */
  render(block) {
    if (!this.#playing && this.#queued) this.#startIfDue(block.length);
    const filled = this.#playing ? this.#read(block) : 0;
    block.fill(0, filled);
    this.#played += filled;
    this.#silent += block.length - filled;
    this.#playing = filled === block.length;
    const finished = this.#ended && !this.#queued;
    this.#unreported += block.length;
    if (finished || this.#unreported >= REPORT_SECONDS * this.#rate) {
      this.#unreported = 0;
      const [played, waiting] = [this.#played / this.#rate, this.#silent / this.#rate];
      this.#report({ played, waiting, underruns: this.#underruns, cushion: this.#cushion, finished });
    }
    return !finished;
  }

  /** @param {number} blockLength */
  #startIfDue(blockLength) {
    const needsNoCushion = this.#ended || this.#queued >= MAX_CUSHION * this.#rate;
    if (!needsNoCushion && this.#held < this.#cushion * this.#rate) {
      this.#held += blockLength;
      return;
    }
    if (this.#played) {
      const seconds = this.#silent / this.#rate;
      this.#underruns.push({ at: this.#played / this.#rate, seconds });
      // A longer wait than any cushion would hide is a pause in the text, not jitter.
      if (seconds < MAX_CUSHION) this.#cushion = Math.min(this.#cushion + seconds, MAX_CUSHION);
    }
    this.#playing = true;
    this.#held = this.#silent = 0;
  }

  /** @param {Float32Array} block @returns {number} how much of it was filled */
  #read(block) {
    let filled = 0;
    while (filled < block.length && this.#queue.length) {
      const chunk = this.#queue[0];
      const count = Math.min(chunk.length, block.length - filled);
      for (let index = 0; index < count; index++) block[filled++] = chunk[index] / 32768;
      if (count === chunk.length) this.#queue.shift();
      else this.#queue[0] = chunk.subarray(count);
    }
    this.#queued -= filled;
    return filled;
  }

  #fade() {
    const tail = new Float32Array(this.#playing ? Math.round(FADE_SECONDS * this.#rate) : 0);
    this.#read(tail);
    this.#queue = [Int16Array.from(tail, (sample, index) => sample * 32768 * (1 - index / tail.length))];
    this.#queued = tail.length;
    this.#ended = true;
  }
}
