// Keeps every sample that reaches the speakers from a worklet, and can fix the audio context's rate.

const RECORDER = `registerProcessor("tap", class extends AudioWorkletProcessor {
  process([[block]]) {
    this.port.postMessage(block ?? new Float32Array(128));
    return true;
  }
});`;
const blocks = [];
const waiters = [];

globalThis.tap = {
  async samples() {
    for (let more = 0; more < 100; more++) await new Promise((resolve) => waiters.push(resolve));
    return blocks.flatMap((block) => [...block]);
  },
};

globalThis.AudioContext = class extends AudioContext {
  constructor(options) {
    super(globalThis.deviceRate ? { sampleRate: globalThis.deviceRate } : options);
    const worklet = this.audioWorklet;
    const addModule = worklet.addModule.bind(worklet);
    const tapping = addModule(URL.createObjectURL(new Blob([RECORDER], { type: "text/javascript" }))).then(() => {
      const node = new AudioWorkletNode(this, "tap");
      node.port.onmessage = ({ data }) => {
        blocks.push(data);
        waiters.pop()?.();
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
