// Draws a turn against the clock: text going out, chunks arriving, and where each of them is played.

/** @import { Playback, Turn } from "../talkwire.js" */

const MIN_SECONDS = 2;
const MIN_PIXELS_A_SECOND = 40; // a longer turn scrolls while it plays
const PEAKS_A_SECOND = 200;
const BAR_PIXELS = 3;
const AXIS_STEPS = [0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800];
// From the top, in CSS pixels.
const Y = { text: 12, chunks: 40, waveTop: 84, wave: 119, waveBottom: 154, axis: 168 };
const LANES = /** @type {const} */ ([
  ["Text", Y.text],
  ["Audio", Y.chunks],
  ["Speech", Y.wave],
]);

export class Timeline {
  marksUnderruns = true;
  #canvas;
  #pen;
  /** @type {{ measured: Playback, playback: Playback, now: number } | undefined} */
  #shown;
  /** @type {number[]} */
  #peaks = [];
  #chunksRead = 0;
  #samplesRead = 0;
  // The seconds in view, counted from the turn's beginning, and the pixels that they take.
  #view = { from: 0, seconds: MIN_SECONDS, left: 0, width: 0 };

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    this.#pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  /** @param {Playback} measured the turn's first playing @param {Playback} playback that, or a replay */
  show(measured, playback) {
    if (this.#shown?.measured !== measured) {
      this.#peaks = [];
      this.#chunksRead = this.#samplesRead = 0;
    }
    const now = measured.active || this.#shown?.measured !== measured ? performance.now() : this.#shown.now;
    this.#shown = { measured, playback, now };
    this.#readPeaks(measured.turn);
    this.#draw();
  }

  /** @param {Turn} turn */
  #readPeaks({ chunks }) {
    for (const { samples, sampleRate } of chunks.slice(this.#chunksRead)) {
      for (const sample of samples) {
        const index = Math.floor((this.#samplesRead++ * PEAKS_A_SECOND) / sampleRate);
        this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample) / 32768);
      }
    }
    this.#chunksRead = chunks.length;
  }

  #draw() {
    const [canvas, pen] = [this.#canvas, this.#pen];
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    const left = width < 500 ? 48 : 64;
    Object.assign(this.#view, { left, width: width - left - 2 });
    for (const [name, y] of LANES) {
      this.#ink("muted").fillText(name, 0, y);
      this.#ink("line").fillRect(left, y - 0.5, width, 1);
    }
    pen.rect(left - 2, 0, width, height);
    pen.clip();
    if (this.#shown) this.#drawTurn(this.#shown.measured, this.#shown.playback, this.#shown.now);
    else this.#ink("muted").fillText("Each reply is drawn here", left, Y.wave - 14);
    this.#drawAxis();
  }

  /** @param {Playback} measured @param {Playback} playback @param {number} now */
  #drawTurn(measured, playback, now) {
    const { turn } = measured;
    const clock = (/** @type {number} */ at) => (at - turn.beganAt) / 1000;
    const start = clock(measured.startedAt ?? now);
    const gaps = [...measured.underruns, { at: measured.played, seconds: measured.played && measured.waiting }];
    /** When this place in the audio is played. @param {number} place */
    const when = (place) => gaps.reduce((sum, gap) => sum + (gap.at < place ? gap.seconds : 0), start + place);
    const playhead = when(playback.heard) + (playback === measured ? gaps[gaps.length - 1].seconds : 0);
    this.#aim(Math.max(when(turn.seconds), clock(now)), playhead, playback);

    this.#ink("text-lane");
    for (const { at } of turn.pieces) this.#bar(this.#x(clock(at)), Y.text, 14);
    let place = 0;
    for (const [index, { at, samples, sampleRate }] of turn.chunks.entries()) {
      const seconds = samples.length / sampleRate;
      const end = when(place + seconds - 1e-6);
      this.#drawChunk(this.#x(clock(at)), this.#x(end - seconds), this.#x(end), index % 2 ? 0.1 : 0.22);
      place += seconds;
    }
    this.#drawWave(when, playback.active || playback.stopped ? playback.heard : turn.seconds);
    for (const { at, seconds } of this.marksUnderruns ? measured.underruns : []) {
      const [from, to] = [this.#x(when(at)), this.#x(when(at) + seconds)];
      this.#ink("alarm", 0.7).fillRect(from, Y.wave - 1, Math.max(to - from, 2), 2);
    }
    if (playback.active) this.#ink("ink").fillRect(this.#x(playhead) - 0.75, 2, 1.5, Y.waveBottom);
  }

  /** @param {number} total @param {number} playhead @param {Playback} playback */
  #aim(total, playhead, { active, turn }) {
    const view = this.#view;
    const most = active ? Math.max(view.width / MIN_PIXELS_A_SECOND, MIN_SECONDS) : Infinity;
    const seconds = Math.min(Math.max(total, MIN_SECONDS), most);
    view.seconds += (seconds - view.seconds) * (active && !turn.ended ? 0.25 : 1);
    view.from = Math.max(Math.min(playhead - 0.7 * view.seconds, total - most), 0);
  }

  /** A tick where a chunk arrived, and a ribbon to where it is played. @param {number} arrived @param {number} from @param {number} to @param {number} alpha */
  #drawChunk(arrived, from, to, alpha) {
    const { left, width } = this.#view;
    this.#ink("accent");
    if (arrived > 0) this.#bar(arrived, Y.chunks, 14);
    if (to < left || from > left + width) return;
    const [top, bottom] = [Y.chunks + 7, Y.waveTop];
    const middle = (top + bottom) / 2;
    const pen = this.#ink("accent", alpha);
    pen.beginPath();
    pen.moveTo(arrived, top);
    pen.bezierCurveTo(arrived, middle, from, middle, from, bottom);
    pen.lineTo(to, bottom);
    pen.bezierCurveTo(to, middle, arrived, middle, arrived, top);
    pen.fill();
  }

  /** @param {(place: number) => number} when @param {number} heard */
  #drawWave(when, heard) {
    const { left, width, seconds } = this.#view;
    const step = Math.max(Math.round((PEAKS_A_SECOND * seconds * BAR_PIXELS) / width), 1);
    for (let index = 0; index < this.#peaks.length; index += step) {
      const place = index / PEAKS_A_SECOND;
      const x = this.#x(when(place));
      if (x > left + width) break;
      if (x < left) continue;
      const peak = Math.max(...this.#peaks.slice(index, index + step));
      this.#ink(place < heard ? "accent" : "edge");
      this.#bar(x, Y.wave, Math.max(peak ** 0.7 * (Y.waveBottom - Y.waveTop), 2));
    }
  }

  #drawAxis() {
    const { from, seconds, width } = this.#view;
    const step = AXIS_STEPS.find((each) => (each / seconds) * width >= Math.max(64, width / 12)) ?? 3600;
    const pen = this.#ink("muted");
    for (let tick = Math.ceil(from / step) * step; tick < from + seconds * (1 - 40 / width); tick += step) {
      pen.fillRect(this.#x(tick), Y.axis - 4, 1, 8);
      pen.fillText(`${tick} s`, this.#x(tick) + 5, Y.axis);
    }
  }

  /** @param {number} x @param {number} y @param {number} height */
  #bar(x, y, height) {
    this.#pen.beginPath();
    this.#pen.roundRect(x - 1, y - height / 2, 2, height, 1);
    this.#pen.fill();
  }

  /** @param {number} seconds */
  #x(seconds) {
    const view = this.#view;
    return view.left + ((seconds - view.from) / view.seconds) * view.width;
  }

  /** @param {string} name a colour in the style sheet */
  #ink(name, alpha = 1) {
    this.#pen.fillStyle = getComputedStyle(this.#canvas).getPropertyValue(`--${name}`);
    this.#pen.globalAlpha = alpha;
    return this.#pen;
  }
}
