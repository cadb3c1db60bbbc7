// Runs a turn's playout on the audio thread, where a busy page cannot hold it up.

import { Playout } from "./playout.js";

const scope = /** @type {any} */ (globalThis); // TypeScript's DOM library does not describe a worklet's globals

scope.registerProcessor(
  "talkwire-playout",
  class extends scope.AudioWorkletProcessor {
    /** @param {{ processorOptions: { cushion: number } }} options */
    constructor({ processorOptions: { cushion } }) {
      super();
      /** @type {MessagePort} */
      const port = this.port;
      this.playout = new Playout(scope.sampleRate, cushion, (progress) => port.postMessage(progress));
      port.onmessage = ({ data }) => this.playout.take(data);
    }

    /** @param {unknown} _inputs @param {Float32Array[][]} outputs */
    process(_inputs, [[block]]) {
      return this.playout.render(block);
    }
  },
);
