// Checks a file that was chosen as a clip. Only the server knows every format, so this refuses just what cannot be one.

import { TalkwireError } from "../talkwire.js";

const MAX_CLIP_MIB = 20;
const SNIFFED_BYTES = 4096;
const NOT_SOUND = /^(image\/|application\/(pdf|zip)$)/;
const TAB = 9; // text has no lower byte, and sound has many

/** @param {File} file */
export async function checkClipFile(file) {
  if (file.size > MAX_CLIP_MIB * 2 ** 20) {
    throw new TalkwireError(`A clip may be at most ${MAX_CLIP_MIB} MiB, and 30 seconds.`, "too_large");
  }
  const head = await bytesOf(file, file.slice(0, SNIFFED_BYTES));
  if (NOT_SOUND.test(file.type) || head.every((byte) => byte >= TAB)) {
    throw new TalkwireError(`“${file.name}” is not a sound file. Choose one such as wav, mp3 or m4a.`, "clip");
  }
}

/** A browser will not read a file that has changed since it was chosen. @param {File} file @param {Blob} [part] */
export async function bytesOf(file, part = file) {
  try {
    return new Uint8Array(await part.arrayBuffer());
  } catch {
    throw new TalkwireError(`“${file.name}” has changed on disk, or cannot be read. Choose it again.`, "clip");
  }
}
