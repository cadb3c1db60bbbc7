// Keeps every sample that reaches the speakers from a worklet, and can fix the audio context's rate.

const RECORDER = `registerProcessor("tap", class extends AudioWorkletProcessor {
  process([[block]]) {
    this.port.postMessage({ block: block ?? new Float32Array(128), time: currentTime });
    return true;
  }
});`;
const blocks = [];

globalThis.tap = {
  async samples() {
    const until = this.context.currentTime + 0.2;
    await new Promise((resolve) => {
      this.onBlock = (time) => time > until && resolve();
    });
    return blocks.join();
  },
};

globalThis.AudioContext = class extends AudioContext {
  constructor(options) {
    super(globalThis.deviceRate ? { sampleRate: globalThis.deviceRate } : options);
    tap.context = this;
    const worklet = this.audioWorklet;
    const addModule = worklet.addModule.bind(worklet);
    const tapping = addModule(URL.createObjectURL(new Blob([RECORDER], { type: "text/javascript" }))).then(() => {
      const node = new AudioWorkletNode(this, "tap");
      node.port.onmessage = ({ data }) => {
        blocks.push(Int16Array.from(data.block, (sample) => sample * 32768));
        tap.onBlock?.(data.time);
      };
      node.connect(this.destination);
      AudioWorkletNode.prototype.connect = function (destination) {
        AudioNode.prototype.connect.call(this, destination);
        AudioNode.prototype.connect.call(this, node);
      };
    });
    worklet.addModule = (url) => tapping.then(() => addModule(url));
  }
};
