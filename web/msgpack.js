// The part of msgpack that the protocol uses: everything but extension types.

const utf8 = { encoder: new TextEncoder(), decoder: new TextDecoder("utf-8", { ignoreBOM: true }) };

/**
 * Sizes always take their widest form, which costs a few bytes. Keys whose value is `undefined` are left out.
 * @param {unknown} message
 */
export function encode(message) {
  /** @type {Uint8Array[]} */
  const parts = [];

  /** @param {number} tag @param {number} size @param {(view: DataView) => void} [fill] */
  function tagged(tag, size, fill) {
    const part = new Uint8Array(1 + size);
    part[0] = tag;
    fill?.(new DataView(part.buffer, 1));
    parts.push(part);
  }

  /** @param {number} tag @param {number} length */
  const sized = (tag, length) => tagged(tag, 4, (view) => view.setUint32(0, length));

  /** @param {unknown} value */
  function write(value) {
    if (value === null || value === undefined) tagged(0xc0, 0);
    else if (typeof value === "boolean") tagged(value ? 0xc3 : 0xc2, 0);
    else if (typeof value === "number") {
      if (Number.isSafeInteger(value)) tagged(0xd3, 8, (view) => view.setBigInt64(0, BigInt(value)));
      else tagged(0xcb, 8, (view) => view.setFloat64(0, value));
    } else if (typeof value === "string" || value instanceof Uint8Array) {
      const bytes = typeof value === "string" ? utf8.encoder.encode(value) : value;
      sized(typeof value === "string" ? 0xdb : 0xc6, bytes.length);
      parts.push(bytes);
    } else if (Array.isArray(value)) {
      sized(0xdd, value.length);
      for (const item of value) write(item);
    } else if (Object.prototype.toString.call(value) === "[object Object]") {
      const entries = Object.entries(value).filter(([, item]) => item !== undefined);
      sized(0xdf, entries.length);
      for (const item of entries.flat()) write(item);
    } else throw new TypeError(`cannot send ${value}; bytes go in a Uint8Array`);
  }

  write(message);
  const frame = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    frame.set(part, offset);
    offset += part.length;
  }
  return frame;
}

/**
 * Bytes come back as a Uint8Array with a buffer of its own, so that it can be viewed as samples.
 * @param {ArrayBuffer} frame
 * @returns {any}
 */
export function decode(frame) {
  const view = new DataView(frame);
  let offset = 0;

  /** @param {number} size @returns {number} where the bytes that it passed begin */
  function pass(size) {
    offset += size;
    return offset - size;
  }

  const unsigned = [
    () => view.getUint8(pass(1)),
    () => view.getUint16(pass(2)),
    () => view.getUint32(pass(4)),
    () => Number(view.getBigUint64(pass(8))),
  ];
  const signed = [
    () => view.getInt8(pass(1)),
    () => view.getInt16(pass(2)),
    () => view.getInt32(pass(4)),
    () => Number(view.getBigInt64(pass(8))),
  ];
  const bytes = (/** @type {number} */ length) => new Uint8Array(frame, pass(length), length);
  const string = (/** @type {number} */ length) => utf8.decoder.decode(bytes(length));
  const array = (/** @type {number} */ length) => Array.from({ length }, read);
  const map = (/** @type {number} */ length) => Object.fromEntries(Array.from({ length }, () => [read(), read()]));

  /** @returns {any} */
  function read() {
    const tag = unsigned[0]();
    if (tag < 0x80) return tag;
    if (tag < 0x90) return map(tag - 0x80);
    if (tag < 0xa0) return array(tag - 0x90);
    if (tag < 0xc0) return string(tag - 0xa0);
    if (tag >= 0xe0) return tag - 0x100;
    if (tag >= 0xde) return map(unsigned[tag - 0xdd]());
    if (tag >= 0xdc) return array(unsigned[tag - 0xdb]());
    if (tag >= 0xd9) return string(unsigned[tag - 0xd9]());
    if (tag >= 0xd0 && tag <= 0xd3) return signed[tag - 0xd0]();
    if (tag >= 0xcc && tag <= 0xcf) return unsigned[tag - 0xcc]();
    if (tag >= 0xc4 && tag <= 0xc6) return bytes(unsigned[tag - 0xc4]()).slice();
    if (tag === 0xca) return view.getFloat32(pass(4));
    if (tag === 0xcb) return view.getFloat64(pass(8));
    if (tag === 0xc2 || tag === 0xc3) return tag === 0xc3;
    if (tag === 0xc0) return null;
    throw new TypeError(`msgpack type 0x${tag.toString(16)} is not part of the protocol`);
  }

  return read();
}
