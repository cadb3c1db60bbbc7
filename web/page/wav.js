/** @import { Chunk } from "../client.js" */

/** A turn's audio as a WAV file: mono, 16-bit. @param {Chunk[]} chunks */
export function wav(chunks) {
  const size = chunks.reduce((sum, { samples }) => sum + samples.byteLength, 0);
  const rate = chunks[0].sampleRate;
  const format = [Uint16Array.of(1, 1), Uint32Array.of(rate, 2 * rate), Uint16Array.of(2, 16)];
  const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", Uint32Array.of(16), ...format];
  const data = ["data", Uint32Array.of(size), ...chunks.map(({ samples }) => samples)];
  return new Blob([...header, ...data], { type: "audio/wav" });
}

/** @param {Chunk[]} chunks @param {number} seconds @returns {Chunk[]} */
export function firstSeconds(chunks, seconds) {
  let left = Math.round(seconds * (chunks.at(0)?.sampleRate ?? 0));
  return chunks.flatMap((chunk) => {
    const samples = chunk.samples.subarray(0, left);
    left -= samples.length;
    return samples.length ? [{ ...chunk, samples }] : [];
  });
}
