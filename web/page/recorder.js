// Records a clip from the microphone.

import { TalkwireError } from "../talkwire.js";

const MIN_SECONDS = 1;
const MAX_SECONDS = 29; // a clip may have 30
const OTHERWISE = "or choose a file instead.";
/** @type {Record<string, string>} */
const PROBLEMS = {
  NotAllowedError: `The microphone was refused. Allow it in this site’s settings, ${OTHERWISE}`,
  NotFoundError: `No microphone was found. Connect one, ${OTHERWISE}`,
};

/**
 * @param {(seconds: number) => void} tick is called as recording begins, and then each second
 * @returns {Promise<{ stop: () => void, clip: Promise<Blob> }>}
 */
export async function record(tick) {
  if (!navigator.mediaDevices) {
    const message = `Browsers offer the microphone only on HTTPS or localhost. Open the page there, ${OTHERWISE}`;
    throw new TalkwireError(message, "microphone");
  }
  // These are made for calls, and change the sound of a voice.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    const message = PROBLEMS[error.name] ?? `The microphone cannot be used now. Close what is using it, ${OTHERWISE}`;
    throw new TalkwireError(message, "microphone", true);
  });
  const recorder = new MediaRecorder(stream);
  const began = performance.now();
  const timer = setInterval(() => {
    const seconds = Math.round((performance.now() - began) / 1000);
    if (seconds < MAX_SECONDS) tick(seconds);
    else recorder.stop();
  }, 1000);
  const clip = new Promise((resolve, reject) => {
    recorder.ondataavailable = ({ data }) => {
      clearInterval(timer);
      for (const track of stream.getTracks()) track.stop();
      if (data.size && performance.now() - began >= 1000 * MIN_SECONDS) resolve(data);
      else reject(new TalkwireError("That recording was under a second, which is too short.", "microphone", true));
    };
  });
  recorder.start();
  tick(0);
  return { stop: () => recorder.stop(), clip };
}
